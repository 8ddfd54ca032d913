package fsm

import (
	"bytes"
	"encoding/binary"
	"time"

	"zabd/netio/wire"
)

// inlineListWork is how much listing Read does itself. The rest of the lists
// in a reply become a Listing.
const inlineListWork = 256 << 10

// Listing is the rest of a reply with long lists in it. It shows the state at
// the zxid of its Read, and holds only the entries that are deleted meanwhile.
type Listing struct {
	state *State
	parts []listingPart
	// pendingBytes is exact once counter is nil.
	pendingBytes int
	// counter goes through the ephemerals ahead of the only cursor in parts, since
	// the reply begins with their number and size.
	counter *cursor
	scratch []byte
}

// listingPart is literal bytes, followed by the entries of cursor if it is set.
type listingPart struct {
	literal []byte
	cursor  *cursor
}

// listGap is a list that belongs at offset of the reply being built.
type listGap struct {
	offset, bytes int
	cursor        *cursor
}

// readProgress is the scratch space of one Read.
type readProgress struct {
	inlineWork int64 // what is left of inlineListWork
	checkCost  time.Duration
	gaps       []listGap
	gapBytes   int
	counter    *cursor
}

func (s *State) getChildrenBytes(id nodeID) int {
	x := s.extraOf(id)
	return wire.LengthBytes*int(x.children) + int(x.childNameBytes)
}

func (s *State) appendChildren(out []byte, id nodeID) []byte {
	x, r := s.extraOf(id), &s.reading
	out = wire.AppendInt32(out, x.children)
	size := s.getChildrenBytes(id)
	work := childWork*int64(x.children) + int64(size)
	if work > r.inlineWork {
		r.gaps, r.gapBytes = append(r.gaps, listGap{len(out), size, s.openCursor(listKey{parent: id}, nil)}), r.gapBytes+size
		return out
	}
	r.inlineWork, s.work = r.inlineWork-work, s.work+childWork*int64(x.children)
	for child := x.firstChild; child != 0; {
		n := s.node(child)
		out, child = wire.AppendText(out, s.name(n)), n.siblings.next
	}
	return out
}

func (s *State) appendEphemerals(out []byte, session int64, prefix []byte) []byte {
	if trimmed := bytes.TrimSpace(prefix); len(trimmed) == 0 || string(trimmed) == "/" {
		prefix = nil
	}
	key, start := listKey{session: session}, len(out)
	first := s.openCursor(key, prefix)
	out, done := s.advanceCursor(wire.AppendInt32(out, 0), first)
	if done {
		binary.BigEndian.PutUint32(out[start:], uint32(wire.CountFrames(out[start+wire.LengthBytes:])))
		return out
	}
	s.closeCursor(first)
	prefix = bytes.Clone(prefix)
	s.reading.counter = s.openCursor(key, prefix)
	s.reading.gaps = append(s.reading.gaps, listGap{offset: start, cursor: s.openCursor(key, prefix)})
	return out[:start]
}

// cutListing moves all of out from its first gap on into a Listing.
func (s *State) cutListing(out []byte) ([]byte, *Listing) {
	r := &s.reading
	start := r.gaps[0].offset
	literal := bytes.Clone(out[start:])
	l := &Listing{state: s, counter: r.counter, pendingBytes: len(literal) + r.gapBytes}
	from := 0
	for _, gap := range r.gaps {
		l.parts = append(l.parts, listingPart{literal[from : gap.offset-start], gap.cursor})
		from = gap.offset - start
	}
	l.parts = append(l.parts, listingPart{literal: literal[from:]})
	s.streamBytes += len(literal)
	if l.counter != nil {
		l.parts[0].literal, l.pendingBytes = make([]byte, wire.LengthBytes), wire.LengthBytes
		s.streamBytes += wire.LengthBytes
	}
	return out[:start], l
}

// Measure does one slice of the work that makes PendingBytes exact, and reports
// whether it is. Append must wait for that.
func (l *Listing) Measure() (done bool) {
	if l.counter == nil {
		return true
	}
	l.scratch, done = l.state.advanceCursor(l.scratch[:0], l.counter)
	count := l.parts[0].literal
	binary.BigEndian.PutUint32(count, binary.BigEndian.Uint32(count)+uint32(wire.CountFrames(l.scratch)))
	l.pendingBytes += len(l.scratch)
	if done {
		l.counter, l.scratch = nil, nil
	}
	return done
}

// Append is part of Stream.
func (l *Listing) Append(out []byte) (extended []byte, done bool) {
	s, start := l.state, len(out)
	for workLimit := s.work + sliceWork; len(l.parts) > 0 && s.work+int64(len(out)-start) < workLimit; {
		part := &l.parts[0]
		switch count := min(len(part.literal), sliceWork); {
		case count > 0:
			out, part.literal, s.streamBytes = append(out, part.literal[:count]...), part.literal[count:], s.streamBytes-count
		case part.cursor != nil:
			if out, done = s.advanceCursor(out, part.cursor); done {
				part.cursor = nil
			}
		default:
			l.parts = l.parts[1:]
		}
	}
	l.pendingBytes -= len(out) - start
	return out, len(l.parts) == 0
}

// PendingBytes is the size of the output that is left.
func (l *Listing) PendingBytes() int { return l.pendingBytes }

// HeldBytes is part of Stream.
func (l *Listing) HeldBytes() (bytes int) {
	for _, part := range l.parts {
		if bytes += len(part.literal); part.cursor != nil {
			bytes += cursorBytes + part.cursor.visitedBytes + part.cursor.deletions.getUnreadBytes()
		}
	}
	return bytes
}

// Close is part of Stream.
func (l *Listing) Close() {
	if l.counter != nil {
		l.state.closeCursor(l.counter)
	}
	for _, part := range l.parts {
		l.state.streamBytes -= len(part.literal)
		if part.cursor != nil {
			l.state.closeCursor(part.cursor)
		}
	}
	l.parts, l.counter = nil, nil
}
