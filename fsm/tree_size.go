package fsm

import (
	"unsafe"

	"zabd/fsm/internal/slab"
)

// The size of a tree is the memory that its znodes and ACLs take once compacted. It follows
// from the replicated state alone, so it does not depend on a member's history or on
// its watches. docs/sizing.md has the formula.
const (
	// indexEntryBytes is an entry of 8 bytes, at the index's usual load.
	indexEntryBytes  = 15
	indexedSlotBytes = int64(unsafe.Sizeof(node{})) + indexEntryBytes
	extraBytes       = int64(unsafe.Sizeof(extra{}) + unsafe.Sizeof(dueNode{}))
	aclBytes         = int64(unsafe.Sizeof(accessList{})) + indexEntryBytes
	// aclEntryBytes is an entry, and its copy in an aclIndex whose slice has just doubled.
	aclEntryBytes = 120
)

// GetTreeBytes returns the size of the tree, in constant time.
func (s *State) GetTreeBytes() int64 { return s.nodeBytes + s.acls.heldBytes }

// getBytes counts the list as encoded and as decoded, with the allocator's rounding.
func (l *accessList) getBytes() int64 {
	return aclBytes + aclEntryBytes*int64(len(l.entries)) + 5*int64(len(l.encoded))/2
}

// getPlainNodeBytes is the size of a znode without an extra.
func getPlainNodeBytes(nameBytes int, dataBytes int32) int64 {
	return indexedSlotBytes + int64(slab.GetBlockBytes(getBlobBytes(nameBytes, int(dataBytes))))
}

// getExtraBytes is the size of the extra that a znode with these fields needs.
func getExtraBytes(kind NodeKind, creates int64, aversion int32) int64 {
	if kind == Persistent && creates == 0 && aversion == 0 {
		return 0
	}
	return extraBytes
}

func (x *extra) getBytes() int64 { return getExtraBytes(x.kind, x.creates, x.aversion) }

func (v *view) getExtraBytes() int64 { return getExtraBytes(v.kind, v.creates, v.aversion) }

func (v *view) getBytes(nameBytes int) int64 {
	return getPlainNodeBytes(nameBytes, v.dataBytes) + v.getExtraBytes()
}

// SetTreeLimit has later requests refused with QuotaExceeded if they grow the tree
// and leave it larger than limitBytes. 0 is no limit.
func (p *Preparer) SetTreeLimit(limitBytes int64) { p.treeLimitBytes = limitBytes }

// getProjectedBytes is the size of the tree once all that is staged is applied. A new
// ACL counts from when it is resolved.
func (p *Preparer) getProjectedBytes() int64 { return p.state.GetTreeBytes() + p.pending.growthBytes }

// exceedsTreeLimit judges the changes of the transaction being prepared, taken together.
func (p *Preparer) exceedsTreeLimit() bool {
	return p.treeLimitBytes > 0 && p.getProjectedBytes() > max(p.treeLimitBytes, p.startBytes)
}
