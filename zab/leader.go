package zab

import (
	"slices"

	"zabd/wal/batch"
)

const (
	// unsyncedWindowsMax times WindowBytes bounds the batches that a member holds in
	// memory because others have committed them ahead of its own disk.
	unsyncedWindowsMax = 8
	// commitTimeoutFactor times stallTicks is how long a leader waits for its
	// followers' disks. One ack can take several fsyncs, and a follower whose
	// disk hangs leaves by itself.
	commitTimeoutFactor = 4
)

// leadership is the state of a leader, from the start of its discovery.
type leadership struct {
	candidacy   *Status    // its own, when it stood
	opening     batch.Zxid // its first batch, once discovery is over
	established bool       // that batch is committed
	supportedAt map[ID]int // when each member that counts was last heard
	progressAt  int

	quorumLatency quorumLatency

	round     uint64
	roundOwed bool
	barriers  []waitingBarrier

	handOver     string // why it is handing over, if it is
	handOverAt   int
	changeOnDisk batch.Zxid // the membership whose commit the log already notes
}

func (l *leadership) opened() bool { return l.opening != 0 }

// CanPropose reports whether the member leads and has room for another batch.
func (n *Node) CanPropose() bool {
	l := n.leading
	return l != nil && l.established && l.handOver == "" &&
		n.roster.inForce[len(n.roster.inForce)-1].Votes(n.config.Self) &&
		n.log.bytesAfter(n.log.taken) < n.config.WindowBytes &&
		n.log.bytesAfter(n.log.durable) < unsyncedWindowsMax*n.config.WindowBytes
}

// NextZxid is the zxid of the first transaction of the next proposal.
func (n *Node) NextZxid() batch.Zxid { return n.log.last + 1 }

// Propose seals count transactions as the next batch, if CanPropose. The
// payload is copied.
func (n *Node) Propose(payload []byte, count int) batch.Batch {
	return n.propose(batch.Contents{Count: count, Payload: payload})
}

func (n *Node) propose(c batch.Contents) batch.Batch {
	if n.log.committed == n.log.last {
		n.leading.progressAt = n.now
	}
	c.Prev, c.First = n.log.last, n.NextZxid()
	b := n.sealer.Seal(c)
	n.append(b, n.log.committed)
	n.startLatencySample(b.Last())
	if b.Last().Counter() >= n.config.EpochTransactions {
		n.handOver("the zxid counter is near its end")
	}
	return b
}

// HandOver makes a leader finish the writes in flight and call an election,
// which it leaves to the other voters for a while.
func (n *Node) HandOver() { n.transferLeadership("it was asked to hand over") }

func (n *Node) transferLeadership(reason string) {
	if n.leading != nil && n.roster.anyVoter(func(id ID) bool { return id != n.config.Self }) {
		n.asideUntil = n.now + 2*n.config.SilenceTicks // Finishing may take half of that.
	}
	n.handOver(reason)
}

// Retire hands over, and keeps the member from leading again.
func (n *Node) Retire() {
	n.retired = true
	n.handOver("it is stopping")
}

func (n *Node) handOver(reason string) {
	if l := n.leading; l != nil && l.handOver == "" {
		l.handOver, l.handOverAt = reason, n.now
	}
}

func (n *Node) stepLeader(p *peer, m *Message) {
	f, l := p.follower, n.leading
	switch m.Kind {
	case KindAckEpoch:
		n.hearPromise(p, m.Status)
	case KindAck:
		f.round = m.Number
		if f.phase == streaming && m.Zxid <= f.sent {
			f.sound = m.Flag
			f.releaseWindow(max(m.Zxid, m.Commit))
			if m.Zxid > f.acked {
				f.acked, f.advancedAt = m.Zxid, n.now
				n.finishLatencySample()
			}
		}
		if f.phase == restoring || f.advancedAt == n.now {
			l.progressAt = n.now // A long sync is progress too.
		}
	case KindBarrier:
		n.awaitRound(p.id, f, m.Number)
	}
	if p.follower != nil {
		n.recordContact(p)
	}
	if n.leading != nil {
		n.advanceLeader()
	}
}

func (n *Node) recordContact(p *peer) {
	f := p.follower
	f.heardAt = n.now
	if f.sound || f.vouched {
		n.leading.supportedAt[p.id] = n.now
	}
}

// quorumOf tallies the leader, if self, and the Sound followers that pass test.
func (n *Node) quorumOf(self bool, test func(*follower) bool) bool {
	return n.roster.hasQuorum(n.counting(self, test))
}

// HasQuorum reports whether test holds for a quorum of the leader and its Sound followers.
func (n *Node) HasQuorum(test func(ID) bool) bool {
	eligible := n.counting(true, func(*follower) bool { return true })
	return n.roster.hasQuorum(func(id ID) bool { return eligible(id) && test(id) })
}

func (n *Node) counting(self bool, test func(*follower) bool) func(ID) bool {
	return func(id ID) bool {
		if id == n.config.Self {
			return self
		}
		p := n.peer(id)
		return p != nil && p.follower != nil && p.follower.sound && test(p.follower)
	}
}

// advanceLeader moves discovery or the commit point on.
func (n *Node) advanceLeader() {
	l := n.leading
	if !l.opened() {
		n.tryToOpen()
		return
	}
	n.tryToCommit(n.log.durable)
	for _, p := range n.peers {
		if p.follower != nil {
			n.tryToCommit(p.follower.acked)
		}
	}
	if !l.established && n.log.committed >= l.opening {
		l.established, l.roundOwed = true, true // See canSyncBeforeDurable.
		n.report(Event{Kind: EventLeading})
	}
}

// tryToCommit never commits a batch of an older epoch by count alone: a member
// with a higher position could still be elected without it.
func (n *Node) tryToCommit(zxid batch.Zxid) {
	if zxid > n.log.committed && zxid >= n.leading.opening &&
		n.quorumOf(n.log.durable >= zxid, func(f *follower) bool { return f.acked >= zxid }) {
		n.commit(zxid)
		n.leading.progressAt = n.now
	}
}

func (n *Node) tickLeader() {
	l := n.leading
	l.roundOwed = true
	for _, p := range n.peers {
		if p.follower != nil && n.silentSince(p.follower.heardAt) {
			n.drop(p, "it is silent")
		}
	}
	waiting := !l.opened() || n.log.committed < n.log.last
	switch {
	case n.maybeAbandonDiscovery():
	case l.opened() && !n.roster.hasQuorum(n.supports):
		n.look("it does not hear a quorum")
	case n.diskStalledFor(n.stallTicks()):
		n.look("its disk hangs")
	case waiting && n.now-l.progressAt > n.getProgressTimeoutTicks():
		n.look("it cannot commit")
	}
}

// getProgressTimeoutTicks is shorter if the followers' disks may not be the cause:
// a voter with a newer log has appeared during discovery, or a log read is pending.
func (n *Node) getProgressTimeoutTicks() int {
	hasNewerLog := func(p *peer) bool {
		return p.lookingStatus() != nil && n.roster.votes(p.id) && p.status.outranks(n.leading.candidacy)
	}
	awaitsRead := func(p *peer) bool { return p.follower != nil && p.follower.reading }
	if !n.leading.opened() && slices.ContainsFunc(n.peers, hasNewerLog) || slices.ContainsFunc(n.peers, awaitsRead) {
		return n.stallTicks()
	}
	return commitTimeoutFactor * n.stallTicks()
}

func (n *Node) supports(id ID) bool {
	at, ok := n.leading.supportedAt[id]
	return id == n.config.Self || ok && !n.silentSince(at)
}

func (n *Node) drop(p *peer, reason string) {
	p.follower = nil
	n.report(Event{Kind: EventDropped, Peer: p.id, Reason: reason})
}

func (n *Node) flushLeader() {
	l := n.leading
	if l.established {
		n.resumeSyncs()
		n.admit()
		n.maintainMembership()
	}
	if l.roundOwed {
		l.round, l.roundOwed = l.round+1, false
	}
	n.finishBarriers()
	for _, p := range n.peers {
		if p.follower != nil {
			n.feed(p)
		}
	}
	if l.handOver != "" && (n.readyToLeave() || n.silentSince(l.handOverAt)) {
		n.look(l.handOver)
	}
}

// readyToLeave reports whether nothing is in flight, and the followers that
// are keeping up have all of the log, so that any of them can be elected.
func (n *Node) readyToLeave() bool {
	for _, p := range n.peers {
		if f := p.follower; f != nil && n.synced(f) && f.sent < n.log.last {
			return false
		}
	}
	return !n.leading.established || n.log.committed == n.log.last
}

// admit makes followers Sound. A member that lost its disk has forgotten its
// acks and its promises, so the leader first commits a batch without it. Any
// candidate that still counts on a forgotten promise lacks that batch, and
// every quorum has a member that holds it and would refuse.
func (n *Node) admit() {
	for _, p := range n.peers {
		f := p.follower
		if f == nil || f.phase != streaming || f.sound || f.vouched {
			continue
		}
		if f.proof == 0 && n.CanPropose() {
			f.proof = n.Propose(nil, 1).Last()
		}
		if f.proof != 0 && n.log.committed >= f.proof {
			f.vouched = true
			n.send(p.id, Message{Kind: KindAdmit, Zxid: f.proof})
		}
	}
}
