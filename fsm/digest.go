package fsm

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

// The digest is a sum with one term for each znode and session, so a change
// subtracts the old term and adds the new. It is stored with snapshots and
// compared among members: changing how a term is made changes those formats.

// Arbitrary odd constants with about half of their bits set.
const (
	mixA = 0x9e3779b97f4a7c15
	mixB = 0xd1b54a32d192ed03
	mixC = 0x8cb92ba72f3d8dd7
	mixD = 0xaef17502108ef2d9
)

func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

func pair(high, low int32) uint64 { return uint64(high)<<32 | uint64(uint32(low)) }

// sumPath hashes the whole path of a slot with the given name, by way of its parent's sum.
func (t *tree) sumPath(n *node, name []byte) uint64 {
	if n.extra != 0 {
		return t.extras.At(n.extra).pathSum
	}
	return fold(xxh3.Hash(name), t.extraOf(n.parent).pathSum^mixA)
}

func sumData(data []byte) uint32 { return uint32(xxh3.Hash(data)) }

// A znode's term has three parts, so that the common changes redo only one.

func dataTerm(pathSum uint64, n *node, data []byte, mtime int64) uint64 {
	dataBytes := int32(len(data))
	if data == nil {
		dataBytes = -1
	}
	return fold(
		fold(pathSum^mixA, uint64(n.mzxid)^mixB)+pair(n.version, dataBytes),
		fold(uint64(mtime)^mixC, uint64(n.dataSum)^mixD))
}

func childrenTerm(pathSum uint64, creates int64, pzxid uint64) uint64 {
	return fold(fold(pathSum^mixB, uint64(creates)^mixC), pzxid^mixD)
}

func (s *State) nodeTerm(n *node) uint64 {
	name, data := s.readBlob(n)
	pathSum, x := s.sumPath(n, name), s.extras.At(n.extra)
	rest := fold(
		fold(pathSum^mixC, uint64(n.czxid)^mixD)+s.acls.at(n.acl).sum,
		fold(uint64(n.getCtime(x))^mixA, uint64(x.tenure)^mixB)+pair(x.aversion, int32(x.kind)))
	return dataTerm(pathSum, n, data, n.getMtime(x)) + childrenTerm(pathSum, x.creates, uint64(s.pzxid(n))) + rest
}

// addToDigest leaves out the config node, which is not replicated as a znode.
func (s *State) addToDigest(id nodeID, difference uint64) {
	if id != s.config {
		s.digest += difference
	}
}

func (session *Session) term() uint64 {
	closing := int32(0)
	if session.Closing {
		closing = 1
	}
	return fold(
		fold(uint64(session.ID)^mixA, uint64(session.Attached)^mixB),
		xxh3.Hash(session.Password)+pair(session.TimeoutMs, closing))
}
