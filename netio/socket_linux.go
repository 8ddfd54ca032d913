package netio

import (
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A call on a non-blocking socket never sleeps, so the scheduler need not hear
// of it. Telling it wakes its monitor thread, which costs more than the call.
// The socket calls also skip the file layer that read and write go through.

func readNow(fd uintptr, p []byte) (int, error)  { return transfer(unix.SYS_RECVFROM, fd, p) }
func writeNow(fd uintptr, p []byte) (int, error) { return transfer(unix.SYS_SENDTO, fd, p) }

func transfer(call, fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// countQueuedBytes returns the output that the kernel has taken and the peer has
// not, and the input that the kernel has and this process has not read.
func countQueuedBytes(conn net.Conn) (outputBytes, inputBytes int) {
	if s := newSocket(conn); s != nil {
		// These calls fail only on a closed socket, whose queues are empty.
		_ = s.raw.Control(func(fd uintptr) {
			outputBytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			inputBytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ)
		})
	}
	return outputBytes, inputBytes
}
