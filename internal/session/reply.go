package session

import (
	"fmt"

	"zabd/fsm"
	"zabd/netio/wire"
)

// forcedReplyFactor times Config.BacklogBytes bounds the replies that are built in
// one step. Estimates keep them below BacklogBytes, unless other clients' writes
// enlarge the znodes while the reads wait.
const forcedReplyFactor = 16

// enqueue answers a request that is not a write, at once if it is its turn.
func (l *Layer) enqueue(c *Conn, r *request, body []byte) {
	if c.queue.Len() == 0 && r.kind != syncRequest {
		l.answer(c, r, body)
		return
	}
	r.bodyBytes = int32(len(body))
	if r.kind == readRequest {
		// It may read what a write ahead of it has yet to store.
		r.replyBytes = int32(min(max(l.state.ReadCost(&c.watcher, r.op, body), c.largestWriteBytes), l.config.BacklogBytes))
		c.queuedReplyBytes += int(r.replyBytes)
	}
	c.bodies.Write(body)
	if c.queue.Push(*r); c.queue.Len() == 1 {
		l.awaitSync(c)
	}
}

func (l *Layer) awaitSync(c *Conn) {
	if !c.syncing {
		c.syncing, l.syncing = true, append(l.syncing, c)
	}
}

func (l *Layer) resumeSyncs() {
	if synced := l.replica.Synced(); synced != l.synced {
		l.synced = synced
		for _, c := range l.syncing {
			c.syncing = false
			l.schedule(c)
		}
		clear(l.syncing)
		l.syncing = l.syncing[:0]
	}
}

// answerQueued answers the requests ahead of the connection's next write, until
// one has to wait. It reports false if it stopped at workLimit instead.
func (l *Layer) answerQueued(c *Conn, workLimit int64) (finished bool) {
	for c.queue.Len() > 0 {
		switch next := c.queue.Front(); {
		case next.kind == writeRequest || l.isCongested(c):
			return true
		case next.kind == syncRequest && next.token > l.synced:
			l.awaitSync(c)
			return true
		case l.getWork() >= workLimit || next.replyBytes > bulkQuantum && !c.isBulk:
			return false
		}
		l.answerNext(c)
	}
	return true
}

// answerUntilWrite answers all requests ahead of the write that is about to be
// applied, since they must not see it. They cannot wait for the client to read;
// handleWrite has bounded their size. Nor need a sync wait: the write was proposed
// after the sync arrived, so its commit is the quorum round that the sync needs.
func (l *Layer) answerUntilWrite(c *Conn) {
	bytesMax := c.replyBytes + forcedReplyFactor*l.config.BacklogBytes
	for c.queue.Len() > 0 && c.queue.Front().kind != writeRequest {
		if c.replyBytes > bytesMax {
			l.resetForUnreadOutput(c)
			return
		}
		l.answerNext(c)
	}
}

// prefetchQueued tells the state of the next reads in c's queue, and returns how
// many that are not writes that covered.
func (l *Layer) prefetchQueued(c *Conn) (count int) {
	bodies, queue := c.bodies.Bytes(), c.queue.Items()
	for _, r := range queue[:min(len(queue), 2*fsm.Lookahead)] {
		if r.kind == readRequest {
			l.state.Expect(r.op, bodies[:r.bodyBytes])
		}
		if r.kind != writeRequest {
			bodies, count = bodies[r.bodyBytes:], count+1
		}
	}
	l.state.Warm()
	return count
}

func (l *Layer) answerNext(c *Conn) {
	if c.prefetchedCount == 0 {
		c.prefetchedCount = l.prefetchQueued(c)
	}
	c.prefetchedCount--
	r := c.queue.Pop()
	c.queuedReplyBytes -= int(r.replyBytes)
	l.answer(c, &r, c.bodies.Next(int(r.bodyBytes)))
}

func (l *Layer) answer(c *Conn, r *request, body []byte) {
	zxid := int64(l.state.Zxid())
	switch r.kind {
	case readRequest:
		l.answerRead(c, r, body)
	case pingRequest:
		r.xid = wire.XidPing
		l.appendReply(c, r, zxid, wire.OK, nil)
	case syncRequest:
		l.appendReply(c, r, zxid, wire.OK, body)
	case refusedRequest:
		if r.code == wire.Unimplemented {
			zxid = -1
		}
		l.appendReply(c, r, zxid, r.code, nil)
	default:
		panic(fmt.Sprintf("request xid=%d op=%v of kind %d cannot be answered locally", r.xid, r.op, r.kind))
	}
	if c.phase == leaving && c.queue.Len() == 0 {
		l.closeAfterOutput(c)
	}
}

func (l *Layer) answerRead(c *Conn, r *request, body []byte) {
	out, zxid := l.getOutput(c), int64(l.state.Zxid())
	before := len(out.Bytes)
	var stream outputStream
	var code wire.Code
	if r.op == wire.OpSetWatches || r.op == wire.OpSetWatches2 {
		if out.Bytes, stream.restore, code = l.state.RestoreWatches(out.Bytes, &c.watcher, r.op, body); stream.restore != nil {
			stream.source = stream.restore
		} else {
			out.Bytes = wire.AppendReply(out.Bytes, r.xid, zxid, code)
		}
	} else {
		out.Bytes, stream.frameStart = wire.BeginReply(out.Bytes, r.xid, zxid, wire.OK)
		switch out.Bytes, stream.listing, code = l.state.Read(out.Bytes, &c.watcher, r.op, body); {
		case code != wire.OK:
			out.Bytes = wire.AppendReply(out.Bytes[:before], r.xid, zxid, code)
		case stream.listing != nil:
			stream.source = stream.listing
		default:
			wire.EndFrame(out.Bytes, stream.frameStart)
		}
	}
	l.countReply(c, r, len(out.Bytes)-before)
	if stream.source != nil {
		stream.xid, stream.zxid, stream.isReply = r.xid, zxid, true
		l.pushStream(c, stream)
	}
}

func (l *Layer) appendReply(c *Conn, r *request, zxid int64, code wire.Code, body []byte) {
	out := l.getOutput(c)
	frame, start := wire.BeginReply(out.Bytes, r.xid, zxid, code)
	out.Bytes = wire.EndFrame(append(frame, body...), start)
	l.countReply(c, r, len(out.Bytes)-start)
}

func (l *Layer) countReply(c *Conn, r *request, bytes int) {
	c.replyBytes += bytes
	l.ownWork += int64(bytes)
	latency := l.now - r.arrivedAt
	l.traffic.Sent++
	l.traffic.Latency.Add(latency, 1)
	c.stats.Traffic.Sent++
	c.stats.Traffic.Latency.Add(latency, 1)
	c.stats.LastOp, c.stats.LastXid, c.stats.LastZxid = r.op, r.xid, l.state.Zxid()
}
