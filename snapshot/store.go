package snapshot

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// DirName is the store's directory inside a member's data directory.
const DirName = "zabd-store"

// The store's own keys sort before every record.
var (
	batchKeys = pebble.KeyRange{Start: []byte("\x00b"), End: []byte("\x00c")} // then the batch's last zxid
	headKey   = []byte("\x00h")                                               // the log's id, then the marks
	records   = pebble.KeyRange{Start: []byte{0x01}, End: []byte{0xff}}
	allKeys   = pebble.KeyRange{Start: []byte{0x00}, End: records.End}
)

func batchKey(last batch.Zxid) []byte {
	return binary.BigEndian.AppendUint64(append([]byte(nil), batchKeys.Start...), uint64(last))
}

// head is what a store says about itself.
type head struct {
	log   uint64
	marks Marks
}

// Options are the settings of a Store. The zero value is usable.
type Options struct {
	// ReadOnly changes no data. It still excludes every other opener.
	ReadOnly bool
	// Unlocked is ReadOnly without the lock. It shows the store as it was when
	// opened, even beside a live server.
	Unlocked bool
	Logger   *slog.Logger
	// Fault gets the first error, also one from a compaction in the background.
	// After it the store takes no more snapshots.
	Fault *disk.Fault

	// For tests that cut the power or fill the disk.
	files vfs.FS
	exit  func() // replaces the end of the process, and must not return
}

// Store holds the latest snapshot. Commit, Stage and Install are called one at a
// time; all else is safe beside them.
type Store struct {
	engine     engine
	frozen     *frozenFS // if Unlocked
	compacting sync.Mutex

	mutex  sync.Mutex
	head   head
	views  int
	closed bool
}

func newStore(dir disk.Dir, o Options, create bool) (*Store, error) {
	s := &Store{engine: engine{
		dir:    dir,
		logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		fault:  cmp.Or(o.Fault, disk.NewFault()),
		exit:   o.exit,
	}}
	if o.exit == nil {
		s.engine.exit = s.engine.exitProcess
	}
	files := cmp.Or(o.files, vfs.Default)
	if o.Unlocked {
		frozen, err := freezeDirectory(files, dir.Path)
		if err != nil {
			return nil, err
		}
		s.frozen, files = frozen, frozen
	}
	if err := s.engine.open(files, create, o.ReadOnly || o.Unlocked); err != nil {
		s.closeFrozenFiles()
		return nil, err
	}
	return s, nil
}

func (s *Store) closeFrozenFiles() {
	if s.frozen != nil {
		s.frozen.closeTables()
	}
}

// Create durably makes a store that holds a first snapshot, perhaps an empty
// one. log is the id of the log that will continue it.
func Create(dir disk.Dir, log uint64, d *Delta, m Marks, o Options) error {
	if err := dir.Make(); err != nil {
		return err
	}
	s, err := newStore(dir, o, true)
	if err != nil {
		return err
	}
	s.head.log = log
	return errors.Join(s.Commit(d, m), s.Close())
}

// Open opens a store. If that finds damage, the error is a *disk.DamageError.
func Open(dir disk.Dir, o Options) (*Store, error) {
	s, err := newStore(dir, o, false)
	if err != nil {
		return nil, err
	}
	view, err := s.View()
	if err == nil {
		s.head = view.head
		err = view.Close()
	}
	if err == nil && !s.engine.options.ReadOnly {
		err = s.clearStaging()
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// Marks describe the snapshot that the store holds.
func (s *Store) Marks() Marks { return s.currentHead().marks }

// Log is the id of the log that continues the snapshot.
func (s *Store) Log() uint64 { return s.currentHead().log }

func (s *Store) currentHead() head {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.head
}

// Commit durably adds the changes since the last snapshot: all or none of them.
func (s *Store) Commit(d *Delta, m Marks) error {
	old := s.currentHead()
	if m.Start < old.marks.End {
		return fmt.Errorf("a snapshot from %v cannot follow one that ends at %v", m.Start, old.marks.End)
	}
	staged, err := s.Stage(d.Source(m), old.log)
	if err != nil {
		return err
	}
	return s.ingest(staged, func() error { return s.engine.db.Ingest(context.Background(), staged.paths) })
}

// Install durably replaces all that the store holds, in one step.
func (s *Store) Install(staged *Staged) error {
	return s.ingest(staged, func() error {
		_, err := s.engine.db.IngestAndExcise(context.Background(), staged.paths, nil, nil, allKeys)
		return err
	})
}

func (s *Store) ingest(staged *Staged, call func() error) error {
	if err := s.engine.dir.Step("ingest", "", call); err != nil {
		return s.engine.keep(errors.Join(err, staged.Discard()))
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.head = staged.head
	return nil
}

// Bytes is the size of the store's files.
func (s *Store) Bytes() (total int64) {
	// Files come and go meanwhile; those that cannot be seen do not count.
	files, _ := os.ReadDir(s.engine.dir.Path)
	for _, file := range files {
		if info, err := file.Info(); err == nil && !info.IsDir() {
			total += info.Size()
		}
	}
	return total
}

// Close closes the store, once CompactIfSparse has returned. It does not wait for a
// View that a slow receiver holds open: the files are then released with the last such View.
func (s *Store) Close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.closeIfUnused()
}

func (s *Store) closeIfUnused() error {
	if !s.closed || s.views > 0 {
		return nil
	}
	defer s.closeFrozenFiles()
	return s.engine.db.Close()
}
