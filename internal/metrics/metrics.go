// Package metrics holds the Prometheus instruments that a member updates as
// things happen. Every label is resolved once, in New, so an update is a few
// atomic operations from any goroutine. Values that can be read off the
// member's state are not here: package admin collects them at scrape time.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"
)

// SyncKind is the way in which a leader brings a member up to date.
type SyncKind int

// The kinds of sync.
const (
	SyncDiff SyncKind = iota
	SyncTrunc
	SyncSnap
	syncKinds
)

var syncKindNames = [syncKinds]string{"diff", "trunc", "snap"}

func (k SyncKind) String() string { return syncKindNames[k] }

// Refusal is the limit or rule for which a client was turned away.
type Refusal int

// The reasons for a refusal.
const (
	RefusedConnectionsPerAddress Refusal = iota
	RefusedConnectionsTotal
	RefusedPendingHandshakes
	RefusedHandshakeTimeout
	RefusedOversizedRequest
	RefusedMalformedRequest
	RefusedUnreadReplies
	RefusedWatches
	RefusedPathDepth
	RefusedAuthentication
	RefusedNoQuorum
	RefusedClientAhead // the client has seen a later zxid than this member
	RefusedOpenFiles   // the limit on open files leaves no descriptor for a client
	RefusedTreeSize
	refusalReasons
)

var refusalNames = [refusalReasons]string{
	RefusedConnectionsPerAddress: "connections_per_address",
	RefusedConnectionsTotal:      "connections_total",
	RefusedPendingHandshakes:     "pending_handshakes",
	RefusedHandshakeTimeout:      "handshake_timeout",
	RefusedOversizedRequest:      "oversized_request",
	RefusedMalformedRequest:      "malformed_request",
	RefusedUnreadReplies:         "unread_replies",
	RefusedWatches:               "watches",
	RefusedPathDepth:             "path_depth",
	RefusedAuthentication:        "authentication",
	RefusedNoQuorum:              "no_quorum",
	RefusedClientAhead:           "client_ahead",
	RefusedOpenFiles:             "open_files",
	RefusedTreeSize:              "tree_size",
}

func (r Refusal) String() string { return refusalNames[r] }

// Metrics is one member's instruments. Update each at most once per batch or
// event, never per request.
type Metrics struct {
	// Registry is this member's alone, since one process may run several.
	Registry *prometheus.Registry

	FsyncSeconds      prometheus.Histogram
	BatchBytes        prometheus.Histogram
	BatchTransactions prometheus.Histogram
	// CommitSeconds runs from sealing a batch to its commit, on the leader.
	CommitSeconds prometheus.Histogram

	// Elections counts the leaders that this member has followed or become.
	Elections prometheus.Counter
	// Syncs and SyncBytes are counted by the member that is brought up to date.
	Syncs     [syncKinds]prometheus.Counter
	SyncBytes [syncKinds]prometheus.Counter

	// SnapshotSeconds also gives the number of snapshots, as its count.
	SnapshotSeconds prometheus.Histogram
	SnapshotBytes   prometheus.Counter

	Refusals         [refusalReasons]prometheus.Counter
	Pauses           prometheus.Counter
	ExpiredSessions  prometheus.Counter
	DigestMismatches prometheus.Counter
}

// New makes a registry with every instrument at zero, so that a rate is
// defined before the first event.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels prometheus.Labels) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels})
	}
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	latencies := prometheus.ExponentialBuckets(100e-6, 2, 17)

	m := &Metrics{
		Registry:          registry,
		FsyncSeconds:      histogram("zabd_fsync_seconds", "Time that one fsync of the log took.", latencies),
		BatchBytes:        histogram("zabd_batch_bytes", "Size of a batch.", prometheus.ExponentialBuckets(64, 4, 10)),
		BatchTransactions: histogram("zabd_batch_transactions", "Transactions in a batch.", prometheus.ExponentialBuckets(1, 2, 15)),
		CommitSeconds:     histogram("zabd_commit_seconds", "Time from sealing a batch to its commit, on the leader.", latencies),
		Elections:         counter("zabd_elections_total", "Leaders that this member has followed or become.", nil),
		SnapshotSeconds:   histogram("zabd_snapshot_seconds", "Time that one snapshot took.", prometheus.ExponentialBuckets(5e-3, 2, 15)),
		SnapshotBytes:     counter("zabd_snapshot_bytes_total", "Bytes that snapshots took in.", nil),
		Pauses:            counter("zabd_backpressure_pauses_total", "Times that the reading of a client was paused.", nil),
		ExpiredSessions:   counter("zabd_sessions_expired_total", "Sessions that this member expired as leader.", nil),
		DigestMismatches:  counter("zabd_digest_mismatches_total", "Times that the digest of the tree was not the expected one.", nil),
	}
	for kind := range syncKinds {
		labels := prometheus.Labels{"kind": kind.String()}
		m.Syncs[kind] = counter("zabd_syncs_total", "Times that a leader brought this member up to date.", labels)
		m.SyncBytes[kind] = counter("zabd_sync_bytes_total", "Bytes that this member received to catch up.", labels)
	}
	for reason := range refusalReasons {
		m.Refusals[reason] = counter("zabd_refusals_total", "Connections and requests that were turned away.",
			prometheus.Labels{"reason": reason.String()})
	}
	return m
}

// Count reads a counter back.
func Count(c prometheus.Counter) uint64 {
	return uint64(read(c).GetCounter().GetValue())
}

// Totals reads back how many values a histogram has seen, and their sum.
func Totals(h prometheus.Histogram) (count uint64, sum float64) {
	histogram := read(h).GetHistogram()
	return histogram.GetSampleCount(), histogram.GetSampleSum()
}

func read(m prometheus.Metric) *dto.Metric {
	var out dto.Metric
	_ = m.Write(&out) // Counters and histograms always can.
	return &out
}
