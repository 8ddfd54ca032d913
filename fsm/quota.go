package fsm

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"time"

	"zabd/wal/batch"
)

// A quota on /p is two znodes under /zookeeper/quota/p. Clients write the
// limits; the stats are worked out, when read, from the totals of /p.
const (
	quotaLimitsName = "zookeeper_limits"
	quotaStatsName  = "zookeeper_stats"
	quotaRootPath   = "/zookeeper/quota"
)

// cachedQuotasMax bounds Preparer.quotaLimits, whose entries outlive their nodes.
const cachedQuotasMax = 1 << 16

func (s *State) isQuotaStats(n *node) bool {
	if string(s.name(n)) != quotaStatsName {
		return false
	}
	for id := s.node(n.parent).parent; id != 0; id = s.node(id).parent {
		if id == s.quotas {
			return true
		}
	}
	return false
}

// usage totals a znode and all below it.
func (s *State) usage(id nodeID) (count, dataBytes int64) {
	n, x := s.node(id), s.extraOf(id)
	if !n.exists() {
		return 0, 0
	}
	return 1 + x.nodesBelow, int64(s.getDataLength(n)) + x.bytesBelow
}

// quotaStats is the data of a stats node.
func (s *State) quotaStats(n *node) []byte {
	s.stats = s.appendPath(s.stats[:0], n.parent)
	count, dataBytes := s.usage(s.lookup(s.stats[len(quotaRootPath):]))
	s.stats = strconv.AppendInt(append(s.stats[:0], "count="...), count, 10)
	s.stats = strconv.AppendInt(append(s.stats, ",bytes="...), dataBytes, 10)
	return slices.Clip(s.stats)
}

// SoftQuota tells of the writes that passed a soft limit, which refuses nothing.
// Only a leader sees them.
type SoftQuota struct {
	Writes uint64
	Path   string // of the last quota that was passed
}

// SoftQuota counts from the making of the State.
func (s *State) SoftQuota() SoftQuota { return s.softQuota }

// quotaLimit is a pair of limits. One that is not set is math.MaxInt64.
type quotaLimit struct{ nodeCount, dataBytes int64 }

// cachedQuotaLimits is the parsed data of a limits node as of its mzxid.
type cachedQuotaLimits struct {
	mzxid      batch.Zxid
	soft, hard quotaLimit
}

// exceedsQuota reports whether adding to path passes an enforced hard limit of
// the nearest quota. Like ZooKeeper, it goes by what has been applied.
func (p *Preparer) exceedsQuota(path []byte, addedNodes, addedBytes int64) bool {
	s := p.state
	limitsID, subtreeID, subtree := p.findNearestQuota(path)
	if limitsID == 0 || !s.node(s.child(s.node(limitsID).parent, []byte(quotaStatsName))).exists() {
		return false
	}
	limits := p.getQuotaLimits(limitsID)
	nodeCount, dataBytes := s.usage(subtreeID)
	exceeds := func(limit quotaLimit) bool {
		return addedNodes != 0 && nodeCount+addedNodes > limit.nodeCount ||
			addedBytes != 0 && dataBytes+addedBytes > limit.dataBytes
	}
	hard := exceeds(limits.hard)
	if hard && s.options.EnforceQuota {
		return true
	}
	if hard || exceeds(limits.soft) {
		if s.softQuota.Writes++; s.softQuota.Path != string(subtree) {
			s.softQuota.Path = string(subtree)
		}
	}
	return false
}

// findNearestQuota returns the limits node of the longest prefix of path that
// has one, and that prefix with its slot. limitsID is 0 if there is none.
func (p *Preparer) findNearestQuota(path []byte) (limitsID, subtreeID nodeID, subtree []byte) {
	s := p.state
	mirror, id := s.quotas, root
	for rest := path; len(rest) > 0 && s.extraOf(mirror).children > 0; {
		var name []byte
		name, rest = cutName(rest)
		mirror, id = s.child(mirror, name), s.child(id, name)
		if limits := s.child(mirror, []byte(quotaLimitsName)); s.node(limits).exists() {
			limitsID, subtreeID, subtree = limits, id, path[:len(path)-len(rest)]
		}
		p.cost += 2 * lookupCost
	}
	return limitsID, subtreeID, subtree
}

func (p *Preparer) getQuotaLimits(id nodeID) cachedQuotaLimits {
	n := p.state.node(id)
	limits, found := p.quotaLimits[id]
	if found && limits.mzxid == n.mzxid {
		return limits
	}
	if len(p.quotaLimits) >= cachedQuotasMax {
		clear(p.quotaLimits)
	}
	text := p.state.storedData(n)
	limits = cachedQuotaLimits{
		mzxid: n.mzxid,
		soft:  quotaLimit{parseQuotaLimit(text, "count="), parseQuotaLimit(text, "bytes=")},
		hard:  quotaLimit{parseQuotaLimit(text, "countHardLimit="), parseQuotaLimit(text, "byteHardLimit=")},
	}
	p.quotaLimits[id] = limits
	p.cost += time.Duration(len(text)) * parsedByteCost
	return limits
}

// parseQuotaLimit reads one limit of a text such as
// "count=-1,bytes=-1=;byteHardLimit=9;countHardLimit=5".
func parseQuotaLimit(text []byte, key string) int64 {
	_, field, _ := bytes.Cut(text, []byte(key))
	if end := bytes.IndexAny(field, ",;="); end >= 0 {
		field = field[:end]
	}
	limit, err := strconv.ParseInt(string(field), 10, 64)
	if err != nil || limit < 0 {
		return math.MaxInt64
	}
	return limit
}
