package fsm

import (
	"bytes"
	"iter"

	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Node is a copy of all that is stored of a znode.
type Node struct {
	Path                string
	Data                []byte // nil for null
	ACL                 []wire.ACL
	Czxid, Mzxid, Pzxid batch.Zxid
	Ctime, Mtime        int64
	Version, Aversion   int32
	Creates             int64 // how many children it has ever had
	Kind                NodeKind
	Owner               int64 // if Ephemeral
	TTLMs               int64 // if TTL
}

func (c *contents) export(path string) Node {
	acl := wire.NewDecoder(c.acl)
	n := Node{
		Path: path, Data: c.data, ACL: acl.ACLs(), Czxid: c.czxid, Mzxid: c.mzxid, Pzxid: c.pzxid,
		Ctime: c.ctime, Mtime: c.mtime, Version: c.version, Aversion: c.aversion, Creates: c.creates, Kind: c.kind,
	}
	if c.kind == TTL {
		n.TTLMs = c.tenure
	} else {
		n.Owner = c.tenure
	}
	return n
}

// contents encodes the ACL into *scratch.
func (n *Node) contents(scratch *[]byte) contents {
	c := contents{
		data: n.Data, acl: openACL, czxid: n.Czxid, mzxid: n.Mzxid, pzxid: n.Pzxid, ctime: n.Ctime, mtime: n.Mtime,
		version: n.Version, aversion: n.Aversion, creates: n.Creates, kind: n.Kind, tenure: n.Owner,
	}
	if len(n.ACL) > 0 {
		*scratch = wire.AppendACLs((*scratch)[:0], n.ACL)
		c.acl = *scratch
	}
	if n.Creates < 0 {
		c.creates = int64(uint32(n.Creates))
	}
	if n.Kind == TTL {
		c.tenure = n.TTLMs
	}
	return c
}

// Walk lists every znode, depth first, each before its children. Siblings come
// in no set order. The State must not change meanwhile.
func (s *State) Walk() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for id := root; id != 0; id = s.following(id) {
			c := s.contents(s.node(id))
			c.data = bytes.Clone(s.data(s.node(id)))
			if !yield(c.export(s.pathOf(id))) {
				return
			}
		}
	}
}

func (s *State) following(id nodeID) nodeID {
	if child := s.extraOf(id).firstChild; child != 0 {
		return child
	}
	for id != root && s.node(id).siblings.next == 0 {
		id = s.node(id).parent
	}
	return s.node(id).siblings.next
}

func (s *State) pathOf(id nodeID) string {
	s.path = s.appendPath(s.path[:0], id)
	return string(s.path)
}

// Ephemerals lists the paths that a session owns when the listing starts. The State
// may change between two of them.
func (s *State) Ephemerals(session int64) iter.Seq[string] {
	return func(yield func(string) bool) {
		c := s.openCursor(listKey{session: session}, nil)
		defer s.closeCursor(c)
		for done := false; !done; {
			var entries, path []byte
			for entries, done = s.advanceCursor(nil, c); len(entries) > 0; {
				if path, entries = wire.CutFrame(entries); !yield(string(path)) {
					return
				}
			}
		}
	}
}

// SessionWatch is a path that a session watches.
type SessionWatch struct {
	Session int64
	Path    string
}

// DataWatches lists the watches that wchs, wchc and wchp show: all but the one-shot
// watches on children. The State may change between two of them.
func (s *State) DataWatches() iter.Seq[SessionWatch] {
	return func(yield func(SessionWatch) bool) {
		t := &s.watches
		for id := t.entries.After(0); id != 0; id = t.entries.After(id) {
			w := t.entries.At(id)
			list, owner := t.lists.At(w.list), t.getOwner(w)
			if list.node != 0 && list.mode != watchChildren && !owner.removed && !yield(SessionWatch{owner.Session, s.pathOf(list.node)}) {
				return
			}
		}
	}
}
