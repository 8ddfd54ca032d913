// Package admin shows a member to its operators: ZooKeeper's four-letter
// words, the AdminServer's JSON commands, Prometheus metrics, health checks,
// and the guarded endpoints for backup, hand-over and profiling.
//
// It keeps no state about the member. Each answer is made from plain data that
// a Source hands over, and is formatted and sent outside the member's loop.
package admin

import (
	"context"
	"io"
	"net/netip"
	"time"

	"zabd/internal/metrics"
	"zabd/netio/wire"
	"zabd/wal/batch"
	"zabd/zab"
)

// Source is a running member. Its methods are called from many goroutines.
// They return copies, and fail when ctx ends or the member has stopped.
type Source interface {
	Status(ctx context.Context) (Status, error)
	Connections(ctx context.Context) ([]Connection, error)
	// Watches lists the watches of this member's clients, in any order.
	Watches(ctx context.Context) ([]Watch, error)
	// Sessions lists the sessions of the whole ensemble, in any order.
	Sessions(ctx context.Context) ([]Session, error)
	// ResetStats zeroes Status.Traffic and Status.Proposals.
	ResetStats(ctx context.Context) error
	// ResetConnectionStats zeroes the Traffic of every connection.
	ResetConnectionStats(ctx context.Context) error
	// Backup writes a consistent copy of the committed state.
	Backup(ctx context.Context, w io.Writer) error
	// HandOver makes a leader pass its role on, and fails on any other member.
	HandOver(ctx context.Context) error
}

// Mode is a member's role, in ZooKeeper's words.
type Mode string

// The modes. A member without a leader is Looking.
const (
	Looking    Mode = "looking"
	Standalone Mode = "standalone"
	Leader     Mode = "leader"
	Follower   Mode = "follower"
	Observer   Mode = "observer"
	ReadOnly   Mode = "read-only"
)

// Phase is how far the protocol has come, in ZooKeeper's words.
type Phase string

// The phases, in the order in which a member passes through them.
const (
	Election        Phase = "election"
	Discovery       Phase = "discovery"
	Synchronization Phase = "synchronization"
	Broadcast       Phase = "broadcast"
)

// Status is a member at one moment.
type Status struct {
	ID    zab.ID
	Mode  Mode
	Phase Phase
	// Serving says that clients' reads are answered.
	Serving bool
	// Leader counts only in the modes Leader, Follower and Observer.
	Leader zab.ID
	Epoch  uint32
	// Zxid is the last one applied, and Digest is the tree's at that point.
	Zxid   batch.Zxid
	Digest uint64

	Nodes, Ephemerals, Sessions, Watches int
	// DataBytes is the length of all paths and data.
	DataBytes int64
	// TreeBytes is the memory that the znodes take, and TreeLimitBytes the lowest limit
	// on it among the members, or 0.
	TreeBytes, TreeLimitBytes int64

	Connections int
	// Outstanding counts requests that were read and not yet answered.
	Outstanding int
	// PendingSyncs counts sync requests that wait for a quorum round.
	PendingSyncs int
	Traffic      metrics.Traffic
	Proposals    Proposals

	// Members is the membership in force, and Config the text of /zookeeper/config.
	Members []zab.Member
	Config  string
	// Learners are the members connected to this one while it leads.
	Learners []Learner
	// Awaited are the voters that an election still needs to hear from.
	Awaited []zab.ID
	// FeatureLevel is that of the log.
	FeatureLevel zab.FeatureLevel

	SnapshotZxid batch.Zxid
	// SnapshotTime is zero if no snapshot was taken since Started.
	SnapshotTime              time.Time
	DataDirBytes, LogDirBytes int64

	Started time.Time
	// ModeSince is when the member took its present Mode.
	ModeSince time.Time
}

// Ready reports whether a new client could connect and write.
func (s *Status) Ready() bool { return s.Serving && s.Phase == Broadcast }

// Proposals holds the sizes of a leader's batches. All are zero before the first.
type Proposals struct{ LastBytes, MinBytes, MaxBytes int }

// Add records one batch.
func (p *Proposals) Add(bytes int) {
	if p.MinBytes == 0 || bytes < p.MinBytes {
		p.MinBytes = bytes
	}
	p.LastBytes, p.MaxBytes = bytes, max(p.MaxBytes, bytes)
}

// Learner is a follower or an observer, as its leader sees it.
type Learner struct {
	ID               zab.ID
	Observer, Synced bool
	// Acked is the last zxid that it has made durable. Its lag is derived from this.
	Acked batch.Zxid
}

// Connection is one client connection.
type Connection struct {
	Remote netip.AddrPort
	Secure bool
	// Paused says that the member is not reading from it at present.
	Paused      bool
	Established time.Time
	// Session is zero until the handshake is done.
	Session     int64
	TimeoutMs   int32
	Outstanding int
	Traffic     metrics.Traffic

	// The rest describes the last reply; LastReply is zero before the first.
	LastOp    wire.Op
	LastXid   int32
	LastZxid  batch.Zxid
	LastReply time.Time
}

// Watch is one session's watch on one path.
type Watch struct {
	Session int64
	Path    string
}

// Session is one open session.
type Session struct {
	ID int64
	// Expires is known to the leader only, and zero elsewhere.
	Expires    time.Time
	Ephemerals []string
}
