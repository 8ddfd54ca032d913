package fsm

import "zabd/netio/wire"

// Events times watchers can be far more than either. So a transaction hands out
// its events one by one only up to directBytesMax, and only those within the
// limits below. The rest go to an eventLog.
const (
	directBytesMax     = 256 << 10
	directPathBytesMax = 1024
	directWatchesMax   = 32 << 10
)

// Notification is output for the connection of Watcher: the frame of one event,
// or else a Stream of such frames.
type Notification struct {
	Watcher *Watcher
	Frame   []byte
	Stream  Stream
}

// notifier collects the notifications since the last TakeNotifications.
type notifier struct {
	notifications []Notification
	frames        []byte
	directBytes   int

	// These describe the event being fired.
	serial     uint64
	firedLists []watchListID
	frame      []byte // once anyone needs it

	log        *eventLog
	logSerial  uint64 // of the latest log
	aclIndexes map[aclKey]int32
}

// HasNotifications is a cheap test before TakeNotifications.
func (s *State) HasNotifications() bool {
	return len(s.notifier.notifications) > 0 || s.notifier.log != nil
}

// TakeNotifications returns what the changes since the last call have fired, in
// order for each Watcher. The slice and its frames are valid until the next change.
func (s *State) TakeNotifications() []Notification {
	t := &s.notifier
	if t.log != nil {
		s.finishEventLog()
	}
	taken := t.notifications
	t.notifications, t.frames, t.directBytes = taken[:0], t.frames[:0], 0
	return taken
}

// fire tells the watchers of a znode that exists about an event.
func (s *State) fire(id nodeID, event wire.EventType) {
	if len(s.watches.byKey) > 0 {
		s.fireWatches(id, event)
	}
}

func (s *State) fireWatches(id nodeID, event wire.EventType) {
	t := &s.notifier
	watchCount := s.findFiredLists(id, event)
	if watchCount == 0 {
		return
	}
	t.serial++
	if t.log != nil || t.directBytes >= directBytesMax || watchCount > directWatchesMax || s.pathBytes(s.node(id)) > directPathBytesMax {
		index := s.logEvent(id, event)
		for _, list := range t.firedLists {
			s.addToFeed(list, index)
		}
		return
	}
	t.frame = nil
	for _, list := range t.firedLists {
		s.notifyDirectly(list, id, event)
	}
}

// findFiredLists sets notifier.firedLists, and counts the watches on them.
func (s *State) findFiredLists(id nodeID, event wire.EventType) (watchCount int) {
	t, n := &s.notifier, s.node(id)
	t.firedLists = t.firedLists[:0]
	addList := func(list watchListID) {
		if list != 0 {
			t.firedLists, watchCount = append(t.firedLists, list), watchCount+int(s.watches.lists.At(list).count)
		}
	}
	for mode, list := range s.extras.At(n.extra).watches {
		if modesFiredBy[event].has(watchMode(mode)) {
			addList(list)
		}
	}
	if s.watches.recursive > 0 && event != wire.EventChildrenChanged {
		for above := n.parent; above != 0; above = s.node(above).parent {
			addList(s.extraOf(above).watches[watchRecursive])
		}
	}
	return watchCount
}

// takeWatch returns the owner of a watch that has fired, or nil if that has gone,
// and the next watch of the list. It removes a one-shot watch.
func (s *State) takeWatch(id watchID) (owner *Watcher, next watchID) {
	w := s.watches.entries.At(id)
	owner, next = s.watches.getOwner(w), w.onList.next
	s.work += childWork
	if s.watches.lists.At(w.list).mode < watchPersistent {
		s.removeWatch(id)
	}
	if owner.removed {
		return nil, next
	}
	return owner, next
}

// notifyDirectly goes through one list of watches. A connection gets an event
// once, however many of its watches match, and only if it may read the znode.
func (s *State) notifyDirectly(list watchListID, id nodeID, event wire.EventType) {
	t, acl := &s.notifier, s.node(id).acl
	for next := s.watches.lists.At(list).first; next != 0; {
		var w *Watcher
		if w, next = s.takeWatch(next); w == nil || w.lastEvent == t.serial {
			t.directBytes += childWork
			continue
		}
		if !s.permits(acl, wire.PermRead, &w.Caller) {
			t.directBytes += getCheckWork(w.Identities)
			continue
		}
		w.lastEvent = t.serial
		if t.frame == nil {
			start := len(t.frames)
			t.frames = s.appendEvent(t.frames, id, event)
			t.frame = t.frames[start:]
		}
		t.notifications, t.directBytes = append(t.notifications, Notification{Watcher: w, Frame: t.frame}), t.directBytes+len(t.frame)
	}
}

func (s *State) appendEvent(out []byte, id nodeID, event wire.EventType) []byte {
	s.path = s.appendPath(s.path[:0], id)
	return wire.AppendEvent(out, int64(s.zxid), event, s.path)
}

// getCheckWork is the work of checking identities against an ACL.
func getCheckWork(identities []Identity) int { return childWork * (1 + 4*len(identities)) }
