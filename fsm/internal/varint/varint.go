// Package varint holds the primitives of transactions and snapshot records:
// integers as encoding/binary writes them, and byte strings with a length.
package varint

import "encoding/binary"

// AppendBytes appends value behind its length plus one. Nil is a lone zero,
// so it stays distinct from empty.
func AppendBytes(out, value []byte) []byte {
	if value == nil {
		return append(out, 0)
	}
	return append(binary.AppendUvarint(out, uint64(len(value))+1), value...)
}

// Decoder reads primitives in place. After the first that does not fit, every
// read gives a zero value and Failed reports true.
type Decoder struct {
	input  []byte
	offset int
	failed bool
}

// NewDecoder reads from input.
func NewDecoder(input []byte) Decoder { return Decoder{input: input} }

// Len is the number of bytes not read yet.
func (d *Decoder) Len() int { return len(d.input) - d.offset }

// Failed reports whether a read did not fit, or Fail was called.
func (d *Decoder) Failed() bool { return d.failed }

// Fail rejects the input.
func (d *Decoder) Fail() { d.offset, d.failed = len(d.input), true }

// Byte reads one byte.
func (d *Decoder) Byte() byte {
	if d.offset >= len(d.input) {
		d.failed = true
		return 0
	}
	d.offset++
	return d.input[d.offset-1]
}

// Uint reads what binary.AppendUvarint wrote.
func (d *Decoder) Uint() uint64 {
	if d.offset < len(d.input) && d.input[d.offset] < 0x80 { // Most values take one byte.
		d.offset++
		return uint64(d.input[d.offset-1])
	}
	value, size := binary.Uvarint(d.input[d.offset:])
	if size <= 0 {
		d.Fail()
		return 0
	}
	d.offset += size
	return value
}

// Int reads what binary.AppendVarint wrote.
func (d *Decoder) Int() int64 {
	zigzag := d.Uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Fixed reads eight bytes as a big-endian integer.
func (d *Decoder) Fixed() uint64 {
	if d.Len() < 8 {
		d.Fail()
		return 0
	}
	d.offset += 8
	return binary.BigEndian.Uint64(d.input[d.offset-8:])
}

// Bytes reads what AppendBytes wrote.
func (d *Decoder) Bytes() []byte {
	size := d.Uint()
	if size == 0 {
		return nil
	}
	if size-1 > uint64(d.Len()) {
		d.Fail()
		return nil
	}
	start := d.offset
	d.offset += int(size - 1)
	return d.input[start:d.offset:d.offset]
}
