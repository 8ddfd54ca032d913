package fsm

import "zabd/wal/batch"

// view is what preparing needs to know of a znode.
type view struct {
	acl               aclID // 0 if it does not exist
	version, aversion int32
	children          int32
	dataBytes         int32
	kind              NodeKind
	creates           int64
	owner             int64 // if it is ephemeral
}

func (v *view) exists() bool { return v.acl != 0 }

// pendingChange is a znode as it will be once a prepared transaction is applied.
type pendingChange struct {
	view
	zxid        batch.Zxid
	node        nodeID
	replaced    pendingRef // what the slot pointed to before
	growthBytes int64      // what it adds to the size of the tree
	prevOwned   uint64     // of an ephemeral's create, the serial of the session's previous one
}

// pendingRef is the low bits of a change's serial, with the top bit set so that
// it is never 0.
type pendingRef uint32

func refTo(serial uint64) pendingRef { return pendingRef(serial) | 1<<31 }

// pendingQueue holds the changes with serials in [head, tail), in zxid order.
// Each slot points to its latest, so the overlay needs no look-up of its own.
type pendingQueue struct {
	ring        []pendingChange // its length is a power of two
	head, tail  uint64
	growthBytes int64 // of all its changes
}

func newPendingQueue() pendingQueue {
	return pendingQueue{ring: make([]pendingChange, 64), head: 1, tail: 1}
}

func (q *pendingQueue) at(serial uint64) *pendingChange {
	return &q.ring[serial&uint64(len(q.ring)-1)]
}

func (q *pendingQueue) grow() {
	old := *q
	q.ring = make([]pendingChange, 2*len(old.ring))
	for serial := q.head; serial < q.tail; serial++ {
		*q.at(serial) = *old.at(serial)
	}
}

// view shows a slot with all prepared changes applied.
func (p *Preparer) view(id nodeID) view {
	n := p.state.node(id)
	if n.pending != 0 {
		return p.pending.at(uint64(n.pending)).view
	}
	x := p.state.extras.At(n.extra)
	v := view{
		acl: n.acl, version: n.version, aversion: x.aversion, children: x.children,
		dataBytes: p.state.getDataLength(n), kind: x.kind, creates: x.creates,
	}
	if x.kind == Ephemeral {
		v.owner = x.tenure
	}
	return v
}

// stage records what the transaction being prepared makes of a slot.
func (p *Preparer) stage(id nodeID, v *view, growthBytes int64) {
	q, n := &p.pending, p.state.node(id)
	if q.tail-q.head == uint64(len(q.ring)) {
		q.grow()
	}
	change := q.at(q.tail)
	change.view, change.zxid, change.node, change.replaced = *v, p.txn.Zxid, id, n.pending
	change.growthBytes, q.growthBytes = growthBytes, q.growthBytes+growthBytes
	n.pending = refTo(q.tail)
	q.tail++
	p.state.acls.retain(v.acl)
}

// unstage takes back all that the transaction being prepared has staged.
func (p *Preparer) unstage() {
	s, q := p.state, &p.pending
	for q.tail > q.head && q.at(q.tail-1).zxid == p.txn.Zxid {
		q.tail--
		change := q.at(q.tail)
		q.growthBytes -= change.growthBytes
		s.node(change.node).pending = change.replaced
		s.acls.release(change.acl)
		s.release(change.node)
	}
	p.txn.Changes, p.births = p.txn.Changes[:0], p.births[:0]
}

// retire forgets the changes up to a zxid, which the state now holds.
func (p *Preparer) retire(through batch.Zxid) {
	s, q := p.state, &p.pending
	for ; q.head < q.tail && q.at(q.head).zxid <= through; q.head++ {
		change := q.at(q.head)
		q.growthBytes -= change.growthBytes
		s.acls.release(change.acl)
		if n := s.node(change.node); n.pending == refTo(q.head) {
			n.pending = 0
			s.schedule(change.node) // Sweep drops what it finds pending.
			s.release(change.node)
		}
	}
	for len(p.sessionChanges) > 0 && p.sessionChanges[0].zxid <= through {
		if applied := p.sessionChanges[0]; p.sessions[applied.ID].zxid == applied.zxid {
			delete(p.sessions, applied.ID)
			if applied.closed {
				delete(p.lastOwned, applied.ID)
			}
		}
		p.sessionChanges = p.sessionChanges[1:]
	}
}
