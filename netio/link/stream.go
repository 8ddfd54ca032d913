package link

import (
	"io"
	"net"
	"sync"
	"time"

	"zabd/netio/mux"
)

// pacedWriter is the sending end of a paced stream. Plain TCP would fill the
// queue of a narrow path's bottleneck, and delay the links that share it.
type pacedWriter struct {
	net.Conn
	window *mux.Window

	// The goroutine of readReceipts sets readErr, and then closes receipts.
	receipts  chan timedReceipt
	readErr   error
	closed    chan struct{}
	closeOnce sync.Once
}

type timedReceipt struct {
	mux.Receipt
	arrivedAt time.Duration
}

func newPacedWriter(conn net.Conn) *pacedWriter {
	const receiptsQueuedMax = 1024
	w := &pacedWriter{
		Conn: conn, window: mux.NewWindow(mux.DefaultLimits),
		receipts: make(chan timedReceipt, receiptsQueuedMax), closed: make(chan struct{}),
	}
	go w.readReceipts()
	return w
}

// readReceipts times each receipt on arrival. One that waited in the socket would
// lengthen the measured round trip, and so slow the pacing.
func (w *pacedWriter) readReceipts() {
	defer close(w.receipts)
	for {
		var encoded [mux.ReceiptBytes]byte
		if _, w.readErr = io.ReadFull(w.Conn, encoded[:]); w.readErr != nil {
			return
		}
		select {
		case w.receipts <- timedReceipt{mux.DecodeReceipt(encoded), ReadClock()}:
		case <-w.closed:
			w.readErr = net.ErrClosed
			return
		}
	}
}

func (w *pacedWriter) Close() error {
	w.closeOnce.Do(func() { close(w.closed) })
	return w.Conn.Close()
}

// Write waits for receipts whenever the window is full.
func (w *pacedWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if len(w.receipts) > 0 {
			err = w.handleNextReceipt()
			continue
		}
		time.Sleep(w.window.GetPacingDelay(ReadClock()))
		now := ReadClock()
		byteCount := min(len(p)-written, w.window.GetSendLimit(now))
		if byteCount == 0 {
			err = w.handleNextReceipt()
			continue
		}
		w.window.RecordSent(byteCount, now)
		byteCount, err = w.Conn.Write(p[written:][:byteCount])
		written += byteCount
	}
	return written, err
}

func (w *pacedWriter) handleNextReceipt() error {
	receipt, isOpen := <-w.receipts
	if !isOpen {
		return w.readErr
	}
	return w.window.HandleReceipt(receipt.Receipt, receipt.arrivedAt)
}

// Drain waits, within conn's read deadline, until the receiver of a paced stream
// has read all that was written, or has gone. Closing earlier would leave
// receipts unread, which resets the connection and discards the data in flight.
func Drain(conn net.Conn) {
	for w, paced := conn.(*pacedWriter); paced && w.window.InFlightBytes() > 0; {
		if w.handleNextReceipt() != nil {
			return
		}
	}
}

// pacedReader is the receiving end. It answers each read with a receipt.
type pacedReader struct {
	net.Conn
	offset int64
}

func (r *pacedReader) Read(p []byte) (int, error) {
	byteCount, err := r.Conn.Read(p)
	if byteCount > 0 {
		r.offset += int64(byteCount)
		// If this fails, so does a later read.
		_, _ = r.Write(mux.Receipt{Offset: r.offset, ReceivedAt: ReadClock()}.Append(nil))
	}
	return byteCount, err
}

var clockStart = time.Now()

// ReadClock returns the monotonic time that flow control runs on. It counts from
// the Unix epoch, so that the members' windows calibrate at the same time.
func ReadClock() time.Duration { return time.Duration(clockStart.UnixNano()) + time.Since(clockStart) }
