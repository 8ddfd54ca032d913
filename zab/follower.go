package zab

import (
	"fmt"

	"zabd/wal/batch"
)

// attachment is a follower's tie to one leader. It ends with the attempt.
type attachment struct {
	leader        ID
	leaderAttempt uint64
	heardAt       int

	isSameEnsemble bool // as the leader, when it invited us
	reported       bool // the leader knows our history
	streaming      bool // our log is a prefix of the leader's
	goal           batch.Zxid
	admitAt        batch.Zxid
	// leaderCommit may be beyond the log, since a commit overtakes proposals.
	leaderCommit batch.Zxid
	announced    bool
	sync         Event

	ack     Message // the last one sent
	round   uint64
	ackOwed bool
}

func (n *Node) considerInvitation(p *peer, m *Message) {
	// An epoch accepted before may have been promised to another candidate, so
	// it will do only once the inviter has won it.
	acceptable := m.Epoch > n.promise.AcceptedEpoch || m.Epoch == n.promise.AcceptedEpoch && m.Flag
	if !n.looking() || m.Number != n.attempt || !acceptable || n.status().bars(m.Status) {
		return
	}
	n.following = &attachment{
		leader: p.id, leaderAttempt: m.Status.Attempt, heardAt: n.now,
		isSameEnsemble: m.Status.Ensemble == n.status().Ensemble,
		sync:           Event{Kind: EventSynced, Peer: p.id},
	}
	n.learnMembership(p.id, m.Status)
	if m.Epoch > n.promise.AcceptedEpoch {
		n.promise.AcceptedEpoch = m.Epoch
		n.savePromise()
	}
	n.stopLooking()
}

func (n *Node) stepFollower(m *Message) {
	f := n.following
	f.heardAt, f.leaderCommit = n.now, max(f.leaderCommit, m.Commit)
	switch m.Kind {
	case KindDiff:
		n.startDiff(m.Zxid, m.Commit)
	case KindSnap:
		n.startSnap(m.Zxid, m.Number)
	case KindAdmit:
		f.admitAt = m.Zxid
	case KindPropose:
		if !f.streaming || m.Batch.Prev() != n.log.last {
			n.look("the leader sent a batch that does not follow this log")
			return
		}
		f.sync.Bytes += len(m.Batch)
		n.append(m.Batch, min(f.leaderCommit, m.Batch.Last()))
	case KindCommit:
		f.round, f.ackOwed = m.Number, f.ackOwed || m.Number != f.round
		if f.streaming {
			n.commit(min(m.Commit, n.log.last))
		}
	case KindDiverged:
		n.effects.Divergence = fmt.Sprintf("the history of this member (committed zxid %v, last zxid %v) is not that of leader %d in epoch %d",
			n.log.committed, n.log.last, f.leader, m.Epoch)
	case KindBarrierDone:
		n.effects.Barriers = append(n.effects.Barriers, Barrier{Token: m.Number, Zxid: m.Zxid})
	}
}

func (n *Node) startDiff(from, leaderCommit batch.Zxid) {
	f := n.following
	if !f.reported || from < n.log.committed || from > n.log.last {
		n.look("the leader named a point that this log cannot go on from")
		return
	}
	if from < n.log.last {
		n.log.truncate(from)
		n.roster.truncate(from)
		n.disk.supersedeAppendsAfter(from)
		n.write(DiskOp{Kind: Truncate, Zxid: from})
		f.sync.Sync = max(f.sync.Sync, Trunc)
	}
	f.streaming, f.goal = true, max(leaderCommit, batch.NewZxid(n.promise.AcceptedEpoch, 0))
}

func (n *Node) startSnap(floor batch.Zxid, ensemble uint64) {
	f := n.following
	if n.promise.Standing == Sound && n.roster.ensemble().Ensemble != ensemble {
		n.undoFounding()
		n.savePromise()
	}
	n.write(DiskOp{Kind: Install, Source: f.leader, Zxid: floor})
	f.reported, f.streaming, f.announced = false, false, false
	f.sync.Sync, f.sync.Bytes = Snap, 0
}

// canSyncBeforeDurable reports whether the follower may send KindAckEpoch while its
// disk is busy, so that a slow disk does not delay its clients. An epoch that has a
// commit needs no more votes, and the leader commits nothing by the count of a log
// that ends in an older epoch. Later acks follow the saved epoch in disk order.
// A log of another ensemble is about to lose its vote to a snapshot.
func (n *Node) canSyncBeforeDurable() bool {
	epoch := n.promise.AcceptedEpoch
	return n.following.isSameEnsemble && n.disk.sound && !n.disk.installing && n.following.leaderCommit.Epoch() == epoch && n.log.last.Epoch() < epoch
}

func (n *Node) flushFollower() {
	f := n.following
	if !f.reported && (n.diskIdle() || n.canSyncBeforeDurable()) {
		f.reported = true
		n.send(f.leader, Message{Kind: KindAckEpoch, Status: n.status()})
	}
	if f.streaming && f.admitAt != 0 && n.log.last >= f.admitAt && n.promise.Standing != Sound {
		n.promise.Standing = Sound
		n.savePromise()
	}
	ack := Message{Kind: KindAck, Number: f.round, Flag: n.disk.sound}
	if f.streaming {
		ack.Zxid, ack.Commit = n.log.durable, n.log.last
		// Unapplied and unsynced batches stay in memory, so the leader's window must wait for them.
		if n.log.bytesAfter(n.log.taken)-n.log.bytesAfter(n.log.committed) > n.config.WindowBytes {
			ack.Zxid, ack.Commit = min(ack.Zxid, f.ack.Zxid), f.ack.Commit
		} else if n.log.bytesAfter(n.log.durable) > (unsyncedWindowsMax-1)*n.config.WindowBytes {
			ack.Commit = f.ack.Commit
		}
	}
	if f.ackOwed || ack.Zxid != f.ack.Zxid || ack.Flag != f.ack.Flag {
		f.ack, f.ackOwed = ack, false
		n.send(f.leader, ack)
	}
	if !f.announced && n.upToDate() {
		f.announced, n.asideUntil = true, 0
		n.report(f.sync)
	}
}

func (n *Node) upToDate() bool {
	return n.following.streaming && n.disk.sound && n.log.taken >= n.following.goal
}
