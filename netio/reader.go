// Package netio moves length-prefixed frames over connections, for clients and
// for members alike, with one syscall and no copy for a whole burst of them.
//
// A Reader parses frames in place in buffers that it reuses. A Writer never
// blocks its caller. Sub-package wire has ZooKeeper's records, and link has
// the authenticated connections between members.
package netio

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"zabd/netio/wire"
)

const (
	bufferBytesMin = 1 << 10
	// Two buffers let the next read go on while the last run is handled.
	buffersPerReader = 2
)

// largeBuffers serves frames that outgrow a Reader's own buffers, so that an
// idle connection holds little, whatever it once sent.
var largeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// FrameSizeError reports a length that is negative or over the limit.
type FrameSizeError struct{ Size, Limit int }

func (e FrameSizeError) Error() string {
	return fmt.Sprintf("a frame of %d bytes is outside the limit of %d", e.Size, e.Limit)
}

// Limits bounds a Reader.
type Limits struct {
	// FrameBytes is the longest frame accepted, without its length.
	FrameBytes int
	// BurstBytes is how far each of the Reader's own buffers may grow.
	BurstBytes int
}

// Reader cuts a stream into runs of whole frames. It reads no further while
// two runs are unreleased, which is how a consumer pushes back on the sender.
type Reader struct {
	source      io.Reader
	limits      Limits
	free        chan []byte
	partial     []byte // the start of the next frame, at the end of the last buffer
	bufferBytes int
}

// Run is one or more whole frames; split them with wire.CutFrame.
type Run struct {
	Frames []byte
	buffer []byte
	large  *[]byte
	free   chan<- []byte
}

// Release ends the use of Frames. Any goroutine may call it, exactly once.
func (r Run) Release() {
	if r.large != nil {
		largeBuffers.Put(r.large)
	}
	r.free <- r.buffer
}

// NewReader reads frames from source. Consumed is what the caller has already
// read of the first frame, if anything.
func NewReader(source io.Reader, limits Limits, consumed []byte) *Reader {
	r := &Reader{
		source: source, limits: limits, partial: consumed,
		free: make(chan []byte, buffersPerReader), bufferBytes: bufferBytesMin,
	}
	if direct := newSocket(source); direct != nil {
		r.source = direct
	}
	for range buffersPerReader {
		r.free <- nil
	}
	return r
}

// Next waits for at least one whole frame. An error is final. Closing stop
// ends a wait for a run to be released; a read ends with its connection.
func (r *Reader) Next(stop <-chan struct{}) (Run, error) {
	var buffer []byte
	if len(r.free) > 0 {
		buffer = <-r.free
	} else {
		select {
		case buffer = <-r.free:
		case <-stop:
			return Run{}, net.ErrClosed
		}
	}
	if cap(buffer) < r.bufferBytes {
		buffer = make([]byte, 0, r.bufferBytes)
	}
	buffer = append(buffer[:0], r.partial...)
	r.partial = nil
	for {
		whole, nextBytes, err := r.scan(buffer)
		switch {
		case whole > 0:
			r.partial = buffer[whole:]
			return Run{Frames: buffer[:whole], buffer: buffer, free: r.free}, nil
		case err != nil:
			return Run{}, err
		case nextBytes > r.limits.BurstBytes:
			return r.readLarge(buffer, nextBytes)
		case nextBytes > cap(buffer):
			buffer = slices.Grow(buffer, nextBytes-len(buffer))
		}
		n, err := r.source.Read(buffer[len(buffer):cap(buffer)])
		if n == 0 && err != nil {
			return Run{}, err
		}
		if buffer = buffer[:len(buffer)+n]; len(buffer) == cap(buffer) {
			r.bufferBytes = min(4*cap(buffer), r.limits.BurstBytes)
		}
	}
}

// scan measures the whole frames in buffer, and the frame after them if its
// length is there.
func (r *Reader) scan(buffer []byte) (whole, nextBytes int, err error) {
	for len(buffer)-whole >= wire.LengthBytes {
		size := int(int32(binary.BigEndian.Uint32(buffer[whole:])))
		if size < 0 || size > r.limits.FrameBytes {
			return whole, 0, FrameSizeError{Size: size, Limit: r.limits.FrameBytes}
		}
		if whole+wire.LengthBytes+size > len(buffer) {
			return whole, wire.LengthBytes + size, nil
		}
		whole += wire.LengthBytes + size
	}
	return whole, 0, nil
}

// readLarge completes the frame that starts in buffer. Memory grows with the
// bytes that arrive, not with the length that the sender claims.
func (r *Reader) readLarge(buffer []byte, frameBytes int) (Run, error) {
	large := largeBuffers.Get().(*[]byte)
	frame := append((*large)[:0], buffer...)
	for len(frame) < frameBytes {
		if len(frame) == cap(frame) {
			frame = slices.Grow(frame, min(3*len(frame), frameBytes-len(frame)))
		}
		n, err := r.source.Read(frame[len(frame):min(cap(frame), frameBytes)])
		if n == 0 && err != nil {
			return Run{}, err
		}
		frame = frame[:len(frame)+n]
	}
	*large = frame
	return Run{Frames: frame, buffer: buffer, large: large, free: r.free}, nil
}
