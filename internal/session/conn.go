package session

import (
	"bytes"
	"time"

	"zabd/fsm"
	"zabd/internal/fifo"
	"zabd/internal/metrics"
	"zabd/internal/replica"
	"zabd/netio"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

type phase uint8

const (
	connecting     phase = iota // its handshake is unread
	awaitingLeader              // its handshake waits for a leader
	opening                     // its session is being opened or resumed
	serving
	leaving  // it has sent a request after whose reply it is closed
	flushing // it only has streams to finish
	closed
)

// Credentials is what a connection has proved, and how it proves more.
type Credentials interface {
	// Identities returns a slice that is never changed.
	Identities() []fsm.Identity
	// Admitted reports whether the connection may send other requests yet.
	Admitted() bool
	Authenticate(body []byte) wire.Code
	SASL(body []byte) (token []byte, code wire.Code)
}

// Conn is one client's connection.
type Conn struct {
	watcher fsm.Watcher
	phase   phase

	credentials Credentials
	caller      *replica.Caller
	handshake   wire.ConnectRequest
	timeout     time.Duration
	readOnly    bool

	input        fifo.Queue[Input]
	frames       []byte // the rest of the first input
	disconnected bool

	// queue has the requests that are not yet answered, in order, and bodies the
	// bodies of those that are not writes.
	queue             fifo.Queue[request]
	bodies            bytes.Buffer
	queuedReplyBytes  int // an estimate, for the reads among them
	writeBytes        int
	largestWriteBytes int   // since writeBytes was last 0
	finishTag         int64 // the writeQueue's virtual time at which its last turn ends
	prefetchedCount   int   // at the front of queue, writes aside
	reconfig          *pendingReconfig

	// Output leaves in the order streams, out.
	streams         fifo.Queue[outputStream]
	readStreamCount int // those that answer a request
	heldBytes       int // between the streams
	out             *netio.Buffer
	sentBytes       int64 // given to the caller
	drainedBytes    int64 // of those, what the socket has taken
	replyBytes      int   // of all output that is not drained, the share of replies
	chargedBytes    int   // its part of Layer.unreadBytes

	isBulk bool
	// Membership of the Layer's lists.
	scheduled, dirty, throttled, syncing bool

	touchedPeriod uint64        // of the last report of activity
	leaseStart    time.Duration // its handshake is such a report too
	sentAt        time.Duration
	stats         ConnStats
}

// ConnStats describes a connection.
type ConnStats struct {
	// Session is zero until the handshake is done.
	Session     int64
	Timeout     time.Duration
	Paused      bool
	Outstanding int
	Traffic     metrics.Traffic

	// The rest describes the last reply; LastReply is zero before the first.
	LastOp    wire.Op
	LastXid   int32
	LastZxid  batch.Zxid
	LastReply time.Time
}

type requestKind uint8

const (
	readRequest requestKind = iota
	pingRequest
	syncRequest
	writeRequest
	refusedRequest // answered with code
)

// request is one that has been read and not yet answered.
type request struct {
	kind       requestKind
	op         wire.Op
	xid        int32
	code       wire.Code
	bodyBytes  int32
	replyBytes int32 // an estimate
	// token is the sequence number of a write, or the barrier of a sync.
	token     uint64
	arrivedAt time.Duration
}

// Open adds a connection, whose first frame is its handshake.
func (l *Layer) Open(credentials Credentials) *Conn {
	c := &Conn{credentials: credentials, leaseStart: l.now, sentAt: l.now}
	if last := len(l.freeHandles) - 1; last >= 0 {
		c.watcher.Handle, l.freeHandles = l.freeHandles[last], l.freeHandles[:last]
		l.conns[c.watcher.Handle] = c
	} else {
		c.watcher.Handle, l.conns = len(l.conns), append(l.conns, c)
	}
	return c
}

// GetConnStats describes c.
func (l *Layer) GetConnStats(c *Conn) ConnStats {
	stats := c.stats
	stats.Paused, stats.Outstanding = c.input.Len() > 0, c.queue.Len()
	if stats.Traffic.Sent > 0 {
		stats.LastReply = l.started.Add(c.sentAt)
	}
	return stats
}

// ResetTraffic resets ConnStats.Traffic.
func (c *Conn) ResetTraffic() { c.stats.Traffic = metrics.Traffic{} }

// refreshCaller follows a change of session or of identities.
func (c *Conn) refreshCaller() {
	c.watcher.Identities = c.credentials.Identities()
	c.caller = replica.NewCaller(&c.watcher.Caller)
}

// closeAfterOutput ends a connection once the client has been sent what it has
// been answered. Its session lives on, and so do its writes.
func (l *Layer) closeAfterOutput(c *Conn) {
	if c.streams.Len() == 0 {
		l.close(c, CloseAfterOutput)
	} else if c.phase < flushing {
		l.detach(c)
		c.phase, c.leaseStart = flushing, l.now
		l.schedule(c)
	}
}

// closeNow is closeAfterOutput without the output of streams, and all behind them.
func (l *Layer) closeNow(c *Conn) { l.close(c, CloseAfterOutput) }

// abort ends a connection whose client must hear of it at once, and so cannot be
// left to read through a backlog first.
func (l *Layer) abort(c *Conn) {
	if l.isWaitingForClient(c) {
		l.close(c, CloseWithReset)
	} else {
		l.closeNow(c)
	}
}

func (l *Layer) refuse(c *Conn, reason metrics.Refusal) {
	l.countRefusal(c, reason)
	l.abort(c)
}

func (l *Layer) countRefusal(c *Conn, reason metrics.Refusal) {
	l.output.Refusals = append(l.output.Refusals, Refusal{Conn: c, Reason: reason})
}

// detach stops all that would give c more output.
func (l *Layer) detach(c *Conn) {
	l.state.RemoveWatches(&c.watcher)
	for c.input.Len() > 0 {
		l.consumeInput(c, nil)
	}
	c.queue, c.bodies = fifo.Queue[request]{}, bytes.Buffer{}
	if l.bySession[c.watcher.Session] == c {
		delete(l.bySession, c.watcher.Session)
	}
}

func (l *Layer) close(c *Conn, mode CloseMode) {
	if c.phase == closed {
		return
	}
	l.detach(c)
	l.discardStreams(c)
	c.phase = closed
	l.output.Sends = append(l.output.Sends, Send{Conn: c, Buffer: c.out, Close: mode})
	c.out, l.unreadBytes = nil, l.unreadBytes-c.chargedBytes
	l.conns[c.watcher.Handle], l.freeHandles = nil, append(l.freeHandles, c.watcher.Handle)
}
