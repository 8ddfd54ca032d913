package member

import (
	"slices"
	"testing"
)

func TestReleasePolicy(t *testing.T) {
	const busy, trickle = 16 << 20, 1 << 10
	for name, test := range map[string]struct {
		busyCount, shrinkAt int
		expected            []int
	}{
		"idle":              {0, 0, nil},
		"busy":              {60, 0, nil},
		"busy, then idle":   {10, 0, []int{10 + idleIntervalCount}},
		"shrink while idle": {0, 5, []int{5 + idleIntervalCount}},
		"shrink while busy": {60, 5, []int{busyReleaseIntervalCount}},
	} {
		var policy releasePolicy
		var allocatedBytes uint64
		var releases []int
		for interval := 1; interval <= 60; interval++ {
			if allocatedBytes += trickle; interval <= test.busyCount {
				allocatedBytes += busy
			}
			if policy.shouldRelease(allocatedBytes, interval == test.shrinkAt) {
				releases = append(releases, interval)
			}
		}
		if !slices.Equal(releases, test.expected) {
			t.Errorf("%s: released in intervals %v, expected %v", name, releases, test.expected)
		}
	}
}
