package sim

import (
	"errors"
	"slices"

	"zabd/internal/replica"
	"zabd/internal/session"
	"zabd/netio/wire"
	"zabd/wal/batch"
	"zabd/zab"
)

// node is one member: a disk, and a process that comes and goes.
type node struct {
	w    *world
	id   zab.ID
	disk disk
	process

	membershipFile  []zab.Member // survives a wipe
	firstRelease    bool
	quarantineCount int
	fsyncTicks      int // see tickSlowDisk
}

// process is what a crash loses.
type process struct {
	replica     *replica.Replica // nil while the member is down
	startupList []zab.Member
	paused      bool
	diskStuck   bool
	fuse        int // disk calls until a power cut, if above 0
	roundOwed   bool

	queued    []zab.DiskOp
	slowWrite slowWrite
	done      int
	installed *replica.Recovered
	fetched   bool // the install is over, and installed is nil if it failed
	reads     []zab.LogRead
	delta     *delta
	storing   *delta
	lastSync  zab.SyncKind

	sessions    *session.Layer
	connections []*client // all that the session layer has
	clients     []*client // those that have a session, and have not asked to close it
	inputOwners map[*byte]*client
	tickedAt    int
}

func (n *node) running() bool  { return n.replica != nil && !n.paused }
func (n *node) serving() bool  { return n.running() && n.replica.Active() && n.view().Active }
func (n *node) view() zab.View { return n.replica.View() }

func (n *node) start() {
	w := n.w
	w.trace("%d starts", n.id)
	config := replica.Config{
		Zab: zab.Config{
			Self: n.id, Listed: n.getStartupList(), EpochID: w.random.Uint64(), ListIsRequest: w.listIsRequest, Bootstrap: w.bootstrap,
			EnsembleID: w.random.Uint64() | 1, SilenceTicks: silenceTicks, WindowBytes: w.windowBytes,
			EpochTransactions: w.epochTransactions,
		},
		Incarnation: w.random.Uint64(), Tick: tick, BatchBytes: w.batchBytes, ForwardBytes: w.windowBytes,
		SnapshotLogBytes: w.snapshotBytes, SnapshotSliceBytes: 1,
		Amend: func(body []byte, _ zab.Membership, pending bool) ([]zab.Member, wire.Code) {
			if pending {
				return nil, wire.ReconfigInProgress
			}
			d := wire.NewDecoder(body)
			m, err := zab.DecodeMembership(d.Buffer())
			w.must(err)
			return m.Members, wire.OK
		},
		Describe: func(m zab.Membership) ([]byte, batch.Zxid) { return []byte(m.Version.String()), m.Version },
	}
	if !n.firstRelease {
		config.Zab.SupportedLevel = zab.LevelLatest
	}
	if w.restrictedLinks {
		config.Zab.BootstrapDelayTicks = silenceTicks
	}
	n.process = process{replica: replica.New(config, n, n.disk.recover(w)), startupList: config.Zab.Listed, roundOwed: true}
	n.inputOwners = map[*byte]*client{}
	n.sessions = session.New(session.Config{
		Tick: tick, SessionTimeoutMin: sessionTimeout, SessionTimeoutMax: sessionTimeout, LeaderWaitTimeout: sessionTimeout / 3,
		ConnectionInFlightBytes: 4 * w.inFlightBytes, InFlightBytes: w.inFlightBytes, UnreadReplyBytes: w.unreadBytes,
		BacklogBytes: w.backlogBytes, IterationWork: w.iterationWork,
		ReadRandom: func(p []byte) { copy(p, "sixteen letters!") },
	}, n.replica, w.now())
	for _, other := range w.nodes {
		w.network.pipe(other, n).items, w.network.pipe(n, other).known = nil, 0
	}
	w.check.state(n)
}

// crash is a power cut: any part of what was not synced may be lost.
func (n *node) crash() {
	w := n.w
	w.trace("fault: %d crashes", n.id)
	n.process = process{}
	n.disk.log = n.disk.log[:n.disk.synced+w.random.IntN(len(n.disk.log)-n.disk.synced+1)]
	n.syncLog()
	for _, other := range w.nodes {
		w.network.reset(n, other)
	}
}

func (n *node) restart() {
	n.crash()
	n.start()
}

// wipe leaves the member down, with nothing but the given standing.
func (n *node) wipe(standing zab.Standing) {
	n.crash()
	n.w.trace("fault: %d is now %v", n.id, standing)
	n.disk = disk{promise: zab.Promise{Standing: standing}}
}

func (n *node) tick() {
	n.replica.Tick()
	n.sessions.SetTime(n.w.now())
	n.tickClients()
	n.saveMembership()
	n.roundOwed = true
}

func (n *node) appendSteps(steps []step) []step {
	add := func(possible bool, do func(*node)) {
		if possible {
			steps = append(steps, step{node: n, do: do})
		}
	}
	add(n.roundOwed, (*node).round)
	add(n.done > 0 || n.fetched, (*node).reportDisk)
	if !n.diskStuck {
		add(n.canWriteAtOnce(), (*node).writeDisk)
		add(len(n.reads) > 0, (*node).readLog)
		add(n.storing != nil, (*node).storeSnapshot)
		add(n.delta != nil && n.delta.isSpilling, (*node).finishSpill)
	}
	return steps
}

// round is the server's loop, from applying to sending.
func (n *node) round() {
	w := n.w
	w.check.committed(n)
	n.sessions.SetTime(w.now())
	w.must(n.sessions.Run())
	w.check.state(n)
	out, err := n.replica.Flush(w.now())
	if _, diverged := errors.AsType[*replica.DivergedError](err); diverged {
		n.quarantine(err)
		return
	}
	w.must(err)
	w.check.output(n, out)
	n.roundOwed = out.Busy

	if slices.ContainsFunc(out.Disk, func(op zab.DiskOp) bool { return op.Kind == zab.Install }) {
		n.sessions.CloseAll()
	}
	n.deliverOutput()

	n.queued, n.reads = append(n.queued, out.Disk...), append(n.reads, out.Reads...)
	if out.Snapshot != nil {
		n.storing, n.delta = n.delta, nil
		n.storing.Cut = *out.Snapshot
		for _, e := range n.disk.log[n.disk.entriesThrough(n.storing.Start):n.disk.entriesThrough(n.storing.End)] {
			n.storing.repair = append(n.storing.repair, e.Batch)
		}
	}
	if n.delta != nil && w.chance(10) {
		n.delta.isSpilling = true
	}
	w.network.send(n, out)
	for _, e := range out.Events {
		w.trace("%d: %+v", n.id, e)
		w.eventCounts[e.Kind]++
		if e.Kind == zab.EventSynced {
			n.lastSync = e.Sync
		}
	}
}

func (n *node) writeDisk() {
	if n.queued[0].Kind == zab.Install {
		n.install()
	} else {
		n.perform(1 + n.w.random.IntN(len(n.queued)))
	}
}

func (n *node) perform(count int) {
	writer := replica.DiskWriter{Disk: n}
	done, err := writer.Write(n.queued[:count])
	if errors.Is(err, errPowerCut) {
		n.crash()
		return
	}
	n.queued, n.done = n.queued[done:], n.done+done
}

func (n *node) install() {
	w, op := n.w, n.queued[0]
	source := w.nodes[op.Source]
	n.queued, n.fetched = n.queued[1:], true
	if !w.network.reachable(n, source) || source.disk.store.End < op.Zxid {
		return
	}
	snapshot := source.disk.store
	if n.disk.promise.Standing == zab.Sound {
		w.check.discarded(n, n.disk.log[n.disk.entriesThrough(snapshot.End):])
	}
	n.disk = disk{promise: n.disk.promise, base: snapshot.End, store: snapshot}
	if n.burn() != nil {
		n.crash()
		return
	}
	recovered := n.disk.recover(w)
	n.installed = &recovered
}

func (n *node) reportDisk() {
	n.roundOwed = true
	switch {
	case n.done > 0:
		n.replica.DiskDone(n.done)
		n.done = 0
	case n.installed != nil:
		n.sessions.Install(*n.installed)
		n.installed, n.fetched = nil, false
	default:
		n.replica.InstallFailed()
		n.fetched = false
	}
}

func (n *node) readLog() {
	read := n.reads[0]
	n.reads, n.roundOwed = n.reads[1:], true
	var batches []batch.Batch
	if from := n.disk.entriesThrough(read.After); read.After >= n.disk.base && from < n.disk.synced {
		for _, e := range n.disk.log[from:min(n.disk.synced, from+4)] {
			batches = append(batches, e.Batch)
		}
	}
	n.replica.LogRead(read, batches)
}

func (n *node) BeginSnapshot() replica.Delta {
	n.delta = n.disk.store.next()
	return n.delta
}

func (n *node) finishSpill() { n.delta.isSpilling, n.roundOwed = false, true }

// storeSnapshot also purges, and now and then ignores a pin, as a purge that
// was already under way would.
func (n *node) storeSnapshot() {
	n.w.check.snapshot(n, n.storing.Cut)
	d := &n.disk
	d.store, n.storing, n.roundOwed = n.storing.store, nil, true
	n.replica.SnapshotDone()
	upTo := d.store.End
	if n.w.chance(80) {
		upTo = min(upTo, n.replica.Pinned())
	}
	purged := d.entriesThrough(upTo)
	d.base, d.log, d.synced = d.lastOf(purged), slices.Clone(d.log[purged:]), d.synced-purged
	n.replica.Purged(d.base)
}
