package admin

import (
	"math"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"zabd/internal/metrics"
	"zabd/wal/batch"
	"zabd/zab"
)

// A figure is one number under ZooKeeper's name for it. The same figures make
// up mntr, the monitor command and ZooKeeper's share of /metrics.
type figure struct {
	name  string
	value float64
	help  string
}

func (s *Server) figures(st *Status) []figure {
	latency, m := st.Traffic.Latency, s.metrics
	rejected := metrics.Count(m.Refusals[metrics.RefusedConnectionsPerAddress]) + metrics.Count(m.Refusals[metrics.RefusedConnectionsTotal])
	figures := []figure{
		{"avg_latency", getAverageMs(latency), "Mean time to answer a request, in ms."},
		{"max_latency", wholeMs(latency.Max), "Longest time to answer a request, in ms."},
		{"min_latency", wholeMs(latency.Min), "Shortest time to answer a request, in ms."},
		{"packets_received", float64(st.Traffic.Received), "Requests read."},
		{"packets_sent", float64(st.Traffic.Sent), "Replies and events sent."},
		{"num_alive_connections", float64(st.Connections), "Open client connections."},
		{"outstanding_requests", float64(st.Outstanding), "Requests read and not yet answered."},
		{"znode_count", float64(st.nodeCount()), "Znodes."},
		{"watch_count", float64(st.Watches), "Watches of this member's clients."},
		{"ephemerals_count", float64(st.Ephemerals), "Ephemeral znodes."},
		{"approximate_data_size", float64(st.DataBytes), "Bytes of paths and data."},
		{"global_sessions", float64(st.Sessions), "Sessions in the ensemble."},
		{"uptime", wholeMs(time.Since(st.Started)), "Time since the member started, in ms."},
		{"connection_rejected", float64(rejected), "Connections over a limit on their number."},
		{"stale_sessions_expired", float64(metrics.Count(m.ExpiredSessions)), "Sessions that this member expired as leader."},
		{"digest_mismatches_count", float64(metrics.Count(m.DigestMismatches)), "Times that the digest of the tree was not the expected one."},
	}
	figures = append(figures, descriptorFigures()...)
	if st.Mode != Standalone {
		figures = append(figures, figure{"quorum_size", float64(st.voters()), "Voting members."})
	}
	if st.Mode == Leader {
		figures = append(figures, leaderFigures(st)...)
	}
	return figures
}

func leaderFigures(st *Status) []figure {
	return []figure{
		{"learners", float64(len(st.Learners)), "Members connected to this leader."},
		{"synced_followers", float64(st.synced(false)), "Followers that are up to date."},
		{"synced_observers", float64(st.synced(true)), "Observers that are up to date."},
		{"pending_syncs", float64(st.PendingSyncs), "Sync requests that wait for a quorum."},
		{"leader_uptime", wholeMs(time.Since(st.ModeSince)), "Time for which this member has led, in ms."},
		{"last_proposal_size", float64(st.Proposals.LastBytes), "Bytes in the last batch."},
		{"min_proposal_size", float64(st.Proposals.MinBytes), "Bytes in the smallest batch."},
		{"max_proposal_size", float64(st.Proposals.MaxBytes), "Bytes in the largest batch."},
	}
}

// descriptorFigures leaves out what the system does not tell.
func descriptorFigures() (figures []figure) {
	if open, err := os.ReadDir("/dev/fd"); err == nil {
		figures = append(figures, figure{"open_file_descriptor_count", float64(len(open)), "Open file descriptors."})
	}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		figures = append(figures, figure{"max_file_descriptor_count", float64(limit.Cur), "Limit on open file descriptors."})
	}
	return figures
}

// A timing is one of our histograms under ZooKeeper's name, and in its milliseconds.
type timing struct {
	name  string
	count uint64
	sumMs float64
}

func (s *Server) timings() []timing {
	of := func(name string, seconds prometheus.Histogram) timing {
		count, sum := metrics.Totals(seconds)
		return timing{name, count, sum * 1000}
	}
	return []timing{of("fsynctime", s.metrics.FsyncSeconds), of("snapshottime", s.metrics.SnapshotSeconds)}
}

// monitor gives the lines of mntr, without their prefix.
func (s *Server) monitor(st *Status) fields {
	out := fields{{"version", versionLine()}, {"server_state", st.Mode}}
	if state, ok := peerStates[st.Mode]; ok {
		out = append(out, field{"peer_state", state + " - " + string(st.Phase)})
	}
	for _, f := range s.figures(st) {
		out = append(out, field{f.name, decimal(f.value)})
	}
	for _, t := range s.timings() {
		out = append(out, field{"avg_" + t.name, decimal(mean(t.sumMs, int64(t.count)))},
			field{"cnt_" + t.name, t.count}, field{"sum_" + t.name, int64(t.sumMs)})
	}
	// These are decimal too, since exporters take every value for a number.
	out = append(out, field{"server_id", st.ID}, field{"last_zxid", uint64(st.Zxid)}, field{"digest", st.Digest},
		field{"feature_level", int(st.FeatureLevel)}, field{"supported_feature_level", int(zab.LevelLatest)},
		field{"tree_bytes", st.TreeBytes}, field{"tree_limit_bytes", st.TreeLimitBytes},
		field{"elections_total", metrics.Count(s.metrics.Elections)})
	for kind, counter := range s.metrics.Syncs {
		out = append(out, field{"syncs_" + metrics.SyncKind(kind).String() + "_total", metrics.Count(counter)})
	}
	return out
}

var peerStates = map[Mode]string{Leader: "leading", Follower: "following", Observer: "observing"}

// leaderID is -1 when there is no leader, as in ZooKeeper.
func (s *Status) leaderID() int64 {
	if _, led := peerStates[s.Mode]; !led {
		return -1
	}
	return int64(s.Leader)
}

// nodeCount counts the root twice, as ZooKeeper does.
func (s *Status) nodeCount() int { return s.Nodes + 1 }

func (s *Status) voters() (n int) {
	for _, member := range s.Members {
		if !member.Observer {
			n++
		}
	}
	return n
}

func (s *Status) votes(id zab.ID) bool { return zab.Membership{Members: s.Members}.Votes(id) }

func (s *Status) synced(observers bool) (n int) {
	for _, learner := range s.Learners {
		if learner.Synced && learner.Observer == observers {
			n++
		}
	}
	return n
}

// lag is how many transactions a member at zxid behind lacks of one at ahead.
// Across epochs it counts those of the later epoch, which is a lower bound.
func lag(ahead, behind batch.Zxid) uint64 {
	switch {
	case behind >= ahead:
		return 0
	case behind.Epoch() == ahead.Epoch():
		return uint64(ahead - behind)
	default:
		return uint64(ahead.Counter()) + 1
	}
}

func getAverageMs(l metrics.Latency) float64 {
	return mean(float64(l.Total)/float64(time.Millisecond), l.Count)
}

// mean keeps four decimals, as ZooKeeper does.
func mean(sum float64, count int64) float64 {
	if count == 0 {
		return 0
	}
	return math.Round(sum/float64(count)*1e4) / 1e4
}

func wholeMs(d time.Duration) float64 { return float64(d.Milliseconds()) }
