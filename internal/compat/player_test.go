package compat

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"zabd/bench/client"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

// A step is what one party does while all the others wait, so that both
// servers see one order of requests.
type step struct {
	party     int
	handshake handshake
	requests  []client.Request // Sent in one write.
	hangsUp   bool             // The server must close the connection after the last reply.
	unordered bool             // The events come from a session's close, in no set order.
}

type handshake int

const (
	keepConnection handshake = iota
	openSession
	resumeSession
)

// A record is all that one server sent during a step.
type record struct {
	session         int64
	frames          []client.Frame
	fromMs, untilMs int64
}

// sessionTimeout is so long that an idle party needs no pings.
const sessionTimeout = 10 * time.Minute

var idleOptions = client.Options{Timeout: sessionTimeout, Patience: testenv.Patience, NoPings: true}

// A player holds the parties' connections to one server.
type player struct {
	address    string
	conns      [parties]*client.Conn
	transcript *transcript
	leader     *client.Conn // Nil for a standalone.
}

func (p *player) close() {
	for _, conn := range p.conns {
		if conn != nil {
			conn.Close()
		}
	}
}

func (p *player) play(ctx context.Context, s step) (record, error) {
	r := record{fromMs: time.Now().UnixMilli()}
	if s.handshake != keepConnection {
		if err := p.reconnect(ctx, s); err != nil {
			return r, err
		}
	}
	conn := p.conns[s.party]
	r.session = conn.Session().ID
	for _, request := range s.requests {
		conn.Send(p.localize(request))
	}
	if err := conn.Flush(); err != nil {
		return r, err
	}
	for replies := 0; replies < len(s.requests); {
		frame, err := conn.Next()
		if err != nil {
			return r, fmt.Errorf("no reply to %s: %w", describe(s.requests[replies]), err)
		}
		frame.Body = bytes.Clone(frame.Body)
		r.frames = append(r.frames, frame)
		if !frame.IsEvent() {
			replies++
		}
	}
	r.untilMs = time.Now().UnixMilli()
	if p.leader != nil {
		if err := awaitApplied(p.leader, conn.Session().LastZxid); err != nil {
			return r, err
		}
	}
	if s.hangsUp {
		return r, awaitHangUp(conn)
	}
	return r, nil
}

// reconnect leaves it to the server to end the party's old connection.
func (p *player) reconnect(ctx context.Context, s step) error {
	old := p.conns[s.party]
	options := idleOptions
	if s.handshake == resumeSession {
		options.Resume = old.Session()
	}
	conn, err := client.Dial(ctx, p.address, options)
	if err != nil {
		return err
	}
	p.conns[s.party] = conn
	if old == nil {
		return nil
	}
	defer old.Close()
	return awaitHangUp(old)
}

// localize fills in the one field that differs between the servers' requests.
// In the script, the zxid of a setWatches is a number of transactions ago.
func (p *player) localize(r client.Request) client.Request {
	if !restoresWatches(r.Op) {
		return r
	}
	d := wire.NewDecoder(r.Body)
	if ago := d.Int64(); !d.Failed() {
		r.Body = append(wire.AppendInt64(nil, p.transcript.zxidAgo(int(ago))), d.Rest()...)
	}
	return r
}

func restoresWatches(op wire.Op) bool { return op == wire.OpSetWatches || op == wire.OpSetWatches2 }

func describe(r client.Request) string {
	if r.Body != nil {
		return fmt.Sprintf("%v body=%.200q", r.Op, r.Body)
	}
	text := fmt.Sprintf("%v %q", r.Op, r.Path)
	switch r.Op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		text += fmt.Sprintf(" bytes=%d acl=%v flags=%d ttl=%d", len(r.Data), r.ACL, r.Mode, r.TTLMs)
	case wire.OpSetData:
		text += fmt.Sprintf(" data=%.70q bytes=%d version=%d", r.Data, len(r.Data), r.Version)
	case wire.OpDelete, wire.OpCheck, wire.OpSetACL:
		text += fmt.Sprintf(" acl=%v version=%d", r.ACL, r.Version)
	case wire.OpAddWatch, wire.OpCheckWatches, wire.OpRemoveWatches:
		text += fmt.Sprintf(" mode=%d", r.Mode)
	}
	if r.Watch {
		text += " watch"
	}
	for _, item := range r.Items {
		text += " {" + describe(item) + "}"
	}
	return text
}
