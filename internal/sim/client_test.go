package sim

import (
	"fmt"
	"slices"

	"zabd/fsm"
	"zabd/internal/session"
	"zabd/netio"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

const (
	sessionTimeout = 8 * silenceTicks * tick
	// runsPerClientMax is how much unreleased input stops the reading of a socket.
	runsPerClientMax = 2
)

// client is a connection to the session layer, and the application behind it. It
// may pipeline, and it pings every tick.
type client struct {
	node *node
	conn *session.Conn // nil once the server has closed it

	session  int64
	password []byte
	pending  []*write // sent, and not yet answered
	lastXid  int32
	lastZxid batch.Zxid
	// nextEvent is the index in checker.events that a watching client expects, or -1.
	nextEvent int
	watches   bool
	isSilent  bool // it sends no pings

	unsent   []byte
	runCount int

	// readBytesPerTick is 0 for a client that reads all output at once.
	readBytesPerTick int
	unread, received []byte // in the socket; and the start of a frame
	readBytes        int64
	reportedBytes    int64
	polledBytes      int64
}

// write is a request of any kind, and what became of it.
type write struct {
	xid  int32
	op   wire.Op
	tag  string     // the data of a write, which no other has
	goal batch.Zxid // what a sync must show
	zxid batch.Zxid
	code wire.Code
}

func (r *write) answered() bool { return r.zxid != 0 }

func (r *write) String() string { return fmt.Sprintf("%v %q", r.op, r.tag) }

// superUser is the credentials of every client.
type superUser struct{}

var superIdentities = []fsm.Identity{{Scheme: "super"}}

func (superUser) Identities() []fsm.Identity      { return superIdentities }
func (superUser) Admitted() bool                  { return true }
func (superUser) Authenticate([]byte) wire.Code   { return wire.OK }
func (superUser) SASL([]byte) ([]byte, wire.Code) { return nil, wire.OK }

// connect opens a session, or moves that of previous here.
func (n *node) connect(previous *client) *write {
	n.sessions.SetTime(n.w.now())
	r := &write{op: wire.OpCreateSession}
	c := &client{node: n, conn: n.sessions.Open(superUser{}), pending: []*write{r}, nextEvent: -1}
	request := wire.ConnectRequest{TimeoutMs: int32(sessionTimeout.Milliseconds())}
	if previous != nil {
		request.Session, request.Password, request.LastZxidSeen = previous.session, previous.password, int64(previous.lastZxid)
		c.lastZxid = previous.lastZxid
	}
	n.connections, c.unsent = append(n.connections, c), request.AppendFrame(nil)
	c.transmit()
	return r
}

func (n *node) submit(c *client, op wire.Op, tag string, body []byte) *write {
	c.lastXid++
	r := &write{xid: c.lastXid, op: op, tag: tag, goal: n.w.check.applied}
	out, start := wire.BeginRequest(c.unsent, r.xid, op)
	c.pending, c.unsent = append(c.pending, r), wire.EndFrame(append(out, body...), start)
	c.transmit()
	return r
}

// transmit is the server's read of the socket.
func (c *client) transmit() {
	if n := c.node; c.conn != nil && len(c.unsent) > 0 && c.runCount < runsPerClientMax {
		n.sessions.SetTime(n.w.now())
		n.inputOwners[&c.unsent[0]] = c
		n.sessions.Receive(c.conn, session.Input{Run: netio.Run{Frames: c.unsent}, Validated: c.lastXid%2 == 0})
		c.unsent, c.runCount, n.roundOwed = nil, c.runCount+1, true
	}
}

func (n *node) tickClients() {
	for _, c := range slices.Clone(n.connections) {
		if c.session != 0 && len(c.unsent) == 0 && !c.isSilent {
			c.unsent = wire.EndFrame(wire.BeginRequest(nil, wire.XidPing, wire.OpPing))
			c.transmit()
		}
		c.read(c.readBytesPerTick)
	}
	n.sessions.Tick()
	n.tickedAt = n.w.ticks
}

func (n *node) findClient(conn *session.Conn) *client {
	return n.connections[slices.IndexFunc(n.connections, func(c *client) bool { return c.conn == conn })]
}

// deliverOutput carries out the session layer's output.
func (n *node) deliverOutput() {
	out := n.sessions.TakeOutput()
	n.roundOwed = n.roundOwed || out.Busy
	var stalled []*client
	for _, conn := range out.Stalled {
		stalled = append(stalled, n.findClient(conn))
	}
	for _, run := range out.Released {
		n.inputOwners[&run.Frames[0]].runCount--
		delete(n.inputOwners, &run.Frames[0])
	}
	for _, send := range out.Sends {
		c := n.findClient(send.Conn)
		if send.Buffer != nil {
			c.unread = append(c.unread, send.Buffer.Bytes...)
			send.Buffer.Release()
		}
		if send.Close != session.KeepOpen {
			c.handleClose(send.Close)
		}
	}
	for _, c := range stalled {
		if c.conn != nil && c.readBytes != c.polledBytes {
			c.polledBytes, n.roundOwed = c.readBytes, true
			n.sessions.HandleActivity(c.conn)
		}
	}
	for _, c := range n.connections {
		if c.readBytesPerTick == 0 {
			c.read(len(c.unread))
		}
		c.transmit()
	}
	n.w.check.backlogs(n)
}

func (c *client) handleClose(mode session.CloseMode) {
	n := c.node
	if c.conn = nil; mode == session.CloseAfterOutput {
		c.read(len(c.unread))
	}
	isClosed := func(other *client) bool { return other == c }
	n.connections, n.clients = slices.DeleteFunc(n.connections, isClosed), slices.DeleteFunc(n.clients, isClosed)
}

func (c *client) reportDrained() {
	c.node.sessions.Drained(c.conn, c.readBytes)
	c.reportedBytes, c.node.roundOwed = c.readBytes, true
}

func (c *client) read(bytesMax int) {
	count := min(bytesMax, len(c.unread))
	c.received, c.unread, c.readBytes = append(c.received, c.unread[:count]...), c.unread[count:], c.readBytes+int64(count)
	for {
		d := wire.NewDecoder(c.received)
		frame := d.Buffer()
		if d.Failed() {
			break
		}
		c.received = d.Rest()
		c.handleFrame(wire.NewDecoder(frame))
	}
	if c.conn != nil && c.readBytes-c.reportedBytes >= int64(c.node.w.backlogBytes/16) {
		c.reportDrained()
	}
}

func (c *client) handleFrame(d wire.Decoder) {
	n, check := c.node, &c.node.w.check
	if c.session == 0 {
		r, response := c.pending[0], d.ConnectResponse()
		c.session, c.password, c.pending = response.Session, slices.Clone(response.Password), nil
		if r.zxid = n.replica.State().Zxid(); c.session == 0 {
			r.code = wire.SessionExpired
		} else {
			n.clients = append(n.clients, c)
		}
		return
	}
	xid, zxid, code := d.Int32(), batch.Zxid(d.Int64()), wire.Code(d.Int32())
	switch xid {
	case wire.XidEvent:
		_, _ = d.Int32(), d.Int32() // The type and the state.
		check.notified(c, watchEvent{zxid, d.Text()})
	case wire.XidPing:
		check.replied(c, zxid)
	default:
		n.w.require(len(c.pending) > 0 && c.pending[0].xid == xid, "replies are in order: session %#x got reply %d", c.session, xid)
		r := c.pending[0]
		r.zxid, r.code, c.pending = zxid, code, c.pending[1:]
		check.answered(c, r, &d)
	}
}

// countPending counts the requests that n has yet to answer or to apply.
func (n *node) countPending() int {
	count := n.sessions.CountInFlightWrites()
	for _, c := range n.connections {
		count += len(c.pending)
	}
	return count
}
