package wal

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// ErrNotHeld says that no batch in the log ends at the given zxid.
var ErrNotHeld = errors.New("no batch in the log ends there")

// ReadAfter gives the durable batches that follow z, as far as the end of one
// segment: none if the durable log ends at or before z, ErrPurged if it begins
// after z. Damage that it finds fails the log.
func (l *Log) ReadAfter(z batch.Zxid) ([]batch.Batch, error) {
	l.files.RLock()
	defer l.files.RUnlock()
	if err := l.fault.Err(); err != nil {
		return nil, err
	}
	_, entries, err := l.entriesAfter(z)
	if err != nil {
		if errors.Is(err, ErrPurged) || errors.Is(err, ErrNotHeld) {
			return nil, err
		}
		return nil, l.keep("read", err)
	}
	batches := make([]batch.Batch, len(entries))
	for i, e := range entries {
		batches[i] = e.Batch
	}
	return batches, nil
}

// entriesAfter reads the durable entries that follow z in the segment that holds
// the first of them, and gives that segment's place in the list.
func (l *Log) entriesAfter(z batch.Zxid) (at int, entries []Entry, err error) {
	l.mutex.Lock()
	at = sort.Search(len(l.segments), func(i int) bool { return l.segments[i].prev > z }) - 1
	from, through := l.segments[max(at, 0)], l.synced
	if at+1 < len(l.segments) {
		through = position{l.segments[at+1].index - 1, l.segments[at+1].prev}
	}
	l.mutex.Unlock()
	if at < 0 {
		return 0, nil, ErrPurged
	}
	if z >= through.zxid {
		return at, nil, nil
	}
	if entries, err = readSegment(l.dir, from, through.index); err != nil {
		return 0, nil, err
	}
	first := slices.IndexFunc(entries, func(e Entry) bool { return e.Batch.Prev() == z })
	if first < 0 {
		return 0, nil, fmt.Errorf("%v: %w", z, ErrNotHeld)
	}
	return at, entries[first:], nil
}

// readSegment reads entries that are known to be durable, into one new buffer.
func readSegment(dir disk.Dir, s segment, throughIndex uint64) ([]Entry, error) {
	r := &Reader{dir: dir.Path, single: true, prev: &s.prev}
	if err := r.enter(s.index); err != nil {
		return nil, err
	}
	defer r.Close()
	var entries []Entry
	for r.index <= throughIndex {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			err = r.damage(fmt.Errorf("entry %d was synced, and is now cut short or gone", r.index))
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
		r.buffer = nil // the entries keep it, should the reader have to read again
	}
	return entries, nil
}

// TruncateAfter durably drops the batches after z. A crash on the way leaves
// the log ending somewhere between z and its old end.
func (l *Log) TruncateAfter(z batch.Zxid) error {
	if err := l.Sync(); err != nil || z == l.last.zxid {
		return err
	}
	l.purging.Wait()
	l.files.Lock()
	defer l.files.Unlock()
	return l.keep("truncate", l.truncateAfter(z))
}

func (l *Log) truncateAfter(z batch.Zxid) error {
	at, dropped, err := l.entriesAfter(z)
	if err != nil {
		return err
	}
	if len(dropped) == 0 {
		return fmt.Errorf("%v: %w", z, ErrNotHeld)
	}
	end := position{dropped[0].Index - 1, z}
	// The marker retreats first, or the shorter log would look damaged.
	if err := errors.Join(l.library.close(), l.moveMarker(l.segments[at].index, end), l.dir.Sync()); err != nil {
		return err
	}
	newestFirst := segmentNames(l.segments[at+1:])
	slices.Reverse(newestFirst)
	if err := removeInOrder(l.dir, newestFirst); err != nil {
		return err
	}
	kept := slices.Clone(l.segments[:at+1])
	kept[at].bytes = dropped[0].Offset
	l.setEnd(kept, end)
	return l.resume()
}

// Restart replaces the log with an empty one, as Create does.
func (l *Log) Restart(id ID, base batch.Zxid) error {
	l.purging.Wait()
	l.files.Lock()
	defer l.files.Unlock()
	if err := l.fault.Err(); err != nil {
		return err
	}
	return l.keep("restart", l.restart(id, base))
}

func (l *Log) restart(id ID, base batch.Zxid) error {
	if err := l.library.close(); err != nil {
		return err
	}
	survey, err := Create(l.dir, id, base)
	if err != nil {
		return err
	}
	return l.adopt(survey)
}

func segmentNames(segments []segment) []string {
	names := make([]string, len(segments))
	for i, s := range segments {
		names[i] = segmentName(s.index)
	}
	return names
}
