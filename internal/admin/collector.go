package admin

import (
	"context"
	"math"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"zabd/internal/metrics"
	"zabd/internal/version"
	"zabd/zab"
)

// collector reads a member's gauges when they are scraped.
type collector struct{ server *Server }

// Describe announces nothing, since the set of gauges changes with the role.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect reports a member that does not answer through zabd_responsive, so
// that the scrape still carries the instruments that may explain why.
func (c collector) Collect(out chan<- prometheus.Metric) {
	g := gauges(out)
	g.set("zabd_build_info", "The version, as a label.", 1, prometheus.Labels{"version": version.Number})
	for _, t := range c.server.timings() {
		desc := prometheus.NewDesc(t.name, "ZooKeeper's summary of this name, in ms.", nil, nil)
		out <- prometheus.MustNewConstSummary(desc, t.count, t.sumMs, nil)
	}
	g.set("looking_count", "Leaders that this member has followed or become.", float64(metrics.Count(c.server.metrics.Elections)), nil)

	ctx, cancel := context.WithTimeout(c.server.ctx, askTimeout)
	defer cancel()
	st, err := c.server.source.Status(ctx)
	g.set("zabd_responsive", "1 if the member's loop answered this scrape.", oneIf(err == nil), nil)
	if err != nil {
		return
	}
	for _, f := range c.server.figures(&st) {
		g.set(f.name, f.help, f.value, nil)
	}
	g.member(&st)
	g.learners(&st)
}

type gauges chan<- prometheus.Metric

func (g gauges) set(name, help string, value float64, labels prometheus.Labels) {
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
}

func (g gauges) member(st *Status) {
	for _, mode := range []Mode{Looking, Standalone, Leader, Follower, Observer, ReadOnly} {
		g.set("zabd_mode", "1 for the member's present role.", oneIf(mode == st.Mode), prometheus.Labels{"mode": string(mode)})
	}
	g.set("zabd_ready", "1 if a new client could connect and write.", oneIf(st.Ready()), nil)
	g.set("zabd_member_id", "This member's id.", float64(st.ID), nil)
	g.set("zabd_leader_id", "The leader's id, or -1.", float64(st.leaderID()), nil)
	g.set("zabd_feature_level", "The feature level of the log.", float64(st.FeatureLevel), nil)
	g.set("zabd_awaited_members", "Voters that an election still needs to hear from.", float64(len(st.Awaited)), nil)
	g.set("zabd_tree_bytes", "Memory that the znodes take, as the tree size limit counts it.", float64(st.TreeBytes), nil)
	g.set("zabd_tree_limit_bytes", "The lowest tree size limit among the members, or 0 if there is none.", float64(st.TreeLimitBytes), nil)
	// A whole zxid does not fit the 53 bits of a sample.
	g.set("zabd_epoch", "The present epoch.", float64(st.Epoch), nil)
	g.set("zabd_epoch_transactions", "Low half of the last applied zxid.", float64(st.Zxid.Counter()), nil)
	for counter, used := range map[string]float64{
		"zxid":  float64(st.Zxid.Counter()) / math.MaxUint32,
		"epoch": float64(st.Epoch) / math.MaxInt32, // Clients hold a zxid in a signed number.
	} {
		g.set("zabd_range_used_ratio", "Share of a counter's range that is used up.", used, prometheus.Labels{"counter": counter})
	}
	for directory, size := range map[string]int64{"data": st.DataDirBytes, "log": st.LogDirBytes} {
		g.set("zabd_directory_bytes", "Size on disk.", float64(size), prometheus.Labels{"directory": directory})
	}
}

func (g gauges) learners(st *Status) {
	for _, learner := range st.Learners {
		g.set("zabd_follower_lag_transactions", "Committed transactions that a member has not acknowledged, on the leader.",
			float64(lag(st.Zxid, learner.Acked)), prometheus.Labels{"member": formatID(learner.ID)})
	}
}

func formatID(id zab.ID) string { return strconv.FormatUint(uint64(id), 10) }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
