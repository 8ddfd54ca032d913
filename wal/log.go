// Package wal makes batches durable, in order, and reads them back. It knows
// nothing of what a batch means.
//
// Create or Scan a directory, then Open what they return. One goroutine calls
// Append any number of times and then Sync, so that one fsync covers a whole
// group of batches. A Reader needs no Log and may run in another process.
//
// The files are those of tidwall/wal, which does the appending. Around it this
// package adds checksums, directory syncs, the difference between a tear and
// damage, padding, and errors that stick. The caller locks the directory.
package wal

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	tidwall "github.com/tidwall/wal"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

const (
	// SegmentBytesDefault is the size past which a new segment begins. The last
	// segment stays in memory, and a peer catches up a segment at a time.
	SegmentBytesDefault = 8 << 20

	// The library remembers every segment that it has made, until it is reopened.
	rotationsPerReopen = 1024
)

// Options are the settings of a Log.
type Options struct {
	// SegmentBytes is SegmentBytesDefault if zero.
	SegmentBytes int64
	// Fault gets the first error, after which every method returns that one.
	Fault *disk.Fault
}

// Log is an open log. ReadAfter, Synced and Bytes may be called from any
// goroutine; all else belongs to one writer.
type Log struct {
	dir          disk.Dir
	segmentBytes int64
	fault        *disk.Fault

	library   library
	group     tidwall.Batch
	entry     []byte
	marker    marker
	last      position
	rotations int
	purging   sync.WaitGroup

	smallGroups int   // in a row
	paddedTo    int64 // in the last segment

	// files is held shared to read a segment, and exclusively to take one away.
	files sync.RWMutex

	// mutex guards what the writer publishes. It is never held during I/O.
	mutex    sync.Mutex
	segments []segment // the last one is short of segmentBytes
	synced   position
}

// Open cuts off the tear that the survey found, makes the rest durable, and
// readies the log for appending.
func Open(dir disk.Dir, survey *Survey, options Options) (*Log, error) {
	l := &Log{
		dir:          dir,
		segmentBytes: cmp.Or(options.SegmentBytes, SegmentBytesDefault),
		fault:        cmp.Or(options.Fault, disk.NewFault()),
	}
	if err := l.adopt(survey); err != nil {
		return nil, errors.Join(err, l.library.close())
	}
	return l, nil
}

func (l *Log) adopt(s *Survey) error {
	l.marker = s.marker
	if s.marker.synced < s.lastIndex {
		if err := l.dir.Rewrite(segmentName(s.segments[len(s.segments)-1].index)); err != nil {
			return err
		}
	}
	l.setEnd(s.segments, position{s.lastIndex, s.Last})
	return l.resume()
}

func (l *Log) setEnd(segments []segment, end position) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.segments, l.last, l.synced = segments, end, end
}

// resume makes the last segment's file end where the log does, and hands it to
// the library.
func (l *Log) resume() error {
	if err := l.trimTail(); err != nil {
		return err
	}
	if l.tail().bytes >= l.segmentBytes {
		l.addSegment()
		if err := l.dir.Create(segmentName(l.tail().index)); err != nil {
			return err
		}
	}
	if err := l.library.open(l.dir.Path, l.segmentBytes); err != nil {
		return err
	}
	return l.advanceMarker()
}

func (l *Log) trimTail() error {
	l.paddedTo = 0
	return l.dir.Truncate(segmentName(l.tail().index), l.tail().bytes)
}

func (l *Log) tail() *segment { return &l.segments[len(l.segments)-1] }

func (l *Log) addSegment() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.segments = append(l.segments, segment{index: l.last.index + 1, prev: l.last.zxid})
}

// advanceMarker makes the last segment's name durable, and only then names it in
// the marker. The rename needs no sync of its own: an older marker is still true.
func (l *Log) advanceMarker() error {
	if err := l.dir.Sync(); err != nil {
		return err
	}
	return l.moveMarker(l.tail().index, l.synced)
}

func (l *Log) moveMarker(segment uint64, synced position) error {
	from := l.marker
	l.marker = marker{log: from.log, segment: segment, synced: synced.index, zxid: synced.zxid}
	if l.marker == from {
		return nil
	}
	return l.dir.Rename(from.name(), l.marker.name())
}

// Append writes batches that continue the log. They are durable after Sync.
// committed is how far the history is known to be committed.
func (l *Log) Append(batches []batch.Batch, committed batch.Zxid) error {
	if err := l.fault.Err(); err != nil {
		return err
	}
	return l.keep("append to", l.append(batches, committed))
}

func (l *Log) append(batches []batch.Batch, committed batch.Zxid) error {
	var groupBytes int64
	for _, b := range batches {
		if b.Prev() != l.last.zxid {
			return fmt.Errorf("batch %v follows %v, but the log ends at %v", b.First(), b.Prev(), l.last.zxid)
		}
		l.last = position{l.last.index + 1, b.Last()}
		header := Header{Log: l.marker.log, Index: l.last.index, Synced: l.synced.index, Committed: min(committed, b.Last())}
		l.entry = appendEntry(l.entry[:0], header, b)
		l.group.Write(l.last.index, l.entry)
		groupBytes += framedBytes(len(l.entry))
		if l.tail().bytes+groupBytes >= l.segmentBytes {
			if err := l.writeGroup(groupBytes); err != nil {
				return err
			}
			groupBytes = 0
		}
	}
	return l.writeGroup(groupBytes)
}

// writeGroup writes the gathered entries, of which only the last may fill the segment.
func (l *Log) writeGroup(bytes int64) error {
	if bytes == 0 {
		return nil
	}
	if err := l.dir.Step("append", "", func() error { return l.library.WriteBatch(&l.group) }); err != nil {
		return err
	}
	l.mutex.Lock()
	l.tail().bytes += bytes
	l.mutex.Unlock()
	if bytes > l.segmentBytes {
		l.entry, l.group = nil, tidwall.Batch{} // one huge batch must not pin its size for good
	}
	if l.tail().bytes < l.segmentBytes {
		return l.padAhead(bytes)
	}
	return l.rotated()
}

// rotated catches up with the library, which has synced a full segment and
// created the next.
func (l *Log) rotated() error {
	l.dir.Evict(segmentName(l.tail().index))
	l.paddedTo = 0
	l.addSegment()
	l.publishSynced()
	if err := l.renewLibrary(); err != nil {
		return err
	}
	return l.advanceMarker()
}

func (l *Log) renewLibrary() error {
	if l.rotations++; l.rotations%rotationsPerReopen != 0 {
		return l.library.lendTail()
	}
	if err := l.library.close(); err != nil {
		return err
	}
	return l.library.open(l.dir.Path, l.segmentBytes)
}

// Sync makes all that was appended durable.
func (l *Log) Sync() error {
	if err := l.fault.Err(); err != nil || l.synced == l.last {
		return err
	}
	if err := l.dir.Step("sync", "", l.library.Sync); err != nil {
		return l.keep("sync", err)
	}
	l.publishSynced()
	return nil
}

func (l *Log) publishSynced() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.synced = l.last
}

// Synced is the zxid through which the log is durable.
func (l *Log) Synced() batch.Zxid {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.synced.zxid
}

// Bytes is the size of the entries.
func (l *Log) Bytes() (total int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, s := range l.segments {
		total += s.bytes
	}
	return total
}

// Close syncs the log and records its end, so that damage to the very last
// entries cannot pass for a tear. It leaves no padding behind.
func (l *Log) Close() error {
	l.purging.Wait()
	err := l.Sync()
	if err == nil {
		err = errors.Join(l.trimTail(), l.moveMarker(l.tail().index, l.synced), l.dir.Sync())
	}
	return errors.Join(err, l.library.close())
}

func (l *Log) keep(action string, err error) error {
	if err == nil {
		return nil
	}
	return l.fault.Keep(fmt.Errorf("cannot %s the log in %s: %w", action, l.dir.Path, err))
}
