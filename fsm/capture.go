package fsm

import (
	"encoding/binary"

	"zabd/fsm/internal/slab"
	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

const (
	deletedChunkBytes = 64 << 10
	// visitBytes is what looking at a mark costs of a Step's budget, so that
	// marks which emit nothing use it up too.
	visitBytes = 8
)

// marks says what has changed since the last Capture began.
type marks struct {
	changed slab.Set[nodeID]
	// born has the znodes that are too new for any Capture to have emitted.
	// One that is deleted again costs a snapshot nothing.
	born     slab.Set[nodeID]
	deleted  [][]byte // chunks of paths, each behind its length, as the slots get reused
	sessions []int64
	bytes    int64 // an estimate of what the changed znodes will take

	deletedPathBytes int64
	peakRecordBytes  int64 // the highest GetRecordBytes at the end of a batch
}

func (m *marks) markChanged(id nodeID, c *txn.Change) {
	const statBytes = 48
	if !m.changed.Has(id) {
		m.changed.Add(id)
		m.bytes += int64(len(c.Dir) + len(c.Name) + len(c.Data) + statBytes)
	}
}

// ChangedBytes is roughly how much a Capture would emit if it began now.
func (s *State) ChangedBytes() int64 { return s.marks.bytes }

// GetRecordBytes estimates the size of a whole snapshot before compression.
func (s *State) GetRecordBytes() int64 {
	const nodeRecordBytes, sessionRecordBytes = 32, 48
	return s.counts.DataBytes + s.acls.referencedBytes + nodeRecordBytes*int64(s.counts.Nodes) + sessionRecordBytes*int64(len(s.sessions))
}

// GetReclaimableBytes is what a Capture would free if it began now: data that a
// restart would load only to delete it, or else the memory of the deleted paths.
func (s *State) GetReclaimableBytes() int64 {
	return max(s.marks.peakRecordBytes-s.GetRecordBytes(), s.marks.deletedPathBytes)
}

func (s *State) updatePeakRecordBytes() {
	s.marks.peakRecordBytes = max(s.marks.peakRecordBytes, s.GetRecordBytes())
}

func (m *marks) markDeleted(id nodeID, dir, name []byte) {
	if m.born.Remove(id) {
		return
	}
	size := len(dir) + 1 + len(name)
	m.deletedPathBytes += int64(size)
	if len(m.deleted) == 0 || len(m.deleted[len(m.deleted)-1])+size > deletedChunkBytes {
		m.deleted = append(m.deleted, nil)
	}
	chunk := &m.deleted[len(m.deleted)-1]
	*chunk = appendJoined(binary.BigEndian.AppendUint32(*chunk, uint32(size)), dir, name)
}

// Capture writes out what changed up to its Start, a step at a time. Each
// record shows the moment of its step, so the result is fuzzy: laid over the
// earlier captures, it needs the batches from Start to the last step to be exact.
type Capture struct {
	// Start is the zxid of the State when the capture began.
	Start batch.Zxid

	state      *State
	marks      marks
	lastNode   nodeID
	key, value []byte
}

// Capture takes over the marks, in constant time. The previous capture must be
// done, and this one must be stored, or its changes are missing from all later ones.
func (s *State) Capture() *Capture {
	c := &Capture{Start: s.zxid, state: s, marks: s.marks}
	s.marks = marks{peakRecordBytes: s.GetRecordBytes()}
	return c
}

// Step emits about budgetBytes of records, and at least looks at one. A nil
// value deletes its key, and a later record of a key replaces an earlier one.
// The slices are valid only during the call of emit.
func (c *Capture) Step(budgetBytes int, emit func(key, value []byte)) (done bool) {
	for {
		key, value, found := c.next()
		if !found {
			return true
		}
		if key != nil {
			emit(key, value)
		}
		if budgetBytes -= visitBytes + len(key) + len(value); budgetBytes <= 0 {
			return false
		}
	}
}

// next takes one mark, and gives its record unless it needs none. Deletes come
// first, since a path may have been created again.
func (c *Capture) next() (key, value []byte, found bool) {
	s, m := c.state, &c.marks
	if len(m.deleted) > 0 {
		if key, m.deleted[0] = wire.CutFrame(m.deleted[0]); len(m.deleted[0]) == 0 {
			m.deleted = m.deleted[1:]
		}
		return key, nil, true
	}
	if len(m.sessions) > 0 {
		session := s.sessions[m.sessions[0]]
		c.key, m.sessions = appendSessionKey(c.key[:0], m.sessions[0]), m.sessions[1:]
		if session == nil {
			return c.key, nil, true
		}
		c.value = session.appendRecord(c.value[:0])
		return c.key, c.value, true
	}
	id := m.changed.After(c.lastNode)
	if id == 0 {
		return nil, nil, false
	}
	c.lastNode = id
	n := s.node(id)
	if !n.exists() || s.marks.born.Has(id) {
		return nil, nil, true // It was deleted, or the slot has been reused since Start.
	}
	stored := s.contents(n)
	c.key, c.value = s.appendPath(c.key[:0], id), stored.appendRecord(c.value[:0])
	return c.key, c.value, true
}
