package cluster

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// DieWithParent returns the attributes of a child that the kernel kills when
// its parent ends.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// awaitStop returns once all of a child's threads have stopped. SIGSTOP goes to
// one of them, and the others run on until that one gets a core.
func awaitStop(pid int) error {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil)
		if errors.Is(err, unix.ECHILD) {
			return nil // It has ended meanwhile.
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
