package zab

import (
	"testing"

	"zabd/wal/batch"
)

func TestDivergesFrom_EpochIDThatTheLeaderLacks(t *testing.T) {
	newStatus := func(committed, last batch.Zxid, epochs ...EpochStart) *Status {
		return &Status{History: []batch.Zxid{committed}, Position: Position{Zxid: last}, Epochs: epochs}
	}
	own := EpochStart{Prev: batch.NewZxid(1, 4), First: batch.NewZxid(2, 0), ID: 7}
	end, later := batch.NewZxid(2, 5), batch.NewZxid(100, 0)
	var latest []EpochStart
	for i := range uint32(epochStartsMax) {
		latest = append(latest, EpochStart{Prev: batch.NewZxid(9+i, 0), First: batch.NewZxid(10+i, 0)})
	}
	for name, test := range map[string]struct {
		member, leader *Status
		expected       bool
	}{
		"committed":             {newStatus(end, end, own), newStatus(later, later), true},
		"uncommitted":           {newStatus(own.Prev, end, own), newStatus(later, later), false},
		"beyond the leader":     {newStatus(end, end, own), newStatus(own.Prev, own.Prev), false},
		"trimmed by the leader": {newStatus(end, end, own), newStatus(later, later, latest...), false},
	} {
		if got := test.member.divergesFrom(test.leader); got != test.expected {
			t.Errorf("%s: divergesFrom is %v, expected %v", name, got, test.expected)
		}
	}
}
