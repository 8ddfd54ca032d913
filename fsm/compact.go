package fsm

const (
	// compactionSliceWork is what one call of Compact does, and urgentSliceWork what
	// it does while memory is freed faster than that reclaims it.
	compactionSliceWork = 4 * sliceWork
	urgentSliceWork     = 32 * sliceWork

	reclaimableBytesMin = 1 << 20
	slotVisitWork       = 8
	blobMoveWork        = 128 // besides its bytes
)

// Compact does one slice of the work that frees the memory left by deletes, and
// reports whether there is more. It takes a few comparisons if there is none.
// No id changes, so nothing else is affected, but it invalidates every pointer
// to a slot, an extra, an ACL or a watch, and every slice of a blob.
func (s *State) Compact() (more bool) {
	workLimit := compactionSliceWork
	if s.blobs.GetReclaimableBytes() > 2*s.getReclaimableBytesMax() {
		workLimit = urgentSliceWork
	}
	s.shrinkReapingHeap()
	for work := 0; work < workLimit; {
		step := s.nodes.Compact() + s.extras.Compact() + s.acls.lists.Compact() + s.watches.entries.Compact() + s.watches.lists.Compact() + s.watches.lists.Compact() + s.relocateBlobs()
		if step == 0 {
			return false
		}
		work += step
	}
	return true
}

// GetSlabBytes returns the memory that the slabs hold, used or not.
func (s *State) GetSlabBytes() int64 {
	return int64(s.nodes.HeldBytes()+s.extras.HeldBytes()+s.blobs.HeldBytes()+s.watches.entries.HeldBytes()+s.watches.lists.HeldBytes()) + s.acls.heldBytes
}

// getReclaimableBytesMax grows with the tree, since a pass visits every slot.
func (t *tree) getReclaimableBytesMax() int {
	return reclaimableBytesMin + (t.blobs.HeldBytes()+t.nodes.HeldBytes())/32
}

// relocateBlobs continues a pass over all slots, or begins one if it is due. A
// blob does not know its slot, so a page can be emptied only from that side.
func (t *tree) relocateBlobs() (work int) {
	if t.relocateNext == 0 && t.blobs.GetReclaimableBytes() > t.getReclaimableBytesMax() {
		t.relocateNext = root
	}
	if t.relocateNext == 0 {
		return 0
	}
	// The slot at which the last call stopped may have been freed since.
	id := t.nodes.After(t.relocateNext - 1)
	for work = slotVisitWork; id != 0 && work < sliceWork; id = t.nodes.After(id) {
		n := t.node(id)
		work += slotVisitWork
		if moved, movedBytes := t.blobs.Relocate(n.getBlobRef()); movedBytes > 0 {
			n.setBlobRef(moved)
			work += blobMoveWork + movedBytes
		}
	}
	t.relocateNext = id
	return work
}

func (s *State) shrinkReapingHeap() {
	const capacityMin = 1 << 16
	if cap(s.reaping) > capacityMin+4*len(s.reaping) {
		s.reaping = append([]dueNode(nil), s.reaping...)
	}
}
