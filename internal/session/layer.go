// Package session is the request path between client connections and a replica:
// each connection's order, the queue of writes in flight, backpressure, leases and
// the encoding of replies. It has no socket, clock or goroutine, so the server and
// the simulator run the same code.
//
// The caller works in iterations. It reports what happened (Open, Receive, Drained,
// Disconnect, Tick), calls Run, flushes the replica, and carries out the Output.
// Run does a bounded amount of work, counted in fsm's units, and Output.Busy asks
// for another iteration.
//
// A request is read in input.go, answered in reply.go or else submitted in
// write.go, and its result is delivered in apply.go. Bytes leave in output.go.
package session

import (
	"iter"
	"time"

	"zabd/fsm"
	"zabd/internal/fifo"
	"zabd/internal/metrics"
	"zabd/internal/replica"
	"zabd/netio"
)

// DefaultIterationWork takes from one to a few milliseconds.
const DefaultIterationWork = 1 << 20

const (
	// applyWorkFactor lets applying keep up with what serving can submit.
	applyWorkFactor = 4

	// A connection is served for one quantum at a time. One that finishes within
	// the smaller quantum goes ahead of those that do not.
	interactiveQuantum = 16 << 10
	bulkQuantum        = 256 << 10
	// requestWork is the cost of a request besides its bytes and the state's work.
	requestWork = 64
)

// Config is what a Layer is told once.
type Config struct {
	// Tick is the time between calls of Tick.
	Tick                                 time.Duration
	SessionTimeoutMin, SessionTimeoutMax time.Duration
	// LeaderWaitTimeout is the longest that an election may keep a client waiting.
	LeaderWaitTimeout time.Duration
	ReadOnlyMode      bool
	// ConnectionInFlightBytes and InFlightBytes bound the unanswered writes of
	// one connection and of all.
	ConnectionInFlightBytes, InFlightBytes int
	// UnreadReplyBytes bounds the output that clients have not taken, beyond
	// BacklogBytes for each.
	UnreadReplyBytes int
	// BacklogBytes of unread replies stop the reading of a connection.
	BacklogBytes int
	// IterationWork is the budget of each of the phases of Run that serve connections.
	IterationWork int64
	// ReadRandom fills a slice with unguessable bytes.
	ReadRandom func([]byte)
}

// Layer is the state of all client connections of one member.
type Layer struct {
	config  Config
	replica *replica.Replica
	state   *fsm.State

	conns       []*Conn // by handle; nil where it is free
	freeHandles []int
	bySession   map[int64]*Conn

	interactive, bulk fifo.Queue[*Conn] // have work that can go on
	syncing           []*Conn           // have a sync at the front of their queue
	awaitingLeader    []*Conn           // have a handshake that waits for a leader
	deferredReconfigs []*Conn           // have a reconfig to submit again
	synced            uint64
	writes            writeQueue

	dirty       []*Conn // have output
	unreadBytes int     // see Config.UnreadReplyBytes
	output      Output

	started          time.Time
	now              time.Duration // since started, as are all instants
	activeAt         time.Duration // when the replica last had a leader
	tickedAt         time.Duration // when Tick last looked at every connection
	awaitsDrainUntil time.Duration
	ownWork          int64
	busy             bool
	stopping         bool
	traffic          metrics.Traffic
}

// New returns a Layer without connections.
func New(config Config, r *replica.Replica, now time.Time) *Layer {
	return &Layer{
		config: config, replica: r, state: r.State(), started: now,
		bySession: map[int64]*Conn{}, writes: newWriteQueue(config.InFlightBytes),
	}
}

// SetTime begins an iteration.
func (l *Layer) SetTime(now time.Time) { l.now = now.Sub(l.started) }

// Input is whole frames from one client.
type Input struct {
	// Run comes back in Output.Released.
	Run netio.Run
	// Validated says that ValidateWrites has accepted the frames.
	Validated bool
}

// Receive queues input. A caller that waits for Output.Released before it reads
// more is what pushes back on the client.
func (l *Layer) Receive(c *Conn, in Input) {
	if c.phase >= leaving {
		l.output.Released = append(l.output.Released, in.Run)
		return
	}
	c.input.Push(in)
	c.isBulk = c.isBulk || len(in.Run.Frames) > interactiveQuantum/4
	l.touch(c)
	l.schedule(c)
}

// Disconnect reports that no more input will come.
func (l *Layer) Disconnect(c *Conn) {
	c.disconnected = true
	l.schedule(c)
}

// Run serves connections and applies committed transactions, for one bounded
// slice. The replica must be flushed next. After an error the member must stop.
func (l *Layer) Run() error {
	l.serveScheduled()
	morePending, err := l.applyCommitted()
	if err != nil {
		return err
	}
	if l.replica.Active() {
		l.activeAt = l.now
		l.resumeHandshakes()
	}
	l.resumeSyncs()
	l.serveScheduled()
	l.serveThrottled()
	l.busy = l.state.CollectWatches() || morePending
	return nil
}

func (l *Layer) getWork() int64 { return l.ownWork + l.state.Work() }

func (l *Layer) schedule(c *Conn) {
	if c.scheduled || c.phase == closed {
		return
	}
	if c.scheduled = true; c.isBulk {
		l.bulk.Push(c)
	} else {
		l.interactive.Push(c)
	}
}

// serveScheduled gives each connection at most one quantum. Bulk connections get
// at least one between them, however many interactive ones there are.
func (l *Layer) serveScheduled() {
	workLimit := l.getWork() + l.config.IterationWork
	for count := l.interactive.Len(); count > 0 && l.getWork() < workLimit; count-- {
		c := l.interactive.Pop()
		c.scheduled = false
		l.serve(c, interactiveQuantum)
	}
	workLimit = max(workLimit, l.getWork()+1)
	for count := l.bulk.Len(); count > 0 && l.getWork() < workLimit; count-- {
		c := l.bulk.Pop()
		c.scheduled = false
		l.serve(c, bulkQuantum)
	}
}

// serve takes a connection as far as it can go within quantum.
func (l *Layer) serve(c *Conn, quantum int64) {
	workLimit := l.getWork() + quantum
	if c.phase == connecting && c.input.Len() > 0 {
		l.handleConnectRequest(c)
	}
	l.advanceStreams(c, workLimit)
	finished := l.answerQueued(c, workLimit) && l.readInput(c, workLimit) && !l.canAdvanceStreams(c)
	switch c.isBulk = !finished; {
	case !finished:
		l.schedule(c)
	case c.disconnected:
		l.closeNow(c)
	}
}

// PrepareToStop makes the Layer submit no more writes.
func (l *Layer) PrepareToStop() { l.stopping = true }

// CloseAll closes every connection.
func (l *Layer) CloseAll() {
	for c := range l.Connections() {
		l.abort(c)
	}
}

// Install passes a snapshot from the leader to the replica. Nobody can tell what
// became of the writes in flight, so all connections are closed.
func (l *Layer) Install(recovered replica.Recovered) {
	l.CloseAll()
	l.replica.Installed(recovered)
	l.state, l.writes = l.replica.State(), newWriteQueue(l.config.InFlightBytes)
}

// ReleaseState is replica.Replica.ReleaseState, for the Layer too.
func (l *Layer) ReleaseState() {
	l.CloseAll()
	l.replica.ReleaseState()
	l.state = l.replica.State()
}

// Connections lists the open connections, any of which the caller may close.
func (l *Layer) Connections() iter.Seq[*Conn] {
	return func(yield func(*Conn) bool) {
		for _, c := range l.conns {
			if c != nil && !yield(c) {
				return
			}
		}
	}
}

// Stats describes a Layer.
type Stats struct {
	Connections, Outstanding, PendingSyncs int
	Traffic                                metrics.Traffic
}

// GetStats takes time in proportion to the connections.
func (l *Layer) GetStats() Stats {
	stats := Stats{PendingSyncs: len(l.syncing), Traffic: l.traffic}
	for c := range l.Connections() {
		stats.Connections++
		stats.Outstanding += c.queue.Len()
	}
	return stats
}

// ResetTraffic resets Stats.Traffic.
func (l *Layer) ResetTraffic() { l.traffic = metrics.Traffic{} }
