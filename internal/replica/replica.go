// Package replica joins the protocol (zab) to the state (fsm). It is all of a
// member that needs no I/O, clock or goroutine, so the server and the
// simulator run the same code.
//
// A write enters the outbox of the member that took it, travels to the
// leader's inbox, is prepared and proposed there, and leaves the outbox when
// its transaction is applied. Each write yields exactly one transaction, in
// order, so whatever is still in the outbox once a new leader's starting
// history has been applied is exactly what that history lacks, and is sent
// again.
//
// The caller works in rounds: it reports events (Step, Tick, Submit, and the
// links and disk completions), applies some committed transactions
// (PeekCommitted, ApplyNext), and then calls Flush and carries out the Output.
package replica

import (
	"bytes"
	"cmp"
	"time"

	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/wal/batch"
	"zabd/zab"
)

// Config is what a Replica is told once.
type Config struct {
	Zab zab.Config
	// Incarnation is a random number that tells this run's writes from those of
	// earlier runs.
	Incarnation uint64
	// Tick is the time between calls of Tick.
	Tick time.Duration
	// BatchBytes is the payload at which a batch is sealed, even if more waits.
	BatchBytes int
	// ForwardBytes is this member's credit: how much of its outbox may be with
	// the leader.
	ForwardBytes int
	// SnapshotLogBytes is roughly how much is applied between snapshots.
	SnapshotLogBytes int64
	// SnapshotSliceBytes is the least that a round copies of a snapshot.
	SnapshotSliceBytes int
	// Amend gives the members that the body of a reconfig request asks for, or
	// the reason to refuse it. pending says that a change is under way.
	Amend func(body []byte, current zab.Membership, pending bool) ([]zab.Member, wire.Code)
	// Describe gives the data and the version of /zookeeper/config.
	Describe func(zab.Membership) ([]byte, batch.Zxid)
}

// Host is the side of the member that faces the disk.
type Host interface {
	// BeginSnapshot gives the place for the contents of the next snapshot.
	BeginSnapshot() Delta
}

// Output is the work that a round leaves. It is valid until the next Flush.
type Output struct {
	// Effects has the protocol's work. Its Barriers are already dealt with.
	*zab.Effects
	// Relays are more messages, to be sent before those of Effects.
	Relays []zab.Envelope
	// Proposed are the batches that this member sealed as leader.
	Proposed []batch.Batch
	// Snapshot is set when the last Delta is complete and may be committed.
	// The host calls SnapshotDone when it is.
	Snapshot *Cut
	// Expired counts the sessions that this member expired as leader.
	Expired int
	// AbortedWrites counts the submitted writes that were replaced by errors,
	// because several leaders in a row failed to commit them.
	AbortedWrites int
	// Diverged lists members whose state differs from this one's.
	Diverged []Divergence
	// Busy asks for another round at once, even if nothing happens.
	Busy bool
}

// protocol is the calls of zab.Node that need nothing from the state.
type protocol interface {
	LinkUp(zab.ID)
	LinkDown(zab.ID)
	HandleAnnouncement(zab.ID, zab.Announcement)
	HandleDiskActivity()
	DiskDone(count int)
	LogRead(zab.LogRead, []batch.Batch)
	Purged(base batch.Zxid)
	HandOver()
	Retire()

	View() zab.View
	Wait() zab.Wait
	Memberships() []zab.Membership
	Announcement() zab.Announcement
	Announced() []zab.Membership
	Learners() []zab.Learner
	FeatureLevel() zab.FeatureLevel
	Pinned() batch.Zxid
}

// Replica is one member's copy of the state, and its part in changing it.
type Replica struct {
	protocol // the part of node that callers use directly
	node     *zab.Node
	state    *fsm.State

	config     Config
	host       Host
	membership zab.Membership // as applied
	ticks      int

	attachment  uint64 // the one under which the member is active, or 0
	applier     applier
	earlyRelays []earlyRelay
	outbox      outbox
	barriers    barriers
	snapshots   snapshotter
	leader      *leader

	peerTreeLimits map[zab.ID]int64 // as each peer last stated it
	treeLimit      TreeLimit

	digestQuery digestQuery
	divergence  string // see DivergedError

	output, flushed Output
}

// Recovered is what a member finds on its disk.
type Recovered struct {
	State              *fsm.State // applied through Stored.Committed
	Stored             zab.Stored
	BytesSinceSnapshot int64
}

// New starts a Replica.
func New(config Config, host Host, recovered Recovered) *Replica {
	node := zab.New(config.Zab, recovered.Stored)
	r := &Replica{protocol: node, node: node, config: config, host: host, peerTreeLimits: map[zab.ID]int64{}}
	r.outbox.incarnation = config.Incarnation | 1
	r.adopt(recovered)
	return r
}

func (r *Replica) adopt(recovered Recovered) {
	r.state = recovered.State
	r.applier = applier{boundary: digestAt{r.state.Zxid(), r.state.Digest()}}
	r.snapshots.restart(recovered.BytesSinceSnapshot)
	r.setMembership(recovered.Stored.Membership)
}

// Installed reports that a snapshot from the leader has replaced the state.
// Nobody can tell what became of the submitted writes, so they are forgotten:
// the host must forget them too, and have closed their connections.
func (r *Replica) Installed(recovered Recovered) {
	r.node.Installed(&recovered.Stored)
	r.outbox = outbox{incarnation: r.outbox.incarnation + 2}
	r.attachment = 0
	r.adopt(recovered)
}

func (r *Replica) setMembership(m zab.Membership) {
	r.membership = m
	r.state.SetConfig(r.config.Describe(m))
	r.updateTreeLimit()
}

// Step handles a message. An error means that the sender is not to be trusted
// with the link any longer.
func (r *Replica) Step(from zab.ID, m *zab.Message) error {
	if m.Kind != zab.KindRelay {
		r.node.Step(from, m)
		if m.Status != nil {
			r.peerTreeLimits[from] = m.Status.TreeLimitBytes
			r.updateTreeLimit()
		}
		return nil
	}
	if !r.node.Attached(from, m.Epoch) {
		return nil
	}
	if view := r.node.View(); view.Role == zab.Leading && view.Attachment != r.attachment {
		r.earlyRelays = append(r.earlyRelays, earlyRelay{from, view.Attachment, bytes.Clone(m.Data)})
		return nil
	}
	return r.stepRelay(from, m.Data)
}

// Tick advances the clocks.
func (r *Replica) Tick() {
	r.ticks++
	r.node.Tick()
	r.updateTreeLimit() // The memberships in force also change before they are applied.
}

// UpdateRole starts afresh with each leader, or each return to the same one. It
// precedes and follows the applying of transactions.
func (r *Replica) UpdateRole() {
	view := r.node.View()
	if r.leader != nil && view.Attachment != r.attachment {
		r.leader.preparer.Close()
		r.leader = nil
	}
	switch {
	case !view.Active:
		r.attachment = 0
	case view.Attachment != r.attachment:
		r.attachment = view.Attachment
		r.outbox.rewind()
		r.barriers.rewind()
		if view.Role == zab.Leading {
			r.leader = newLeader(r.state, r.config.Tick, r.ticks)
			r.replayEarlyRelays()
		}
	}
}

// earlyRelay is a message that reached the leader before it had applied its log.
// A follower that is further ahead may send it, within its credit.
type earlyRelay struct {
	from       zab.ID
	attachment uint64
	data       []byte
}

func (r *Replica) replayEarlyRelays() {
	for _, early := range r.earlyRelays {
		if early.attachment == r.attachment {
			// A fault in it recurs with the sender's next message, which closes the link.
			_ = r.stepRelay(early.from, early.data)
		}
	}
	r.earlyRelays = nil
}

// State may be read between calls. Installed replaces it.
func (r *Replica) State() *fsm.State { return r.state }

// InstallFailed reports a snapshot transfer that has changed nothing.
func (r *Replica) InstallFailed() { r.node.Installed(nil) }

// Active reports whether, as of the last UpdateRole, the member is up to date with
// a leader that takes writes.
func (r *Replica) Active() bool { return r.attachment != 0 }

// Flush ends a round. It must follow UpdateRole with no event in between.
// After an error, which may be a DivergedError, the member must stop.
func (r *Replica) Flush(now time.Time) (*Output, error) {
	if r.Active() {
		if err := r.forward(); err != nil {
			return nil, err
		}
		r.requestBarrier(now)
	} else {
		r.renewLeaseWhileJoining(now)
	}
	if r.leader != nil {
		r.lead(now.UnixMilli())
	}
	r.advanceSnapshot()
	if r.state.Compact() {
		r.output.Busy = true
	}

	out := &r.flushed
	clear(out.Proposed)
	*out, r.output = r.output, Output{Relays: out.Relays[:0], Proposed: out.Proposed[:0]}
	out.Effects = r.node.Flush()
	if reason := cmp.Or(r.divergence, out.Divergence); reason != "" {
		return nil, &DivergedError{Reason: reason}
	}
	for _, barrier := range out.Barriers {
		r.barriers.answer(barrier)
	}
	// A role or a barrier that moved in Flush has consequences for the next round.
	out.Busy = out.Busy || r.barriers.due(r.state.Zxid()) || r.Active() && r.node.View().Attachment != r.attachment
	return out, nil
}
