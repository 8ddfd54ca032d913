package replica

import (
	"crypto/subtle"
	"time"

	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/wal/batch"
	"zabd/zab"
)

const (
	// batchCostMax is the cost at which a batch is sealed, even if more waits. It
	// bounds one call of lead, but for the transaction that passes it.
	batchCostMax = 8 * time.Millisecond

	// identityByteCost is the cost of decoding a caller's identities.
	identityByteCost = time.Nanosecond
	// reconfigCost and reconfigByteCost are the cost of Config.Amend.
	reconfigCost     = 20 * time.Microsecond
	reconfigByteCost = 200 * time.Nanosecond
)

// leader is what a member needs only while it leads. It is made once all of
// the log is applied, and dropped with the role.
type leader struct {
	preparer  *fsm.Preparer
	inbox     inbox
	deadlines deadlines
	digests   digests
	audit     audit

	tick      int // of the last call of lead
	sweepOwed bool
	pacer     pacer
	// untracked has the sessions of earlier leaders that have no deadline yet.
	untracked []int64

	courted []zab.Member // what the last reconfig that lacked a synced quorum asked for
	// reconfigNext keeps the next batch free for the reconfig at the inbox's head.
	reconfigNext bool
}

func newLeader(state *fsm.State, tick time.Duration, now int) *leader {
	l := &leader{
		preparer:  fsm.NewPreparer(state),
		inbox:     newInbox(),
		deadlines: newDeadlines(tick, now),
		sweepOwed: true,
		untracked: state.SessionIDs(),
	}
	l.trackSessions(state, now)
	l.digests.record(state.Zxid(), state.Digest())
	return l
}

// lead seals whatever waits as one batch. There is no timer: an idle leader
// adds no wait, and a busy one batches by itself.
func (r *Replica) lead(nowMs int64) {
	l, p := r.leader, r.leader.preparer
	if l.tick != r.ticks {
		l.tick, l.sweepOwed = r.ticks, true
	}
	l.trackSessions(r.state, r.ticks)
	l.pacer.retire(r.state.Zxid())
	if r.node.CanPropose() {
		p.Begin(r.node.NextZxid(), nowMs)
		p.SetTreeLimit(r.treeLimit.Bytes)
		if l.canSweep() && !l.reconfigNext {
			l.sweepOwed = r.sweep()
		}
		ownCost, members := r.prepareWrites()
		if members != nil {
			r.proposed(r.node.ProposeChange(members, p.Payload()))
		} else if p.Count() > 0 {
			r.proposed(r.node.Propose(p.Payload(), p.Count()))
			l.pacer.add(r.node.NextZxid()-1, ownCost, p.Cost()-ownCost)
		}
	}
	r.output.Busy = r.output.Busy || len(l.untracked) > 0 || r.node.CanPropose() && (l.canSweep() || l.inbox.peek() != nil)
}

func (l *leader) canSweep() bool { return l.sweepOwed && l.pacer.hasRoom(0) }

// prepareWrites fills the batch from the inbox. It returns the part of the batch's
// cost that the pacer counts as the leader's own, and the new members if the batch
// is a reconfig, which shares it with nothing.
func (r *Replica) prepareWrites() (ownCost time.Duration, newMembers []zab.Member) {
	l, p := r.leader, r.leader.preparer
	ownCost, l.reconfigNext = p.Cost(), false
	for warm, batchCost := 0, p.Cost(); batchCost < batchCostMax && !r.batchFull(); warm-- {
		w := l.inbox.peek()
		if w == nil {
			break
		}
		if warm <= 0 {
			warm = l.inbox.announce(r.state)
		}
		before, cost := p.Cost(), time.Duration(w.identityBytes)*identityByteCost
		switch w.op {
		case wire.OpReconfig:
			cost += reconfigCost + time.Duration(len(w.body))*reconfigByteCost
			members, code := r.checkReconfig(w)
			switch {
			case code != wire.OK:
				p.Fail(w.origin, &w.caller, code)
			case p.Count() > 0:
				l.reconfigNext = true
				return ownCost, nil
			default:
				newMembers = r.prepareReconfig(w, members)
				l.inbox.pop(cost)
				return 0, newMembers
			}
		case wire.OpCloseSession:
			if l.sweepOwed = true; l.pacer.hasRoom(ownCost) {
				p.Prepare(w.origin, &w.caller, w.op, w.body)
				ownCost += p.Cost() - before
			} else {
				p.PrepareDeferredClose(w.origin, &w.caller)
			}
		case wire.OpResumeSession:
			p.Prepare(w.origin, &w.caller, w.op, w.body)
			r.hearResume(w)
		default:
			p.Prepare(w.origin, &w.caller, w.op, w.body)
		}
		cost += p.Cost() - before
		batchCost += cost
		l.inbox.pop(cost)
	}
	return ownCost, nil
}

// hearResume counts a resume as activity from the time it is prepared.
// Otherwise an expiry could follow it into the log before it is applied, and the
// client would be promised a full timeout on a session that is about to end.
func (r *Replica) hearResume(w *write) {
	d := wire.NewDecoder(w.body)
	d.Int32() // The timeout.
	if session, ok := r.state.Session(w.caller.Session); ok && subtle.ConstantTimeCompare(session.Password, d.Buffer()) == 1 {
		r.leader.deadlines.touch(session.ID, r.ticks)
	}
}

func (r *Replica) batchFull() bool { return len(r.leader.preparer.Payload()) >= r.config.BatchBytes }

func (r *Replica) proposed(b batch.Batch) { r.output.Proposed = append(r.output.Proposed, b) }

// checkReconfig returns the members that w asks for, or the reason to refuse it.
func (r *Replica) checkReconfig(w *write) (members []zab.Member, code wire.Code) {
	l := r.leader
	if code = fsm.CheckReconfigSize(w.body); code == wire.OK {
		members, code = r.config.Amend(w.body, r.membership, r.node.ChangePending())
	}
	if code == wire.OK {
		code = l.preparer.MayReconfig(&w.caller)
	}
	if code != wire.OK || r.node.HasSyncedQuorum(members) {
		return members, code
	}
	// A joiner gets no link until it is named, so it cannot have synced yet.
	l.courted = members
	return nil, wire.NewConfigNoQuorum
}

// prepareReconfig adds the transaction of an accepted reconfig, and returns the
// members with their addresses.
func (r *Replica) prepareReconfig(w *write, members []zab.Member) []zab.Member {
	l, p := r.leader, r.leader.preparer
	l.courted, members = nil, r.node.CompleteAddresses(members)
	text, _ := r.config.Describe(zab.Membership{Version: r.node.NextZxid(), Members: members})
	p.Reconfig(w.origin, &w.caller, text)
	return members
}

// Courted gives the members of an authorized reconfig that lacked a synced
// quorum. They may have links, so that they can sync for the next try.
func (r *Replica) Courted() []zab.Member {
	if r.leader == nil {
		return nil
	}
	return r.leader.courted
}
