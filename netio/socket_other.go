//go:build !linux

package netio

import (
	"net"
	"syscall"
)

func readNow(fd uintptr, p []byte) (int, error)  { return syscall.Read(int(fd), p) }
func writeNow(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }

// countQueuedBytes is unknown here, so activity shows only in finished writes.
func countQueuedBytes(net.Conn) (outputBytes, inputBytes int) { return 0, 0 }
