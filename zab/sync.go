package zab

import (
	"fmt"

	"zabd/wal/batch"
)

type followerPhase uint8

const (
	invited followerPhase = iota
	promised
	awaitingQuorum // see resumeSyncs
	restoring      // it is fetching a snapshot
	streaming      // its log is a prefix of ours; sync and broadcast are one stream
)

// follower is the leader's record of one attempt of one member.
type follower struct {
	status  *Status
	phase   followerPhase
	heardAt int

	sound   bool       // it counts toward quorums
	proof   batch.Zxid // the batch to commit before it may
	vouched bool       // it has been told that it may

	sent, acked  batch.Zxid
	unacked      []sentBatch
	unackedBytes int
	advancedAt   int
	reading      bool

	requiredRound uint64 // the heartbeat round that awaitingQuorum waits for

	round      uint64 // the last that it answered
	toldRound  uint64
	toldCommit batch.Zxid
}

type sentBatch struct {
	last  batch.Zxid
	bytes int
}

// releaseWindow stops counting the batches through zxid as in flight.
func (f *follower) releaseWindow(zxid batch.Zxid) {
	for len(f.unacked) > 0 && f.unacked[0].last <= zxid {
		f.unackedBytes -= f.unacked[0].bytes
		f.unacked = f.unacked[1:]
	}
}

// startSync chooses between DIFF, TRUNC and SNAP for a follower that has
// reported its history. Restored says that it has just taken our snapshot.
func (n *Node) startSync(p *peer, restored bool) {
	f, self := p.follower, n.status()
	s := f.status
	shared, found := n.log.lastShared(s.History)
	// A zxid from elsewhere says nothing of what lies behind it.
	ours, blank := s.Ensemble == self.Ensemble, s.Position.Zxid == 0 && s.Standing != Imported
	canDiff := (ours || blank || restored) && found && shared >= max(n.log.base, s.History[0])
	diverged := s.divergesFrom(self) || !canDiff && ours && s.History[0] > n.log.base
	f.sound = s.standingFor(self) == Sound && !diverged
	switch {
	case f.sound || f.vouched && !diverged:
		n.leading.supportedAt[p.id] = n.now
	case f.requiredRound == 0:
		f.phase, f.requiredRound, n.leading.roundOwed = awaitingQuorum, n.leading.round+1, true
		return
	}
	switch {
	case diverged:
		if self.Level >= LevelEpochIDs {
			n.send(p.id, Message{Kind: KindDiverged})
		}
		n.drop(p, fmt.Sprintf("its history (committed zxid %v, last zxid %v) diverges from this leader's", s.History[0], s.Position.Zxid))
	case canDiff:
		f.phase, f.sent, f.acked, f.advancedAt = streaming, shared, shared, n.now
		n.send(p.id, Message{Kind: KindDiff, Zxid: shared, Commit: n.log.committed})
	default:
		n.startSnapshot(p)
	}
}

// resumeSyncs starts the syncs that waited for a quorum to confirm this leader.
// A leader that has lost its quorum unnoticed must not make a member give up
// its data, nor fill an empty one with data that a rebuild is about to replace.
func (n *Node) resumeSyncs() {
	for _, p := range n.peers {
		if f := p.follower; f != nil && f.phase == awaitingQuorum && n.isRoundConfirmed(f.requiredRound) {
			n.startSync(p, false)
		}
	}
}

func (n *Node) startSnapshot(p *peer) {
	f := p.follower
	f.phase, f.unacked, f.unackedBytes = restoring, nil, 0
	n.send(p.id, Message{Kind: KindSnap, Zxid: n.log.base, Number: n.roster.ensemble().Ensemble})
}

// feed sends a follower what its window has room for, and what else is new.
// One that falls out of memory is fed from disk, and costs the leader nothing
// but its window.
func (n *Node) feed(p *peer) {
	f, l := p.follower, n.leading
	if f.phase == streaming && !f.reading && f.unackedBytes < n.config.WindowBytes {
		if n.log.holdsAllAfter(f.sent) {
			n.sendBatches(p, n.log.after(f.sent), n.config.WindowBytes)
		} else {
			f.reading = true
			n.effects.Reads = append(n.effects.Reads, LogRead{Peer: p.id, Epoch: n.promise.AcceptedEpoch, After: f.sent})
		}
	}
	if f.toldRound != l.round || f.phase == streaming && f.toldCommit < min(n.log.committed, f.sent) {
		f.toldRound, f.toldCommit = l.round, n.log.committed
		n.send(p.id, Message{Kind: KindCommit, Commit: n.log.committed, Number: l.round})
	}
}

func (n *Node) sendBatches(p *peer, batches []batch.Batch, windowBytes int) {
	f := p.follower
	for _, b := range batches {
		if f.unackedBytes >= windowBytes {
			return
		}
		f.sent, f.toldCommit = b.Last(), n.log.committed
		f.unacked, f.unackedBytes = append(f.unacked, sentBatch{b.Last(), len(b)}), f.unackedBytes+len(b)
		n.send(p.id, Message{Kind: KindPropose, Batch: b, Commit: n.log.committed})
	}
}

// LogRead answers a read. No batches means that the log no longer reaches
// back that far.
func (n *Node) LogRead(read LogRead, batches []batch.Batch) {
	if n.leading == nil || !n.Attached(read.Peer, read.Epoch) {
		return
	}
	p := n.peer(read.Peer)
	f := p.follower
	if !f.reading || f.sent != read.After {
		return
	}
	f.reading = false
	if len(batches) == 0 {
		n.startSnapshot(p)
		return
	}
	// What has been read is worth sending, even somewhat past the window.
	n.sendBatches(p, batches, 2*n.config.WindowBytes)
}

// synced reports whether a follower has the leader's starting history and is
// fed from memory.
func (n *Node) synced(f *follower) bool {
	return f.phase == streaming && f.sound && f.acked >= n.leading.opening && n.log.holdsAllAfter(f.sent)
}

// oldestUnsent is the point after which some follower still needs batches.
func (n *Node) oldestUnsent() batch.Zxid {
	oldest := n.log.last
	for _, p := range n.peers {
		if f := p.follower; f != nil && f.phase == streaming {
			oldest = min(oldest, f.sent)
		}
	}
	return oldest
}

// Pinned is the zxid after which the log must be kept, for the followers whose
// sync is making progress.
func (n *Node) Pinned() batch.Zxid {
	pinned := n.log.last
	for _, p := range n.peers {
		switch f := p.follower; {
		case f == nil || f.phase < restoring:
		case f.phase == restoring:
			return n.log.base
		case n.now-f.advancedAt <= n.stallTicks():
			pinned = min(pinned, f.sent)
		}
	}
	return pinned
}
