package config

import (
	"cmp"
	"fmt"

	"zabd/internal/memlimit"
)

// docs/sizing.md explains these.
const (
	// fixedBudgetBytes is for the runtime, the log, links, snapshots and the collector's headroom.
	fixedBudgetBytes = 144 << 20
	// requestCopyCount is how many copies of the largest request a member may hold at once.
	requestCopyCount = 6
	treeBytesMin     = 1 << 20
)

func (l *loader) resolveMemory() {
	limit, err := memlimit.Get()
	if err != nil {
		l.config.Warnings = append(l.config.Warnings, fmt.Sprintf("%v; zabd.treeBytes may default to more than this member can hold", err))
	}
	l.fitBudgets(limit)
}

// fitBudgets sets the limits that the file does not, so that all fit in memory together.
func (l *loader) fitBudgets(memory memlimit.Limit) {
	c, limits := &l.config, &l.config.Limits
	if c.Memory = memory; memory.Bytes == 0 {
		return
	}
	if _, isGiven := l.given["zabd.unreadReplyBytes"]; !isGiven {
		limits.UnreadReplyBytes = min(limits.UnreadReplyBytes, int(roundDownToMiB(memory.Bytes/8)))
	}
	if _, isGiven := l.given["zabd.inFlightBytes"]; !isGiven {
		limits.InFlightBytes = min(limits.InFlightBytes, int(roundDownToMiB(memory.Bytes/16)))
	}
	budgetBytes := int64(fixedBudgetBytes + limits.UnreadReplyBytes + limits.InFlightBytes + requestCopyCount*limits.RequestBytes)
	// A fifth is for fragmentation and garbage. The budgets are seldom all in use, so a
	// member that is too small for them still gets a tree.
	derivedBytes := roundDownToMiB(max((memory.Bytes-budgetBytes)/5*4, memory.Bytes/8))
	if limits.TreeBytes > memory.Bytes {
		l.warn(l.line("zabd.treeBytes"), "it is over the %d bytes that this process may use (%s), so a full tree would kill the member", memory.Bytes, memory.Source)
	}
	limits.TreeBytes = cmp.Or(limits.TreeBytes, derivedBytes)
}

func roundDownToMiB(bytes int64) int64 { return max(bytes>>20, 1) << 20 }
