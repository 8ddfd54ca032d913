package session

import (
	"cmp"
	"slices"
	"time"

	"zabd/fsm"
	"zabd/internal/fifo"
	"zabd/internal/metrics"
	"zabd/netio/wire"
)

const (
	// writeOverheadBytes is what a write costs in the window besides its body.
	writeOverheadBytes = 64
	// smallWriteBytes is what a connection with no write in flight may submit
	// however full the window is.
	smallWriteBytes = 4 << 10
	// turnBytes is what a throttled connection may submit before the next one does.
	turnBytes = 64 << 10
)

// writeQueue is all writes that this member has submitted and not yet applied,
// and the connections that wait to submit more.
type writeQueue struct {
	inFlight fifo.Queue[inFlightWrite]
	bytes    int
	window   window
	// throttled is in descending order of tag. This is weighted fair queueing:
	// virtualBytes is what each would have submitted so far with an equal share.
	throttled    []throttledConn
	virtualBytes int64
	// turnBytes is what the throttled connection being served may still submit.
	turnBytes int
}

type throttledConn struct {
	conn *Conn
	// startTag and tag are the virtual times before and after its next write.
	startTag, tag int64
}

type inFlightWrite struct {
	conn        *Conn
	sequence    uint64
	bytes       int
	submittedAt time.Duration
}

func newWriteQueue(bytesMax int) writeQueue { return writeQueue{window: newWindow(bytesMax)} }

func (q *writeQueue) hasRoom() bool { return q.bytes < q.window.bytes }

// CountInFlightWrites counts the writes that are submitted and not yet applied.
func (l *Layer) CountInFlightWrites() int { return l.writes.inFlight.Len() }

// handleWrite submits a write, or reports that it has to wait.
func (l *Layer) handleWrite(c *Conn, r *request, body []byte) bool {
	switch {
	case c.readOnly && r.op == wire.OpCloseSession:
		l.rejectAndClose(c, r, wire.OK)
		return true
	case c.readOnly:
		l.reject(c, r, wire.NotReadOnly)
		return true
	case c.writeBytes >= l.config.ConnectionInFlightBytes || l.stopping || c.reconfig != nil:
		return false
	case c.queuedReplyBytes >= l.config.BacklogBytes:
		return false // Applying it would force those replies out at once.
	case !l.admitWrite(c, len(body)):
		return false
	case r.op == wire.OpCloseSession:
		c.phase, body = leaving, nil
	case !c.input.Front().Validated:
		if code := fsm.CheckWrite(r.op, body); code != wire.OK {
			l.countRefusal(c, metrics.RefusedMalformedRequest)
			l.reject(c, r, code)
			return true
		}
	}
	l.submit(c, r, body)
	return true
}

// admitWrite shares the window. Connections that find it full get equal bytes.
func (l *Layer) admitWrite(c *Conn, bodyBytes int) bool {
	q := &l.writes
	switch {
	case q.turnBytes > 0 && q.hasRoom():
		q.turnBytes -= bodyBytes + writeOverheadBytes
		c.finishTag += int64(bodyBytes + writeOverheadBytes)
		return true
	case len(q.throttled) == 0 && q.hasRoom(), c.writeBytes == 0 && bodyBytes <= smallWriteBytes:
		return true
	}
	q.window.wasFull = true
	if !c.throttled {
		c.throttled = true
		startTag := max(q.virtualBytes, c.finishTag)
		entry := throttledConn{conn: c, startTag: startTag, tag: startTag + int64(bodyBytes)}
		index, _ := slices.BinarySearchFunc(q.throttled, entry, func(a, b throttledConn) int { return cmp.Compare(b.tag, a.tag) })
		q.throttled = slices.Insert(q.throttled, index, entry)
	}
	return false
}

func (l *Layer) serveThrottled() {
	q := &l.writes
	for workLimit := l.getWork() + l.config.IterationWork; len(q.throttled) > 0 && q.hasRoom() && l.getWork() < workLimit; {
		count := len(q.throttled)
		entry, bytesBefore := q.throttled[count-1], q.bytes
		q.throttled = slices.Delete(q.throttled, count-1, count)
		c := entry.conn
		c.throttled, c.finishTag, q.turnBytes = false, entry.startTag, turnBytes
		l.ownWork += requestWork
		l.serve(c, bulkQuantum)
		q.virtualBytes += int64((q.bytes - bytesBefore) / count)
	}
	if q.turnBytes = 0; len(q.throttled) > 0 {
		// A newcomer must not start far behind the others.
		q.virtualBytes = max(q.virtualBytes, q.throttled[len(q.throttled)-1].startTag-int64(l.config.BacklogBytes))
	}
}

func (l *Layer) submit(c *Conn, r *request, body []byte) {
	if r.op == wire.OpReconfig {
		c.reconfig = &pendingReconfig{body: slices.Clone(body), deadline: l.now + l.config.LeaderWaitTimeout}
	}
	r.kind, r.token = writeRequest, l.submitToReplica(c, r.op, body)
	c.queue.Push(*r)
}

func (l *Layer) submitToReplica(c *Conn, op wire.Op, body []byte) (sequence uint64) {
	bytes := len(body) + writeOverheadBytes
	sequence = l.replica.Submit(c.caller, op, body)
	if c.writeBytes == 0 || len(body) > c.largestWriteBytes {
		c.largestWriteBytes = len(body)
	}
	c.writeBytes += bytes
	l.writes.bytes += bytes
	l.writes.inFlight.Push(inFlightWrite{conn: c, sequence: sequence, bytes: bytes, submittedAt: l.now})
	return sequence
}
