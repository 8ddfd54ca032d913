package netio

import (
	"io"
	"net"
	"syscall"
)

// socket reads or writes a TCP connection by bare system calls. The callbacks
// and their arguments are fields, so that a call allocates nothing.
type socket struct {
	raw               syscall.RawConn
	tryRead, tryWrite func(fd uintptr) (done bool)

	buffer []byte
	n      int
	err    error
}

// newSocket gives nil for any other kind of stream.
func newSocket(stream io.Reader) *socket {
	tcp, ok := stream.(*net.TCPConn)
	if !ok {
		return nil
	}
	s := &socket{}
	s.raw, _ = tcp.SyscallConn() // Fails only on a nil connection.
	s.tryRead = func(fd uintptr) bool {
		s.n, s.err = readNow(fd, s.buffer)
		return s.err != syscall.EAGAIN //nolint:errorlint // It is a bare errno.
	}
	s.tryWrite = func(fd uintptr) bool {
		s.n, s.err = writeNow(fd, s.buffer)
		return true
	}
	return s
}

// Read waits for some bytes.
func (s *socket) Read(p []byte) (int, error) {
	s.buffer = p
	err := s.raw.Read(s.tryRead)
	s.buffer = nil
	switch {
	case err != nil:
		return 0, err
	case s.err != nil:
		return 0, s.err
	case s.n == 0:
		return 0, io.EOF
	}
	return s.n, nil
}

// offer writes what fits without waiting, and gives the rest. An error that
// lasts shows again when that rest is written.
func (s *socket) offer(p []byte) (rest []byte) {
	s.buffer = p
	err := s.raw.Write(s.tryWrite)
	s.buffer = nil
	if err != nil || s.err != nil {
		return p
	}
	return p[s.n:]
}
