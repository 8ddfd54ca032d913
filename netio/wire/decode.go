// Package wire is ZooKeeper's encoding: big-endian primitives, the records
// built from them, and the opcodes and error codes of the client protocol.
//
// Encoding appends to a caller's slice. Decoding hands out slices of its
// input, so they are valid only for as long as that input is.
package wire

import "encoding/binary"

// Decoder reads primitives from a message. After the first field that does
// not fit, every read gives a zero value and Failed reports true, so a caller
// checks once, at the end.
type Decoder struct {
	rest   []byte
	failed bool
}

// NewDecoder reads from message.
func NewDecoder(message []byte) Decoder { return Decoder{rest: message} }

// Failed reports whether any read ran past the end or met a bad length.
func (d *Decoder) Failed() bool { return d.failed }

// Rest is what has not been read yet.
func (d *Decoder) Rest() []byte { return d.rest }

func (d *Decoder) fail() { d.rest, d.failed = nil, true }

// Byte reads one byte.
func (d *Decoder) Byte() byte {
	if len(d.rest) < 1 {
		d.fail()
		return 0
	}
	value := d.rest[0]
	d.rest = d.rest[1:]
	return value
}

// Bool reads one byte, of which any but zero is true.
func (d *Decoder) Bool() bool { return d.Byte() != 0 }

// Int32 reads an int.
func (d *Decoder) Int32() int32 {
	if len(d.rest) < 4 {
		d.fail()
		return 0
	}
	value := binary.BigEndian.Uint32(d.rest)
	d.rest = d.rest[4:]
	return int32(value)
}

// Int64 reads a long.
func (d *Decoder) Int64() int64 {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	value := binary.BigEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return int64(value)
}

// Buffer reads a buf or a str in place. Null is nil; empty is not.
func (d *Decoder) Buffer() []byte {
	size := int(d.Int32())
	if size == -1 || d.failed {
		return nil
	}
	if size < 0 || size > len(d.rest) {
		d.fail()
		return nil
	}
	value := d.rest[:size:size]
	d.rest = d.rest[size:]
	return value
}

// Text reads a str into a string of its own. Null is "".
func (d *Decoder) Text() string { return string(d.Buffer()) }

// Count reads the length of a vector, or -1 for null. A length that the rest
// of the message could not hold, at itemBytesMin each, fails the decoder, so
// the result is safe to allocate by.
func (d *Decoder) Count(itemBytesMin int) int {
	count := int(d.Int32())
	if count < -1 || count > len(d.rest)/itemBytesMin {
		d.fail()
		return 0
	}
	return count
}

// Texts reads a vector of str. Null is nil; empty is not.
func (d *Decoder) Texts() []string {
	count := d.Count(4)
	if count < 0 {
		return nil
	}
	texts := make([]string, count)
	for i := range texts {
		texts[i] = d.Text()
	}
	return texts
}
