package sim

import (
	"testing"

	"zabd/zab"
)

// writeForTicks has n write once in each tick, and returns the most ticks that a write took.
func (n *node) writeForTicks(tickCount int) (latencyTicksMax int) {
	w := n.w
	for end := w.ticks + tickCount; w.ticks < end; w.run(1) {
		start := w.ticks
		w.await("the write is answered", n.beginLargeWrite(100).answered)
		latencyTicksMax = max(latencyTicksMax, w.ticks-start)
	}
	return latencyTicksMax
}

func TestSlowLeaderDisk_FollowersCommitAndTakeOver(t *testing.T) {
	s := plain(3)
	s.windowBytes = 1500
	script(t, s, func(w *world, leader *node, followers []*node) {
		for _, n := range w.nodes {
			n.client()
		}
		// Accepting the next epoch takes this disk longer than a lease lasts.
		leader.fsyncTicks = 3 * silenceTicks / 2
		latencyTicks := followers[0].writeForTicks(20 * silenceTicks)
		w.require(latencyTicks <= 1, "a write took %d ticks", latencyTicks)
		w.require(w.leader() != leader, "the member with the slow disk still leads")
		w.require(w.eventCounts[zab.EventDiskSlow] == 1 && w.eventCounts[zab.EventSlowDiskTransfer] == 1, "the events are %v", w.eventCounts)
		w.expectClients(w.nodes...)
		w.converge()
	})
}

func TestSlowLeaderDisk_OwnClientsDoNotWaitForIt(t *testing.T) {
	s := plain(3)
	s.windowBytes = 4000
	script(t, s, func(w *world, leader *node, _ []*node) {
		leader.client()
		leader.fsyncTicks = 3 * silenceTicks / 2
		latencyTicks := leader.writeForTicks(20 * silenceTicks)
		w.require(latencyTicks <= 1, "a write took %d ticks", latencyTicks)
		w.require(w.leader() != leader, "the member with the slow disk still leads")
	})
}

// Within one epoch, a follower reports its log only once that is durable.
func TestSlowDisk_FollowerKeepsItsClientsWhileItRejoins(t *testing.T) {
	script(t, plain(3), func(w *world, leader *node, followers []*node) {
		slow := followers[0]
		slow.client()
		w.settle()
		slow.diskStuck = true
		leader.put("/a")
		w.network.reset(leader, slow)
		w.run(4 * silenceTicks)
		w.require(!slow.serving(), "the follower has synced ahead of its disk")
		slow.diskStuck = false
		w.expectClients(slow)
		w.converge()
	})
}

func TestSlowDisk_MemoryIsBounded(t *testing.T) {
	s := plain(3)
	s.windowBytes = 1000
	for index, role := range []string{"leader", "follower"} {
		t.Run(role, func(t *testing.T) {
			script(t, s, func(w *world, leader *node, followers []*node) {
				slow := []*node{leader, followers[0]}[index]
				leader.client()
				w.settle()
				slow.diskStuck = true
				for range 5 * silenceTicks {
					leader.beginLargeWrite(500)
					w.run(1)
				}
				unsyncedBytes := 0
				for _, op := range slow.queued {
					unsyncedBytes += len(op.Batch)
				}
				w.require(unsyncedBytes > 7*s.windowBytes && unsyncedBytes < 10*s.windowBytes, "%d bytes wait for the disk", unsyncedBytes)
			})
		})
	}
}

// The deposed leader's append completes after it has been told to truncate it.
func TestSlowDisk_TruncatedAppendIsNotDurable(t *testing.T) {
	script(t, plain(3), func(w *world, old *node, followers []*node) {
		old.client()
		w.settle()
		old.diskStuck = true
		w.network.lose(old, followers...)
		w.network.cut(old, followers...)
		old.begin("/orphan")
		w.awaitLeaderAmong(followers...).put("/a")
		w.network.heal(w.nodes...)
		w.await("the old leader syncs", func() bool { return old.has("/a") })
		durable := old.view().Durable
		old.perform(1)
		w.settle()
		w.require(old.view().Durable == durable, "the durable zxid rose from %v to %v", durable, old.view().Durable)
		old.diskStuck = false
		w.converge()
	})
}

func TestSlowLeaderDisk_NoTransferUnlessItHelps(t *testing.T) {
	for name, slowDown := range map[string]func(followers []*node){
		"all disks are slow": func(followers []*node) { followers[0].fsyncTicks, followers[1].fsyncTicks = silenceTicks, silenceTicks },
		"one is fast":        func(followers []*node) { followers[0].fsyncTicks = silenceTicks },
		"one is down":        func(followers []*node) { followers[0].crash() },
	} {
		t.Run(name, func(t *testing.T) {
			script(t, plain(3), func(w *world, leader *node, followers []*node) {
				leader.client()
				leader.fsyncTicks = silenceTicks
				slowDown(followers)
				epoch := leader.view().Epoch
				leader.writeForTicks(30 * silenceTicks)
				w.require(w.eventCounts[zab.EventDiskSlow] > 0, "no slow disk was reported")
				w.require(w.leader() == leader && leader.view().Epoch == epoch, "there was an election")
			})
		})
	}
}

func TestSlowLeaderDisk_OneStallCausesNoTransfer(t *testing.T) {
	script(t, plain(3), func(w *world, leader *node, _ []*node) {
		w.expectUndisturbed(func() {
			for range 5 {
				leader.diskStuck = true
				leader.writeForTicks(3 * silenceTicks)
				leader.diskStuck = false
				leader.writeForTicks(5 * silenceTicks)
			}
		})
	})
}

func TestSlowLeaderDisk_SuccessorHasAFastDisk(t *testing.T) {
	script(t, plain(5), func(w *world, leader *node, followers []*node) {
		followers[0].client()
		leader.fsyncTicks, followers[3].fsyncTicks = silenceTicks, silenceTicks // The highest id wins a tie.
		followers[0].writeForTicks(30 * silenceTicks)
		w.require(w.leader().fsyncTicks == 0 && w.eventCounts[zab.EventSlowDiskTransfer] == 1, "the events are %v", w.eventCounts)
	})
}

func TestSlowLeaderDisk_EachMemberTransfersOnce(t *testing.T) {
	script(t, plain(3), func(w *world, _ *node, followers []*node) {
		for range 6 {
			leader := w.awaitLeaderAmong(w.nodes...)
			leader.fsyncTicks = silenceTicks
			followers[0].writeForTicks(10 * silenceTicks)
			leader.fsyncTicks = 0
			followers[0].writeForTicks(10 * silenceTicks)
		}
		transferCount := w.eventCounts[zab.EventSlowDiskTransfer]
		w.require(transferCount > 0 && transferCount <= len(w.nodes), "there were %d transfers", transferCount)
	})
}

func TestSlowSurvivors_ElectionTakesThreeFsyncs(t *testing.T) {
	const fsyncTicks = 6 * silenceTicks
	script(t, plain(3), func(w *world, leader *node, followers []*node) {
		epoch := leader.view().Epoch
		followers[0].fsyncTicks, followers[1].fsyncTicks = fsyncTicks, fsyncTicks
		leader.crash()
		start := w.ticks
		elected := w.awaitLeaderAmong(followers...)
		w.require(elected.view().Epoch == epoch+1 && w.ticks-start < 4*fsyncTicks,
			"epoch %d follows epoch %d after %d ticks", elected.view().Epoch, epoch, w.ticks-start)
	})
}

// A follower's first ack then takes five fsyncs, while the leader's disk is idle.
func TestSlowSurvivors_TruncationDoesNotAbortElection(t *testing.T) {
	script(t, plain(3), func(w *world, first *node, followers []*node) {
		first.logAlone("/orphan")
		second := w.awaitLeaderAmong(followers...)
		second.put("/a")
		w.converge()
		second.crash()
		first.start()
		first.fsyncTicks = 5 * silenceTicks
		epoch := w.others(first, second)[0].view().Epoch
		elected := w.awaitLeaderAmong(w.others(second)...)
		w.require(elected.view().Epoch == epoch+1 && first.disk.log[len(first.disk.log)-1].Last().Epoch() == epoch+1,
			"epoch %d follows epoch %d", elected.view().Epoch, epoch)
		w.everywhere(false, "/orphan")
	})
}

// The old leader may back both successors in turn, so that both become candidates.
func TestLeadershipTransfer_TakesNoTimeoutAfterASplitVote(t *testing.T) {
	script(t, plain(3), func(w *world, _ *node, _ []*node) {
		for range 20 {
			old := w.leader()
			old.fsyncTicks, old.roundOwed = silenceTicks, true
			old.replica.HandOver()
			w.settle()
			w.require(w.leader() != nil && w.leader() != old && old.serving(), "the transfer waits for a timeout")
			old.fsyncTicks = 0
			w.converge()
			w.run(2 * silenceTicks)
		}
	})
}

func TestSlowDisks_FollowerStillOpensSessions(t *testing.T) {
	script(t, plain(3), func(w *world, _ *node, followers []*node) {
		for _, n := range w.nodes {
			n.fsyncTicks = 5 * silenceTicks
		}
		w.await("the handshake is answered", followers[0].connect(nil).answered)
	})
}

// The longer timeout for the followers' disks does not cover the leader's own reads.
func TestHungLogRead_LeaderStepsDownAfterTheStallTimeout(t *testing.T) {
	script(t, plain(3), func(w *world, leader *node, followers []*node) {
		laggard := followers[0]
		laggard.crash()
		leader.put("/a", "/b", "/c")
		w.settle()
		followers[1].crash()
		leader.restart()
		laggard.start()
		w.await("the leader reads its log", func() bool { return len(leader.reads) > 0 })
		for len(leader.queued) > 0 {
			leader.perform(len(leader.queued))
		}
		leader.diskStuck = true
		attachment := leader.view().Attachment
		w.run(12 * silenceTicks)
		w.require(leader.view().Attachment != attachment, "the leader still waits for its read")
	})
}
