package snapshot

import (
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"

	"zabd/wal/batch"
)

// View is the store's snapshot at one moment, whatever is committed or installed
// later. It pins files, so close it soon.
type View struct {
	store *Store
	// An iterator keeps its view across an install; a pebble.Snapshot does not.
	iterator *pebble.Iterator
	head     head
}

// View opens a view of the snapshot that the store holds now.
func (s *Store) View() (*View, error) {
	v, err := s.newView()
	if err != nil {
		return nil, err
	}
	if err := v.readHead(); err != nil {
		err = s.engine.keepRead(err)
		_ = v.Close()
		return nil, err
	}
	return v, nil
}

func (s *Store) newView() (*View, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil, fs.ErrClosed
	}
	iterator, err := s.engine.db.NewIter(nil)
	if err != nil {
		return nil, s.engine.keepRead(err)
	}
	s.views++
	return &View{store: s, iterator: iterator}, nil
}

func (v *View) readHead() error {
	const logBytes = 8
	v.iterator.SetBounds(headKey, records.Start)
	if !v.iterator.First() || len(v.iterator.Value()) < logBytes {
		return errors.Join(v.iterator.Error(), errors.New("it holds no snapshot"))
	}
	value := v.iterator.Value()
	marks, err := decodeMarks(value[logBytes:])
	v.head = head{log: binary.BigEndian.Uint64(value), marks: marks}
	return err
}

// Marks describe the snapshot in view.
func (v *View) Marks() Marks { return v.head.marks }

// Visit shows the snapshot to visitor. Damage that it finds fails the store.
func (v *View) Visit(visitor Visitor) error {
	watched := &errorWatch{Visitor: visitor}
	check := newOrderCheck(watched, v.head.marks)
	err := v.scan(records, check.Add)
	if err == nil {
		err = v.scan(batchKeys, func(_, value []byte) error { return visitBatch(check, value) })
	}
	if err == nil {
		err = check.finish()
	}
	if watched.err != nil {
		return watched.err
	}
	return v.store.engine.keepRead(err)
}

func (v *View) scan(keys pebble.KeyRange, visit func(key, value []byte) error) error {
	v.iterator.SetBounds(keys.Start, keys.End)
	for ok := v.iterator.First(); ok; ok = v.iterator.Next() {
		value, err := v.iterator.ValueAndErr()
		if err != nil {
			return err
		}
		if value == nil {
			value = []byte{} // nil would mean a deleted key
		}
		if err := visit(v.iterator.Key(), value); err != nil {
			return err
		}
	}
	return v.iterator.Error()
}

// Close releases the view.
func (v *View) Close() error {
	err := v.iterator.Close()
	v.store.mutex.Lock()
	defer v.store.mutex.Unlock()
	v.store.views--
	return errors.Join(err, v.store.closeIfUnused())
}

// errorWatch tells a visitor's errors from those of whoever calls it.
type errorWatch struct {
	Visitor
	err error
}

func (w *errorWatch) Add(key, value []byte) error {
	w.err = w.Visitor.Add(key, value)
	return w.err
}

func (w *errorWatch) Repair(b batch.Batch) error {
	w.err = w.Visitor.Repair(b)
	return w.err
}
