package wal

import (
	"reflect"

	tidwall "github.com/tidwall/wal"

	"zabd/wal/disk"
)

// library is tidwall/wal, which frames entries, writes and syncs them, and
// begins a new segment after the entry that fills one.
//
// It is never asked to read or to truncate. Its reads block the writer and are
// unsafe side by side; its truncations copy a segment, so they stall appends
// and fail on a full disk.
type library struct {
	*tidwall.Log
	// tail is the one buffer that every last segment uses in turn.
	tail []byte
}

func (l *library) open(dir string, segmentBytes int64) (err error) {
	l.Log, err = tidwall.Open(dir, &tidwall.Options{
		NoSync: true, AllowEmpty: true, SegmentSize: int(segmentBytes), SegmentCacheSize: 1,
		DirPerms: disk.DirMode, FilePerms: disk.FileMode,
	})
	if err != nil {
		return err
	}
	if l.tail == nil {
		// The spare room is for the entry that crosses the segment's size.
		l.tail = make([]byte, 0, segmentBytes+segmentBytes/4)
	}
	return l.lendTail()
}

func (l *library) close() error {
	if l.Log == nil {
		return nil
	}
	log := l.Log
	l.Log = nil
	return log.Close()
}

// lendTail gives the last segment a buffer that is large enough already. The
// library keeps that segment in memory and would grow it from nothing, which
// allocates and copies five bytes for each byte logged. No public call sizes or
// reuses that buffer, and doing without it costs 19% on zab-bench's set-1k
// (68,000 against 84,000 writes/s on two cores).
func (l *library) lendTail() error {
	// The cache holds the previous segment, which had the same buffer.
	if err := l.ClearCache(); err != nil {
		return err
	}
	segments := reflect.ValueOf(l.Log).Elem().FieldByName("segments")
	// The field is private. go.mod pins its version, and a test fails if this stops having its effect.
	buffer := (*[]byte)(segments.Index(segments.Len() - 1).Elem().FieldByName("ebuf").Addr().UnsafePointer())
	*buffer = append(l.tail[:0], *buffer...)
	return nil
}
