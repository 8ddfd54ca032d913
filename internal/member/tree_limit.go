package member

import "time"

// The warning about the tree's size is given again only after it has been below treeRearmPercent.
const treeWarnPercent, treeRearmPercent = 80, 75

// treeLimitReporter remembers what has been logged about the tree size limit.
type treeLimitReporter struct {
	hasWarned       bool
	refusalLoggedAt time.Time
}

// reportTreeSize logs that the tree nears its limit, and that refusalCount more writes have passed it.
func (m *Member) reportTreeSize(refusalCount uint64) {
	reporter, limit, treeBytes := &m.treeLimitReporter, m.replica.GetTreeLimit(), m.replica.State().GetTreeBytes()
	if limit.Bytes == 0 {
		return
	}
	const remedy = "delete znodes, or give limiting_member more memory or a higher zabd.treeBytes"
	switch percent := 100 * treeBytes / limit.Bytes; {
	case percent >= treeWarnPercent && !reporter.hasWarned:
		reporter.hasWarned = true
		m.logger.Warn("the tree has reached 80% of its size limit, past which writes that grow it get QuotaExceeded; "+remedy,
			"tree_bytes", treeBytes, "limit_bytes", limit.Bytes, "limiting_member", limit.Member)
	case percent < treeRearmPercent:
		reporter.hasWarned = false
	}
	if refusalCount > 0 && m.now.Sub(reporter.refusalLoggedAt) >= repeatReport {
		reporter.refusalLoggedAt = m.now
		m.logger.Error("refusing writes that would grow the tree past its size limit; "+remedy,
			"tree_bytes", treeBytes, "limit_bytes", limit.Bytes, "limiting_member", limit.Member)
	}
}
