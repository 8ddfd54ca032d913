package fsm

import (
	"math/bits"
	"slices"

	"zabd/netio/wire"
)

// A transaction with a large fan-out keeps its events once, in an eventLog, and
// takes constant time for each list of watches that fires. Each watcher gets an
// eventStream of its share. If the lists hold too many watches to go through at
// once, the streams start unresolved, and each finds its share in slices.
const (
	// eagerWatchesMax is how many fired watches a transaction goes through itself.
	eagerWatchesMax = 8 << 10
	// shortListWatchesMax is how many watches of one watcher are gone through in one step.
	shortListWatchesMax = 1024
	// filterWatchesMax bounds the watches that a transaction goes through in order
	// to spare an unresolved stream to the watchers that it does not concern.
	filterWatchesMax = 64 << 10
)

// What an eventLog's parts count toward StreamBytes.
const (
	eventIndexBytes  = 4
	loggedEventBytes = 24
	eventStreamBytes = 256
	feedBytes        = 64
)

type eventLog struct {
	serial uint64
	frames []byte
	events []loggedEvent
	acls   []accessList // as they were: who may know of an event is decided later

	feeds       []feed
	feedIndexes map[watchListID]int32
	watchCount  int // in the feeds' lists

	heldBytes, streamCount int
}

type loggedEvent struct {
	start, end int
	aclIndex   int32
}

// feed is the indexes of the events that fired one list of watches.
type feed struct {
	list   watchListID
	events []int32
}

// aclKey tells apart two lists that have had the same id.
type aclKey struct {
	id  aclID
	sum uint64
}

// logEvent adds an event to the log, and returns its index.
func (s *State) logEvent(id nodeID, event wire.EventType) int32 {
	t := &s.notifier
	if t.log == nil {
		t.logSerial++
		t.log, t.aclIndexes = &eventLog{serial: t.logSerial, feedIndexes: map[watchListID]int32{}}, map[aclKey]int32{}
	}
	log, aclID := t.log, s.node(id).acl
	acl := s.acls.at(aclID)
	aclIndex, known := t.aclIndexes[aclKey{aclID, acl.sum}]
	if !known {
		aclIndex = int32(len(log.acls))
		t.aclIndexes[aclKey{aclID, acl.sum}], log.acls, log.heldBytes = aclIndex, append(log.acls, *acl), log.heldBytes+len(acl.encoded)
	}
	start := len(log.frames)
	log.frames = s.appendEvent(log.frames, id, event)
	log.events = append(log.events, loggedEvent{start, len(log.frames), aclIndex})
	log.heldBytes += loggedEventBytes + len(log.frames) - start
	return int32(len(log.events) - 1)
}

func (s *State) addToFeed(listID watchListID, eventIndex int32) {
	log, list := s.notifier.log, s.watches.lists.At(listID)
	index, known := log.feedIndexes[listID]
	if !known {
		index = int32(len(log.feeds))
		log.feedIndexes[listID], log.feeds = index, append(log.feeds, feed{list: listID})
		log.watchCount, log.heldBytes = log.watchCount+int(list.count), log.heldBytes+feedBytes
	}
	log.feeds[index].events, log.heldBytes = append(log.feeds[index].events, eventIndex), log.heldBytes+eventIndexBytes
	if list.mode < watchPersistent {
		s.detachList(list)
	}
	s.work += childWork
}

// getEvents returns the indexes of the events that fired w, or nil.
func (log *eventLog) getEvents(w *watch) []int32 {
	// A later watch may be on a list that has fired, or on one that reuses its id.
	if index, found := log.feedIndexes[w.list]; found && w.logSerial < log.serial {
		return log.feeds[index].events
	}
	return nil
}

func (s *State) finishEventLog() {
	t := &s.notifier
	log, firstStream := t.log, len(t.notifications)
	if log.watchCount <= eagerWatchesMax {
		s.addResolvedStreams(log)
	} else {
		s.addUnresolvedStreams(log)
	}
	for _, n := range t.notifications[firstStream:] {
		n.Watcher.stream = nil
	}
	if log.streamCount > 0 {
		s.streamBytes += log.heldBytes
	}
	t.log, t.aclIndexes = nil, nil
}

func (s *State) getEventStream(w *Watcher) *eventStream {
	if t := &s.notifier; w.stream == nil {
		w.stream = &eventStream{state: s, log: t.log, identities: w.Identities, aclIndex: -1}
		t.notifications = append(t.notifications, Notification{Watcher: w, Stream: w.stream})
		t.log.streamCount, t.log.heldBytes = t.log.streamCount+1, t.log.heldBytes+eventStreamBytes
	}
	return w.stream
}

func (s *State) addResolvedStreams(log *eventLog) {
	for _, f := range log.feeds {
		for next := s.watches.lists.At(f.list).first; next != 0; {
			var w *Watcher
			if w, next = s.takeWatch(next); w != nil {
				stream := s.getEventStream(w)
				stream.feeds, log.heldBytes = append(stream.feeds, f.events), log.heldBytes+feedBytes
			}
		}
	}
}

func (s *State) addUnresolvedStreams(log *eventLog) {
	t, filterBudget := &s.watches, filterWatchesMax
	for id := t.clients.After(0); id != 0; id = t.clients.After(id) {
		w := *t.clients.At(id)
		if w.removed {
			continue
		}
		next := w.firstWatch
		if w.watchUnits <= min(shortListWatchesMax, filterBudget) {
			for ; next != 0 && log.getEvents(t.entries.At(next)) == nil; filterBudget-- {
				next = t.clientLink(next).next
			}
		}
		if next != 0 {
			stream := s.getEventStream(w)
			stream.watcher, w.unresolvedStreams = w, append(w.unresolvedStreams, stream)
		}
	}
	s.work += childWork * int64(filterWatchesMax-filterBudget+t.clients.Len())
}

// eventStream is one watcher's share of an eventLog.
type eventStream struct {
	state      *State
	log        *eventLog
	identities []Identity

	// watcher is set while the stream is unresolved. It has looked at the log's
	// feeds before nextFeed.
	watcher  *Watcher
	nextFeed int

	// The events to send are those in feeds and those with a bit in selected, whose
	// words before nextWord are zero.
	feeds    [][]int32
	selected []uint64
	nextWord int

	aclIndex  int32 // the last that was checked
	permitted bool
}

// addFeedOf adds the events that fired w, and reports whether there are any.
func (e *eventStream) addFeedOf(w *watch) (fired bool) {
	events := e.log.getEvents(w)
	if e.state.work += childWork; events != nil {
		e.feeds = append(e.feeds, events)
	}
	return events != nil
}

func (e *eventStream) resolveWatch(id watchID) {
	t := &e.state.watches
	if w := t.entries.At(id); e.addFeedOf(w) && t.lists.At(w.list).mode < watchPersistent {
		e.state.removeWatch(id)
	}
}

// resolve looks for the watcher's share until the State's work reaches workLimit.
func (e *eventStream) resolve(workLimit int64) {
	s, t := e.state, &e.state.watches
	if e.watcher.watchUnits <= min(shortListWatchesMax, len(e.log.feeds)) {
		for next := e.watcher.firstWatch; next != 0; {
			id := next
			next = t.clientLink(id).next
			e.resolveWatch(id)
		}
		e.nextFeed = len(e.log.feeds)
	}
	for ; e.nextFeed < len(e.log.feeds) && s.work < workLimit; e.nextFeed++ {
		s.work += 2 * childWork
		if id := t.byKey[watchKey{e.log.feeds[e.nextFeed].list, e.watcher.id}]; id != 0 {
			e.resolveWatch(id)
		}
	}
	if e.nextFeed == len(e.log.feeds) {
		e.stopResolving()
	}
}

func (e *eventStream) stopResolving() {
	if w := e.watcher; w != nil {
		index := slices.Index(w.unresolvedStreams, e)
		w.unresolvedStreams, e.watcher = slices.Delete(w.unresolvedStreams, index, index+1), nil
	}
}

// selectEvents moves feeds into selected, which orders them and drops repeats.
func (e *eventStream) selectEvents(workLimit int64) {
	for ; len(e.feeds) > 0 && e.state.work < workLimit; e.feeds = e.feeds[1:] {
		if e.selected == nil {
			e.selected = make([]uint64, (len(e.log.events)+63)/64)
		}
		for _, index := range e.feeds[0] {
			e.selected[index/64] |= 1 << (index % 64)
		}
		e.state.work += int64(1 + len(e.feeds[0]))
	}
}

// Append is part of Stream.
func (e *eventStream) Append(out []byte) (extended []byte, done bool) {
	s, start := e.state, len(out)
	workLimit := s.work + sliceWork
	if e.watcher != nil {
		e.resolve(workLimit - sliceWork/4)
	}
	if e.selectEvents(workLimit); e.watcher != nil || len(e.feeds) > 0 {
		return out, false
	}
	for ; e.nextWord < len(e.selected); e.nextWord++ {
		for word := &e.selected[e.nextWord]; *word != 0; *word &= *word - 1 {
			if s.work+int64(len(out)-start) >= workLimit {
				return out, false
			}
			out = e.appendEvent(out, e.log.events[64*e.nextWord+bits.TrailingZeros64(*word)])
		}
	}
	return out, true
}

func (e *eventStream) appendEvent(out []byte, event loggedEvent) []byte {
	if event.aclIndex != e.aclIndex {
		e.aclIndex, e.permitted = event.aclIndex, e.state.listPermits(&e.log.acls[event.aclIndex], wire.PermRead, e.identities)
		e.state.work += int64(getCheckWork(e.identities))
	}
	if e.state.work += 4; !e.permitted {
		return out
	}
	return append(out, e.log.frames[event.start:event.end]...)
}

// HeldBytes is part of Stream.
func (e *eventStream) HeldBytes() int { return e.log.heldBytes }

// Close is part of Stream.
func (e *eventStream) Close() {
	e.stopResolving()
	if e.log.streamCount--; e.log.streamCount == 0 {
		e.state.streamBytes -= e.log.heldBytes
	}
}
