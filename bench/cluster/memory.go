package cluster

import (
	"fmt"
	"os"
	"strconv"

	"github.com/prometheus/procfs"
)

// LimitMemory returns a command line that runs command with RLIMIT_DATA set to
// limitBytes, which needs no privilege. Linux counts all private writable
// mappings against it, resident or not, so it is stricter than a cgroup limit
// of the same size. A Go process that exceeds it exits with a fatal error.
func LimitMemory(limitBytes int64, command ...string) []string {
	return append([]string{"sh", "-c", `ulimit -d "$0" && exec "$@"`, strconv.FormatInt(limitBytes>>10, 10)}, command...)
}

// WithMemoryLimit returns the same server run under LimitMemory.
func (s Server) WithMemoryLimit(limitBytes int64) Server { return s.Under(LimitMemory(limitBytes)...) }

// MemoryUsage is the resident memory of a process.
type MemoryUsage struct {
	ResidentBytes int64
	// PeakResidentBytes is the maximum since the start, or since ResetPeakMemory.
	PeakResidentBytes int64
}

// GetMemoryUsage reads the memory usage of a running member from Linux's /proc.
func (m *Member) GetMemoryUsage() (MemoryUsage, error) {
	if !m.Running() {
		return MemoryUsage{}, fmt.Errorf("%v is not running; see %s", m, m.LogFile)
	}
	process, err := procfs.NewProc(m.Pid())
	if err != nil {
		return MemoryUsage{}, err
	}
	status, err := process.NewStatus()
	return MemoryUsage{ResidentBytes: int64(status.VmRSS), PeakResidentBytes: int64(status.VmHWM)}, err
}

// ResetPeakMemory sets the member's peak resident memory to its current one.
func (m *Member) ResetPeakMemory() error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", m.Pid()), []byte("5"), 0) // See proc_pid_clear_refs(5).
}
