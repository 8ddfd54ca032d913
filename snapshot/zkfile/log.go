package zkfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/adler32"
	"io"
	"math"

	"zabd/wal/batch"
)

// A log record is a checksum (8 bytes, of which 4 are used), a length, a
// transaction and an end mark. The file is preallocated with zeros.
const (
	recordHeaderBytes = 12
	recordEnd         = 0x42
)

// LogReader reads one transaction log, which a server may still be writing.
type LogReader struct {
	path   string
	file   io.ReaderAt
	in     *bufio.Reader
	record []byte
	txn    Txn
	// offset is where the last record returned begins, and next where it ends.
	offset, next int64
}

// NewLogReader reads file from its start. Errors name it as path.
func NewLogReader(path string, file io.ReaderAt) *LogReader {
	r := &LogReader{path: path, file: file, in: bufio.NewReaderSize(nil, readBufferBytes)}
	r.rewind()
	return r
}

// rewind drops what was read ahead, so that later writes are seen.
func (r *LogReader) rewind() { r.in.Reset(io.NewSectionReader(r.file, r.next, math.MaxInt64-r.next)) }

// Next gives the next transaction, valid until the next call. It gives io.EOF
// where no whole record follows; call it again to see if one does by then.
func (r *LogReader) Next() (*Txn, error) {
	err := r.readRecord()
	if err == nil {
		return &r.txn, nil
	}
	r.rewind()
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errImpossibleLength) {
		return nil, io.EOF
	}
	return nil, &Damage{File: r.path, Offset: r.next, Cause: err}
}

func (r *LogReader) readRecord() (err error) {
	if r.next == 0 {
		if err := r.readHeader(); err != nil {
			return err
		}
	}
	if r.record, err = readBytes(r.in, r.record, recordHeaderBytes); err != nil {
		return err
	}
	sum, size := splitRecordHeader(r.record)
	if size < txnHeaderBytes {
		return errImpossibleLength
	}
	if r.record, err = readBytes(r.in, r.record, size+1); err != nil {
		return err
	}
	payload := r.record[:size]
	switch sound := sum == uint64(adler32.Checksum(payload)); {
	case r.record[size] == recordEnd && !sound:
		return errors.New("the record's checksum does not match")
	case r.record[size] == 0:
		return io.ErrUnexpectedEOF
	case r.record[size] != recordEnd:
		return errors.New("the record lacks its end mark")
	}
	if err := r.txn.decode(payload); err != nil {
		return err
	}
	r.offset, r.next = r.next, r.next+int64(recordHeaderBytes+size+1)
	return nil
}

func (r *LogReader) readHeader() error {
	header, err := readBytes(r.in, nil, fileHeaderBytes)
	if err != nil {
		return err
	}
	if isZero(header) {
		return io.ErrUnexpectedEOF
	}
	if err := checkHeader(header, logMagic); err != nil {
		return err
	}
	r.next = fileHeaderBytes
	return nil
}

func splitRecordHeader(header []byte) (sum uint64, size int) {
	return binary.BigEndian.Uint64(header), int(binary.BigEndian.Uint32(header[8:]))
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// Each visits all remaining transactions. ZooKeeper takes any unreadable
// record for the end of the file; Each does so only if nothing sound follows.
func (r *LogReader) Each(visit func(*Txn) error) error {
	for suspect := int64(-1); ; {
		t, err := r.Next()
		switch {
		case err == nil:
			if err := visit(t); err != nil {
				return err
			}
		case !errors.Is(err, io.EOF):
			return err
		case suspect == r.next:
			return &Damage{File: r.path, Offset: r.next, Cause: errors.New("the record is unreadable, and others follow it")}
		default:
			if more, err := r.recordsFollow(); !more {
				return err
			}
			suspect = r.next // A live server may have just written both: look once more.
		}
	}
}

// recordsFollow reports whether the rest of the file is more than one torn record and zeros.
func (r *LogReader) recordsFollow() (bool, error) {
	end, chunk := r.next, make([]byte, readBufferBytes)
	for at := r.next; ; at += readBufferBytes {
		n, err := r.file.ReadAt(chunk, at)
		if !isZero(chunk[:n]) {
			end = at + int64(n)
		}
		if end-r.next > fieldBytesMax {
			return true, nil
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false, err
		}
	}
	rest, err := io.ReadAll(io.NewSectionReader(r.file, r.next, end-r.next))
	return holdsRecord(rest), err
}

func holdsRecord(rest []byte) bool {
	// Bounds the work on bytes that are full of near misses, which no tear is.
	budget := 8 * len(rest)
	for ; len(rest) > recordHeaderBytes+txnHeaderBytes; rest = rest[1:] {
		sum, size := splitRecordHeader(rest)
		body := rest[recordHeaderBytes:]
		if sum > math.MaxUint32 || size < txnHeaderBytes || size >= len(body) || body[size] != recordEnd {
			continue
		}
		if budget -= size; budget < 0 || sum == uint64(adler32.Checksum(body[:size])) {
			return true
		}
	}
	return false
}

// CheckFollows returns a *Damage if transactions are missing between last and
// the one just read. Each epoch counts from 1.
func (r *LogReader) CheckFollows(last batch.Zxid) error {
	zxid := r.txn.Zxid
	if zxid <= last+1 || zxid.Epoch() > last.Epoch() && zxid.Counter() <= 1 {
		return nil
	}
	return &Damage{File: r.path, Offset: r.offset, Cause: fmt.Errorf("the transactions between %v and %v are missing", last, zxid)}
}
