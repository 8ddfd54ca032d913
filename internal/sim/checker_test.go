package sim

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"zabd/fsm"
	"zabd/fsm/txn"
	"zabd/internal/replica"
	"zabd/netio/wire"
	"zabd/wal/batch"
	"zabd/zab"
)

// checker knows what no member can: every proposal, each epoch's leader, the
// one committed history, and what each disk holds.
type checker struct {
	w         *world
	leaders   map[uint32]zab.ID
	proposals map[batch.Zxid]*proposal // by last zxid
	imports   map[batch.Zxid]store
	// importedByQuorum is what the ensemble that was imported may have acknowledged.
	importedByQuorum batch.Zxid

	// The committed history, and its plain replay.
	tip        batch.Zxid
	membership zab.Membership
	reference  *fsm.State
	txns       map[batch.Zxid]effect
	origins    map[txn.Origin]bool
	events     []watchEvent

	changes []zab.Membership // all that were ever proposed
	applied batch.Zxid       // the latest that any member has shown

	// forked suspends the checks that assume one history; see fork_test.go.
	forked         bool
	stateCorrupted bool
	mismatchCount  int
}

type proposal struct {
	batch.Batch
	heldBy      uint64 // a bit for each member whose disk has ever had it
	committed   bool
	committedIn uint32 // an epoch
	digest      uint64 // of the reference after it
}

// effect is what a committed transaction did.
type effect struct {
	tag    string
	code   wire.Code
	digest uint64 // of the reference after it
}

func newChecker(w *world) checker {
	return checker{
		w: w, leaders: map[uint32]zab.ID{}, proposals: map[batch.Zxid]*proposal{},
		imports: map[batch.Zxid]store{0: {}}, txns: map[batch.Zxid]effect{}, origins: map[txn.Origin]bool{},
	}
}

// output checks what a member is about to do.
func (c *checker) output(n *node, out *replica.Output) {
	c.mismatchCount += len(out.Diverged)
	for _, d := range out.Diverged {
		// A joining member reports its digest before the leader has judged its history.
		isJoining := !n.serving() || !c.w.nodes[d.Member].serving()
		c.w.require(c.stateCorrupted || c.forked && isJoining, "%d found a divergence: %v", n.id, d)
	}
	for i := range out.Messages {
		c.message(n, &out.Messages[i].Message)
	}
	if c.forked {
		return
	}
	for _, e := range out.Events {
		c.event(n, e)
	}
	for _, op := range out.Disk {
		if op.Kind == zab.Append {
			c.proposed(n, op.Batch)
		}
	}
}

func (c *checker) event(n *node, e zab.Event) {
	w := c.w
	for _, misfit := range []string{"does not follow", "cannot go on from", "diverges from"} {
		w.require(!strings.Contains(e.Reason, misfit), "messages fit the phase: %d: %s", n.id, e.Reason)
	}
	if e.Kind == zab.EventOpened {
		other, taken := c.leaders[e.Epoch]
		w.require(!taken, "one leader per epoch: %d and %d both lead epoch %d", other, n.id, e.Epoch)
		w.require(n.disk.promise.AcceptedEpoch >= e.Epoch, "promises are durable: %d leads an epoch that its disk lacks", n.id)
		c.leaders[e.Epoch] = n.id
	}
}

func (c *checker) proposed(n *node, b batch.Batch) {
	w := c.w
	if known := c.proposals[b.Last()]; known != nil {
		w.require(bytes.Equal(known.Batch, b), "nothing invented: %d logs another batch %v than was proposed", n.id, b.Last())
		return
	}
	epoch := b.First().Epoch()
	leader, led := c.leaders[epoch]
	w.require(led && leader == n.id && b.Last().Epoch() == epoch, "nothing invented: %d made batch %v without leading", n.id, b.Last())
	w.require(b.First() == b.Prev()+1 || b.First().Counter() == 0 && b.Prev().Epoch() < epoch,
		"no skips: batch %v follows %v", b.First(), b.Prev())
	c.proposals[b.Last()] = &proposal{Batch: b}
	if m := membershipOf(w, b); m.Version == b.First() {
		w.trace("%d proposes the members %v", n.id, m.Members)
		c.changes = append(c.changes, m)
	}
	if b.First().Counter() == 0 && c.tip != 0 && c.tip.Epoch() < epoch {
		_, extends := c.chain(b.Last())
		w.require(extends, "the leader is complete: %d opens epoch %d without the committed %v", n.id, epoch, c.tip)
	}
}

// chain gives the proposals from the tip of the committed history to last.
func (c *checker) chain(last batch.Zxid) (chain []*proposal, extends bool) {
	for last > c.tip && c.proposals[last] != nil {
		chain, last = append(chain, c.proposals[last]), c.proposals[last].Prev()
	}
	slices.Reverse(chain)
	return chain, last == c.tip || c.tip == 0
}

func (c *checker) message(n *node, m *zab.Message) {
	w, d := c.w, &n.disk
	switch m.Kind {
	case zab.KindAckEpoch:
		isDurable := d.promise.AcceptedEpoch >= m.Epoch && d.durable() == m.Status.Position.Zxid && d.synced == len(d.log)
		isCounted := !c.forked && c.tip.Epoch() < m.Epoch || m.Status.Position.Zxid.Epoch() == m.Epoch
		w.require(isDurable || !isCounted,
			"promises are durable: %d acks epoch %d at %v ahead of its disk", n.id, m.Epoch, m.Status.Position.Zxid)
	case zab.KindAck:
		w.require(m.Zxid <= d.durable() && (!m.Flag || d.promise.Standing == zab.Sound),
			"promises are durable: %d acks %v, and its disk holds %v", n.id, m.Zxid, d.durable())
	}
}

func (c *checker) appended(n *node, b batch.Batch) {
	if level := membershipOf(c.w, b).Level; level > zab.LevelInitial {
		c.w.require(!n.firstRelease, "old releases see old formats: %d logs feature level %d", n.id, level)
		c.w.require(n.disk.promise.Level >= level, "old releases refuse new data: %d logs feature level %d before its promise", n.id, level)
	}
	c.w.require(b.Prev() == n.disk.last(), "no skips: %d logs %v after %v", n.id, b.First(), n.disk.last())
	c.w.require(b.Last().Epoch() <= n.disk.promise.AcceptedEpoch, "epochs only rise: %d logs %v before its promise", n.id, b.Last())
}

func (c *checker) promised(n *node, p zab.Promise) {
	old := n.disk.promise
	c.w.require(p.AcceptedEpoch >= old.AcceptedEpoch, "epochs only rise: %d goes back to epoch %d", n.id, p.AcceptedEpoch)
	if old.Standing == zab.Sound && p.Standing != zab.Sound {
		c.w.require(!n.disk.belongsTo(c.w, c.membership.Ensemble), "%d gives up its vote, though it has lost nothing", n.id)
	}
	if p.Standing == zab.Sound && old.Standing != zab.Sound {
		founder := c.forked || c.leaders[p.AcceptedEpoch] == n.id
		c.w.require(founder || n.disk.durable().Epoch() == p.AcceptedEpoch,
			"standing is earned: %d is sound in epoch %d with a log that ends at %v", n.id, p.AcceptedEpoch, n.disk.durable())
	}
}

// discarded allows a leader that does not yet know it is deposed to cut what a
// later one has committed. That commit cannot rest on a member that still
// accepts the earlier epoch.
func (c *checker) discarded(n *node, entries []entry) {
	if c.forked {
		return
	}
	for _, e := range entries {
		p := c.proposals[e.Last()]
		c.w.require(!p.committed || n.disk.promise.AcceptedEpoch < p.committedIn, "commits last: %d drops the committed %v", n.id, e.Last())
	}
}

func (c *checker) snapshot(n *node, cut replica.Cut) {
	c.w.require(cut.End <= n.disk.durable(), "%d stores a snapshot of %v ahead of its log", n.id, cut.End)
}

// committed follows a member's commit point.
func (c *checker) committed(n *node) {
	w, zxid := c.w, n.view().Committed
	if _, imported := c.imports[zxid]; imported || c.forked || c.proposals[zxid] != nil && c.proposals[zxid].committed {
		return
	}
	chain, extends := c.chain(zxid)
	w.require(extends && len(chain) > 0, "one history: %d commits %v, which does not extend %v", n.id, zxid, c.tip)
	requireQuorum := func(p *proposal) {
		w.require(c.membership.HasQuorum(func(id zab.ID) bool { return p.heldBy&(1<<id) != 0 }),
			"commits last: %d commits %v, which no quorum of %v holds", n.id, p.Last(), c.membership.Members)
	}
	if c.tip == 0 {
		w.require(chain[0].Prev() >= c.importedByQuorum, "commits last: the ensemble is founded at %v, without the imported %v",
			chain[0].Prev(), c.importedByQuorum)
		c.reference = c.imports[chain[0].Prev()].load(w)
	}
	for _, p := range chain {
		if m := membershipOf(w, p.Batch); m.Ensemble != 0 {
			if c.membership.Ensemble != 0 {
				requireQuorum(p)
			}
			c.membership = m
		}
		requireQuorum(p)
		p.committedIn = zxid.Epoch()
		c.replay(p)
	}
	c.tip = zxid
}

func (c *checker) replay(p *proposal) {
	w := c.w
	payload, err := p.Payload(new([]byte))
	w.must(err)
	var r txn.Reader
	for r.Reset(payload, p.First()); r.Next(); {
		t := r.Txn()
		w.require(t.Origin.Incarnation == 0 || !c.origins[t.Origin], "exactly once: write %+v is committed twice", t.Origin)
		c.origins[t.Origin] = true
		outcome, _ := c.reference.Apply(t, false)
		e := effect{code: outcome.Code, digest: c.reference.Digest()}
		c.recordEvents(t)
		if len(t.Changes) > 0 && t.Changes[0].Op != wire.OpReconfig {
			e.tag = string(t.Changes[0].Data)
		}
		c.txns[t.Zxid] = e
		if t.Kind == txn.CloseSession {
			c.closed(t)
		}
	}
	w.must(r.Err())
	c.reference.Advance(p.Last())
	p.committed, p.digest = true, c.reference.Digest()
}

func (c *checker) closed(t *txn.Txn) {
	for znode := range c.reference.Walk() {
		_, open := c.reference.Session(znode.Owner)
		c.w.require(znode.Owner == 0 || open, "ephemerals have owners: %s outlives its session", znode.Path)
	}
	if t.Origin.Incarnation == 0 {
		c.expired(t.Session)
	}
}

// state compares a member with the plain replay.
func (c *checker) state(n *node) {
	if c.forked {
		c.compareWithLeader(n)
		return
	}
	state := n.replica.State()
	if _, imported := c.imports[state.Zxid()]; imported {
		return
	}
	e, committed := c.txns[state.Zxid()] // It may be in the middle of a batch.
	if p := c.proposals[state.Zxid()]; p != nil {
		e.digest, committed = p.digest, p.committed
	}
	c.w.require(committed, "one history: %d has applied %v, which is not committed", n.id, state.Zxid())
	c.w.require(e.digest == state.Digest(), "state follows from history: %d differs at %v", n.id, state.Zxid())
	c.applied = max(c.applied, state.Zxid())
}

// wholeStates does not rely on the digest.
func (c *checker) wholeStates() {
	want := contentsOf(c.reference)
	if c.forked {
		want = contentsOf(c.w.leader().replica.State())
	}
	for _, n := range c.w.nodes {
		if n.mustConverge() {
			got := contentsOf(n.replica.State())
			c.w.require(reflect.DeepEqual(got, want), "state follows from history: %d has\n%v\nand not\n%v", n.id, got, want)
		}
	}
}

type contents struct {
	znodes   map[string]fsm.Node
	sessions []fsm.Session
}

func contentsOf(state *fsm.State) contents {
	c := contents{znodes: map[string]fsm.Node{}, sessions: slices.Collect(state.Sessions())}
	for znode := range state.Walk() {
		c.znodes[znode.Path] = znode
	}
	delete(c.znodes, "/zookeeper/config")
	return c
}
