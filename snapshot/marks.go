// Package snapshot keeps the replicated state on disk, and gives it a form that
// can travel. The state is opaque here: records of a key and a value.
//
// A snapshot is incremental and fuzzy. A Delta holds the records that changed
// since the last one, copied while the state went from Marks.Start to Marks.End,
// and the batches of that span, which repair them. Store.Commit adds it to a
// Pebble database in one atomic step, so the store alone always yields the
// exact state at End. So does its stream form, which feeds peers and backups.
//
// A key is not empty, and does not begin with the byte 0x00 or 0xff.
package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// Marks describe a snapshot. The zero value describes an empty store.
type Marks struct {
	// Each record shows its state at some zxid from Start through End.
	Start, End batch.Zxid
	// Membership is the one in force at End.
	Membership []byte
	// Nodes and Digest are those of the state at End, to check a load against.
	Nodes, Digest uint64
}

// Visitor is shown a whole snapshot: its records in ascending order of key, then
// the batches after Start through End. The bytes are valid only during a call.
type Visitor interface {
	Add(key, value []byte) error
	Repair(b batch.Batch) error
}

const (
	marksVersion    = 1
	marksFixedBytes = 1 + 4*8
)

func (m Marks) encode() []byte {
	out := []byte{marksVersion}
	for _, field := range [...]uint64{uint64(m.Start), uint64(m.End), m.Nodes, m.Digest} {
		out = binary.BigEndian.AppendUint64(out, field)
	}
	return append(out, m.Membership...)
}

func decodeMarks(encoded []byte) (Marks, error) {
	if len(encoded) > 0 && encoded[0] != marksVersion {
		return Marks{}, disk.WrongVersion(encoded[0], marksVersion)
	}
	if len(encoded) < marksFixedBytes {
		return Marks{}, errors.New("the snapshot's marks are cut short")
	}
	field := func(n int) uint64 { return binary.BigEndian.Uint64(encoded[1+8*n:]) }
	m := Marks{Start: batch.Zxid(field(0)), End: batch.Zxid(field(1)), Nodes: field(2), Digest: field(3)}
	if len(encoded) > marksFixedBytes {
		m.Membership = bytes.Clone(encoded[marksFixedBytes:])
	}
	return m, nil
}

// orderCheck passes on only what keeps the promises made to a Visitor.
type orderCheck struct {
	Visitor
	marks   Marks
	lastKey []byte
	reached batch.Zxid
}

func newOrderCheck(v Visitor, m Marks) *orderCheck {
	return &orderCheck{Visitor: v, marks: m, reached: m.Start}
}

func (c *orderCheck) Add(key, value []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	if c.reached != c.marks.Start || bytes.Compare(key, c.lastKey) <= 0 {
		return errors.New("the snapshot's records are out of order")
	}
	c.lastKey = append(c.lastKey[:0], key...)
	return c.Visitor.Add(key, value)
}

func (c *orderCheck) Repair(b batch.Batch) error {
	if b.Prev() != c.reached || b.Last() > c.marks.End {
		return fmt.Errorf("batch %v does not lead from %v toward the snapshot's end at %v", b.First(), c.reached, c.marks.End)
	}
	c.reached = b.Last()
	return c.Visitor.Repair(b)
}

func (c *orderCheck) finish() error {
	if c.reached != c.marks.End {
		return fmt.Errorf("the snapshot ends at %v, but its batches reach %v", c.marks.End, c.reached)
	}
	return nil
}

func checkKey(key []byte) error {
	if len(key) == 0 || key[0] == 0x00 || key[0] == 0xff {
		return errors.New("a record's key is empty or reserved")
	}
	return nil
}
