package session

import (
	"zabd/fsm"
	"zabd/internal/metrics"
	"zabd/netio/wire"
)

// What one connection may have waiting, besides the bytes of its writes.
const (
	queuedRequestsMax  = 8192
	queuedBodyBytesMax = 256 << 10
)

// ValidateWrites reports whether every write among frames is well formed. It needs
// no state, so the caller runs it beside the Layer, which then need not.
func ValidateWrites(frames []byte) bool {
	for len(frames) > 0 {
		var frame []byte
		frame, frames = wire.CutFrame(frames)
		d := wire.NewDecoder(frame)
		if _, op := d.Int32(), wire.Op(d.Int32()); op.Class() == wire.ClassWrite && fsm.CheckWrite(op, d.Rest()) != wire.OK {
			return false
		}
	}
	return true
}

// peekFrame returns the next frame of a connection that has input.
func (c *Conn) peekFrame() (frame, rest []byte) {
	if c.frames == nil {
		c.frames = c.input.Front().Run.Frames
	}
	return wire.CutFrame(c.frames)
}

func (l *Layer) consumeInput(c *Conn, rest []byte) {
	if c.frames = rest; len(rest) == 0 && c.input.Len() > 0 {
		c.frames = nil
		l.output.Released = append(l.output.Released, c.input.Pop().Run)
	}
}

func (l *Layer) countReceived(c *Conn) {
	l.traffic.Received++
	c.stats.Traffic.Received++
}

// readInput takes requests until one has to wait. It reports false if it stopped
// at workLimit instead.
func (l *Layer) readInput(c *Conn, workLimit int64) (finished bool) {
	for prefetchCount := 0; c.phase == serving && c.input.Len() > 0 && !l.isCongested(c); prefetchCount-- {
		frame, rest := c.peekFrame()
		d := wire.NewDecoder(frame)
		r := request{xid: d.Int32(), op: wire.Op(d.Int32()), arrivedAt: l.now}
		if l.getWork() >= workLimit || l.needsBulkQuantum(c, r.op, d.Rest()) {
			return false
		}
		if prefetchCount <= 0 && len(rest) > 0 {
			prefetchCount = l.prefetchReads(c.frames)
		}
		if d.Failed() {
			l.refuse(c, metrics.RefusedMalformedRequest)
		} else if !l.handleRequest(c, &r, d.Rest()) {
			l.output.PauseCount++
			break
		}
		l.ownWork += requestWork + int64(len(frame))
		l.countReceived(c)
		l.consumeInput(c, rest)
	}
	return true
}

// needsBulkQuantum reports whether a request is short, and yet may cost far more
// than the quantum of an interactive connection while others wait for theirs.
func (l *Layer) needsBulkQuantum(c *Conn, op wire.Op, body []byte) bool {
	return !c.isBulk && l.interactive.Len() > 0 && op.Class() == wire.ClassRead &&
		l.state.ReadCost(&c.watcher, op, body) > 4*interactiveQuantum
}

// prefetchReads tells the state of the reads among the next requests, and returns
// how many requests that covered.
func (l *Layer) prefetchReads(frames []byte) (count int) {
	for ; count < fsm.Lookahead && len(frames) > 0; count++ {
		var frame []byte
		frame, frames = wire.CutFrame(frames)
		d := wire.NewDecoder(frame)
		if _, op := d.Int32(), wire.Op(d.Int32()); op.Class() == wire.ClassRead {
			l.state.Expect(op, d.Rest())
		}
	}
	l.state.Warm()
	return count
}

// handleRequest takes one request, or reports that there is no room for it yet.
func (l *Layer) handleRequest(c *Conn, r *request, body []byte) bool {
	if c.queue.Len() >= queuedRequestsMax || c.bodies.Len() >= queuedBodyBytesMax {
		return false
	}
	class := r.op.Class()
	if class != wire.ClassAuth && !c.credentials.Admitted() {
		l.countRefusal(c, metrics.RefusedAuthentication)
		l.rejectAndClose(c, r, wire.SessionClosedRequireAuth)
		return true
	}
	switch class {
	case wire.ClassWrite:
		return l.handleWrite(c, r, body)
	case wire.ClassRead:
		r.kind = readRequest
		l.enqueue(c, r, body)
	case wire.ClassPing:
		r.kind = pingRequest
		l.enqueue(c, r, nil)
	case wire.ClassSync:
		l.handleSync(c, r, body)
	case wire.ClassAuth:
		l.authenticate(c, r, body)
	default:
		l.countRefusal(c, metrics.RefusedMalformedRequest)
		l.rejectAndClose(c, r, wire.Unimplemented)
	}
	return true
}

func (l *Layer) handleSync(c *Conn, r *request, body []byte) {
	d := wire.NewDecoder(body)
	path := d.Buffer()
	switch {
	case d.Failed():
		l.reject(c, r, wire.MarshallingError)
	case c.readOnly:
		l.reject(c, r, wire.NotReadOnly)
	default:
		r.kind, r.token = syncRequest, l.replica.Sync()
		l.enqueue(c, r, body[:wire.LengthBytes+len(path)])
	}
}

// authenticate answers at once, ahead of any queued request, as ZooKeeper does.
func (l *Layer) authenticate(c *Conn, r *request, body []byte) {
	var code wire.Code
	var reply []byte
	if r.op == wire.OpAuth {
		code = c.credentials.Authenticate(body)
	} else {
		var token []byte
		token, code = c.credentials.SASL(body)
		reply = wire.AppendBuffer(nil, token)
	}
	l.appendReply(c, r, 0, code, reply)
	c.refreshCaller()
	// Hashing the body and encoding all identities cost far more than a copy.
	l.ownWork += interactiveQuantum/4 + 16*int64(len(body)+c.caller.Bytes())
	if code != wire.OK {
		l.countRefusal(c, metrics.RefusedAuthentication)
		l.closeAfterOutput(c)
	}
}

// reject answers a request with code, in its turn.
func (l *Layer) reject(c *Conn, r *request, code wire.Code) {
	r.kind, r.code = refusedRequest, code
	l.enqueue(c, r, nil)
}

func (l *Layer) rejectAndClose(c *Conn, r *request, code wire.Code) {
	c.phase = leaving
	l.reject(c, r, code)
}
