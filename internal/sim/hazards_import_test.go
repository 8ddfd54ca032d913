package sim

import (
	"testing"

	"zabd/zab"
)

// duringFounding imports on three members, starts some of them, and does
// something at every step of the founding.
func duringFounding(t *testing.T, started int, disturb func(w *world)) {
	t.Helper()
	for seed := range uint64(4) {
		for steps, founded := 0, false; !founded; steps++ {
			s := &storm{world: newWorld(seed, plain(3))}
			s.founders = zab.Membership{Members: s.listed}
			if err := catch(func() {
				s.importEverywhere()
				for _, n := range s.nodes[:started] {
					n.start()
				}
				taken := 0
				s.await("the ensemble is founded", func() bool {
					taken, founded = taken+1, s.check.tip != 0
					return founded || taken > steps
				})
				disturb(s.world)
			}); err != nil {
				t.Fatalf("seed %d, interrupted after %d steps: %v", seed, steps, err)
			}
		}
	}
}

func TestHazardFounderIsWipedWhileImportsSync(t *testing.T) {
	duringFounding(t, 3, func(w *world) {
		for _, n := range w.nodes {
			if n.view().Role == zab.Leading && w.check.tip == 0 {
				n.wipe(zab.Empty)
				n.start()
				break
			}
		}
		w.converge()
		w.require(len(contentsOf(w.check.reference).sessions) > 0, "the imported data is gone")
	})
}

func TestBareMajorityOfImportsFoundsDespiteCrashes(t *testing.T) {
	for _, victim := range []int{0, 1} {
		duringFounding(t, 2, func(w *world) {
			w.nodes[victim].restart()
			w.converge()
		})
	}
}

// The backup's zxid is in the leader's log, but its state is not the same.
func TestHazardRestoredMemberOfLiveEnsembleTakesSnapEveryTime(t *testing.T) {
	interrupted(t, plain(3), func(w *world, leader *node, followers []*node, upTo func(func() bool)) {
		restored := followers[0]
		leader.put("/a")
		restored.snapshot()
		restored.crash()
		backup := restored.disk.store
		backup.Membership = zab.Membership{}
		restored.disk = disk{base: backup.End, store: backup, promise: zab.Promise{Standing: zab.Imported}}
		leader.put("/b")
		restored.start()
		upTo(func() bool { return restored.disk.base != backup.End })
		restored.restart()
		w.everywhere(true, "/a", "/b")
		w.require(restored.disk.base == 0, "it kept its own snapshot")
	})
}
