package zab

import (
	"cmp"
	"slices"

	"zabd/wal/batch"
)

// Config is what a Node is told once.
type Config struct {
	Self ID
	// Listed is the members in the configuration file, in order of ID. They
	// are the voters until the log has a membership.
	Listed []Member
	// ListIsRequest lets a quorum of equal lists change the membership.
	ListIsRequest bool
	// Bootstrap lets a quorum of empty members found an ensemble.
	Bootstrap bool
	// EnsembleID is a random number, not zero, in case this member founds one.
	EnsembleID uint64
	// EpochID is another random number, for the epochs that this Node leads.
	EpochID uint64
	// SupportedLevel is the highest feature level that the member will use.
	SupportedLevel FeatureLevel
	// TreeLimitBytes is the caller's own, which the Node only puts in its Status.
	TreeLimitBytes int64
	// BootstrapDelayTicks is how long the member listens for announcements
	// before it founds an ensemble.
	BootstrapDelayTicks int
	// SilenceTicks is how long a leader or a follower may go unheard.
	SilenceTicks int
	// WindowBytes bounds the batches in flight: those that the leader has not
	// committed, and those that one follower has not received. A member's own disk
	// may lag by unsyncedWindowsMax times as much.
	WindowBytes int
	// EpochTransactions is the zxid counter at which a leader hands over. It
	// must leave room for one more batch.
	EpochTransactions uint32
}

// Node is one member's side of the protocol. It is looking unless exactly one
// of leading and following is set.
type Node struct {
	config Config
	now    int // in ticks

	promise Promise // as it will be once the disk catches up
	log     history
	roster  roster
	disk    diskQueue
	peers   []*peer // those with a link, in order of ID

	attempt      uint64
	highestEpoch uint32 // that any member is known to have accepted
	retired      bool
	asideUntil   int // it is no candidate before this tick, or until it has synced
	leading      *leadership
	following    *attachment

	announced       []Membership // see HandleAnnouncement
	announcers      []ID
	reportedVersion batch.Zxid // of the newest membership in an EventAnnounced
	bootstrapTick   int        // it founds no ensemble before this tick
	// See yieldToOtherEnsemble.
	claimedBy        ID
	claimedUntilTick int

	sealer           batch.Sealer
	effects, flushed Effects
}

// peer is another member, for as long as there is a link to it.
type peer struct {
	id       ID
	status   *Status // its latest, if recent
	statusAt int
	told     *Ballot // the last sent to it in this tick and attempt
	follower *follower

	supportedLevel FeatureLevel
	levelRefused   bool // the leader has reported that supportedLevel is too low
}

// New starts a Node from what its disk holds.
func New(config Config, stored Stored) *Node {
	n := &Node{config: config, promise: stored.Promise, attempt: 1, bootstrapTick: config.BootstrapDelayTicks}
	n.promise.Member = config.Self
	n.load(stored)
	if n.promise.Standing == Sound && n.roster.ensemble().Ensemble == 0 {
		n.undoFounding() // It died between its promise and its first batch.
	}
	n.disk.sound = n.promise.Standing == Sound
	return n
}

// undoFounding gives up the standing that came with an ensemble that never served.
func (n *Node) undoFounding() {
	n.promise.Standing, n.disk.sound = Empty, false
	if n.log.committed > 0 {
		n.promise.Standing = Imported
	}
}

func (n *Node) load(stored Stored) {
	n.log = newHistory(stored)
	n.roster = roster{listed: n.config.Listed, committed: stored.Membership, reported: n.roster.reported}
	for _, b := range stored.Tail {
		n.roster.appended(b)
	}
	n.roster.update()
}

func (n *Node) peer(id ID) *peer {
	for _, p := range n.peers {
		if p.id == id {
			return p
		}
	}
	return nil
}

// LinkUp reports a new link to a member. It replaces any older one.
func (n *Node) LinkUp(id ID) {
	n.LinkDown(id)
	n.peers = append(n.peers, &peer{id: id})
	slices.SortFunc(n.peers, func(a, b *peer) int { return cmp.Compare(a.id, b.id) })
	// Two followers would otherwise not learn each other's TreeLimitBytes before an
	// election, when one of them may be down.
	if !n.looking() {
		n.sendRoleStatus(n.peer(id))
	}
}

// LinkDown reports that nothing more will come over the link to a member.
func (n *Node) LinkDown(id ID) {
	n.peers = slices.DeleteFunc(n.peers, func(p *peer) bool { return p.id == id })
	if n.following != nil && n.following.leader == id {
		n.look("the link to the leader closed")
	}
}

// HandleLinkActivity reports that bytes have arrived from a member, even if they
// complete no message. dataDelivered says that it has also confirmed the arrival
// of more of the data sent to it.
func (n *Node) HandleLinkActivity(id ID, dataDelivered bool) {
	if n.following != nil && n.following.leader == id {
		n.following.heardAt = n.now
	}
	// A member that ignores its invitation keeps sending its Status, and must time out.
	if p := n.peer(id); p != nil && p.follower != nil && p.follower.phase > invited {
		n.recordContact(p)
		if dataDelivered {
			n.leading.progressAt = n.now
		}
	}
}

// Step handles a message from a member.
func (n *Node) Step(from ID, m *Message) {
	p := n.peer(from)
	switch {
	case p == nil:
	case m.Kind == KindStatus:
		n.hearStatus(p, m.Status)
	case m.Kind == KindNewEpoch:
		n.considerInvitation(p, m)
	case !n.Attached(from, m.Epoch):
	case n.leading != nil:
		n.stepLeader(p, m)
	default:
		n.stepFollower(m)
	}
}

// Attached reports whether, in the given epoch, the member is this one's
// leader or its follower.
func (n *Node) Attached(id ID, epoch uint32) bool {
	if epoch != n.promise.AcceptedEpoch {
		return false
	}
	if n.following != nil {
		return n.following.leader == id
	}
	p := n.peer(id)
	return p != nil && p.follower != nil
}

// Tick advances the Node's clock.
func (n *Node) Tick() {
	n.now++
	for _, p := range n.peers {
		p.told = nil
		if n.silentSince(p.statusAt) {
			p.status = nil
		}
	}
	n.tickDiskHealth()
	switch {
	case n.leading != nil:
		n.tickLeader()
	case n.following != nil && n.silentSince(n.following.heardAt):
		n.look("the leader is silent")
	case n.following != nil && n.following.streaming && n.diskStalledFor(n.stallTicks()):
		n.look("its disk hangs") // Its clients are better off elsewhere.
	}
}

// stallTicks is how long one disk step may take before the member gives up its
// role. It is generous: a slow disk is not a fault.
func (n *Node) stallTicks() int { return 10 * n.config.SilenceTicks }

func (n *Node) silentSince(tick int) bool { return n.now-tick > n.config.SilenceTicks }

// Flush gives the work that has built up. The result is valid until the next
// Flush. Deferring it to here is what makes acks and commits cumulative.
func (n *Node) Flush() *Effects {
	if n.leading != nil {
		n.flushLeader()
	}
	if n.following != nil {
		n.flushFollower()
	}
	if n.looking() {
		n.flushElection()
	}
	n.log.release(n.oldestUnsent(), 2*n.config.WindowBytes)
	n.flushed.reset()
	n.effects, n.flushed = n.flushed, n.effects
	return &n.flushed
}

// PeekCommitted returns the oldest committed batch that is not yet applied, or nil.
func (n *Node) PeekCommitted() batch.Batch {
	if n.log.taken == n.log.committed {
		return nil
	}
	return n.log.after(n.log.taken)[0]
}

// MarkApplied reports that the caller has applied the batch of PeekCommitted.
func (n *Node) MarkApplied(b batch.Batch) { n.log.taken = b.Last() }

// append logs a batch, and with it how far the log is known to be committed.
func (n *Node) append(b batch.Batch, committed batch.Zxid) {
	n.log.append(b)
	n.roster.appended(b)
	if len(b.Membership()) > 0 {
		n.persistLevel()
	}
	n.commit(committed)
	n.write(DiskOp{Kind: Append, Batch: b, Zxid: n.log.committed})
}

func (n *Node) commit(zxid batch.Zxid) {
	if zxid > n.log.committed {
		n.log.committed = zxid
		n.roster.commit(zxid)
	}
}

// Purged reports that the log on disk now begins after base.
func (n *Node) Purged(base batch.Zxid) {
	n.log.base = max(n.log.base, base)
	n.log.epochEnds = slices.DeleteFunc(n.log.epochEnds, func(end batch.Zxid) bool { return end < n.log.base })
}

func (n *Node) send(to ID, m Message) {
	m.Epoch = n.promise.AcceptedEpoch
	n.effects.Messages = append(n.effects.Messages, Envelope{To: to, Message: m})
}

func (n *Node) report(event Event) {
	event.Epoch, event.Zxid = n.promise.AcceptedEpoch, n.log.last
	n.effects.Events = append(n.effects.Events, event)
}
