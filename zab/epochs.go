package zab

import (
	"slices"

	"zabd/wal/batch"
)

// epochStartsMax is how many of the latest epochs a Membership describes.
const epochStartsMax = 64

// EpochStart identifies one leader's epoch. A member restored from an old copy
// of its disk can make two leaders use the same epoch number, so equal zxids
// imply equal histories only if their EpochStarts are equal too.
type EpochStart struct {
	// First is the epoch's first batch with an id, and Prev the zxid before it.
	Prev, First batch.Zxid
	ID          uint64
}

// withEpochStart returns m with an id for the epoch of first, if m's level has
// epoch ids and the epoch has none yet.
func (m Membership) withEpochStart(prev, first batch.Zxid, id uint64) Membership {
	if _, found := findEpochStart(m.Epochs, first.Epoch()); m.Level >= LevelEpochIDs && !found {
		retained := m.Epochs[max(0, len(m.Epochs)+1-epochStartsMax):]
		m.Epochs = append(slices.Clip(retained), EpochStart{Prev: prev, First: first, ID: id})
	}
	return m
}

func findEpochStart(starts []EpochStart, epoch uint32) (EpochStart, bool) {
	for _, start := range slices.Backward(starts) {
		if start.First.Epoch() == epoch {
			return start, true
		}
	}
	return EpochStart{}, false
}

// divergesFrom reports whether the member with status s holds a history that
// cannot be a part of leader's: a different epoch under the same number, or a
// committed zxid or epoch id that leader's history skips.
func (s *Status) divergesFrom(leader *Status) bool {
	if s.Ensemble != leader.Ensemble {
		return false
	}
	committed := s.History[0]
	if slices.ContainsFunc(leader.Epochs, func(e EpochStart) bool { return e.Prev < committed && committed < e.First }) {
		return true
	}
	// An EpochStart fixes all history before it, so the last common epoch decides.
	for _, own := range slices.Backward(s.Epochs) {
		if other, found := findEpochStart(leader.Epochs, own.First.Epoch()); found {
			return own != other
		}
		// The leader may be restored from a copy that predates epoch ids.
		mayBeTrimmed := len(leader.Epochs) == epochStartsMax && own.First < leader.Epochs[0].First
		if own.First <= min(committed, leader.Position.Zxid) && !mayBeTrimmed {
			return true
		}
	}
	return false
}
