package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

const (
	stagingName = "staging"
	// Writing back as it goes keeps one large fsync from holding up the log's.
	writeBackBytes = 1 << 20
)

// Staged is a snapshot in tables of its own, which one ingest adds to the store.
//
// The store's own keys have a table to themselves. Beside the records they would
// stretch every table over the whole key range, and Pebble would have to merge
// snapshots that have no record in common.
type Staged struct {
	store *Store
	head  head
	paths []string
}

// Discard removes the tables.
func (s *Staged) Discard() error { return s.store.clearStaging() }

func (s *Store) clearStaging() error {
	return s.engine.options.FS.RemoveAll(s.engine.dir.Join(stagingName))
}

// Stage writes a snapshot beside the store, which it leaves as it is. log is the
// id of the log that will continue it. Install or Discard the result. It fails
// the store if the tables cannot be written, but not if source fails.
func (s *Store) Stage(source Source, log uint64) (*Staged, error) {
	if err := s.engine.fault.Err(); err != nil {
		return nil, err
	}
	if err := s.engine.options.FS.MkdirAll(s.engine.dir.Join(stagingName), disk.DirMode); err != nil {
		return nil, s.engine.keep(err)
	}
	w := &tableWriter{staged: &Staged{store: s, head: head{log: log, marks: source.Marks()}}}
	watched := &errorWatch{Visitor: w}
	err := source.Visit(watched)
	if err == nil {
		watched.err = w.finish()
	}
	if watched.err != nil {
		err = s.engine.keep(watched.err)
	}
	if err != nil {
		_ = w.closeTable() // it is about to be removed
		return nil, errors.Join(err, w.staged.Discard())
	}
	return w.staged, nil
}

// tableWriter is a Visitor that fills the tables of a Staged.
type tableWriter struct {
	staged  *Staged
	table   *sstable.Writer
	bytes   int
	ownKeys bool // the records are done
}

func (w *tableWriter) Add(key, value []byte) error {
	if w.table == nil || w.bytes >= tableBytes {
		if err := w.nextTable(); err != nil {
			return err
		}
	}
	w.bytes += len(key) + len(value)
	if value == nil {
		return w.table.Delete(key)
	}
	return w.table.Set(key, value)
}

func (w *tableWriter) Repair(b batch.Batch) error {
	if err := w.beginOwnKeys(); err != nil {
		return err
	}
	return w.table.Set(batchKey(b.Last()), b)
}

func (w *tableWriter) beginOwnKeys() error {
	if w.ownKeys {
		return nil
	}
	w.ownKeys = true
	if err := w.nextTable(); err != nil {
		return err
	}
	// The batches of earlier snapshots have done their work.
	return w.table.DeleteRange(batchKeys.Start, batchKey(w.staged.head.marks.Start+1))
}

func (w *tableWriter) finish() error {
	if err := w.beginOwnKeys(); err != nil {
		return err
	}
	h := w.staged.head
	if err := w.table.Set(headKey, append(binary.BigEndian.AppendUint64(nil, h.log), h.marks.encode()...)); err != nil {
		return err
	}
	return w.closeTable()
}

func (w *tableWriter) nextTable() error {
	if err := w.closeTable(); err != nil {
		return err
	}
	e := &w.staged.store.engine
	dir, name := e.dir.Sub(stagingName), fmt.Sprintf("%d.sst", len(w.staged.paths))
	return dir.Step("create table", name, func() error {
		file, err := e.options.FS.Create(dir.Join(name), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: writeBackBytes})
		w.table = sstable.NewWriter(objstorageprovider.NewFileWritable(file), e.options.MakeWriterOptions(0, e.db.TableFormat()))
		w.staged.paths = append(w.staged.paths, dir.Join(name))
		return nil
	})
}

// closeTable syncs the table being written, if there is one.
func (w *tableWriter) closeTable() error {
	table := w.table
	if table == nil {
		return nil
	}
	w.table, w.bytes = nil, 0
	return table.Close()
}
