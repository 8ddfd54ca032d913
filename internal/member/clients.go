package member

import (
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"zabd/internal/auth"
	"zabd/internal/session"
	"zabd/netio"
)

// flushGroupSize is how many sockets one goroutine writes to after an iteration.
const flushGroupSize = 64

// clients carries bytes between client sockets and the session layer.
type clients struct {
	m         *Member
	authority *auth.Authority

	// events never blocks a sender. A connection has at most two runs of input and
	// the progress reports of its backlog in it.
	mu     sync.Mutex
	events []clientEvent
	// awaitsDrain is session.Output.AwaitsDrain.
	awaitsDrain atomic.Bool

	// The loop owns the rest.
	layer       *session.Layer
	sockets     map[*session.Conn]*clientSocket
	spareEvents []clientEvent
	// hadBulkOutput says that the last iteration sent much. Readers must then leave
	// iterations to the loop, or they would serve requests in order of arrival.
	hadBulkOutput bool
}

// clientSocket is the I/O side of one connection.
type clientSocket struct {
	writer      *netio.Writer
	credentials *auth.Conn
	remote      netip.AddrPort
	secure      bool
	established time.Time
	conn        *session.Conn // set by the loop at the first event
}

// clientEvent is input, the progress of output, or else the end of the connection.
type clientEvent struct {
	socket       *clientSocket
	input        session.Input
	drainedBytes int64
}

func newClients(m *Member, authority *auth.Authority) *clients {
	cfg := m.config
	layer := session.New(session.Config{
		Tick: m.tick, SessionTimeoutMin: cfg.SessionTimeoutMin, SessionTimeoutMax: cfg.SessionTimeoutMax,
		LeaderWaitTimeout: max(3*time.Second, 2*cfg.SilenceTimeout), ReadOnlyMode: cfg.ReadOnlyMode,
		ConnectionInFlightBytes: cfg.Limits.ConnectionInFlightBytes, InFlightBytes: cfg.Limits.InFlightBytes,
		UnreadReplyBytes: cfg.Limits.UnreadReplyBytes, BacklogBytes: 16 * netio.ProgressBytes,
		IterationWork: session.DefaultIterationWork, ReadRandom: func(p []byte) { rand.Read(p) },
	}, m.replica, time.Now())
	return &clients{m: m, authority: authority, layer: layer, sockets: map[*session.Conn]*clientSocket{}}
}

// newSocket runs on the connection's own goroutine.
func (cs *clients) newSocket(conn net.Conn, remote netip.AddrPort) *clientSocket {
	s := &clientSocket{remote: remote, established: time.Now()}
	var handshake *tls.ConnectionState
	if secure, ok := conn.(*tls.Conn); ok {
		handshake, s.secure = new(secure.ConnectionState()), true
	}
	s.credentials = cs.authority.Accept(remote.Addr(), handshake)
	s.writer = netio.NewWriter(conn, func(totalBytes int64) {
		cs.post(clientEvent{socket: s, drainedBytes: totalBytes})
		if cs.awaitsDrain.Load() {
			signal(cs.m.wake)
		}
	})
	return s
}

// post queues an event, and reports false if the member has stopped.
func (cs *clients) post(e clientEvent) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.events = append(cs.events, e)
	return cs.m.ctx.Err() == nil
}

func (cs *clients) hasEvents() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.events) > 0
}

// gather passes the queued events to the session layer, in constant time each.
func (cs *clients) gather() {
	cs.mu.Lock()
	events := cs.events
	cs.events = cs.spareEvents
	cs.mu.Unlock()
	for _, e := range events {
		s := e.socket
		if s.conn == nil {
			s.conn = cs.layer.Open(s.credentials)
			cs.sockets[s.conn] = s
		}
		switch {
		case e.input.Run.Frames != nil:
			cs.layer.Receive(s.conn, e.input)
		case e.drainedBytes > 0:
			cs.layer.Drained(s.conn, e.drainedBytes)
		default:
			cs.layer.Disconnect(s.conn)
		}
	}
	clear(events)
	cs.spareEvents = events[:0]
}

// enqueueOutput carries out the session layer's output but for the socket writes.
// It appends to writers those that the caller must flush.
func (cs *clients) enqueueOutput(writers []*netio.Writer) (_ []*netio.Writer, busy bool) {
	m, out := cs.m, cs.layer.TakeOutput()
	cs.awaitsDrain.Store(out.AwaitsDrain)
	for _, run := range out.Released {
		run.Release()
	}
	for _, refusal := range out.Refusals {
		m.metrics.Refusals[refusal.Reason].Inc()
		m.logger.Debug("refused a client's connection or request", "client", cs.sockets[refusal.Conn].remote, "reason", refusal.Reason)
	}
	if out.PauseCount > 0 {
		m.metrics.Pauses.Add(float64(out.PauseCount))
	}
	for _, c := range out.Stalled {
		if cs.sockets[c].writer.PollActivity() {
			cs.layer.HandleActivity(c)
		}
	}
	sentBytes := 0
	for _, send := range out.Sends {
		writer := cs.sockets[send.Conn].writer
		if send.Buffer != nil {
			if sentBytes += len(send.Buffer.Bytes); writer.Enqueue(send.Buffer) {
				writers = append(writers, writer)
			}
		}
		switch send.Close {
		case session.KeepOpen:
			continue
		case session.CloseAfterOutput:
			writer.Close(session.LingerTimeout)
		case session.CloseWithReset:
			writer.Reset()
		}
		delete(cs.sockets, send.Conn)
	}
	cs.hadBulkOutput = sentBytes > netio.ProgressBytes
	clear(out.Sends)
	clear(out.Released)
	return writers, out.Busy
}

// flushSlots limits the goroutines that flush beside the loop. With more, output
// would queue in the scheduler, ahead of every other client's.
var flushSlots = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)-1))

// flushWriters makes the socket writes of an iteration, without the loop's lock.
// The caller's goroutine takes the groups that find no slot, and the last if inline is set.
func flushWriters(writers []*netio.Writer, inline bool) {
	for len(writers) > 0 {
		group := writers[:min(len(writers), flushGroupSize)]
		if writers = writers[len(group):]; inline && len(writers) == 0 || !tryFlushAsync(group) {
			flushGroup(group)
		}
	}
}

func tryFlushAsync(writers []*netio.Writer) bool {
	select {
	case flushSlots <- struct{}{}:
	default:
		return false
	}
	owned := slices.Clone(writers)
	go func() {
		flushGroup(owned)
		<-flushSlots
	}()
	return true
}

func flushGroup(writers []*netio.Writer) {
	for _, writer := range writers {
		writer.Flush()
	}
}

// closeAll ends every connection, once the loop has stopped.
func (cs *clients) closeAll() {
	cs.gather()
	cs.layer.CloseAll()
	writers, _ := cs.enqueueOutput(nil)
	flushWriters(writers, true)
}
