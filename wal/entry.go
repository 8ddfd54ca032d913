package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math/bits"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// A segment is a run of entries, each behind its length as a uvarint. An
// entry, big-endian:
//
//	 0  CRC32C of bytes 4 to 40       4 bytes
//	 4  format version                1
//	 5  id of the log                 8
//	13  index                         8
//	21  last index synced before it   8
//	29  commit hint                   8
//	37  the batch
//
// A batch begins with its own CRC, so the header's covers the batch as well
// without a second pass over its bytes.
const (
	entryVersion = 1
	idOffset     = 5
	headerBytes  = 37
	checkedBytes = headerBytes + 4
)

// ID tells one log from another. It is random and never leaves the member, so
// no client can store data that passes for an entry.
type ID uint64

// Header is what a member adds to a batch when it logs it.
type Header struct {
	Log ID
	// Index numbers the entries of this log; it means nothing to other members.
	Index uint64
	// Synced is the last index that was durable when this entry was written.
	Synced uint64
	// Committed is how far the history was known to be committed at that time.
	Committed batch.Zxid
}

// Entry is a batch as it was found in the log.
type Entry struct {
	Header
	Batch batch.Batch
	// File and Offset say where the entry begins, and Bytes how much it takes up.
	File          string
	Offset, Bytes int64
}

// Damage reports that something is wrong with the entry.
func (e Entry) Damage(err error) error {
	return &disk.DamageError{File: e.File, Offset: e.Offset, Err: err}
}

func appendEntry(out []byte, h Header, b batch.Batch) []byte {
	start := len(out)
	out = append(out, 0, 0, 0, 0, entryVersion)
	for _, field := range [...]uint64{uint64(h.Log), h.Index, h.Synced, uint64(h.Committed)} {
		out = binary.BigEndian.AppendUint64(out, field)
	}
	out = append(out, b...)
	binary.BigEndian.PutUint32(out[start:], crc32.Checksum(out[start+4:start+checkedBytes], disk.Castagnoli))
	return out
}

// framedBytes is the room that an entry of the given size takes in a segment.
func framedBytes(entryBytes int) int64 {
	return int64((bits.Len(uint(entryBytes))+6)/7 + entryBytes)
}

func parseHeader(entry []byte) (Header, error) {
	switch {
	case len(entry) < checkedBytes:
		return Header{}, errors.New("the entry is too short")
	case binary.BigEndian.Uint32(entry) != crc32.Checksum(entry[4:checkedBytes], disk.Castagnoli):
		return Header{}, errors.New("the entry's checksum does not match")
	case entry[4] != entryVersion:
		return Header{}, disk.WrongVersion(entry[4], entryVersion)
	}
	field := func(n int) uint64 { return binary.BigEndian.Uint64(entry[idOffset+8*n:]) }
	return Header{Log: ID(field(0)), Index: field(1), Synced: field(2), Committed: batch.Zxid(field(3))}, nil
}

// parseEntry reads the entry at the start of data, without copying it.
func parseEntry(data []byte) (Entry, error) {
	size, sizeBytes := binary.Uvarint(data)
	if sizeBytes <= 0 || size > uint64(len(data)-sizeBytes) {
		return Entry{}, errors.New("the entry runs past the end of the file")
	}
	entry := data[sizeBytes:][:size:size]
	header, err := parseHeader(entry)
	if err != nil {
		return Entry{}, err
	}
	b, err := batch.Parse(entry[headerBytes:])
	if err != nil {
		return Entry{}, fmt.Errorf("entry %d: %w", header.Index, err)
	}
	return Entry{Header: header, Batch: b, Bytes: int64(sizeBytes + len(entry))}, nil
}

// headersIn finds the log's headers at any offset, since after a bad entry the
// lengths cannot be trusted.
func headersIn(data []byte, log ID) iter.Seq[Header] {
	id := binary.BigEndian.AppendUint64(nil, uint64(log))
	return func(yield func(Header) bool) {
		for rest := data; len(rest) >= checkedBytes; {
			at := bytes.Index(rest[idOffset:], id)
			if at < 0 {
				return
			}
			if h, err := parseHeader(rest[at:]); err == nil && !yield(h) {
				return
			}
			rest = rest[at+1:]
		}
	}
}
