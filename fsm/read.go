package fsm

import (
	"math"
	"slices"
	"strings"
	"time"

	"zabd/netio/wire"
)

// multiReadBytesMax bounds the reply to a multiRead, which could otherwise name
// one large znode many thousands of times. A longer one gets QuotaExceeded.
const multiReadBytesMax = 64 << 20

// multiReadCheckCostMax bounds the checks of a multiRead's distinct ACLs in the same way.
const multiReadCheckCostMax = 30 * time.Millisecond

// Read answers a request of wire.ClassRead other than setWatches, which is
// RestoreWatches. It appends the body of the reply to out, or nothing if code is
// not OK. If rest is not nil, the body goes on there.
func (s *State) Read(out []byte, w *Watcher, op wire.Op, body []byte) (extended []byte, rest *Listing, code wire.Code) {
	r, start := &s.reading, len(out)
	r.inlineWork, r.checkCost = inlineListWork, 0
	s.acls.checkSerial++
	s.work += pathByteWork * int64(len(body))
	if out, code = s.read(out, w, op, body); code != wire.OK {
		out = out[:start]
	}
	if s.work += r.checkCost.Nanoseconds(); len(r.gaps) == 0 {
		return out, nil, code
	}
	out, rest = s.cutListing(out) // A read that fails opens no cursor.
	*r = readProgress{}
	return out, rest, code
}

// ReadCost estimates the bytes that Read would go through to answer a request,
// which is about the size of the reply. It takes no longer than reading the request.
func (s *State) ReadCost(w *Watcher, op wire.Op, body []byte) (bytes int) {
	const pathBytes = 64
	d := wire.NewDecoder(body)
	ofNode := func(op wire.Op) int {
		id := s.lookup(d.Buffer())
		if op == wire.OpGetData {
			return int(s.getDataLength(s.node(id)))
		}
		return s.getChildrenBytes(id)
	}
	switch op {
	case wire.OpGetData, wire.OpGetChildren, wire.OpGetChildren2:
		bytes = ofNode(op)
	case wire.OpGetACL:
		if n := s.node(s.lookup(d.Buffer())); n.exists() {
			bytes = len(s.acls.at(n.acl).encoded)
		}
	case wire.OpMultiRead:
		for item := d.MultiHeader(); !item.Done && !d.Failed(); item = d.MultiHeader() {
			bytes += ofNode(item.Op)
			d.Bool()
		}
	case wire.OpGetEphemerals:
		if s.owned[w.Session] != 0 {
			bytes = pathBytes * s.counts.Ephemerals
		}
	case wire.OpSetWatches, wire.OpSetWatches2:
		if len(body) > inlineRestoreBytes {
			return math.MaxInt32
		}
	}
	return bytes + len(body)
}

func (s *State) read(out []byte, w *Watcher, op wire.Op, body []byte) ([]byte, wire.Code) {
	d := wire.NewDecoder(body)
	switch op {
	case wire.OpExists, wire.OpGetData, wire.OpGetChildren, wire.OpGetChildren2:
		path, watch := d.Buffer(), d.Bool()
		if d.Failed() || path == nil {
			return out, wire.MarshallingError
		}
		if op == wire.OpExists {
			return s.exists(out, w, path, watch)
		}
		return s.readNode(out, w, op, path, watch)
	case wire.OpGetACL, wire.OpGetAllChildrenNumber:
		if path := d.Buffer(); path != nil {
			return s.readNode(out, w, op, path, false)
		}
		return out, wire.MarshallingError
	case wire.OpMultiRead:
		return s.multiRead(out, w, &d)
	case wire.OpGetEphemerals:
		if prefix := d.Buffer(); !d.Failed() {
			return s.appendEphemerals(out, w.Session, prefix), wire.OK
		}
		return out, wire.MarshallingError
	case wire.OpWhoAmI:
		return appendWhoAmI(out, w.Identities), wire.OK
	case wire.OpAddWatch:
		return wire.AppendInt32(out, 0), s.readAddWatch(w, &d)
	case wire.OpCheckWatches, wire.OpRemoveWatches:
		return out, s.checkWatches(w, &d, op == wire.OpRemoveWatches)
	default:
		return out, wire.Unimplemented
	}
}

func (s *State) exists(out []byte, w *Watcher, path []byte, watch bool) ([]byte, wire.Code) {
	id := s.lookup(path)
	n := s.node(id)
	if !n.exists() && hasNUL(path) {
		return out, wire.BadArguments
	}
	if n.exists() && !s.permits(n.acl, wire.OpExists.Permission(), &w.Caller) {
		return out, wire.NoAuth
	}
	exists := n.exists()
	if watch {
		if code := s.addWatch(w, id, path, watchData); code != wire.OK {
			return out, code
		}
	}
	if !exists {
		return out, wire.NoNode
	}
	return s.appendStat(out, n), wire.OK
}

// readNode serves the reads that need their znode to exist.
func (s *State) readNode(out []byte, w *Watcher, op wire.Op, path []byte, watch bool) ([]byte, wire.Code) {
	id := s.lookup(path)
	n, mode := s.node(id), watchChildren
	if !n.exists() {
		return out, wire.NoNode
	}
	if op == wire.OpGetData {
		mode = watchData
	}
	if !s.permitsOnce(n.acl, op.Permission(), &w.Caller, &s.reading.checkCost) {
		return out, wire.NoAuth
	}
	if watch {
		if code := s.addWatch(w, id, path, mode); code != wire.OK {
			return out, code
		}
	}
	switch op {
	case wire.OpGetData:
		return s.appendStat(wire.AppendBuffer(out, s.data(n)), n), wire.OK
	case wire.OpGetChildren:
		return s.appendChildren(out, id), wire.OK
	case wire.OpGetChildren2:
		return s.appendStat(s.appendChildren(out, id), n), wire.OK
	case wire.OpGetACL:
		return s.appendStat(s.appendACL(out, n.acl, &w.Caller), n), wire.OK
	case wire.OpGetAllChildrenNumber:
		descendantCount := int32(s.extraOf(id).nodesBelow)
		if len(path) == 0 {
			descendantCount++ // ZooKeeper counts "/" as a descendant of "".
		}
		return wire.AppendInt32(out, descendantCount), wire.OK
	default:
		return out, wire.Unimplemented
	}
}

func (s *State) appendACL(out []byte, id aclID, c *Caller) []byte {
	if s.permits(id, wire.PermAdmin, c) {
		return append(out, s.acls.at(id).encoded...)
	}
	return s.acls.at(id).appendMasked(out)
}

func (s *State) multiRead(out []byte, w *Watcher, d *wire.Decoder) ([]byte, wire.Code) {
	dataBytes, code := s.measureMultiRead(w, *d)
	if code != wire.OK {
		return out, code
	}
	out = slices.Grow(out, dataBytes)
	for header := d.MultiHeader(); !header.Done; header = d.MultiHeader() {
		path, _ := d.Buffer(), d.Bool() // ZooKeeper ignores the watch flag here.
		item := len(out)
		if out, code = s.readNode(wire.AppendMultiHeader(out, header.Op, wire.OK), w, header.Op, path, false); code != wire.OK {
			out = appendErrorItem(out[:item], code)
		}
	}
	return wire.AppendMultiEnd(out), wire.OK
}

// measureMultiRead checks a multiRead before anything is copied. It returns the
// size of the reply without its lists.
func (s *State) measureMultiRead(w *Watcher, d wire.Decoder) (dataBytes int, code wire.Code) {
	const itemBytes = 9 + wire.LengthBytes // its header, and a length, count or code
	listBytes := 0
	for header := d.MultiHeader(); !header.Done; header = d.MultiHeader() {
		path, _ := d.Buffer(), d.Bool()
		if d.Failed() || path == nil || header.Op != wire.OpGetData && header.Op != wire.OpGetChildren {
			return 0, wire.MarshallingError
		}
		if dataBytes+listBytes > multiReadBytesMax || s.reading.checkCost > multiReadCheckCostMax {
			return 0, wire.QuotaExceeded
		}
		id := s.lookup(path)
		dataBytes += itemBytes
		switch n := s.node(id); {
		case !n.exists() || !s.permitsOnce(n.acl, header.Op.Permission(), &w.Caller, &s.reading.checkCost):
		case header.Op == wire.OpGetData:
			dataBytes += int(s.getDataLength(n)) + wire.StatBytes
		default:
			listBytes += s.getChildrenBytes(id)
		}
	}
	if d.Failed() {
		return 0, wire.MarshallingError
	}
	return dataBytes, wire.OK
}

func appendWhoAmI(out []byte, identities []Identity) []byte {
	out = wire.AppendInt32(out, int32(len(identities)))
	for _, who := range identities {
		switch who.Scheme {
		case schemeDigest:
			who.ID, _, _ = strings.Cut(who.ID, ":")
		case schemeSuper:
			who.ID = ""
		}
		out = wire.AppendText(wire.AppendText(out, who.Scheme), who.ID)
	}
	return out
}
