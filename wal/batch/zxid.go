package batch

import "strconv"

// Zxid numbers a transaction: its leader's epoch in the high 32 bits, and a
// counter in the low 32. Zero precedes every transaction.
type Zxid uint64

// NewZxid joins an epoch and a counter.
func NewZxid(epoch, counter uint32) Zxid { return Zxid(epoch)<<32 | Zxid(counter) }

// Epoch is the epoch of the leader that proposed the transaction.
func (z Zxid) Epoch() uint32 { return uint32(z >> 32) }

// Counter is the transaction's place in its epoch.
func (z Zxid) Counter() uint32 { return uint32(z) }

// String gives the zxid in hexadecimal, as ZooKeeper prints it.
func (z Zxid) String() string { return "0x" + strconv.FormatUint(uint64(z), 16) }
