package wal

import (
	"errors"
	"io"
	"slices"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// segment is what the log remembers of one file.
type segment struct {
	index uint64     // of its first entry
	prev  batch.Zxid // where the segment before it ends
	bytes int64
}

// position is the end of an entry.
type position struct {
	index uint64
	zxid  batch.Zxid
}

// Survey is what Scan found in a sound log.
type Survey struct {
	ID ID
	// The log holds the batches after Base, through Last.
	Base, Last batch.Zxid
	// Tear, if set, is what Open will cut off.
	Tear *Tear

	marker    marker
	segments  []segment
	lastIndex uint64
}

// Scan checks the whole of a log that nobody is writing, and shows each entry
// to visit. It changes nothing.
func Scan(dir disk.Dir, visit func(Entry) error) (*Survey, error) {
	m, err := readMarker(dir)
	if err != nil {
		return nil, err
	}
	r := &Reader{dir: dir.Path, log: m.log}
	if err := r.enterOldest(); err != nil {
		return nil, err
	}
	defer r.Close()

	s := &Survey{ID: m.log, marker: m, Last: m.zxid}
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if e.Offset == 0 {
			s.segments = append(s.segments, segment{index: e.Index, prev: e.Batch.Prev()})
		}
		s.segments[len(s.segments)-1].bytes += e.Bytes
		s.Last = e.Batch.Last()
		if err := visit(e); err != nil {
			return nil, err
		}
	}
	if r.offset == 0 {
		s.segments = append(s.segments, segment{index: r.segment, prev: s.Last})
	}
	s.Base, s.Tear, s.lastIndex = s.segments[0].prev, r.Tear(), r.index-1
	return s, nil
}

func readMarker(dir disk.Dir) (marker, error) {
	files, err := list(dir.Path)
	if err != nil {
		return marker{}, err
	}
	if len(files.markers) != 1 {
		return marker{}, disk.Damagef(dir.Path, "it has %d files named tail-*, and one must say where the log ends", len(files.markers))
	}
	m := files.markers[0]
	if !slices.Contains(files.segments, m.segment) {
		return marker{}, disk.Damagef(dir.Join(segmentName(m.segment)), "the segment is missing")
	}
	return m, nil
}

// Create durably makes an empty log whose first batch will follow base. It
// removes any log that dir holds; if interrupted, it must be called again.
func Create(dir disk.Dir, id ID, base batch.Zxid) (*Survey, error) {
	if err := dir.Make(); err != nil {
		return nil, err
	}
	old, err := list(dir.Path)
	if err != nil {
		return nil, err
	}
	// The marker goes first, so that what remains never passes for a whole log.
	var names []string
	for _, m := range old.markers {
		names = append(names, m.name())
	}
	for _, index := range old.segments {
		names = append(names, segmentName(index))
	}
	if err := removeInOrder(dir, names); err != nil {
		return nil, err
	}
	m := marker{log: id, segment: 1, zxid: base}
	for _, name := range []string{segmentName(m.segment), m.name()} {
		if err := dir.Create(name); err != nil {
			return nil, err
		}
	}
	return &Survey{ID: id, Base: base, Last: base, marker: m, segments: []segment{{index: 1, prev: base}}}, dir.Sync()
}

func removeInOrder(dir disk.Dir, names []string) error {
	for _, name := range names {
		if err := dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
