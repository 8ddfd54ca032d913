// Package memlimit finds out how much memory this process may use.
package memlimit

import (
	"errors"
	"fmt"
	"sync"

	automemlimit "github.com/KimMachineGun/automemlimit/memlimit"
)

// Limit is an amount of memory, and what imposes it. The zero Limit is none.
type Limit struct {
	Bytes  int64
	Source string
	// CountsMappings says that memory counts even after it is returned to the system,
	// since the Go runtime never unmaps its heap.
	CountsMappings bool
}

// Get returns the lowest of the limits that apply to the process, as they were at
// the first call. The error names those that could not be read, and the Limit is
// then the lowest of the others.
var Get = sync.OnceValues(func() (Limit, error) {
	return findLowest(getPhysicalLimit, getCgroupLimit, getDataLimit, getAddressSpaceLimit)
})

func findLowest(sources ...func() (Limit, error)) (lowest Limit, failures error) {
	for _, getLimit := range sources {
		switch limit, err := getLimit(); {
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("cannot read %s: %w", limit.Source, err))
		case limit.Bytes > 0 && (lowest.Bytes == 0 || limit.Bytes < lowest.Bytes):
			lowest = limit
		}
	}
	return lowest, failures
}

// getPhysicalLimit leaves a tenth to the kernel and to other processes.
func getPhysicalLimit() (Limit, error) {
	totalBytes, err := automemlimit.FromSystem()
	return Limit{Bytes: int64(totalBytes / 10 * 9), Source: "physical memory"}, err
}

// getCgroupLimit covers cgroup v1 and v2, with the limits of the ancestors.
func getCgroupLimit() (Limit, error) {
	limitBytes, err := automemlimit.FromCgroup()
	if errors.Is(err, automemlimit.ErrNoLimit) || errors.Is(err, automemlimit.ErrNoCgroup) || errors.Is(err, automemlimit.ErrCgroupsNotSupported) {
		return Limit{}, nil
	}
	return Limit{Bytes: int64(limitBytes), Source: "the cgroup's limit"}, err
}
