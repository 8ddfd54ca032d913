package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// Source is a snapshot that can be read once: a Reader, a View of a store, or a Delta.
type Source interface {
	Marks() Marks
	// Visit shows the snapshot to v, and returns the first error from v as it is.
	// The snapshot is complete and sound only if the result is nil.
	Visit(v Visitor) error
}

// Reader reads the stream form, a block at a time.
type Reader struct {
	in       io.ReadCloser
	marks    Marks
	contents bytes.Buffer
	sum      uint32
}

// NewReader reads a stream as far as its marks.
func NewReader(in io.Reader) (*Reader, error) {
	header := make([]byte, len(StreamMagic)+2)
	if _, err := io.ReadFull(in, header); err != nil {
		return nil, unreadable(err)
	}
	format, ok := bytes.CutPrefix(header, []byte(StreamMagic))
	if !ok {
		return nil, errors.New("this is not a zabd snapshot")
	}
	if format[0] != streamVersion {
		return nil, fmt.Errorf("the snapshot was %w", disk.WrongVersion(format[0], streamVersion))
	}
	blocks, err := Codec(format[1]).decompressor(in)
	if err != nil {
		return nil, err
	}
	r := &Reader{in: blocks}
	if err := r.readMarks(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Reader) readMarks() error {
	kind, contents, err := r.block()
	if err != nil {
		return err
	}
	if kind != kindMarks {
		return errors.New("the snapshot does not begin with its marks")
	}
	r.marks, err = decodeMarks(contents)
	return err
}

// Marks describe the snapshot in the stream.
func (r *Reader) Marks() Marks { return r.marks }

// Close releases the decompressor, and leaves the underlying reader open.
func (r *Reader) Close() error { return r.in.Close() }

// Visit reads the rest of the stream. It does not wait for the input to end.
func (r *Reader) Visit(v Visitor) error {
	check := newOrderCheck(v, r.marks)
	for {
		kind, contents, err := r.block()
		if err != nil {
			return err
		}
		switch kind {
		case kindRecords:
			err = visitRecords(check, contents)
		case kindBatch:
			err = visitBatch(check, contents)
		case kindEnd:
			return check.finish()
		default:
			err = fmt.Errorf("the snapshot has a block of the unknown kind %d", kind)
		}
		if err != nil {
			return err
		}
	}
}

func visitBatch(v Visitor, encoded []byte) error {
	b, err := batch.Parse(encoded)
	if err != nil {
		return err
	}
	return v.Repair(b)
}

func visitRecords(v Visitor, records []byte) error {
	for len(records) > 0 {
		keyBytes, a := binary.Uvarint(records)
		valueBytes, b := binary.Uvarint(records[max(a, 0):])
		if a <= 0 || b <= 0 || max(keyBytes, valueBytes, keyBytes+valueBytes) > uint64(len(records)-a-b) {
			return errors.New("a record runs past the end of its block")
		}
		records = records[a+b:]
		if err := v.Add(records[:keyBytes], records[keyBytes:][:valueBytes]); err != nil {
			return err
		}
		records = records[keyBytes+valueBytes:]
	}
	return nil
}

func (r *Reader) block() (kind byte, contents []byte, err error) {
	header := make([]byte, blockHeaderBytes)
	if _, err := io.ReadFull(r.in, header); err != nil {
		return 0, nil, unreadable(err)
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > blockBytesMax {
		return 0, nil, fmt.Errorf("the snapshot has a block of %d bytes, and the limit is %d", size, blockBytesMax)
	}
	// The buffer grows with what arrives, not with what the header claims.
	r.contents.Reset()
	if _, err := io.CopyN(&r.contents, r.in, int64(size)); err != nil {
		return 0, nil, unreadable(err)
	}
	if r.sum = chainChecksum(r.sum, header, r.contents.Bytes()); r.sum != binary.BigEndian.Uint32(header[5:]) {
		return 0, nil, errors.New("the snapshot's checksum does not match")
	}
	return header[0], r.contents.Bytes(), nil
}

func unreadable(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the snapshot is cut short")
	}
	return fmt.Errorf("cannot read the snapshot: %w", err)
}
