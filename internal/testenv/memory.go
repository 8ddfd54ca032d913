package testenv

import (
	"runtime"
	"testing"

	"zabd/bench/cluster"
)

// ZabdWithMemoryLimit is Zabd under cluster.LimitMemory. It skips the test on
// systems other than Linux, which do not enforce the limit.
func ZabdWithMemoryLimit(t testing.TB, limitBytes int64, flags ...string) cluster.Server {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("memory limits need Linux's RLIMIT_DATA and /proc")
	}
	return Zabd(t, flags...).WithMemoryLimit(limitBytes)
}

// GetMemoryUsage returns the current and peak resident memory of a running member.
func GetMemoryUsage(t testing.TB, m *cluster.Member) cluster.MemoryUsage {
	t.Helper()
	usage, err := m.GetMemoryUsage()
	if err != nil {
		t.Fatal(err)
	}
	return usage
}
