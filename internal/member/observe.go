package member

import (
	"fmt"
	"strings"
	"time"

	"zabd/fsm"
	"zabd/internal/admin"
	"zabd/internal/fifo"
	"zabd/internal/metrics"
	"zabd/internal/replica"
	"zabd/wal/batch"
	"zabd/zab"
)

const (
	firstWaitReport = 2 * time.Second
	// repeatReport spaces the log lines about a condition that lasts.
	repeatReport = 30 * time.Second
)

// watch is what the loop remembers only for logs and metrics.
type watch struct {
	proposals   admin.Proposals
	uncommitted fifo.Queue[proposal]
	refusals    fsm.Refusals
	roleSince   time.Time
	waitToldAt  time.Time
	overQuota   uint64
	quotaToldAt time.Time
	alarmedAt   time.Time
}

type proposal struct {
	last     batch.Zxid
	sealedAt time.Time
}

var syncKinds = [...]metrics.SyncKind{zab.Diff: metrics.SyncDiff, zab.Trunc: metrics.SyncTrunc, zab.Snap: metrics.SyncSnap}

func (m *Member) observe(out *replica.Output) {
	w, now := &m.watch, m.now
	for w.uncommitted.Len() > 0 && w.uncommitted.Front().last <= m.replica.State().Zxid() {
		m.metrics.CommitSeconds.Observe(now.Sub(w.uncommitted.Pop().sealedAt).Seconds())
	}
	for _, b := range out.Proposed {
		w.proposals.Add(len(b))
		w.uncommitted.Push(proposal{last: b.Last(), sealedAt: now})
		m.metrics.BatchBytes.Observe(float64(len(b)))
		m.metrics.BatchTransactions.Observe(float64(b.Count()))
	}
	if out.Expired > 0 {
		m.metrics.ExpiredSessions.Add(float64(out.Expired))
		m.logger.Info("sessions expired", "count", out.Expired)
	}
	if out.AbortedWrites > 0 {
		m.logger.Warn("aborted writes that several leaders in a row did not commit; their connections are closed", "count", out.AbortedWrites)
	}
	for _, d := range out.Diverged {
		m.metrics.DigestMismatches.Inc()
		if now.Sub(w.alarmedAt) >= repeatReport {
			w.alarmedAt = now
			remedy := "a member that differs from a quorum will resynchronize; if no quorum agrees, compare zk_digest and wipe the wrong members"
			if m.replica.FeatureLevel() < zab.LevelEpochIDs {
				remedy = "automatic repair waits until all members are upgraded; compare zk_digest and wipe the member that differs"
			}
			m.logger.Error("DIVERGENCE: this member and another hold different data at the same zxid; "+remedy, "other", d.Member, "zxid", d.Zxid)
		}
	}
	for _, e := range out.Events {
		m.logEvent(e)
	}
}

func (m *Member) logEvent(e zab.Event) {
	switch e.Kind {
	case zab.EventLooking:
		m.watch.roleSince, m.watch.uncommitted = m.now, fifo.Queue[proposal]{}
		m.logger.Info("looking for a leader", "because", e.Reason, "zxid", e.Zxid)
	case zab.EventOpened:
		m.logger.Info("elected", "epoch", e.Epoch)
	case zab.EventLeading:
		m.watch.roleSince = m.now
		m.metrics.Elections.Inc()
		m.logger.Info("leading", "epoch", e.Epoch, "zxid", e.Zxid)
	case zab.EventSynced:
		m.watch.roleSince = m.now
		m.metrics.Elections.Inc()
		m.metrics.Syncs[syncKinds[e.Sync]].Inc()
		m.metrics.SyncBytes[syncKinds[e.Sync]].Add(float64(e.Bytes))
		m.logger.Info("following", "leader", e.Peer, "epoch", e.Epoch, "zxid", e.Zxid, "sync", e.Sync, "logBytes", e.Bytes)
	case zab.EventDropped:
		m.logger.Warn("dropped a follower", "member", e.Peer, "because", e.Reason)
	case zab.EventDiskSlow, zab.EventSlowDiskTransfer:
		m.disk.logSlowDisk(e)
	case zab.EventLevelRaised:
		m.logger.Info("the log has reached a new feature level; releases that lack it can no longer join or open this data", "feature_level", e.Level)
	case zab.EventAnnounced:
		var lines []string
		for _, server := range toServers(m.config, e.Members) {
			lines = append(lines, server.String())
		}
		m.logger.Warn("not founding an ensemble: a caller that this member cannot verify belongs to an existing one; "+
			"if these server lines are right, put them into this member's configuration and restart it",
			"caller", e.Peer, "servers", fmt.Sprintf("%.2000s", strings.Join(lines, " ")))
	}
}

// countRefusals carries the state's own counts over to the metrics.
func (m *Member) countRefusals() {
	before, now := m.watch.refusals, m.replica.State().Refusals()
	m.metrics.Refusals[metrics.RefusedPathDepth].Add(float64(now.PathDepth - before.PathDepth))
	m.metrics.Refusals[metrics.RefusedWatches].Add(float64(now.Watches - before.Watches))
	m.metrics.Refusals[metrics.RefusedTreeSize].Add(float64(now.TreeSize - before.TreeSize))
	m.reportTreeSize(now.TreeSize - before.TreeSize)
	m.watch.refusals = now
}

func (m *Member) reportSoftQuota() {
	w, passed := &m.watch, m.replica.State().SoftQuota()
	if passed.Writes > w.overQuota && m.now.Sub(w.quotaToldAt) >= repeatReport {
		m.logger.Warn("writes have passed a quota that is not enforced", "quota", passed.Path, "writes", passed.Writes-w.overQuota)
		w.overQuota, w.quotaToldAt = passed.Writes, m.now
	}
}

// reportWaiting tells the operator why there is no leader, and what to do.
func (m *Member) reportWaiting() {
	now, w := m.now, &m.watch
	if m.replica.View().Role != zab.Looking || m.clients.layer.GetTimeWithoutLeader() < firstWaitReport ||
		now.Sub(w.waitToldAt) < repeatReport {
		return
	}
	wait := m.replica.Wait()
	if wait.Founding && (wait.BootstrapDelayed || m.clients.layer.GetTimeWithoutLeader() < 2*bootstrapDelayFactor*m.config.SilenceTimeout && len(wait.Unheard) == 0) {
		return
	}
	w.waitToldAt = now
	switch {
	case len(wait.BootstrapBlockers) > 0:
		m.logger.Error("not founding an ensemble: other members hold data of an earlier one, or have lost some; "+
			"if this member has lost its data, give it their server lines; only after `zabd rebuild` or `zabd restore`, wipe and restart them", "members", wait.BootstrapBlockers)
	case len(wait.Diverged) > 0:
		m.logger.Error("no quorum: this member's history conflicts with that of others, as happens after a data directory is restored from a copy; "+
			"start the remaining voters, and the history of a quorum will prevail", "diverged", wait.Diverged, "awaited", wait.Unheard)
	case len(wait.Outdated) > 0:
		m.logger.Error("no quorum: members run a release that does not support the feature level of this member's log; upgrade them",
			"members", wait.Outdated, "feature_level", m.replica.FeatureLevel())
	case len(wait.Foreign) > 0:
		m.logger.Error("refusing to join: this member holds the data of another ensemble, and keeps it; "+
			"check zoo.cfg, or move the data away to join with none", "others", wait.Foreign, "awaited", wait.Unheard)
	case wait.Founding:
		m.logger.Warn("waiting for every voter in order to found the ensemble, and all must list the same voters; "+
			"to found it with only a quorum, start the members with --bootstrap", "awaited", wait.Unheard, "servers_file", m.config.ServersFile)
	case len(wait.Unheard) == 0 && len(wait.Unsound) > 0:
		m.logger.Error("no quorum: too many voters are empty or damaged, so acknowledged writes may be gone; "+
			"to go on from a survivor, stop it, run `zabd rebuild` on it, and start it with all others wiped", "emptyOrDamaged", wait.Unsound)
	default:
		m.logger.Warn("waiting for a quorum", "awaited", wait.Unheard, "emptyOrDamaged", wait.Unsound)
	}
}
