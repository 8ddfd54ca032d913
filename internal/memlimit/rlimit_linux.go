package memlimit

import (
	"math"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// arenaBytes is the unit in which the Go runtime reserves address space for its heap.
const arenaBytes = 64 << 20

func getDataLimit() (Limit, error) { return getResourceLimit(unix.RLIMIT_DATA, "ulimit -d") }

// getAddressSpaceLimit subtracts what the runtime has reserved and will never
// use, which is over a gigabyte.
func getAddressSpaceLimit() (Limit, error) {
	limit, err := getResourceLimit(unix.RLIMIT_AS, "ulimit -v")
	if err != nil || limit.Bytes == 0 {
		return limit, err
	}
	self, err := procfs.Self()
	if err != nil {
		return limit, err
	}
	status, err := self.NewStatus()
	limit.Bytes = max(limit.Bytes-int64(status.VmSize-status.VmData)-arenaBytes, arenaBytes)
	return limit, err
}

func getResourceLimit(resource int, source string) (Limit, error) {
	var rlimit unix.Rlimit
	if err := unix.Getrlimit(resource, &rlimit); err != nil || rlimit.Cur > math.MaxInt64 {
		return Limit{Source: source}, err
	}
	return Limit{Bytes: int64(rlimit.Cur), Source: source, CountsMappings: true}, nil
}
