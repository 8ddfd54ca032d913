// Package fsm is the replicated state: znodes, ACLs and sessions, with
// ZooKeeper 3.9's rules, and this member's watches on them. It does no I/O,
// reads no clock and starts no goroutine. One goroutine owns a State and all
// that is made from it.
//
// A write passes through three steps:
//
//	CheckWrite         where the request arrives: is it well formed?
//	Preparer.Prepare   on the leader: judges it against the state and the
//	                   changes not yet applied, and makes one transaction
//	State.Apply        on every member, once committed: overwrites the state,
//	                   fires watches and returns the result
//
// State.Read answers everything else. Output that can be large comes as a Stream,
// and the State never calls its caller. Capture writes out what has changed
// while applies go on, and a Loader turns such records and the log that
// overlaps them back into an exact State.
//
// To read the source, start with tree.go, which explains how znodes are held.
package fsm

import (
	"cmp"

	"zabd/fsm/txn"
	"zabd/wal/batch"
)

// The limits that apply where Options gives none.
const (
	DefaultPathDepthMax        = 1024
	DefaultWatchesPerClientMax = 2_000_000
)

// Options are a member's settings. They bear on what is accepted and what a
// client may see, never on what applying a transaction does to the state.
type Options struct {
	SkipACL      bool // let everyone do everything
	EnforceQuota bool // refuse writes past a hard limit
	TTLDisabled  bool
	SASLScheme   bool // accept the scheme "sasl" in ACLs
	X509Scheme   bool // accept the scheme "x509" in ACLs

	// PathDepthMax bounds the names in a path that is created or watched.
	// A deeper one gets BadArguments.
	PathDepthMax int
	// WatchesPerClientMax bounds the watches of a connection. One more gets
	// QuotaExceeded. A watch counts once for each WatchUnitBytes that it can hold.
	WatchesPerClientMax int
	// NeverUsedContainerMs, unless 0, is when a container that never had a
	// child is reaped.
	NeverUsedContainerMs int64
}

// Origin names the request behind a transaction.
type Origin = txn.Origin

// Identity is something a connection has proved. The schemes are "ip", which
// every connection has, "digest", "sasl", "x509" and "super".
type Identity struct{ Scheme, ID string }

// Caller is who makes a request.
type Caller struct {
	Session int64
	// Attached is the zxid that opened or resumed the session on the caller's
	// connection. A later resume fences it off.
	Attached   batch.Zxid
	Identities []Identity
}

// Watcher is one connection, as reads and watches know it. It must not be copied
// once it has set a watch.
type Watcher struct {
	Caller
	// Handle is for the owner, to find the connection of a Notification.
	Handle int

	id         watcherID // 0 until its first watch
	firstWatch watchID
	watchUnits int
	removed    bool         // see RemoveWatches
	lastEvent  uint64       // the serial of the last event that matched
	stream     *eventStream // of the transaction being applied
	// unresolvedStreams learn of each watch that is removed, since it may have fired.
	unresolvedStreams []*eventStream
}

// State is the state at one zxid.
type State struct {
	tree
	options Options

	zxid     batch.Zxid
	timeMs   int64 // of the last transaction
	sessions map[int64]*Session
	owned    map[int64]nodeID // by session, the head of its list of ephemerals
	counts   Counts
	digest   uint64
	// nodeBytes is the znodes' part of GetTreeBytes.
	nodeBytes int64

	// The built-in nodes, which are never deleted.
	system, quotas, config nodeID

	marks        marks
	watches      watchTable
	notifier     notifier
	deletionLogs map[listKey]*deletionLog
	reaping      []dueNode
	preparer     *Preparer // on the leader
	refusals     Refusals
	softQuota    SoftQuota

	work        int64
	streamBytes int

	// Scratch space.
	reading        readProgress
	reader         txn.Reader
	ahead          lookahead
	payload, reply []byte
	path, stats    []byte
}

// Counts says how much a State holds.
type Counts struct {
	Nodes, Ephemerals, Sessions, Watches int
	DataBytes                            int64 // the lengths of all paths and data
}

// Refusals counts the requests that a limit turned away.
type Refusals struct{ PathDepth, Watches, TreeSize uint64 }

// New makes the state before any transaction: the built-in nodes alone.
func New(options Options) *State {
	options.PathDepthMax = cmp.Or(options.PathDepthMax, DefaultPathDepthMax)
	options.WatchesPerClientMax = cmp.Or(options.WatchesPerClientMax, DefaultWatchesPerClientMax)
	s := &State{
		tree:         newTree(),
		options:      options,
		sessions:     map[int64]*Session{},
		deletionLogs: map[listKey]*deletionLog{},
		owned:        map[int64]nodeID{},
		watches:      watchTable{byKey: map[watchKey]watchID{}},
	}
	s.addBuiltIns()
	return s
}

// Zxid is the last zxid applied.
func (s *State) Zxid() batch.Zxid { return s.zxid }

// Digest is equal on two members at the same zxid unless they have diverged.
// It covers nodes, ACLs and sessions, but not /zookeeper/config.
func (s *State) Digest() uint64 { return s.digest }

// Counts takes constant time.
func (s *State) Counts() Counts {
	counts := s.counts
	counts.Sessions, counts.Watches = len(s.sessions), s.watches.entries.Len()
	return counts
}

// Refusals counts from the making of the State.
func (s *State) Refusals() Refusals { return s.refusals }
