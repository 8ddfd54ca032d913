package wal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

var (
	// ErrPurged says that the log no longer reaches back to what was wanted.
	ErrPurged = errors.New("the log no longer reaches back that far")
	// ErrRewritten says that a live server has dropped entries that a Reader
	// had returned: they were never committed, or a snapshot replaced the log.
	ErrRewritten = errors.New("the log was cut back or replaced while it was being read")
)

// Tear is an incomplete end of the log that nothing shows to have been synced:
// the trace of a crash, or a write still under way.
type Tear struct {
	File          string
	Offset, Bytes int64
}

// Reader reads entries in order, and checks each one and the joints between
// them. It takes no lock and never writes, so it may run beside a live server.
type Reader struct {
	dir     string
	single  bool // it stays within one segment
	copied  bool // which is under another name, so the files beside it say nothing
	listing listing

	file    *os.File
	segment uint64
	buffer  []byte
	rest    []byte // read from the file at offset, and not yet returned
	offset  int64
	tear    *Tear

	// What the next entry must agree with. The id and the zxid may be unknown.
	log   ID
	index uint64
	prev  *batch.Zxid

	// How the entry before offset began, and where.
	lastPrefix []byte
	lastOffset int64
	lastPath   string
}

// NewReader reads from the oldest entry at path, which is one segment, a log
// directory, or the directory above that.
func NewReader(path string) (*Reader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return newSegmentReader(path)
	}
	r := &Reader{dir: path}
	if inner, err := os.Stat(filepath.Join(path, DirName)); err == nil && inner.IsDir() {
		r.dir = filepath.Join(path, DirName)
	}
	if err := r.enterOldest(); err != nil {
		return nil, err
	}
	return r, nil
}

// newSegmentReader also takes a copy under another name, whose first entry
// then sets the index.
func newSegmentReader(path string) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	index, named := parseSegmentName(filepath.Base(path))
	r := &Reader{dir: filepath.Dir(path), single: true, copied: !named, file: file}
	if named {
		r.segment, r.index = index, index
	}
	return r, nil
}

// Close releases the open segment.
func (r *Reader) Close() error { return r.file.Close() }

// Tear gives the incomplete end at which Next last returned io.EOF, if any.
func (r *Reader) Tear() *Tear { return r.tear }

// Next gives the next entry, whose batch is valid until the next call.
//
// At the end it returns io.EOF; call it again later to follow a live log. After
// ErrPurged it goes on from the oldest entry left. Any other error is final, and
// damage is a *disk.DamageError.
func (r *Reader) Next() (Entry, error) {
	// Damage is judged from several reads, between which a live server may truncate
	// the log. So it counts only if it repeats while the directory is unchanged.
	for isRepeat := false; ; {
		entry, err := r.readEntry()
		if !disk.IsDamage(err) || r.copied {
			return entry, err
		}
		if r.isPreviousSegmentRewritten() {
			return Entry{}, ErrRewritten
		}
		current, listErr := list(r.dir)
		isUnchanged := current.equal(r.listing)
		if listErr != nil || isUnchanged && isRepeat {
			return Entry{}, err
		}
		r.listing, isRepeat = current, isUnchanged
	}
}

// isPreviousSegmentRewritten is checkLastEntryStands for the start of a segment.
func (r *Reader) isPreviousSegmentRewritten() bool {
	if r.offset > 0 || r.prev == nil || r.lastPath == "" {
		return false
	}
	previous, err := os.Open(r.lastPath)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer previous.Close()
	found, err := r.hasLastEntry(previous)
	return err == nil && !found
}

func (r *Reader) hasLastEntry(file *os.File) (bool, error) {
	var prefix [checkedBytes]byte
	n, err := file.ReadAt(prefix[:], r.lastOffset)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return bytes.Equal(prefix[:n], r.lastPrefix), nil
}

func (r *Reader) readEntry() (Entry, error) {
	r.tear = nil
	for reads := 0; ; {
		entry, flaw := r.parse()
		var err error
		switch {
		case flaw == nil:
			r.pass(entry)
			return entry, nil
		case reads == 0:
			reads, err = 1, r.refresh()
		case r.segmentRemoved():
			reads, err = 0, r.leaveRemovedSegment()
		case len(r.rest) == 0:
			reads, err = 0, r.leaveSegment()
		default:
			// One read can see a live entry half written, and a later one that vouches for it.
			if err = r.judge(flaw); disk.IsDamage(err) && reads == 1 {
				reads, err = 2, r.refresh()
			}
		}
		if err != nil {
			return Entry{}, err
		}
	}
}

// parse gives the next entry, or what is wrong with the bytes in its place.
func (r *Reader) parse() (Entry, error) {
	e, err := parseEntry(r.rest)
	e.File, e.Offset = r.file.Name(), r.offset
	switch {
	case err != nil:
	case r.log != 0 && e.Log != r.log:
		err = e.Damage(errors.New("the entry belongs to another log"))
	case r.index != 0 && e.Index != r.index:
		err = e.Damage(fmt.Errorf("entry %d stands where entry %d belongs", e.Index, r.index))
	case r.prev != nil && e.Batch.Prev() != *r.prev:
		err = e.Damage(fmt.Errorf("the batch follows %v, but the one before it ends at %v", e.Batch.Prev(), *r.prev))
	}
	return e, err
}

func (r *Reader) pass(e Entry) {
	r.log, r.index, r.prev = e.Log, e.Index+1, new(e.Batch.Last())
	r.segment = cmp.Or(r.segment, e.Index)
	r.lastOffset, r.lastPrefix = r.offset, append(r.lastPrefix[:0], r.rest[:checkedBytes]...)
	r.lastPath = e.File
	r.rest, r.offset = r.rest[e.Bytes:], r.offset+e.Bytes
}

// refresh reads the rest of the segment. It lists the directory first: whatever
// the names then claim is already in the file.
func (r *Reader) refresh() error {
	if _, sealed := r.listing.after(r.segment); !sealed && !r.copied {
		var err error
		if r.listing, err = list(r.dir); err != nil {
			return err
		}
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	size := int(max(info.Size()-r.offset, 0))
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	n, err := r.file.ReadAt(r.buffer, r.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r.rest = r.buffer[:n]
	return r.checkLastEntryStands()
}

// checkLastEntryStands notices a truncation, even if the file has grown again.
func (r *Reader) checkLastEntryStands() error {
	if r.offset == 0 {
		return nil
	}
	found, err := r.hasLastEntry(r.file)
	if err == nil && !found && !r.segmentRemoved() {
		return ErrRewritten
	}
	return err
}

// judge says what bytes that do not begin with the next entry are: damage, a
// tear, or only padding.
func (r *Reader) judge(flaw error) error {
	if disk.IsDamage(flaw) {
		return flaw
	}
	if errors.Is(flaw, disk.ErrVersion) {
		return fmt.Errorf("%s at offset %d: %w", r.file.Name(), r.offset, flaw)
	}
	_, synced := r.listing.after(r.segment) // a segment is synced before the next is made
	log := r.log
	for _, m := range r.listing.markers {
		log, synced = m.log, synced || m.synced >= r.index
	}
	for h := range headersIn(r.rest, log) {
		// A later entry alone proves nothing: a power cut can keep a page and lose the one before.
		synced = synced || h.Synced >= r.index
	}
	// With no id and no entry, nothing shows that this is a segment at all.
	if synced || log == 0 {
		return r.damage(flaw)
	}
	if !isPadding(r.rest) {
		r.tear = &Tear{File: r.file.Name(), Offset: r.offset, Bytes: int64(len(r.rest))}
	}
	return io.EOF
}

// leaveSegment moves on from a segment that has been read to its end.
func (r *Reader) leaveSegment() error {
	if r.single {
		return io.EOF
	}
	following, sealed := r.listing.after(r.segment)
	for _, m := range r.listing.markers {
		switch {
		case sealed:
		case m.segment > r.segment:
			following, sealed = m.segment, true
		case m.synced >= r.index:
			return r.damage(fmt.Errorf("it ends before entry %d, but entries through %d had been synced", r.index, m.synced))
		}
	}
	if !sealed {
		return io.EOF
	}
	if following != r.index {
		return r.damage(fmt.Errorf("it ends before entry %d, but the next segment is %s: a segment is missing or cut short",
			r.index, segmentName(following)))
	}
	err := r.enter(following)
	if errors.Is(err, fs.ErrNotExist) {
		if r.segmentRemoved() {
			return r.leaveRemovedSegment()
		}
		return disk.Damagef(filepath.Join(r.dir, segmentName(following)), "the segment is missing")
	}
	return err
}

// segmentRemoved reports whether the open segment's name is gone, or is another file's.
func (r *Reader) segmentRemoved() bool {
	open, openErr := r.file.Stat()
	named, namedErr := os.Stat(r.file.Name())
	return openErr != nil || namedErr != nil || !os.SameFile(open, named)
}

// leaveRemovedSegment goes on after a live server has taken the open segment away.
func (r *Reader) leaveRemovedSegment() error {
	r.listing, _ = list(r.dir)
	replaced := slices.ContainsFunc(r.listing.markers, func(m marker) bool { return r.log != 0 && m.log != r.log })
	if r.single || replaced || len(r.listing.segments) == 0 {
		return ErrRewritten
	}
	wanted := r.index
	if r.listing.segments[0] < wanted {
		return ErrRewritten
	}
	if err := r.enterOldest(); err != nil || r.segment == wanted {
		return err
	}
	r.prev = nil
	return ErrPurged
}

func (r *Reader) enterOldest() error {
	for vanished := uint64(0); ; vanished = r.listing.segments[0] {
		var err error
		if r.listing, err = list(r.dir); err != nil {
			return err
		}
		if len(r.listing.segments) == 0 {
			return fmt.Errorf("%s holds no log segments", r.dir)
		}
		oldest := r.listing.segments[0]
		if err := r.enter(oldest); !errors.Is(err, fs.ErrNotExist) || oldest == vanished {
			return err
		}
	}
}

func (r *Reader) enter(segment uint64) error {
	file, err := os.Open(filepath.Join(r.dir, segmentName(segment)))
	if err != nil {
		return err
	}
	if r.file != nil {
		r.file.Close()
	}
	r.file, r.segment, r.index, r.offset, r.rest = file, segment, segment, 0, nil
	return nil
}

func (r *Reader) damage(err error) error {
	return &disk.DamageError{File: r.file.Name(), Offset: r.offset, Err: err}
}
