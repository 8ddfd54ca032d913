package fsm

import (
	"bytes"

	"zabd/fsm/internal/slab"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// listKey names the children of parent, or else the ephemerals of session.
type listKey struct {
	parent  nodeID
	session int64
}

// cursorBytes is what an open cursor counts toward StreamBytes, with its part of a Listing.
const cursorBytes = 256

// cursor yields the entries that a list had at one zxid, while the list changes.
// New znodes enter a list at its head, behind every cursor. A cursor catches up
// with the deletions before it goes on along the list.
type cursor struct {
	key    listKey
	zxid   batch.Zxid
	prefix []byte // of the ephemerals' paths
	next   nodeID

	visited      slab.Set[nodeID]
	visitedBytes int
	deletions    deletionReader // zero once the cursor is closed
}

func (s *State) openCursor(key listKey, prefix []byte) *cursor {
	c := &cursor{key: key, zxid: s.zxid, prefix: prefix, next: s.owned[key.session], deletions: s.openDeletionReader(key)}
	if key.parent != 0 {
		c.next = s.extraOf(key.parent).firstChild
	}
	s.streamBytes, s.work = s.streamBytes+cursorBytes, s.work+cursorBytes
	return c
}

func (s *State) closeCursor(c *cursor) {
	if c.deletions.log != nil {
		s.closeDeletionReader(c.key, &c.deletions)
		s.streamBytes -= cursorBytes + c.visitedBytes
		*c = cursor{}
	}
}

// readEntry returns what the list key shows of id, which is valid until the State
// is next used, and the znode that follows id.
func (s *State) readEntry(key listKey, id nodeID) (name []byte, following nodeID) {
	s.work += childWork
	if key.parent != 0 {
		n := s.node(id)
		return s.name(n), n.siblings.next
	}
	s.path = s.appendPath(s.path[:0], id)
	s.work += pathByteWork * int64(len(s.path))
	return s.path, s.ownedLink(id).next
}

func (c *cursor) appendEntry(out, name []byte) []byte {
	if !bytes.HasPrefix(name, c.prefix) {
		return out
	}
	return wire.AppendText(out, name)
}

// advanceCursor appends one slice of entries, and closes c after the last.
func (s *State) advanceCursor(out []byte, c *cursor) (extended []byte, done bool) {
	start, workLimit := len(out), s.work+sliceWork
	for c.deletions.getUnreadBytes() > 0 {
		if s.work += childWork / 4; s.work+int64(len(out)-start) >= workLimit {
			return out, false
		}
		if d := s.readDeletion(&c.deletions); d.czxid <= c.zxid && !c.visited.Has(d.id) {
			if out = c.appendEntry(out, d.name); c.next == d.id {
				c.next = d.following
			}
		}
	}
	// A short list is finished at once, and so needs no record of what was visited.
	first, count := c.next, 0
	for ; c.next != 0 && s.work+int64(len(out)-start) < workLimit; count++ {
		name, following := s.readEntry(c.key, c.next)
		out, c.next = c.appendEntry(out, name), following
	}
	if c.next == 0 {
		s.closeCursor(c)
		return out, true
	}
	for id := first; count > 0; count-- {
		c.visited.Add(id)
		if c.key.parent != 0 {
			id = s.siblingLink(id).next
		} else {
			id = s.ownedLink(id).next
		}
	}
	s.streamBytes += c.visited.Bytes() - c.visitedBytes
	c.visitedBytes = c.visited.Bytes()
	return out, false
}
