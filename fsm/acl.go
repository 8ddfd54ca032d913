package fsm

import (
	"bytes"
	"hash/maphash"
	"strings"

	"github.com/zeebo/xxh3"

	"zabd/fsm/internal/index"
	"zabd/fsm/internal/slab"
	"zabd/netio/wire"
)

const (
	schemeWorld  = "world"
	schemeAuth   = "auth"
	schemeDigest = "digest"
	schemeIP     = "ip"
	schemeSASL   = "sasl"
	schemeX509   = "x509"
	schemeSuper  = "super"

	anyone = "anyone"
)

var openACL = wire.AppendACLs(nil, wire.OpenACL())

// aclID names a list in this member's table. Transactions and snapshots carry
// the lists themselves, so ids never leave memory.
type aclID uint32

const openACLID aclID = 1

// accessList is an ACL, shared by all the znodes that have it. Its slices are
// never modified, so a copy stays valid after the table has released it.
type accessList struct {
	public  int32 // the permissions that everyone has
	vetted  bool  // a client may set exactly this list
	refs    int
	sum     uint64
	hash    uint32 // in aclTable.byEncoding
	encoded []byte
	entries []wire.ACL
	index   aclIndex

	// The permissions of the current request's caller, valid while checkSerial is the table's.
	checkSerial uint64
	callerPerms int32
}

type aclTable struct {
	lists       slab.Pool[aclID, accessList]
	byEncoding  index.Table
	seed        maphash.Seed
	heldBytes   int64  // the lists' part of State.GetTreeBytes
	checkSerial uint64 // of the request being prepared or read
	// referencedBytes counts each list but the open one once for each reference, as snapshots store it.
	referencedBytes int64
}

func newACLTable() aclTable {
	t := aclTable{byEncoding: index.New(), seed: maphash.MakeSeed()}
	t.at(t.add(openACL)).refs++ // for good
	return t
}

func (t *aclTable) at(id aclID) *accessList { return t.lists.At(id) }

func (t *aclTable) hash(encoded []byte) uint32 {
	return index.SkewHash(uint32(maphash.Bytes(t.seed, encoded)))
}

func (t *aclTable) find(encoded []byte) aclID {
	if bytes.Equal(encoded, openACL) {
		return openACLID
	}
	for probe := t.byEncoding.Probe(t.hash(encoded)); ; {
		if id := aclID(probe.Next()); id == 0 || bytes.Equal(t.at(id).encoded, encoded) {
			return id
		}
	}
}

// intern gives a reference to a list, which the caller must release.
func (t *aclTable) intern(encoded []byte) aclID {
	id := t.find(encoded)
	if id == 0 {
		id = t.add(encoded)
	}
	t.retain(id)
	return id
}

func (t *aclTable) add(encoded []byte) aclID {
	d := wire.NewDecoder(encoded)
	id, list := t.lists.Alloc()
	*list = accessList{encoded: bytes.Clone(encoded), sum: xxh3.Hash(encoded), hash: t.hash(encoded), entries: d.ACLs()}
	list.index = newACLIndex(list.entries)
	list.public = list.index.getNamedPerms(Identity{Scheme: schemeWorld, ID: anyone})
	t.byEncoding.Insert(list.hash, uint32(id))
	t.heldBytes += list.getBytes()
	return id
}

func (t *aclTable) retain(id aclID) { t.addReferences(id, 1) }

func (t *aclTable) addReferences(id aclID, count int) {
	list := t.at(id)
	list.refs += count
	if id != openACLID {
		t.referencedBytes += int64(count * len(list.encoded))
	}
}

func (t *aclTable) release(id aclID) {
	if t.addReferences(id, -1); t.at(id).refs == 0 && id != 0 {
		t.drop(id)
	}
}

func (t *aclTable) drop(id aclID) {
	list := t.at(id)
	t.heldBytes -= list.getBytes()
	t.byEncoding.Delete(list.hash, uint32(id))
	t.lists.Free(id)
}

// permits reports whether the caller has any of the permissions.
func (s *State) permits(id aclID, perms int32, c *Caller) bool {
	return s.listPermits(s.acls.at(id), perms, c.Identities)
}

func (s *State) listPermits(list *accessList, perms int32, identities []Identity) bool {
	return list.public&perms != 0 || s.options.SkipACL || list.grants(perms, identities)
}

// grants takes logarithmic time in the entries, for each identity.
func (l *accessList) grants(perms int32, identities []Identity) bool {
	return l.index.getPerms(identities)&perms != 0
}

// appendMasked appends the list without the hashes of its digest entries.
func (l *accessList) appendMasked(out []byte) []byte {
	out = wire.AppendInt32(out, int32(len(l.entries)))
	for _, entry := range l.entries {
		if user, _, found := strings.Cut(entry.ID, ":"); found && entry.Scheme == schemeDigest {
			entry.ID = user + ":x"
		}
		out = appendACLEntry(out, entry.Perms, entry.Scheme, entry.ID)
	}
	return out
}

func appendACLEntry[T string | []byte](out []byte, perms int32, scheme, id T) []byte {
	return wire.AppendText(wire.AppendText(wire.AppendInt32(out, perms), scheme), id)
}
