package fsm

import (
	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Outcome is what a transaction means for its connection and session.
type Outcome struct {
	Code      wire.Code // of a multi, that of the item that failed it
	Session   SessionChange
	SessionID int64
	TimeoutMs int32 // if Session is not None
}

// Apply takes the next committed transaction and fires the watches on what it
// changes; see TakeNotifications. If withReply is set it also returns the body
// of the reply, which is valid until the next Apply. The reply's code is that of
// the Outcome if the body is empty, and else OK.
func (s *State) Apply(t *txn.Txn, withReply bool) (outcome Outcome, body []byte) {
	s.zxid, s.timeMs = t.Zxid, t.TimeMs
	s.work += changeWork
	outcome, body = Outcome{SessionID: t.Session}, s.reply[:0]
	switch t.Kind {
	case txn.Write:
		if id := s.applyChange(t, &t.Changes[0]); withReply {
			body = s.appendResult(body, &t.Changes[0], id)
		}
	case txn.Multi:
		body = s.applyMulti(body, t, withReply)
	case txn.Error:
		if outcome.Code = t.Failure.Code; withReply {
			body = appendFailedItems(body, t.Failure)
		}
	default:
		outcome = s.applySession(t)
	}
	if s.preparer != nil {
		s.preparer.retire(t.Zxid)
	}
	s.reply = body
	return outcome, body
}

// Advance ends a batch. One with no transactions moves the zxid only this way.
func (s *State) Advance(last batch.Zxid) {
	s.zxid = last
	s.updatePeakRecordBytes()
}

// Replay applies a whole batch, answering no one, and finishes any compaction.
func (s *State) Replay(b batch.Batch) error {
	if _, err := s.BeginBatch(b); err != nil {
		return err
	}
	for {
		t, err := s.NextTxn()
		if err != nil {
			return err
		}
		if t == nil {
			s.Advance(b.Last())
			for s.Compact() {
				continue
			}
			return nil
		}
		s.Apply(t, false)
	}
}

// BeginBatch makes NextTxn read b, and returns the size of its payload.
func (s *State) BeginBatch(b batch.Batch) (payloadBytes int, err error) {
	payload, err := b.Payload(&s.payload)
	s.reader.Reset(payload, b.First())
	s.ahead.unread = nil
	return len(payload), err
}

// NextTxn returns the next transaction of the batch, which the caller must Apply
// before it calls again. At the end it returns nil, and the caller must Advance.
func (s *State) NextTxn() (*txn.Txn, error) {
	a := &s.ahead
	if len(a.unread) == 0 {
		if s.readTransactions(); len(a.unread) == 0 {
			return nil, s.reader.Err()
		}
	}
	t := &a.unread[0]
	a.unread = a.unread[1:]
	return t, nil
}

// applyChange gives the slot that the change wrote, if any. A fuzzy snapshot
// may lack a znode that the log goes on to delete, so a change to an absent
// znode is no error, and a parent is updated whether or not its child is there.
func (s *State) applyChange(t *txn.Txn, c *txn.Change) nodeID {
	s.work += changeWork + pathByteWork*int64(len(c.Dir)) + int64(len(c.Data))/4
	switch c.Op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		s.work += linkWork
		return s.applyCreate(t, c)
	case wire.OpDelete, wire.OpDeleteContainer:
		s.work += linkWork
		s.applyDelete(t, c)
		return 0
	case wire.OpReconfig:
		s.SetConfig(c.Data, t.Zxid)
		return s.config
	case wire.OpCheck:
		return 0
	}
	id := s.find(c.Dir, c.Name)
	if !s.node(id).exists() {
		return 0
	}
	s.marks.markChanged(id, c)
	if c.Op == wire.OpSetACL {
		s.setACL(id, c.ACL, c.Version)
	} else {
		s.setData(id, c.Data, c.Version, t.Zxid, t.TimeMs)
		s.fire(id, wire.EventDataChanged)
	}
	return id
}

func (s *State) applyCreate(t *txn.Txn, c *txn.Change) nodeID {
	id := s.claim(c.Dir, c.Name, len(c.Data))
	if id == 0 || s.builtIn(id) {
		return 0
	}
	created := contents{
		data: c.Data, acl: c.ACL, czxid: t.Zxid, mzxid: t.Zxid, pzxid: t.Zxid, ctime: t.TimeMs, mtime: t.TimeMs,
	}
	if created.kind = getCreatedKind(c); created.kind == Ephemeral {
		created.tenure = t.Session
	} else if created.kind == TTL {
		created.tenure = c.TTLMs
	}
	n := s.node(id)
	if !n.exists() {
		s.marks.born.Add(id)
	}
	s.marks.markChanged(id, c)
	s.put(id, &created)
	if s.extraOf(limbo).slots > 0 {
		s.adoptWatches(id, c)
	}
	s.fire(id, wire.EventCreated)
	s.childChanged(t, n.parent, c.ParentCreates)
	return id
}

func (s *State) applyDelete(t *txn.Txn, c *txn.Change) {
	parent := s.directory(c.Dir, false)
	id := s.child(parent, c.Name)
	if n := s.node(id); n.exists() && !s.builtIn(id) {
		s.marks.markDeleted(id, c.Dir, c.Name)
		s.fire(id, wire.EventDeleted) // while it still has the ACL that says who may know
		s.vacate(id)
		if n.extra != 0 {
			s.storeData(n, nil) // A watch may keep the slot for long.
		}
	}
	s.childChanged(t, parent, s.extraOf(parent).creates)
	s.release(id)
}

func (s *State) childChanged(t *txn.Txn, parent nodeID, creates int64) {
	if s.node(parent).exists() {
		s.marks.changed.Add(parent)
		s.setChildCounters(parent, creates, t.Zxid, t.TimeMs)
		s.fire(parent, wire.EventChildrenChanged)
	}
}

// appendResult appends what a change answers with, alone or in a multi.
func (s *State) appendResult(out []byte, c *txn.Change, id nodeID) []byte {
	switch c.Op {
	case wire.OpCreate:
		return appendChangedPath(out, c)
	case wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		out = appendChangedPath(out, c)
	case wire.OpReconfig:
		out = wire.AppendBuffer(out, c.Data)
	case wire.OpDelete, wire.OpDeleteContainer, wire.OpCheck:
		return out
	}
	return s.appendStat(out, s.node(id))
}

func appendChangedPath(out []byte, c *txn.Change) []byte {
	return appendJoined(wire.AppendInt32(out, int32(len(c.Dir)+1+len(c.Name))), c.Dir, c.Name)
}

func appendJoined(out, dir, name []byte) []byte {
	return append(append(append(out, dir...), '/'), name...)
}

// applyMulti shows in each Stat of the reply the moment after its item.
func (s *State) applyMulti(out []byte, t *txn.Txn, withReply bool) []byte {
	for i := range t.Changes {
		change := &t.Changes[i]
		id := s.applyChange(t, change)
		if !withReply {
			continue
		}
		op := change.Op
		if op == wire.OpCreateContainer || op == wire.OpCreateTTL {
			op = wire.OpCreate2
		}
		out = s.appendResult(wire.AppendMultiHeader(out, op, wire.OK), change, id)
	}
	if !withReply {
		return out
	}
	return wire.AppendMultiEnd(out)
}

// appendFailedItems appends nothing unless f is that of an item in a multi.
func appendFailedItems(out []byte, f txn.Failure) []byte {
	if f.Items == 0 {
		return out
	}
	for i := range f.Items {
		switch {
		case i < f.Item:
			out = appendErrorItem(out, wire.OK)
		case i == f.Item:
			out = appendErrorItem(out, f.Code)
		default:
			out = appendErrorItem(out, wire.RuntimeInconsistency)
		}
	}
	return wire.AppendMultiEnd(out)
}

func appendErrorItem(out []byte, code wire.Code) []byte {
	return wire.AppendInt32(wire.AppendMultiHeader(out, wire.OpError, code), int32(code))
}
