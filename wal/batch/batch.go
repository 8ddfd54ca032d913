// Package batch is the envelope in which transactions travel and rest. The
// leader seals a batch once; the same bytes are then the proposal, the log
// entry on every member, and the unit of catching up.
//
// The layout, big-endian:
//
//	 0  CRC32C of all that follows   4 bytes
//	 4  format version               1
//	 5  codec of the payload         1   0 plain, 1 an s2 block
//	 6  length of the membership     2   0 unless this batch changes it
//	 8  last zxid of the predecessor 8
//	16  first zxid                   8
//	24  number of zxids used         4   at least 1, even with no payload
//	28  membership, then payload
//
// Both the membership and the payload are opaque here.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/klauspost/compress/s2"
)

const (
	// Version is the format of the envelope and of the payload inside it.
	Version = 1
	// HeaderBytes is the size of a batch that holds nothing.
	HeaderBytes = 28
	// BytesMax bounds a batch, and its payload once expanded.
	BytesMax = 256 << 20
	// MembershipBytesMax bounds the membership that a batch can carry.
	MembershipBytesMax = math.MaxUint16

	codecPlain = 0
	codecS2    = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is a sealed run of transactions. It is never changed, so goroutines
// may share it. Get one from a Sealer or from Parse.
type Batch []byte

// Parse checks that encoded is one whole, undamaged batch. It does not copy.
func Parse(encoded []byte) (Batch, error) {
	b := Batch(encoded)
	switch {
	case len(b) < HeaderBytes || len(b) > BytesMax:
		return nil, fmt.Errorf("a batch cannot be %d bytes long", len(b))
	case b.Checksum() != crc32.Checksum(b[4:], castagnoli):
		return nil, errors.New("the batch's checksum does not match")
	case b[4] != Version:
		return nil, fmt.Errorf("the batch has format version %d, and this build reads version %d", b[4], Version)
	case b[5] > codecS2:
		return nil, fmt.Errorf("the batch has the unknown codec %d", b[5])
	case b.payloadOffset() > len(b):
		return nil, errors.New("the batch's membership runs past its end")
	case b.First() <= b.Prev() || b.Last() < b.First() || b.Last().Epoch() != b.First().Epoch():
		return nil, fmt.Errorf("the batch's zxids %v to %v cannot follow %v", b.First(), b.Last(), b.Prev())
	}
	return b, nil
}

// Checksum is the CRC32C that the batch was sealed with.
func (b Batch) Checksum() uint32 { return binary.BigEndian.Uint32(b) }

// Prev is the last zxid of the batch that this one follows.
func (b Batch) Prev() Zxid { return Zxid(binary.BigEndian.Uint64(b[8:])) }

// First is the zxid of the first transaction.
func (b Batch) First() Zxid { return Zxid(binary.BigEndian.Uint64(b[16:])) }

// Count is the number of zxids that the batch uses.
func (b Batch) Count() int { return int(binary.BigEndian.Uint32(b[24:])) }

// Last is the last zxid that the batch uses.
func (b Batch) Last() Zxid { return b.First() + Zxid(b.Count()) - 1 }

// Membership is the membership that the batch puts in force, or empty.
func (b Batch) Membership() []byte { return b[HeaderBytes:b.payloadOffset()] }

func (b Batch) payloadOffset() int { return HeaderBytes + int(binary.BigEndian.Uint16(b[6:])) }

// Payload gives the transactions: a slice of the batch or, if it is
// compressed, of scratch, which grows as needed.
func (b Batch) Payload(scratch *[]byte) ([]byte, error) {
	stored := b[b.payloadOffset():]
	if b[5] == codecPlain {
		return stored, nil
	}
	// s2 allocates whatever size a block declares.
	if size, err := s2.DecodedLen(stored); err != nil || size > BytesMax {
		return nil, fmt.Errorf("batch %v declares an impossible size", b.First())
	}
	payload, err := s2.Decode((*scratch)[:cap(*scratch)], stored)
	if err != nil {
		return nil, fmt.Errorf("batch %v: %w", b.First(), err)
	}
	*scratch = payload
	return payload, nil
}
