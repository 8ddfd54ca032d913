package config

import (
	"testing"

	"zabd/internal/memlimit"
)

func TestFitBudgets(t *testing.T) {
	const mebibyte = 1 << 20
	for name, test := range map[string]struct {
		memoryMiB    int64
		given        []entry
		expectedMiB  [3]int64 // the tree, unread replies, requests in flight
		warningCount int
	}{
		"large":             {memoryMiB: 8192, expectedMiB: [3]int64{6203, 256, 32}},
		"small":             {memoryMiB: 512, expectedMiB: [3]int64{212, 64, 32}},
		"below the budgets": {memoryMiB: 128, expectedMiB: [3]int64{16, 16, 8}},
		"unknown":           {expectedMiB: [3]int64{0, 256, 32}},
		"given budget":      {memoryMiB: 512, given: []entry{{key: "zabd.unreadReplyBytes", text: "200MiB"}}, expectedMiB: [3]int64{104, 200, 32}},
		"large requests":    {memoryMiB: 512, given: []entry{{key: "jute.maxbuffer", text: "0x1000000"}}, expectedMiB: [3]int64{140, 64, 32}},
		"given tree":        {memoryMiB: 512, given: []entry{{key: "zabd.treeBytes", text: "400MiB"}}, expectedMiB: [3]int64{400, 64, 32}},
		"tree over memory":  {memoryMiB: 512, given: []entry{{key: "zabd.treeBytes", text: "1GiB"}}, expectedMiB: [3]int64{1024, 64, 32}, warningCount: 1},
	} {
		l := newLoader("zoo.cfg")
		for _, e := range test.given {
			l.take(e)
		}
		l.fitBudgets(memlimit.Limit{Bytes: test.memoryMiB * mebibyte, Source: "a test"})
		limits := l.config.Limits
		equal(t, name, [3]int64{limits.TreeBytes / mebibyte, int64(limits.UnreadReplyBytes / mebibyte), int64(limits.InFlightBytes / mebibyte)}, test.expectedMiB)
		equal(t, name+": the number of warnings", len(l.config.Warnings), test.warningCount)
	}
}
