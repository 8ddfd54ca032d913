package zab

import (
	"slices"
	"sort"

	"zabd/wal/batch"
)

// history is a member's view of its log: the outline of all of it, and the
// most recent batches. Every batch that is not yet both applied and durable
// is among those.
type history struct {
	base      batch.Zxid   // the disk holds all after this
	epochEnds []batch.Zxid // the last zxid of each epoch on it
	held      []batch.Batch
	heldEnds  []int // running total of bytes, through each of held

	last, durable, committed, taken batch.Zxid
}

func newHistory(stored Stored) history {
	h := history{
		base: stored.Base, epochEnds: slices.Clone(stored.EpochEnds),
		last: stored.Committed, committed: stored.Committed, taken: stored.Committed,
	}
	for _, b := range stored.Tail {
		h.hold(b)
	}
	h.durable = h.last
	return h
}

func (h *history) hold(b batch.Batch) {
	total := len(b)
	if len(h.held) > 0 {
		total += h.heldEnds[len(h.held)-1]
	}
	h.held, h.heldEnds, h.last = append(h.held, b), append(h.heldEnds, total), b.Last()
}

func (h *history) append(b batch.Batch) {
	h.hold(b)
	h.endOutlineAt(b.Last())
}

// truncate drops the batches after zxid, none of which is committed.
func (h *history) truncate(zxid batch.Zxid) {
	kept := h.indexAfter(zxid)
	h.held, h.heldEnds = h.held[:kept], h.heldEnds[:kept]
	h.last, h.durable = zxid, min(h.durable, zxid)
	h.endOutlineAt(zxid)
}

func (h *history) endOutlineAt(zxid batch.Zxid) {
	kept := len(h.epochEnds)
	for kept > 0 && h.epochEnds[kept-1].Epoch() >= zxid.Epoch() {
		kept--
	}
	h.epochEnds = append(h.epochEnds[:kept], zxid)
}

func (h *history) indexAfter(zxid batch.Zxid) int {
	return sort.Search(len(h.held), func(i int) bool { return h.held[i].Last() > zxid })
}

// holdsAllAfter reports whether memory has every batch that follows zxid.
func (h *history) holdsAllAfter(zxid batch.Zxid) bool {
	return zxid == h.last || len(h.held) > 0 && zxid >= h.held[0].Prev()
}

func (h *history) after(zxid batch.Zxid) []batch.Batch { return h.held[h.indexAfter(zxid):] }

func (h *history) bytesAfter(zxid batch.Zxid) int {
	i := h.indexAfter(zxid)
	if i == len(h.held) {
		return 0
	}
	return h.heldEnds[len(h.held)-1] - h.heldEnds[i] + len(h.held[i])
}

// release forgets the batches that are applied and durable, but keeps those
// after wanted while they fit in bytesMax.
func (h *history) release(wanted batch.Zxid, bytesMax int) {
	for len(h.held) > 0 {
		b := h.held[0]
		if b.Last() > min(h.taken, h.durable) || b.Last() > wanted && h.bytesAfter(b.Prev()) <= bytesMax {
			return
		}
		h.held[0] = nil
		h.held, h.heldEnds = h.held[1:], h.heldEnds[1:]
	}
}

// outline gives Status.History.
func (h *history) outline() []batch.Zxid {
	outline := []batch.Zxid{h.committed}
	for _, end := range h.epochEnds {
		if end > h.committed {
			outline = append(outline, end)
		}
	}
	return outline
}

// lastShared finds the last zxid that this log has in common with another's
// outline. One leader wrote each epoch, so two logs that both have some of an
// epoch agree up to the shorter one's end of it.
func (h *history) lastShared(outline []batch.Zxid) (batch.Zxid, bool) {
	ends := append([]batch.Zxid{h.base}, h.epochEnds...)
	for _, theirs := range slices.Backward(outline) {
		for _, ours := range slices.Backward(ends) {
			if ours.Epoch() == theirs.Epoch() {
				return min(ours, theirs), true
			}
		}
	}
	return 0, false
}

// usedSince reports whether the log goes beyond opening epochs after founded.
func (h *history) usedSince(founded batch.Zxid) bool {
	return h.base > founded || slices.ContainsFunc(h.epochEnds, func(end batch.Zxid) bool {
		return end > founded && end.Counter() > 0
	})
}
