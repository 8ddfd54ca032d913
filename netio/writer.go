package netio

import (
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// ProgressBytes is the step in which a Writer reports what the socket has taken.
	ProgressBytes = 64 << 10
	// coalesceBytesMax is the size of the pieces that a backlog is kept in.
	coalesceBytesMax = 256 << 10
	pooledBytesMax   = 2 << 20
)

// Buffer is output on its way to a Writer.
type Buffer struct{ Bytes []byte }

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// GetBuffer returns an empty Buffer.
func GetBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Release ends the use of b.
func (b *Buffer) Release() {
	if cap(b.Bytes) <= pooledBytesMax {
		b.Bytes = b.Bytes[:0]
		buffers.Put(b)
	}
}

// Writer sends on a client's connection, and never blocks a caller. Enqueue fixes
// the order and makes no system call; Flush makes them, on any goroutine. What
// the socket does not take at once is sent by a goroutine that lives only as long
// as that backlog. A failed write resets the connection.
type Writer struct {
	conn       net.Conn
	socket     *socket // the direct path, which TLS lacks
	onProgress func(totalBytes int64)
	reset      chan struct{}
	resetOnce  sync.Once

	mu            sync.Mutex
	queue         []*Buffer
	flushing      bool // one goroutine has the duty to empty queue
	closed        bool
	writtenBytes  int64
	reportedBytes int64
	polled        socketState // at the last PollActivity
}

type socketState struct {
	acknowledgedBytes int64
	unreadInputBytes  int
	hasBacklog        bool
}

// NewWriter writes to conn. onProgress gets the total that the socket has taken,
// each time that has grown by ProgressBytes. It must not block.
func NewWriter(conn net.Conn, onProgress func(totalBytes int64)) *Writer {
	return &Writer{conn: conn, socket: newSocket(conn), onProgress: onProgress, reset: make(chan struct{})}
}

// WasReset is closed by Reset, and so by a failed write. A Reader that waits for
// its consumer would not notice the closed connection.
func (w *Writer) WasReset() <-chan struct{} { return w.reset }

// Enqueue takes over b. If it reports true, the caller must call Flush.
func (w *Writer) Enqueue(b *Buffer) (mustFlush bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch last := len(w.queue) - 1; {
	case w.closed:
		b.Release()
		return false
	case last >= 0 && len(w.queue[last].Bytes)+len(b.Bytes) <= coalesceBytesMax:
		w.queue[last].Bytes = append(w.queue[last].Bytes, b.Bytes...)
		b.Release()
	default:
		w.queue = append(w.queue, b)
	}
	mustFlush, w.flushing = !w.flushing, true
	return mustFlush
}

// Flush writes what the socket takes without waiting.
func (w *Writer) Flush() {
	for b := w.takeNext(0); b != nil; {
		rest := b.Bytes
		if w.socket != nil {
			rest = w.socket.offer(rest)
		}
		writtenBytes := len(b.Bytes) - len(rest)
		if len(rest) > 0 {
			go w.sendBacklog(b, writtenBytes)
			return
		}
		b.Release()
		b = w.takeNext(writtenBytes)
	}
}

// sendBacklog sends b from offset on, and then the rest of the queue.
func (w *Writer) sendBacklog(b *Buffer, offset int) {
	for unrecordedBytes := offset; b != nil; b, offset, unrecordedBytes = w.takeNext(unrecordedBytes), 0, 0 {
		for piece := range slices.Chunk(b.Bytes[offset:], ProgressBytes) {
			w.recordWritten(unrecordedBytes)
			if _, err := w.conn.Write(piece); err != nil {
				w.Reset()
				return
			}
			unrecordedBytes = len(piece)
		}
		b.Release()
	}
}

func (w *Writer) recordWritten(bytes int) {
	if bytes == 0 {
		return
	}
	w.mu.Lock()
	w.writtenBytes += int64(bytes)
	totalBytes, isDue := w.writtenBytes, w.writtenBytes-w.reportedBytes >= ProgressBytes
	if isDue {
		w.reportedBytes = totalBytes
	}
	w.mu.Unlock()
	if isDue {
		w.onProgress(totalBytes)
	}
}

// takeNext returns the next buffer. If there is none, the duty to flush ends.
func (w *Writer) takeNext(writtenBytes int) *Buffer {
	w.recordWritten(writtenBytes)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) > 0 {
		b := w.queue[0]
		w.queue = slices.Delete(w.queue, 0, 1)
		return b
	}
	if w.flushing = false; w.closed {
		go w.conn.Close()
	}
	return nil
}

// PollActivity reports whether, since the last call, the peer has sent input that
// is still unread, or has taken output that it had left waiting. A full socket
// wakes its writer only after megabytes have left, which takes a slow reader longer
// than a session timeout. Output that never waited proves nothing, since the peer's
// kernel takes it for a frozen process too.
func (w *Writer) PollActivity() (isActive bool) {
	unacknowledgedBytes, unreadInputBytes := countQueuedBytes(w.getTransport())
	w.mu.Lock()
	defer w.mu.Unlock()
	previous := w.polled
	w.polled = socketState{
		acknowledgedBytes: w.writtenBytes - int64(unacknowledgedBytes), unreadInputBytes: unreadInputBytes,
		hasBacklog: unacknowledgedBytes > 0 || w.flushing,
	}
	return unreadInputBytes > previous.unreadInputBytes || previous.hasBacklog && w.polled.acknowledgedBytes > previous.acknowledgedBytes
}

func (w *Writer) getTransport() net.Conn {
	if secure, ok := w.conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return w.conn
}

// Close closes the connection once the backlog is sent, or has failed to be within linger.
func (w *Writer) Close(linger time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed = true; w.flushing {
		_ = w.conn.SetWriteDeadline(time.Now().Add(linger)) // Fails only if closed already.
		return
	}
	go w.conn.Close() // Closing TLS writes to the socket, and may wait.
}

// Reset closes the connection at once, and discards what the kernel has yet to send too.
func (w *Writer) Reset() {
	w.mu.Lock()
	w.queue, w.closed = nil, true
	w.mu.Unlock()
	w.resetOnce.Do(func() { close(w.reset) })
	go func() {
		transport := w.getTransport()
		if tcp, ok := transport.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // Fails only if closed already.
		}
		transport.Close()
	}()
}
