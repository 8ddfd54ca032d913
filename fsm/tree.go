package fsm

import (
	"bytes"
	"hash/maphash"
	"slices"

	"zabd/fsm/internal/index"
	"zabd/fsm/internal/slab"
	"zabd/wal/batch"
)

// tree gives each path that matters a slot, found by its parent's slot and its
// own name. Slots hold no pointers.
//
// A slot whose znode does not exist is vacant. It stays for as long as
// something refers to it: a watch, a prepared change, or a slot below it. So
// watches and pending changes need no tables of paths of their own, and a
// fuzzy snapshot can load a child before its parent exists.
type tree struct {
	nodes  slab.Pool[nodeID, node]
	extras slab.Pool[extraID, extra]
	blobs  slab.Bytes
	acls   aclTable
	index  index.Table
	seed   maphash.Seed // keeps clients from choosing names that collide

	// The directory last looked up. Requests come in runs under one parent.
	recentDir []byte
	recent    nodeID

	// hints are the slots that the next lookups probably name; see State.Warm.
	hints     []nodeID
	hintIndex int

	relocateNext nodeID // where the pass of relocateBlobs goes on, or 0 between passes
}

type (
	nodeID  uint32 // 0 is none, and reads as a vacant slot
	extraID uint32
)

const (
	root nodeID = 1
	// limbo is the parent of watched paths that no znode can have, or that lack
	// many ancestors. Each is one slot, named by the whole path.
	limbo nodeID = 2
)

// extra is the rest, for a slot that is a parent, is watched, or is special in
// some other way. The zero extra, which all other slots share, is never written.
type extra struct {
	pathSum   uint64
	pathBytes uint32 // 0 for the root

	slots          uint32 // directly below, vacant or not
	firstChild     nodeID
	children       int32
	childNameBytes int64
	creates        int64
	pzxid          batch.Zxid
	nodesBelow     int64 // at any depth
	bytesBelow     int64

	kind       NodeKind
	quotaStats bool
	aversion   int32
	tenure     int64        // the owner of an ephemeral, or a TTL in ms
	owned      link[nodeID] // among the owner's ephemerals
	emptiedMs  int64        // when the last child went, as far as this member saw
	reapingAt  uint32       // 1 + its place in State.reaping

	ctimeHigh, mtimeHigh int32 // see timeBits

	watches [watchModes]watchListID
}

func newTree() tree {
	t := tree{acls: newACLTable(), index: index.New(), seed: maphash.MakeSeed(), recent: root}
	for range limbo {
		_, n := t.nodes.Alloc()
		t.initBlob(n, nil, 0)
		n.extra, _ = t.extras.Alloc()
	}
	return t
}

func (t *tree) node(id nodeID) *node { return t.nodes.At(id) }

// extraOf is for reading only, unless the slot is known to have an extra.
func (t *tree) extraOf(id nodeID) *extra { return t.extras.At(t.nodes.At(id).extra) }

// extend gives a slot's own extra, making it if need be.
func (t *tree) extend(n *node) *extra {
	if n.extra != 0 {
		return t.extras.At(n.extra)
	}
	id, x := t.extras.Alloc()
	x.pathSum, x.pathBytes, x.pzxid = t.sumPath(n, t.name(n)), t.pathBytes(n), n.czxid
	n.extra = id
	return x
}

func (t *tree) pzxid(n *node) batch.Zxid {
	if n.extra == 0 {
		return n.czxid
	}
	return t.extras.At(n.extra).pzxid
}

func (t *tree) pathBytes(n *node) uint32 {
	return t.extraOf(n.parent).pathBytes + 1 + uint32(len(t.name(n)))
}

// appendPath appends the path of a slot.
func (t *tree) appendPath(out []byte, id nodeID) []byte {
	n := t.node(id)
	if n.parent == limbo {
		return append(out, t.name(n)...)
	}
	size := int(t.pathBytes(n))
	out = slices.Grow(out, size)[:len(out)+size]
	for end := len(out); size > 0; n = t.node(n.parent) {
		name := t.name(n)
		step := len(name) + 1
		end, size = end-step, size-step
		out[end] = '/'
		copy(out[end+1:], name)
	}
	return out
}

func (t *tree) hash(parent nodeID, name []byte) uint32 {
	return index.SkewHash(uint32(fold(maphash.Bytes(t.seed, name), mixA*uint64(2*parent+1))))
}

func (t *tree) probe(hash uint32, parent nodeID, name []byte) nodeID {
	for probe := t.index.Probe(hash); ; {
		id := nodeID(probe.Next())
		if id == 0 {
			return 0
		}
		if n := t.node(id); n.parent == parent && bytes.Equal(t.name(n), name) {
			return id
		}
	}
}

// child finds a slot below parent, or gives 0.
func (t *tree) child(parent nodeID, name []byte) nodeID {
	return t.probe(t.hash(parent, name), parent, name)
}

// claimChild finds a slot below parent, or makes a vacant one with room for
// dataBytes. The caller must put it to use or release it.
func (t *tree) claimChild(parent nodeID, name []byte, dataBytes int) nodeID {
	hash := t.hash(parent, name)
	if id := t.probe(hash, parent, name); id != 0 {
		return id
	}
	t.extend(t.node(parent)).slots++
	id, n := t.nodes.Alloc()
	n.parent = parent
	t.initBlob(n, name, dataBytes)
	t.index.Insert(hash, uint32(id))
	return id
}

// directory finds the slot of a parent's path, where "" is the root. With
// claim it makes the slots that are missing.
func (t *tree) directory(dir []byte, claim bool) nodeID {
	if bytes.Equal(dir, t.recentDir) {
		return t.recent
	}
	if len(dir) > 0 && dir[0] != '/' {
		return 0
	}
	id := root
	for rest := dir; len(rest) > 0; {
		var name []byte
		name, rest = cutName(rest)
		if claim {
			id = t.claimChild(id, name, 0)
		} else if id = t.child(id, name); id == 0 {
			return 0
		}
	}
	t.recentDir, t.recent = append(t.recentDir[:0], dir...), id
	return id
}

// find gives the slot of dir + "/" + name, or 0.
func (t *tree) find(dir, name []byte) nodeID {
	if len(dir)+len(name) == 0 {
		return root
	}
	parent := t.directory(dir, false)
	// Two are tried, since an announced request may not look its path up.
	for i := t.hintIndex; i < min(t.hintIndex+2, len(t.hints)) && parent != 0; i++ {
		if n := t.node(t.hints[i]); n.parent == parent && bytes.Equal(t.name(n), name) {
			t.hintIndex = i + 1
			return t.hints[i]
		}
	}
	return t.child(parent, name)
}

// claim is find, but makes the slots that are missing. It gives 0 only for a
// path that does not start with a slash.
func (t *tree) claim(dir, name []byte, dataBytes int) nodeID {
	if len(dir)+len(name) == 0 {
		return root
	}
	parent := t.directory(dir, true)
	if parent == 0 {
		return 0
	}
	return t.claimChild(parent, name, dataBytes)
}

// lookup finds the slot of a path as a client wrote it. As in ZooKeeper, ""
// also names the root.
func (t *tree) lookup(path []byte) nodeID {
	dir, name, ok := splitPath(path)
	if !ok && len(path) > 0 {
		return 0
	}
	return t.find(dir, name)
}

// release frees a slot if it is vacant and nothing refers to it, and then the
// slots above it likewise. The first that stays loses an extra that it does not need.
func (t *tree) release(id nodeID) {
	for id > limbo {
		n := t.node(id)
		if n.exists() && n.extra != 0 {
			t.dropUnusedExtra(n)
		}
		if n.exists() || n.pending != 0 {
			return
		}
		if x := t.extras.At(n.extra); x.slots != 0 || x.watches != [watchModes]watchListID{} {
			return
		}
		if n.extra != 0 {
			t.extras.Free(n.extra)
		}
		if id == t.recent {
			t.recentDir, t.recent = t.recentDir[:0], root
		}
		parent := n.parent
		t.index.Delete(t.hash(parent, t.name(n)), uint32(id))
		t.blobs.Free(n.getBlobRef())
		t.nodes.Free(id)
		t.extraOf(parent).slots--
		id = parent
	}
}

// dropUnusedExtra frees an extra that only a watch or a vacant child had needed.
func (t *tree) dropUnusedExtra(n *node) {
	x := t.extras.At(n.extra)
	if x.getBytes() == 0 && *x == (extra{pathSum: x.pathSum, pathBytes: x.pathBytes, pzxid: n.czxid}) {
		t.extras.Free(n.extra)
		n.extra = 0
	}
}

// link is an item's place in a doubly linked list of ids.
type link[ID ~uint32] struct{ prev, next ID }

func pushFront[ID ~uint32](head *ID, id ID, linkOf func(ID) *link[ID]) {
	*linkOf(id) = link[ID]{next: *head}
	if *head != 0 {
		linkOf(*head).prev = id
	}
	*head = id
}

func unlink[ID ~uint32](head *ID, id ID, linkOf func(ID) *link[ID]) {
	place := *linkOf(id)
	if place.prev == 0 {
		*head = place.next
	} else {
		linkOf(place.prev).next = place.next
	}
	if place.next != 0 {
		linkOf(place.next).prev = place.prev
	}
}

func (t *tree) siblingLink(id nodeID) *link[nodeID] { return &t.node(id).siblings }

func (t *tree) ownedLink(id nodeID) *link[nodeID] { return &t.extraOf(id).owned }
