package fsm

import (
	"bytes"

	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// This file holds the only ways in which a znode changes. Each keeps all that
// is derived (counts, lists, the digest, the reaping schedule) in step, in
// whatever order nodes come and go.

// NodeKind says what ends a znode's life, besides a delete.
type NodeKind uint8

// The kinds of znode.
const (
	Persistent NodeKind = iota
	Ephemeral           // goes with its owner
	Container           // goes when its last child has
	TTL                 // goes when childless and unchanged for its TTL
)

func getCreatedKind(c *txn.Change) NodeKind {
	switch {
	case c.Ephemeral:
		return Ephemeral
	case c.Op == wire.OpCreateContainer:
		return Container
	case c.Op == wire.OpCreateTTL:
		return TTL
	}
	return Persistent
}

// contents is all that is stored of a znode.
type contents struct {
	data, acl           []byte
	czxid, mzxid, pzxid batch.Zxid
	ctime, mtime        int64
	version, aversion   int32
	creates             int64
	kind                NodeKind
	tenure              int64
}

func (s *State) contents(n *node) contents {
	x := s.extras.At(n.extra)
	return contents{
		data: s.storedData(n), acl: s.acls.at(n.acl).encoded,
		czxid: n.czxid, mzxid: n.mzxid, pzxid: s.pzxid(n), ctime: n.getCtime(x), mtime: n.getMtime(x),
		version: n.version, aversion: x.aversion, creates: x.creates, kind: x.kind, tenure: x.tenure,
	}
}

func (s *State) addBuiltIns() {
	s.system = s.claimChild(root, []byte("zookeeper"), 0)
	s.quotas = s.claimChild(s.system, []byte("quota"), 0)
	s.config = s.claimChild(s.system, []byte("config"), 0)
	for _, id := range []nodeID{root, s.system, s.quotas} {
		s.put(id, &contents{data: []byte{}, acl: openACL})
	}
	readOnly := wire.AppendACLs(nil, []wire.ACL{{Perms: wire.PermRead, Scheme: schemeWorld, ID: anyone}})
	s.put(s.config, &contents{data: []byte{}, acl: readOnly, aversion: -1})
}

func (s *State) builtIn(id nodeID) bool {
	return id == root || id == s.system || id == s.quotas || id == s.config
}

// put makes a znode exist in a slot, in place of any that was there.
func (s *State) put(id nodeID, c *contents) {
	n := s.node(id)
	if n.exists() {
		s.vacate(id)
	}
	n.acl = s.acls.intern(c.acl)
	n.czxid, n.mzxid, n.version = c.czxid, c.mzxid, c.version
	s.setTimes(n, c.ctime, c.mtime)
	quotaStats := s.isQuotaStats(n)
	if n.extra != 0 || quotaStats || c.kind != Persistent || c.creates != 0 || c.aversion != 0 || c.pzxid != c.czxid {
		x := s.extend(n)
		x.creates, x.pzxid, x.aversion, x.kind, x.tenure = c.creates, c.pzxid, c.aversion, c.kind, c.tenure
		x.quotaStats = quotaStats
	}
	s.storeData(n, c.data)
	if n.parent != 0 {
		pushFront(&s.extraOf(n.parent).firstChild, id, s.siblingLink)
	}
	if c.kind == Ephemeral {
		head := s.owned[c.tenure]
		pushFront(&head, id, s.ownedLink)
		s.owned[c.tenure] = head
		s.counts.Ephemerals++
	}
	s.tally(n, 1)
	s.addToDigest(id, s.nodeTerm(n))
	s.schedule(id)
}

// vacate undoes put. The slot stays until it is released.
func (s *State) vacate(id nodeID) {
	n, x := s.node(id), s.extraOf(id)
	s.addToDigest(id, -s.nodeTerm(n))
	s.tally(n, -1)
	if len(s.deletionLogs) > 0 {
		s.preserveEntry(listKey{parent: n.parent}, id)
		if x.kind == Ephemeral {
			s.preserveEntry(listKey{session: x.tenure}, id)
		}
	}
	if x.kind == Ephemeral {
		head := s.owned[x.tenure]
		if unlink(&head, id, s.ownedLink); head == 0 {
			delete(s.owned, x.tenure)
		} else {
			s.owned[x.tenure] = head
		}
		s.counts.Ephemerals--
	}
	if n.parent != 0 {
		unlink(&s.extraOf(n.parent).firstChild, id, s.siblingLink)
	}
	s.acls.release(n.acl)
	n.acl = 0
	s.clearData(n)
	s.schedule(id)
}

// tally counts a znode in, with sign 1, or out, with -1.
func (s *State) tally(n *node, sign int64) {
	name, data := s.readBlob(n)
	nameBytes, dataBytes, parent := len(name), int32(len(data)), s.extraOf(n.parent)
	s.counts.Nodes += int(sign)
	s.counts.DataBytes += sign * (int64(parent.pathBytes) + 1 + int64(nameBytes))
	s.nodeBytes += sign * (getPlainNodeBytes(nameBytes, dataBytes) + s.extras.At(n.extra).getBytes())
	s.tallyAbove(n, sign, sign*int64(dataBytes))
	if n.parent != 0 {
		parent.children += int32(sign)
		parent.childNameBytes += sign * int64(nameBytes)
		s.schedule(n.parent)
	}
}

// tallyAbove keeps the totals that make quotas and getAllChildrenNumber take
// constant time.
func (s *State) tallyAbove(n *node, nodes, dataBytes int64) {
	s.counts.DataBytes += dataBytes
	for n.parent != 0 {
		n = s.node(n.parent)
		x := s.extras.At(n.extra)
		x.nodesBelow += nodes
		x.bytesBelow += dataBytes
	}
}

// storeData returns what it has stored.
func (s *State) storeData(n *node, data []byte) []byte {
	if s.extras.At(n.extra).quotaStats {
		data = nil // It is worked out when read.
	}
	s.writeData(n, data)
	n.dataSum = sumData(data)
	return data
}

func (s *State) setData(id nodeID, data []byte, version int32, mzxid batch.Zxid, mtime int64) {
	n := s.node(id)
	name, old := s.readBlob(n)
	x, pathSum := s.extras.At(n.extra), s.sumPath(n, name)
	before := dataTerm(pathSum, n, old, n.getMtime(x))
	if len(data) == len(old) && len(data) > 0 {
		copy(old, data)
		n.dataSum = sumData(data)
	} else if data = s.storeData(n, data); len(data) != len(old) {
		s.tallyAbove(n, 0, int64(len(data)-len(old)))
		s.nodeBytes += getPlainNodeBytes(len(name), int32(len(data))) - getPlainNodeBytes(len(name), int32(len(old)))
	}
	n.version, n.mzxid = version, mzxid
	s.setTimes(n, n.getCtime(x), mtime)
	s.addToDigest(id, dataTerm(pathSum, n, data, mtime)-before)
	s.schedule(id)
}

func (s *State) setACL(id nodeID, acl []byte, aversion int32) {
	n := s.node(id)
	before, old, x := s.nodeTerm(n), n.acl, s.extend(n)
	s.nodeBytes += getExtraBytes(x.kind, x.creates, aversion) - x.getBytes()
	n.acl, x.aversion = s.acls.intern(acl), aversion
	s.acls.release(old)
	s.addToDigest(id, s.nodeTerm(n)-before)
}

// setChildCounters records that a child of the znode came or went.
func (s *State) setChildCounters(id nodeID, creates int64, pzxid batch.Zxid, timeMs int64) {
	x := s.extend(s.node(id))
	before := childrenTerm(x.pathSum, x.creates, uint64(x.pzxid))
	s.nodeBytes += getExtraBytes(x.kind, creates, x.aversion) - x.getBytes()
	x.creates, x.pzxid, x.emptiedMs = creates, pzxid, timeMs
	s.addToDigest(id, childrenTerm(x.pathSum, creates, uint64(pzxid))-before)
	s.schedule(id)
}

// SetConfig sets /zookeeper/config, which each member derives from the
// membership. It fires watches if that changes the node.
func (s *State) SetConfig(data []byte, version batch.Zxid) {
	if n := s.node(s.config); n.mzxid == version && bytes.Equal(s.storedData(n), data) {
		return
	}
	s.setData(s.config, append([]byte{}, data...), -1, version, s.timeMs)
	s.fire(s.config, wire.EventDataChanged)
}

// data is what a client reads. It is valid until the State is next used.
func (s *State) data(n *node) []byte {
	if s.extras.At(n.extra).quotaStats {
		return s.quotaStats(n)
	}
	return s.storedData(n)
}

func (s *State) appendStat(out []byte, n *node) []byte {
	x := s.extras.At(n.extra)
	stat := wire.Stat{
		Czxid: int64(n.czxid), Mzxid: int64(n.mzxid), Pzxid: int64(s.pzxid(n)), Ctime: n.getCtime(x), Mtime: n.getMtime(x),
		Version: n.version, Cversion: int32(2*x.creates) - x.children, Aversion: x.aversion,
		DataLength: s.getDataLength(n), NumChildren: x.children,
	}
	if x.kind == Ephemeral {
		stat.EphemeralOwner = x.tenure
	}
	if x.quotaStats {
		stat.DataLength = int32(len(s.quotaStats(n)))
	}
	return wire.AppendStat(out, &stat)
}
