package fsm

import (
	"zabd/fsm/internal/slab"
	"zabd/fsm/txn"
	"zabd/netio/wire"
)

type watchMode uint8

const (
	watchData     watchMode = iota // one-shot
	watchChildren                  // one-shot
	watchPersistent
	watchRecursive
	watchModes
)

// modeSet has a bit for each watchMode.
type modeSet uint8

func (set modeSet) has(mode watchMode) bool { return set>>mode&1 != 0 }

// modesFiredBy lists the watches on a znode itself that each event fires.
var modesFiredBy = [...]modeSet{
	wire.EventCreated:         1<<watchData | 1<<watchPersistent | 1<<watchRecursive,
	wire.EventDeleted:         1<<watchData | 1<<watchChildren | 1<<watchPersistent | 1<<watchRecursive,
	wire.EventDataChanged:     1<<watchData | 1<<watchPersistent | 1<<watchRecursive,
	wire.EventChildrenChanged: 1<<watchChildren | 1<<watchPersistent,
}

// WatchUnitBytes is the memory that counts as one watch toward WatchesPerClientMax.
const WatchUnitBytes = 512

const (
	// watchBytes is a watch with a slot of its own, without the slot's name.
	watchBytes = 300
	slotBytes  = 200
	// absentAncestorsMax is how many vacant slots a watch may make above its own.
	// One that would need more is kept by its whole path until its znode is created.
	absentAncestorsMax = 2
	// freeDepth is how many ancestors, which may be deleted later, a watch is not charged for.
	freeDepth = 16
	// inlineRemovalsMax is how many watches RemoveWatches removes itself.
	inlineRemovalsMax = 16
)

type (
	watchID     uint32
	watchListID uint32
	watcherID   uint32
)

// watchList is the watches of one mode on one slot. It is never empty.
type watchList struct {
	// node is 0 once the list has fired; its watches then only await their removal.
	node  nodeID
	first watchID
	count uint32
	mode  watchMode
}

// watch is on two lists: its watchList, and its client's.
type watch struct {
	watchKey
	onList, ofClient link[watchID]
	units            uint32
	// logSerial is that of the last eventLog before the watch was set.
	logSerial uint64
}

type watchKey struct {
	list  watchListID
	owner watcherID
}

type watchTable struct {
	entries   slab.Pool[watchID, watch]
	lists     slab.Pool[watchListID, watchList]
	clients   slab.Pool[watcherID, *Watcher]
	byKey     map[watchKey]watchID
	recursive int        // how many watches are
	removed   []*Watcher // whose watches CollectWatches has yet to remove
}

func (t *watchTable) listLink(id watchID) *link[watchID]   { return &t.entries.At(id).onList }
func (t *watchTable) clientLink(id watchID) *link[watchID] { return &t.entries.At(id).ofClient }
func (t *watchTable) getOwner(w *watch) *Watcher           { return *t.clients.At(w.owner) }

// findWatch returns owner's watch of mode on the slot id, or 0.
func (s *State) findWatch(id nodeID, owner watcherID, mode watchMode) watchID {
	if list := s.extraOf(id).watches[mode]; list != 0 {
		return s.watches.byKey[watchKey{list, owner}]
	}
	return 0
}

// watchedSlot finds the slot that holds the watches on path, or gives 0.
func (s *State) watchedSlot(path []byte) nodeID {
	if id := s.child(limbo, path); id != 0 || !validPath(path) {
		return id
	}
	return s.lookup(path)
}

// countAbsentAncestors counts the ancestors of a valid path that do not exist.
func (s *State) countAbsentAncestors(path []byte) int {
	dir, _, _ := splitPath(path)
	if s.node(s.directory(dir, false)).exists() {
		return 0
	}
	for id := root; len(dir) > 0; {
		name, rest := cutName(dir)
		if id = s.child(id, name); !s.node(id).exists() {
			break
		}
		dir = rest
	}
	return pathDepth(dir)
}

// claimAbsentSlot returns the slot for the watches on a path that has no znode,
// and the number of vacant slots that it keeps above it.
func (s *State) claimAbsentSlot(path []byte) (id nodeID, vacantCount int) {
	if !validPath(path) {
		return s.claimChild(limbo, path, 0), 0
	}
	vacantCount = s.countAbsentAncestors(path)
	if id = s.watchedSlot(path); id == 0 && vacantCount <= absentAncestorsMax {
		dir, name, _ := splitPath(path)
		id = s.claim(dir, name, 0)
	} else if id == 0 {
		id = s.claimChild(limbo, path, 0)
	}
	return id, vacantCount
}

// addWatch sets a watch on path, whose slot is id if the caller found one.
func (s *State) addWatch(w *Watcher, id nodeID, path []byte, mode watchMode) wire.Code {
	if w.removed {
		return wire.OK
	}
	vacantCount := 0
	if !s.node(id).exists() || len(path) == 0 {
		if s.tooDeep(path) {
			return wire.BadArguments
		}
		id, vacantCount = s.claimAbsentSlot(path)
	}
	t := &s.watches
	if w.id == 0 {
		var entry **Watcher
		w.id, entry = t.clients.Alloc()
		*entry = w
	}
	if s.findWatch(id, w.id, mode) != 0 {
		return wire.OK
	}
	bytes := watchBytes + len(path)
	if s.node(id).parent != limbo {
		bytes += slotBytes * max(0, vacantCount-absentAncestorsMax, pathDepth(path)-freeDepth)
	}
	units := (bytes + WatchUnitBytes - 1) / WatchUnitBytes
	if w.watchUnits+units > s.options.WatchesPerClientMax {
		s.refusals.Watches++
		s.release(id)
		return wire.QuotaExceeded
	}
	s.insertWatch(w, id, mode, units)
	// Clients that reconnect in a loop cannot add watches faster than the old ones go.
	s.collectWatches(2 * units)
	return wire.OK
}

func (s *State) insertWatch(w *Watcher, slot nodeID, mode watchMode, units int) {
	t, listID := &s.watches, &s.extend(s.node(slot)).watches[mode]
	if *listID == 0 {
		var list *watchList
		*listID, list = t.lists.Alloc()
		list.node, list.mode = slot, mode
	}
	id, entry := t.entries.Alloc()
	*entry = watch{watchKey: watchKey{*listID, w.id}, units: uint32(units), logSerial: s.notifier.logSerial}
	list := t.lists.At(*listID)
	pushFront(&list.first, id, t.listLink)
	pushFront(&w.firstWatch, id, t.clientLink)
	t.byKey[entry.watchKey], list.count, w.watchUnits = id, list.count+1, w.watchUnits+units
	if mode == watchRecursive {
		t.recursive++
	}
	s.work += watchWork
}

// detachList takes list off its slot, which the caller releases if it is vacant.
func (s *State) detachList(list *watchList) {
	s.extraOf(list.node).watches[list.mode], list.node = 0, 0
}

// adoptWatches moves the watches that are kept by their whole path to the znode
// id, which c has created. Its own slot has none then.
func (s *State) adoptWatches(id nodeID, c *txn.Change) {
	s.path = appendJoined(s.path[:0], c.Dir, c.Name)
	from := s.child(limbo, s.path)
	if from == 0 {
		return
	}
	for _, listID := range s.extraOf(from).watches {
		if listID != 0 {
			list := s.watches.lists.At(listID)
			s.detachList(list)
			s.extend(s.node(id)).watches[list.mode], list.node = listID, id
		}
	}
	s.release(from)
}

func (s *State) removeWatch(id watchID) {
	t := &s.watches
	entry := t.entries.At(id)
	owner, list := t.getOwner(entry), t.lists.At(entry.list)
	for _, stream := range owner.unresolvedStreams {
		stream.addFeedOf(entry)
	}
	unlink(&list.first, id, t.listLink)
	unlink(&owner.firstWatch, id, t.clientLink)
	delete(t.byKey, entry.watchKey)
	owner.watchUnits -= int(entry.units)
	if list.mode == watchRecursive {
		t.recursive--
	}
	if list.count--; list.count == 0 {
		if slot := list.node; slot != 0 {
			s.detachList(list)
			s.release(slot)
		}
		t.lists.Free(entry.list)
	}
	t.entries.Free(id)
	s.work += watchWork
}

// RemoveWatches ends the use of w, whose watches fire no more. If they are many,
// it leaves the freeing of them to CollectWatches.
func (s *State) RemoveWatches(w *Watcher) {
	if w.id != 0 && !w.removed {
		s.watches.removed = append(s.watches.removed, w)
	}
	w.removed = true
	s.collectWatches(inlineRemovalsMax)
}

// CollectWatches frees one slice of what RemoveWatches has left, and reports
// whether there is more.
func (s *State) CollectWatches() (more bool) {
	s.collectWatches(sliceWork / watchWork)
	return len(s.watches.removed) > 0
}

func (s *State) collectWatches(unitCount int) {
	t := &s.watches
	for unitCount > 0 && len(t.removed) > 0 {
		last := len(t.removed) - 1
		w := t.removed[last]
		if w.firstWatch != 0 {
			unitCount -= int(t.entries.At(w.firstWatch).units)
			s.removeWatch(w.firstWatch)
		}
		if w.firstWatch == 0 {
			t.clients.Free(w.id)
			t.removed[last], t.removed = nil, t.removed[:last]
		}
	}
}
