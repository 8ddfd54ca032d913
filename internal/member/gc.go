package member

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"zabd/internal/memlimit"
)

const (
	headroomBytesMin = 48 << 20

	releaseCheckInterval = 250 * time.Millisecond
	// The process is idle once it has allocated at most idleAllocationBytes in each
	// of idleIntervalCount intervals in a row.
	idleAllocationBytes = 256 << 10
	idleIntervalCount   = 4
	// releaseBytesMin is how much garbage justifies a forced collection.
	releaseBytesMin = 8 << 20
	// busyReleaseIntervalCount spaces the releases of a process that is not idle,
	// which has to fault its headroom in again after each.
	busyReleaseIntervalCount = 20
)

// The garbage collector belongs to the process, which may run several members.
var (
	gcTunerOnce sync.Once
	// slabsShrank says that a tree has dropped pages. That allocates nothing, so the
	// runtime would not collect them for minutes.
	slabsShrank atomic.Bool
)

// startGCTuner sets the runtime's memory limit below memory, unless that is unknown,
// and paces the collector from then on. $GOMEMLIMIT and $GOGC take precedence.
func startGCTuner(memory memlimit.Limit) {
	gcTunerOnce.Do(func() {
		if memory.Bytes > 0 && os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(getRuntimeLimit(memory))
		}
		if os.Getenv("GOGC") == "" {
			tuneGCPercent(0)
		}
		go releaseMemoryPeriodically()
	})
}

// getRuntimeLimit leaves room for what the runtime does not count: the executable,
// socket buffers and page tables, or else the gaps in a fragmented heap.
func getRuntimeLimit(memory memlimit.Limit) int64 {
	const uncountedBytes = 80 << 20
	percent := int64(90)
	if memory.CountsMappings {
		percent = 80
	}
	return max((memory.Bytes-uncountedBytes)/100*percent, memory.Bytes/2)
}

func readRuntimeMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// tuneGCPercent runs again after each collection. A timer would be too late for a
// heap that doubles in a fraction of a second.
func tuneGCPercent(percent int) {
	// Each change stops the world, so small ones are skipped.
	if next := getGCPercent(readRuntimeMetric("/gc/heap/live:bytes")); max(next-percent, percent-next) > percent/8 {
		percent = next
		debug.SetGCPercent(percent)
	}
	// An object with a pointer shares its allocation with no other.
	runtime.AddCleanup(new(*byte), tuneGCPercent, percent)
}

func releaseMemoryPeriodically() {
	var policy releasePolicy
	for range time.Tick(releaseCheckInterval) {
		if policy.shouldRelease(readRuntimeMetric("/gc/heap/allocs:bytes"), slabsShrank.Swap(false)) {
			runtime.GC() // A sync.Pool keeps its items through one collection.
			debug.FreeOSMemory()
		}
	}
}

// getGCPercent gives the heap a fixed headroom, or an eighth of its size once that
// is more. The tree holds almost no pointers, so a collection costs the same whatever
// its size: the default, doubling, would collect far too often when it is small, and
// waste memory when it is large.
func getGCPercent(liveBytes uint64) int {
	return max(int(100*headroomBytesMin/max(liveBytes, headroomBytesMin/4)), 12)
}

// releasePolicy decides when to return garbage to the system.
type releasePolicy struct {
	allocatedBytes          uint64 // the runtime's total, at the last interval
	allocatedBytesAtRelease uint64
	idleCount, sinceRelease int // in intervals
	shrinkPending           bool
}

// shouldRelease is called once in each interval.
func (p *releasePolicy) shouldRelease(allocatedBytes uint64, shrank bool) bool {
	if p.idleCount++; allocatedBytes-p.allocatedBytes > idleAllocationBytes || shrank {
		p.idleCount = 0
	}
	p.allocatedBytes, p.shrinkPending = allocatedBytes, p.shrinkPending || shrank
	p.sinceRelease++
	hasGarbage := p.shrinkPending || allocatedBytes-p.allocatedBytesAtRelease >= releaseBytesMin
	if hasGarbage && p.idleCount >= idleIntervalCount || p.shrinkPending && p.sinceRelease >= busyReleaseIntervalCount {
		p.allocatedBytesAtRelease, p.sinceRelease, p.shrinkPending = allocatedBytes, 0, false
		return true
	}
	return false
}

// detectSlabShrink reports to the tuner when the tree has dropped a sixteenth of its pages.
func (m *Member) detectSlabShrink() {
	slabBytes := m.replica.State().GetSlabBytes()
	if m.peakSlabBytes = max(m.peakSlabBytes, slabBytes); m.peakSlabBytes-slabBytes > releaseBytesMin+slabBytes/16 {
		m.peakSlabBytes = slabBytes
		slabsShrank.Store(true)
	}
}

// releaseMemoryToOS returns garbage at once if there is much of it. The
// runtime would take minutes.
func releaseMemoryToOS(garbageBytes int64) {
	if garbageBytes > headroomBytesMin {
		debug.FreeOSMemory()
	}
}
