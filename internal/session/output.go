package session

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"zabd/fsm"
	"zabd/internal/metrics"
	"zabd/netio"
	"zabd/netio/wire"
)

// Output is the work that an iteration leaves. It is valid until the next call on
// the Layer other than HandleActivity.
type Output struct {
	// Sends are in order for each connection.
	Sends []Send
	// Released is input that the Layer has finished with.
	Released []netio.Run
	// Stalled connections wait for their clients to read. The caller calls HandleActivity
	// for each whose client has read or sent anything since it was last listed.
	Stalled  []*Conn
	Refusals []Refusal
	// PauseCount counts the requests that found no room.
	PauseCount int
	// AwaitsDrain says that some connection may be paused until Drained. Otherwise
	// that report can wait for the next iteration.
	AwaitsDrain bool
	// Busy asks for another iteration at once.
	Busy bool
}

// Send is output for a connection, its end, or both. Buffer now belongs to the caller.
type Send struct {
	Conn   *Conn
	Buffer *netio.Buffer
	Close  CloseMode
}

// CloseMode says whether and how a Send ends its connection.
type CloseMode uint8

// The ways to end a connection.
const (
	KeepOpen CloseMode = iota
	// CloseAfterOutput gives the client a few seconds to take the rest.
	CloseAfterOutput
	// CloseWithReset discards the rest.
	CloseWithReset
)

// Refusal is a request or a connection that a limit or a rule turned away.
type Refusal struct {
	Conn   *Conn
	Reason metrics.Refusal
}

// outputStream is output that is produced as the client takes it.
type outputStream struct {
	before []byte // the output that precedes it
	source fsm.Stream

	// The rest is for a stream that answers a request.
	isReply    bool
	xid        int32
	zxid       int64
	restore    *fsm.WatchRestore
	listing    *fsm.Listing // until its size is known
	frameStart int          // of the listing's reply, in before
}

// getOutput returns the buffer for more output, which leaves with this iteration
// unless a stream is ahead of it. Idle connections hold none.
func (l *Layer) getOutput(c *Conn) *netio.Buffer {
	if c.out == nil {
		c.out = netio.GetBuffer()
	}
	l.markDirty(c)
	return c.out
}

func (l *Layer) markDirty(c *Conn) {
	if !c.dirty {
		c.dirty, l.dirty = true, append(l.dirty, c)
	}
}

func (l *Layer) send(c *Conn, buffer *netio.Buffer) {
	if len(buffer.Bytes) == 0 {
		buffer.Release()
		return
	}
	c.sentBytes, c.sentAt = c.sentBytes+int64(len(buffer.Bytes)), l.now
	l.output.Sends = append(l.output.Sends, Send{Conn: c, Buffer: buffer})
}

// isCongested reports whether the connection's next request must wait for output
// to leave. Events do not count: a client that is behind on them is still heard.
func (l *Layer) isCongested(c *Conn) bool {
	return c.replyBytes >= l.config.BacklogBytes || c.readStreamCount > 0
}

// isWaitingForClient reports whether the socket holds enough to last a while.
// The caller reports Drained in much smaller steps.
func (l *Layer) isWaitingForClient(c *Conn) bool {
	return c.sentBytes-c.drainedBytes >= int64(l.config.BacklogBytes/4)
}

// HandleActivity reports that the client of a stalled connection is alive. Its
// pings may be stuck behind its requests.
func (l *Layer) HandleActivity(c *Conn) { l.touch(c) }

// Drained reports that the socket has taken totalBytes of the connection's output
// so far. The caller does so at least once for each sixteenth of
// Config.BacklogBytes. It is no sign of life: kernels buffer megabytes for a frozen client.
func (l *Layer) Drained(c *Conn, totalBytes int64) {
	if c.phase == closed || totalBytes < c.drainedBytes {
		return
	}
	wasPaused := l.awaitsDrain(c)
	c.replyBytes, c.drainedBytes = max(0, c.replyBytes-int(totalBytes-c.drainedBytes)), totalBytes
	l.chargeUnread(c)
	if wasPaused {
		l.schedule(c)
		l.markDirty(c)
	}
}

// awaitsDrainPeriod is how long Output.AwaitsDrain stays set. A client that takes
// longer to read anything does not notice one more tick.
const awaitsDrainPeriod = time.Second

func (l *Layer) awaitsDrain(c *Conn) bool { return l.isCongested(c) || c.streams.Len() > 0 }

func (l *Layer) pushStream(c *Conn, stream outputStream) {
	if c.out != nil {
		// A copy, so that a few bytes do not keep a large buffer.
		stream.before, c.out.Bytes = bytes.Clone(c.out.Bytes), c.out.Bytes[:0]
	}
	if stream.isReply {
		c.readStreamCount++
	}
	c.heldBytes += len(stream.before)
	c.streams.Push(stream)
	c.isBulk = true
	l.markDirty(c)
	l.schedule(c)
}

func (l *Layer) canAdvanceStreams(c *Conn) bool {
	return c.streams.Len() > 0 && !l.isWaitingForClient(c)
}

func (l *Layer) advanceStreams(c *Conn, workLimit int64) {
	for l.canAdvanceStreams(c) && l.getWork() < workLimit {
		stream := c.streams.Front()
		if stream.listing != nil && !stream.listing.Measure() {
			continue
		}
		buffer := netio.GetBuffer()
		done := l.appendStreamSlice(c, stream, buffer)
		l.ownWork += requestWork + int64(len(buffer.Bytes))
		l.send(c, buffer)
		l.markDirty(c)
		if done {
			l.popStream(c)
		}
	}
	if c.phase == flushing && c.streams.Len() == 0 {
		l.closeNow(c)
	}
}

func (l *Layer) appendStreamSlice(c *Conn, stream *outputStream, buffer *netio.Buffer) (done bool) {
	out, listing := append(buffer.Bytes, stream.before...), stream.listing
	c.heldBytes, stream.before, stream.listing = c.heldBytes-len(stream.before), nil, nil
	if listing != nil {
		frameBytes := len(out) - stream.frameStart - wire.LengthBytes + listing.PendingBytes()
		if frameBytes > math.MaxInt32 {
			buffer.Bytes = wire.AppendReply(out[:stream.frameStart], stream.xid, stream.zxid, wire.QuotaExceeded)
			return true
		}
		binary.BigEndian.PutUint32(out[stream.frameStart:], uint32(frameBytes))
	}
	start := len(out)
	if out, done = stream.source.Append(out); done && stream.restore != nil {
		out = wire.AppendReply(out, stream.xid, stream.zxid, stream.restore.Code)
	}
	if buffer.Bytes = out; stream.isReply {
		c.replyBytes += len(out) - start
	} else {
		l.countEvents(c, int64(wire.CountFrames(out[start:])))
	}
	return done
}

func (l *Layer) popStream(c *Conn) {
	stream := c.streams.Pop()
	stream.source.Close()
	c.heldBytes -= len(stream.before)
	if stream.isReply {
		c.readStreamCount--
	}
}

// discardStreams drops all output from the first stream on. A client that saw a
// later reply without the events before it would never ask for them again.
func (l *Layer) discardStreams(c *Conn) {
	if c.streams.Len() == 0 {
		return
	}
	first, out := c.streams.Front(), l.getOutput(c)
	if out.Bytes = append(out.Bytes[:0], first.before...); first.listing != nil {
		out.Bytes = out.Bytes[:first.frameStart]
	}
	for c.streams.Len() > 0 {
		l.popStream(c)
	}
}

func (l *Layer) chargeUnread(c *Conn) {
	if c.phase == closed {
		return
	}
	bytes := int(c.sentBytes-c.drainedBytes) + c.heldBytes
	if c.out != nil {
		bytes += len(c.out.Bytes)
	}
	bytes = max(0, bytes-l.config.BacklogBytes)
	l.unreadBytes, c.chargedBytes = l.unreadBytes+bytes-c.chargedBytes, bytes
}

func (l *Layer) isOverUnreadLimit() bool {
	return l.unreadBytes+l.state.StreamBytes() > l.config.UnreadReplyBytes
}

// limitUnread resets the connections that hold the most. Apply never waits for a
// client, so nothing else bounds the events that pile up for one.
func (l *Layer) limitUnread() {
	if !l.isOverUnreadLimit() {
		return
	}
	type holder struct {
		conn  *Conn
		bytes int
	}
	var holders []holder
	for c := range l.Connections() {
		bytes := c.chargedBytes
		for _, stream := range c.streams.Items() {
			bytes += stream.source.HeldBytes()
		}
		if bytes > 0 {
			holders = append(holders, holder{c, bytes})
		}
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for ; len(holders) > 0 && l.isOverUnreadLimit(); holders = holders[1:] {
		l.resetForUnreadOutput(holders[0].conn)
	}
}

func (l *Layer) resetForUnreadOutput(c *Conn) {
	l.touch(c) // Its session gets a full timeout in which to reconnect.
	l.countRefusal(c, metrics.RefusedUnreadReplies)
	l.close(c, CloseWithReset)
}

// TakeOutput ends an iteration.
func (l *Layer) TakeOutput() Output {
	for _, c := range l.dirty {
		if c.out != nil && c.streams.Len() == 0 {
			l.send(c, c.out)
			c.out = nil
		}
		if l.chargeUnread(c); l.awaitsDrain(c) {
			l.awaitsDrainUntil = l.now + awaitsDrainPeriod
		}
	}
	l.limitUnread()
	for _, c := range l.dirty {
		c.dirty = false
	}
	clear(l.dirty)
	l.dirty = l.dirty[:0]

	out, q := l.output, &l.writes
	out.AwaitsDrain = l.now < l.awaitsDrainUntil
	out.Busy = l.busy || l.interactive.Len()+l.bulk.Len() > 0 || len(q.throttled) > 0 && q.hasRoom()
	l.output = Output{Sends: out.Sends[:0], Released: out.Released[:0], Stalled: out.Stalled[:0], Refusals: out.Refusals[:0]}
	return out
}
