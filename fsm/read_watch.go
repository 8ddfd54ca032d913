package fsm

import (
	"bytes"

	"zabd/netio/wire"
	"zabd/wal/batch"
)

// modesOfWatchType decodes the type in checkWatches and removeWatches.
var modesOfWatchType = map[int32]modeSet{
	1: 1 << watchChildren,
	2: 1 << watchData,
	3: 1<<watchModes - 1,
	4: 1 << watchPersistent,
	5: 1 << watchRecursive,
}

func (s *State) readAddWatch(w *Watcher, d *wire.Decoder) wire.Code {
	path, mode := d.Buffer(), d.Int32()
	if d.Failed() || path == nil || mode < 0 || mode > 1 {
		return wire.MarshallingError
	}
	return s.addWatch(w, s.lookup(path), path, watchPersistent+watchMode(mode))
}

func (s *State) checkWatches(w *Watcher, d *wire.Decoder, remove bool) wire.Code {
	path, modes := d.Buffer(), modesOfWatchType[d.Int32()]
	if d.Failed() || modes == 0 {
		return wire.MarshallingError
	}
	id, code := s.watchedSlot(path), wire.NoWatcher
	for mode := range watchModes {
		if found := s.findWatch(id, w.id, mode); found != 0 && modes.has(mode) {
			code = wire.OK
			if remove {
				s.removeWatch(found)
			}
		}
	}
	return code
}

// The lists of a setWatches, in wire order. setWatches2 adds the last two.
const (
	listData = iota
	listExist
	listChild
	listPersistent
	listRecursive
)

var modeOfList = [...]watchMode{watchData, watchData, watchChildren, watchPersistent, watchRecursive}

// inlineRestoreBytes is the size of a setWatches that RestoreWatches finishes itself.
const inlineRestoreBytes = 8 << 10

// WatchRestore is the rest of a large setWatches. Its output is the frames of
// the events that the watches have missed.
type WatchRestore struct {
	// Code is that of the reply, which follows the output.
	Code wire.Code

	state          *State
	watcher        *Watcher
	seen           batch.Zxid
	paths          wire.Decoder
	list, lastList int
	pathCount      int // left in list
	heldBytes      int
}

// RestoreWatches sets the watches of a client that has reconnected, and appends
// instead the frames of the events that they have missed. If rest is nil the
// reply has code; else the work goes on there.
func (s *State) RestoreWatches(out []byte, w *Watcher, op wire.Op, body []byte) (extended []byte, rest *WatchRestore, code wire.Code) {
	r := WatchRestore{state: s, watcher: w, list: listData - 1, lastList: listChild}
	if op == wire.OpSetWatches2 {
		r.lastList = listRecursive
	}
	s.work += int64(len(body))
	if !wellFormedLists(body, r.lastList) {
		return out, nil, wire.MarshallingError
	}
	isLarge := len(body) > inlineRestoreBytes
	if isLarge {
		body, r.heldBytes, s.streamBytes = bytes.Clone(body), len(body), s.streamBytes+len(body)
	}
	r.paths = wire.NewDecoder(body)
	r.seen = batch.Zxid(max(r.paths.Int64(), 0))
	if isLarge {
		return out, new(r), wire.OK
	}
	for done := false; !done; {
		out, done = r.Append(out)
	}
	return out, nil, r.Code
}

// Append is part of Stream.
func (r *WatchRestore) Append(out []byte) (extended []byte, done bool) {
	s := r.state
	for workLimit := s.work + sliceWork; s.work < workLimit; r.pathCount-- {
		for r.pathCount == 0 {
			if r.list == r.lastList {
				return out, true
			}
			r.list, r.pathCount = r.list+1, r.paths.Count(wire.LengthBytes)
		}
		path := r.paths.Buffer()
		s.work += childWork + pathByteWork*int64(len(path))
		id := s.lookup(path)
		if event := s.missedEvent(r.list, s.node(id), r.seen); event != 0 {
			out = wire.AppendEvent(out, -1, event, path)
		} else if code := s.addWatch(r.watcher, id, path, modeOfList[r.list]); code != wire.OK {
			r.Code = code
		}
	}
	return out, false
}

// HeldBytes is part of Stream.
func (r *WatchRestore) HeldBytes() int { return r.heldBytes }

// Close is part of Stream.
func (r *WatchRestore) Close() { r.state.streamBytes -= r.heldBytes }

func wellFormedLists(body []byte, lastList int) bool {
	d := wire.NewDecoder(body)
	d.Int64()
	for range lastList + 1 {
		count := d.Count(4)
		if count < 0 {
			return false
		}
		for range count {
			if d.Buffer() == nil {
				return false
			}
		}
	}
	return !d.Failed()
}

func (s *State) missedEvent(list int, n *node, seen batch.Zxid) wire.EventType {
	switch {
	case list == listExist && n.exists():
		return wire.EventCreated
	case (list == listData || list == listChild) && !n.exists():
		return wire.EventDeleted
	case list == listData && n.mzxid > seen:
		return wire.EventDataChanged
	case list == listChild && s.pzxid(n) > seen:
		return wire.EventChildrenChanged
	}
	return 0
}
