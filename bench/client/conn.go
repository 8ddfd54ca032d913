// Package client is a small ZooKeeper client that hides nothing: a Conn is one
// connection, it never reconnects or retries, and it shows every frame.
//
// Call sends one request and waits for its reply. To pipeline, Send many, Flush
// once, and take replies and watch events from Next in the order of arrival.
// That path allocates nothing and makes one write and one read for each burst.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"zabd/netio/wire"
)

const (
	frameBytesMax  = 256 << 20
	bufferBytesMin = 1 << 10 // small, as there may be tens of thousands of sessions
	burstBytesMax  = 1 << 20 // a buffer that reads fill up doubles, up to this
	timeoutDefault = 30 * time.Second
)

// Session is what it takes to resume a session on another connection.
type Session struct {
	ID       int64
	Password []byte
	LastZxid int64 // the highest seen; a server that is behind it refuses the connection
}

// Options are the settings of a connection. The zero value opens a new session.
type Options struct {
	Timeout  time.Duration // the session timeout to ask for; 30 s if zero
	Patience time.Duration // how long a server may stay silent, or not read; Timeout if zero
	Resume   Session
	Digest   string // "user:password", to authenticate with
	TLS      *tls.Config
	ReadOnly bool // accept a server that has no quorum
	NoPings  bool // send none, and show the replies to the caller's own
	// TruncateBytes, if not zero, lets a frame have any length: of a longer frame,
	// only that many leading bytes are valid.
	TruncateBytes int
}

// Conn is one connection with a session. One goroutine may Send and Flush while
// another reads; Call does both. Close may be called from anywhere.
type Conn struct {
	conn     net.Conn
	patience time.Duration
	noPings  bool
	greeting wire.ConnectResponse

	out     []byte
	xid     int32
	writing sync.Mutex // keeps a ping out of the middle of a burst

	in            []byte
	start, end    int // in[start:end] is read but not yet handed out
	truncateBytes int
	lastZxid      int64
	events        []Event
}

// Dial connects to one server and opens or resumes a session. The error is
// wire.SessionExpired if the server does not know the session to resume.
func Dial(ctx context.Context, address string, o Options) (*Conn, error) {
	o.Timeout = cmp.Or(o.Timeout, timeoutDefault)
	c := &Conn{patience: cmp.Or(o.Patience, o.Timeout), noPings: o.NoPings, lastZxid: o.Resume.LastZxid, truncateBytes: o.TruncateBytes}
	c.in = make([]byte, bufferBytesMin)
	dialer := &net.Dialer{Timeout: c.patience, KeepAlive: -1}
	var err error
	if o.TLS != nil {
		c.conn, err = (&tls.Dialer{NetDialer: dialer, Config: o.TLS}).DialContext(ctx, "tcp", address)
	} else {
		c.conn, err = dialer.DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, c.Close)()
	if err := c.handshake(o); err != nil {
		c.Close()
		return nil, fmt.Errorf("handshake with %s: %w", address, cmp.Or(ctx.Err(), err))
	}
	if !o.NoPings {
		time.AfterFunc(c.Timeout()/4, c.ping)
	}
	return c, nil
}

func (c *Conn) handshake(o Options) error {
	hello := wire.ConnectRequest{
		LastZxidSeen: o.Resume.LastZxid, TimeoutMs: int32(o.Timeout.Milliseconds()),
		Session: o.Resume.ID, Password: o.Resume.Password,
		ReadOnly: wire.ReadOnlyFlag{Present: true, Set: o.ReadOnly},
	}
	if hello.Password == nil {
		hello.Password = make([]byte, wire.PasswordBytes)
	}
	if err := c.write(hello.AppendFrame(nil)); err != nil {
		return err
	}
	frame, err := c.readFrame(time.Time{})
	if err != nil {
		return err
	}
	d := wire.NewDecoder(bytes.Clone(frame))
	switch c.greeting = d.ConnectResponse(); {
	case d.Failed():
		return errors.New("malformed reply")
	case c.greeting.TimeoutMs <= 0:
		return wire.SessionExpired
	case o.Digest != "":
		_, err = c.Call(Auth("digest", []byte(o.Digest)))
	}
	return err
}

// Session is the connection's session, as of the last frame read.
func (c *Conn) Session() Session {
	return Session{ID: c.greeting.Session, Password: c.greeting.Password, LastZxid: c.lastZxid}
}

// Timeout is the session timeout that the server granted.
func (c *Conn) Timeout() time.Duration { return time.Duration(c.greeting.TimeoutMs) * time.Millisecond }

// ReadOnly reports whether the server said that it has no quorum.
func (c *Conn) ReadOnly() bool { return c.greeting.ReadOnly.Set }

// Close drops the connection. The session lives on until it times out.
func (c *Conn) Close() { c.conn.Close() }

// CloseSession ends the session and then drops the connection.
func (c *Conn) CloseSession() error {
	defer c.Close()
	_, err := c.Call(CloseSession())
	return err
}

var pingFrame = wire.EndFrame(wire.BeginRequest(nil, wire.XidPing, wire.OpPing))

// ping repeats until a write fails, which it does after Close.
func (c *Conn) ping() {
	if c.write(pingFrame) == nil {
		time.AfterFunc(c.Timeout()/4, c.ping)
	}
}

// Send queues a request for the next Flush, and returns the xid of its reply.
func (c *Conn) Send(r Request) (xid int32) {
	switch r.Op {
	case wire.OpPing:
		xid = wire.XidPing
	case wire.OpAuth:
		xid = wire.XidAuth
	default:
		c.xid = c.xid&(1<<30-1) + 1 // Negative xids have fixed meanings.
		xid = c.xid
	}
	out, start := wire.BeginRequest(c.out, xid, r.Op)
	c.out = wire.EndFrame(r.AppendBody(out), start)
	return xid
}

// Flush writes all that Send has queued.
func (c *Conn) Flush() error {
	if len(c.out) == 0 {
		return nil
	}
	err := c.write(c.out)
	c.out = c.out[:0]
	return err
}

func (c *Conn) write(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.conn.SetWriteDeadline(time.Now().Add(c.patience)); err != nil {
		return err
	}
	if _, err := c.conn.Write(frames); err != nil {
		c.Close() // Part of a frame may be out.
		return err
	}
	return nil
}

// Next waits for the next reply or event. It fails once the server has been
// silent for Options.Patience; replies to pings count as a sign of life.
func (c *Conn) Next() (Frame, error) { return c.NextBefore(time.Time{}) }

// NextBefore is Next with a deadline in place of Options.Patience. When that
// passes, the error is os.ErrDeadlineExceeded and the connection is still good.
func (c *Conn) NextBefore(deadline time.Time) (Frame, error) {
	for {
		frame, err := c.readFrame(deadline)
		if err != nil {
			return Frame{}, err
		}
		d := wire.NewDecoder(frame)
		f := Frame{Xid: d.Int32(), Zxid: d.Int64(), Code: wire.Code(d.Int32()), Body: d.Rest()}
		if d.Failed() {
			return Frame{}, fmt.Errorf("a frame of %d bytes is too short for a reply", len(frame))
		}
		if f.Xid == wire.XidPing && !c.noPings {
			continue
		}
		// An event's zxid is left out: more events of that zxid may follow.
		if !f.IsEvent() {
			c.lastZxid = max(c.lastZxid, f.Zxid)
		}
		return f, nil
	}
}

// Buffered reports whether Next has a frame at hand, and so will not wait.
func (c *Conn) Buffered() bool {
	for c.end-c.start >= c.frameBytes() {
		d := wire.NewDecoder(c.in[c.start+wire.LengthBytes : c.start+c.frameBytes()])
		if c.noPings || d.Int32() != wire.XidPing {
			return true
		}
		c.start += c.frameBytes()
	}
	return false
}

// frameBytes is how much the next frame needs, as far as is known yet.
func (c *Conn) frameBytes() int {
	if c.end-c.start < wire.LengthBytes {
		return wire.LengthBytes
	}
	return wire.LengthBytes + int(binary.BigEndian.Uint32(c.in[c.start:]))
}

func (c *Conn) readFrame(deadline time.Time) ([]byte, error) {
	for c.end-c.start < c.frameBytes() {
		if err := c.fill(deadline); err != nil {
			return nil, err
		}
	}
	frame, _ := wire.CutFrame(c.in[c.start:c.end])
	c.start += wire.LengthBytes + len(frame)
	return frame, nil
}

// fill makes one read. The buffer grows only as bytes really arrive.
func (c *Conn) fill(deadline time.Time) error {
	if c.truncateBytes > 0 {
		c.truncateFrame()
	} else if c.frameBytes() > frameBytesMax {
		return fmt.Errorf("the server announced a frame of %d bytes: is it a ZooKeeper client port?", c.frameBytes())
	}
	unread := c.in[c.start:c.end]
	if c.end == len(c.in) && len(c.in) < max(burstBytesMax, c.frameBytes()) {
		c.in = make([]byte, 2*len(c.in))
		c.start, c.end = 0, copy(c.in, unread)
	} else if c.start > 0 {
		c.start, c.end = 0, copy(c.in, unread)
	}
	if deadline.IsZero() {
		deadline = time.Now().Add(c.patience)
	}
	if err := c.conn.SetReadDeadline(deadline); err != nil {
		return err
	}
	n, err := c.conn.Read(c.in[c.end:])
	if c.end += n; n > 0 {
		return nil // TLS may give the last bytes and io.EOF together.
	}
	return err
}

// truncateFrame drops what the incomplete frame has past truncateBytes, and
// reduces its length prefix by as much.
func (c *Conn) truncateFrame() {
	if excess := c.end - c.start - wire.LengthBytes - c.truncateBytes; excess > 0 {
		binary.BigEndian.PutUint32(c.in[c.start:], uint32(c.frameBytes()-wire.LengthBytes-excess))
		c.end -= excess
	}
}

// Call sends a request and waits for its reply, with no other reply pending.
// A refusal comes back as a wire.Code, beside the reply (see Reply.Err). Any
// other error leaves the outcome unknown and the connection closed. Events that
// arrive first are kept for Events and NextEvent.
func (c *Conn) Call(r Request) (Reply, error) {
	reply, err := c.exchange(r)
	if err != nil {
		c.Close()
		return reply, err
	}
	return reply, reply.Err()
}

// CallAll pipelines count requests in bursts, with no other reply pending and no
// watch set. It stops after the first burst in which a request fails, and returns
// that request's wire.Code.
func (c *Conn) CallAll(count int, getRequest func(index int) Request) error {
	const burstCountMax = 2000
	var failure error
	for sent, answered := 0, 0; sent < count && failure == nil; {
		for ; sent < min(answered+burstCountMax, count) && len(c.out) < 4*burstBytesMax; sent++ {
			c.Send(getRequest(sent))
		}
		if err := c.Flush(); err != nil {
			return err
		}
		for ; answered < sent; answered++ {
			frame, err := c.Next()
			if err != nil {
				return fmt.Errorf("request %d: %w", answered, err)
			}
			if frame.Code != wire.OK && failure == nil {
				failure = fmt.Errorf("request %d: %w", answered, frame.Code)
			}
		}
	}
	return failure
}

func (c *Conn) exchange(r Request) (Reply, error) {
	xid := c.Send(r)
	if err := c.Flush(); err != nil {
		return Reply{}, err
	}
	for {
		switch f, err := c.Next(); {
		case err != nil:
			return Reply{}, err
		case f.IsEvent():
			c.events = append(c.events, f.Event())
		case f.Xid != xid:
			return Reply{}, fmt.Errorf("got a reply with xid %d, want %d", f.Xid, xid)
		default:
			return f.Reply(r.Op)
		}
	}
}

// Events hands over the events that Call has kept.
func (c *Conn) Events() []Event {
	events := c.events
	c.events = nil
	return events
}

// ErrNoEvent is the error of a NextEvent that waited in vain.
var ErrNoEvent = errors.New("no watch event arrived in time")

// NextEvent returns the oldest event that Call has kept, or else waits for
// one, with no reply pending.
func (c *Conn) NextEvent(wait time.Duration) (Event, error) {
	if len(c.events) > 0 {
		event := c.events[0]
		c.events = c.events[1:]
		return event, nil
	}
	switch f, err := c.NextBefore(time.Now().Add(wait)); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Event{}, ErrNoEvent
	case err != nil:
		return Event{}, err
	case !f.IsEvent():
		return Event{}, fmt.Errorf("got a reply with xid %d, want an event", f.Xid)
	default:
		return f.Event(), nil
	}
}
