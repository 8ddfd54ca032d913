package wal

import (
	"slices"
	"sort"

	"zabd/wal/batch"
)

// Purge drops the oldest segments, leaving at least retainBytes of those that
// end at or before keepAfter, and gives the zxid after which the log now begins.
// The files are dealt with in the background, since appends must not wait.
func (l *Log) Purge(keepAfter batch.Zxid, retainBytes int64) (base batch.Zxid, err error) {
	if err := l.fault.Err(); err != nil {
		return 0, err
	}
	count := sort.Search(len(l.segments)-1, func(i int) bool { return l.segments[i+1].prev > keepAfter })
	for ; count > 0 && retainBytes > 0; count-- {
		retainBytes -= l.segments[count-1].bytes
	}
	if count > 0 {
		names := segmentNames(l.segments[:count])
		l.mutex.Lock()
		l.segments = slices.Delete(l.segments, 0, count)
		l.mutex.Unlock()
		l.purging.Wait()
		l.purging.Go(func() { _ = l.keep("purge", l.retire(names)) })
	}
	return l.segments[0].prev, nil
}

func (l *Log) retire(oldestFirst []string) error {
	l.files.Lock()
	l.files.Unlock() //nolint:staticcheck // It only waits for reads that chose their segment before the purge.
	// An older marker may name one of these segments, so the latest must be durable.
	if err := l.dir.Sync(); err != nil {
		return err
	}
	return removeInOrder(l.dir, oldestFirst)
}
