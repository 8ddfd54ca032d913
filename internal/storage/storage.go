// Package storage is all that a member keeps on disk: the log, the snapshot
// store and the promise. It joins them into a state at start-up, and decides
// what to do when they do not fit together.
//
// Append, Sync, TruncateAfter, SavePromise, Purge, Install and Close belong to
// one writer goroutine; the other methods may be called from any. An error
// other than ErrTransfer, ErrPurged and ErrNotHeld must stop the member.
// docs/formats.md describes the files.
package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"sync"

	"zabd/fsm"
	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

var (
	// ErrTransfer says that a snapshot stream was bad, refused or cut off, and
	// that nothing on this member's disk has changed or is at fault.
	ErrTransfer = errors.New("the snapshot transfer failed")
	// ErrPurged says that the log no longer reaches back to a zxid.
	ErrPurged = wal.ErrPurged
	// ErrNotHeld says that a zxid lies within the log, but no batch ends there.
	ErrNotHeld = wal.ErrNotHeld
)

// Options say where a member's files are, and whose.
type Options struct {
	// LogDir is DataDir if empty.
	DataDir, LogDir string
	Member          zab.ID
	// Standalone is a member with no peer to repair it from.
	Standalone bool
	FSM        fsm.Options
	// RetainBytes is how much log Purge leaves behind the snapshot. Below 32 MiB
	// it also makes the segments smaller, which slows heavy writing.
	RetainBytes int64
	Logger      *slog.Logger
	// Import, if set, may supply the first state. It is called with the directories
	// locked, only if they hold no data of zabd's, and again after a crash that
	// came before its result was stored. With no result the member starts empty.
	Import ImportFunc
	// Reimport, if set, is called with the directories locked and the recovered data.
	// If it returns a function, that data is released and quarantined, and the
	// function's result replaces it; after a crash Import is called.
	Reimport func(Recovered) (ImportFunc, error)

	// For tests.
	before          func(operation, path string) error // see disk.Dir
	segmentBytesMin int64
}

// segmentBytes is small where little log is retained, since only whole segments
// can be purged.
func (o Options) segmentBytes() int64 {
	return min(wal.SegmentBytesDefault, max(o.RetainBytes/4, cmp.Or(o.segmentBytesMin, 64<<10)))
}

// ImportFunc loads a state from outside any ensemble.
type ImportFunc func() (*Imported, error)

// Imported is a state that comes from outside any ensemble.
type Imported struct {
	// State has every record marked, as an fsm.Importer leaves it. Open returns it
	// as the member's state, so it needs Options.FSM.
	State                        *fsm.State
	AcceptedEpoch, ImportedEpoch uint32
}

// Recovered is what the disk holds.
type Recovered struct {
	// State stands at Stored.Committed.
	State  *fsm.State
	Stored zab.Stored
	// Marks are those of the snapshot in the store.
	Marks              snapshot.Marks
	BytesSinceSnapshot int64
	// LogHasTransactions is false if the log holds only the protocol's own empty batches.
	LogHasTransactions bool
}

// Storage is a member's open files.
type Storage struct {
	dirs    *directories
	fault   *disk.Fault
	log     *wal.Log
	store   *snapshot.Store
	promise zab.Promise
	// storing is held while a snapshot enters the store.
	storing sync.Mutex
}

// Open locks the directories, creating them if need be, and recovers the state.
//
// A torn end of the log is cut off and reported. A store or a log that is missing,
// or is from another directory, is an error. On corruption a standalone gets an
// error too; any other member quarantines its files and starts as zab.Damaged.
func Open(o Options) (*Storage, Recovered, error) {
	dirs := newDirectories(o)
	if err := dirs.createMissing(); err != nil {
		return nil, Recovered{}, err
	}
	if err := dirs.lock(); err != nil {
		return nil, Recovered{}, err
	}
	s := &Storage{dirs: dirs, fault: disk.NewFault()}
	found, err := dirs.recoverOrRenew()
	if err == nil {
		err = s.open(found)
	}
	if err != nil {
		return nil, Recovered{}, errors.Join(err, dirs.unlock())
	}
	return s, found.Recovered, nil
}

// open makes the first changes to files that have been found sound.
func (s *Storage) open(found *findings) (err error) {
	d := s.dirs
	s.promise = found.Stored.Promise
	if err := d.advanceGeneration(found.log); err != nil {
		return err
	}
	if s.store, err = snapshot.Open(d.store, snapshot.Options{Logger: d.Logger, Fault: s.fault}); err != nil {
		return err
	}
	if s.log, err = s.openLog(found.survey); err != nil {
		return errors.Join(err, s.store.Close())
	}
	return nil
}

func (s *Storage) openLog(survey *wal.Survey) (_ *wal.Log, err error) {
	d := s.dirs
	if survey == nil {
		if survey, err = wal.Create(d.wal, wal.ID(s.store.Log()), s.store.Marks().End); err != nil {
			return nil, err
		}
	}
	if err := d.wal.Remove(installingName); err != nil {
		return nil, err
	}
	if tear := survey.Tear; tear != nil {
		d.Logger.Warn("trimming a torn end off the log: a crash interrupted its last write",
			"file", tear.File, "offset", tear.Offset, "bytes", tear.Bytes, "lastZxid", survey.Last.String())
	}
	return wal.Open(d.wal, survey, wal.Options{SegmentBytes: d.segmentBytes(), Fault: s.fault})
}

// Append writes batches that continue the log; they are durable after Sync.
// A restart applies the log through the highest committed that it finds there.
func (s *Storage) Append(batches []batch.Batch, committed batch.Zxid) error {
	return s.log.Append(batches, committed)
}

// Sync makes all that was appended durable.
func (s *Storage) Sync() error { return s.log.Sync() }

// TruncateAfter durably drops the batches after z, none of which is committed.
func (s *Storage) TruncateAfter(z batch.Zxid) error {
	if end := s.store.Marks().End; z < end {
		return s.fault.Keep(fmt.Errorf("cannot cut the log back to %v: the snapshot ends later, at %v", z, end))
	}
	return s.log.TruncateAfter(z)
}

// SavePromise atomically and durably replaces the promise.
func (s *Storage) SavePromise(p zab.Promise) error {
	if err := s.fault.Err(); err != nil {
		return err
	}
	if err := s.dirs.wal.WriteRecord(promiseName, p.Encode()); err != nil {
		return s.fault.Keep(fmt.Errorf("cannot save the promise: %w", err))
	}
	s.promise = p
	return nil
}

// Purge drops whole segments that end at or before both keepAfter and the
// snapshot, but for RetainBytes of them. The log then holds all after base.
func (s *Storage) Purge(keepAfter batch.Zxid) (base batch.Zxid, err error) {
	return s.log.Purge(min(keepAfter, s.store.Marks().End), s.dirs.RetainBytes)
}

// CommitSnapshot durably adds a snapshot, through whose end the log is durable.
// The batches of its span are read from the log, so that none wait in memory.
func (s *Storage) CommitSnapshot(d *snapshot.Delta, m snapshot.Marks) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	if synced := s.log.Synced(); synced < m.End {
		return s.fault.Keep(fmt.Errorf("cannot store a snapshot that ends at %v: the log is durable only through %v", m.End, synced))
	}
	d.Batches = s.readBatches(m.Start, m.End)
	return s.fault.Keep(s.store.Commit(d, m))
}

func (s *Storage) readBatches(after, through batch.Zxid) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for last := after; last < through; {
			batches, err := s.log.ReadAfter(last)
			if len(batches) == 0 {
				yield(nil, cmp.Or(err, fmt.Errorf("the log ends at %v, expected at least %v", last, through)))
				return
			}
			for _, b := range batches {
				if last = b.Last(); b.Prev() >= through || !yield(b, nil) {
					return
				}
			}
		}
	}
}

// CompactStore frees the disk space of deleted data, if there is much of it.
// liveBytes is fsm.State.GetRecordBytes at the last snapshot. It must return before Close.
func (s *Storage) CompactStore(ctx context.Context, liveBytes int64) error {
	return s.store.CompactIfSparse(ctx, liveBytes)
}

// ReadAfter gives the durable batches that follow z, as far as the end of one
// segment, and none if there are none.
func (s *Storage) ReadAfter(z batch.Zxid) ([]batch.Batch, error) { return s.log.ReadAfter(z) }

// Sizes gives the bytes on disk of the store and of the log.
func (s *Storage) Sizes() (dataBytes, logBytes int64) { return s.store.Bytes(), s.log.Bytes() }

// Failed is closed at the first error that must stop the member, which may come
// from work in the background, and by Close. Err then gives it.
func (s *Storage) Failed() <-chan struct{} { return s.fault.Failed() }

// Err gives the error that closed Failed, or nil.
func (s *Storage) Err() error { return s.fault.Err() }

// Close waits for a snapshot that is being stored, syncs the log, and unlocks
// the directories.
func (s *Storage) Close() error {
	s.storing.Lock()
	defer s.storing.Unlock()
	err := s.log.Close()
	if err == nil && s.fault.Err() == nil {
		err = s.dirs.advanceGeneration(wal.ID(s.store.Log()))
	}
	_ = s.fault.Keep(fs.ErrClosed)
	return errors.Join(err, s.store.Close(), s.dirs.unlock())
}
