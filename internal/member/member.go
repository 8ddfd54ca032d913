// Package member runs one server: it gives a replica and its session layer the
// goroutines, sockets, disk and timers that they lack. It moves bytes, and leaves
// the decisions to them.
//
// The loop owns both. It runs one bounded iteration at a time, under one lock,
// and never waits for a disk or a socket. Other goroutines read and write the
// sockets and the log, and hand their results to the loop as events;
// docs/architecture.md lists them.
//
// Start reading at loop.go.
package member

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"zabd/internal/admin"
	"zabd/internal/auth"
	"zabd/internal/config"
	"zabd/internal/metrics"
	"zabd/internal/migrate"
	"zabd/internal/replica"
	"zabd/internal/storage"
	"zabd/zab"
)

// Sizes on the write path. A batch is small enough to stay in cache and to let
// the stages overlap; the windows cover a slow fsync at full speed.
const (
	batchBytes         = 512 << 10
	windowBytes        = 8 << 20
	forwardBytes       = 4 << 20
	snapshotSliceBytes = 64 << 10
)

// bootstrapDelayFactor times the silence timeout is how long a member listens for
// an ensemble that reconfig has grown beyond its file, before it founds one. By
// default that covers a peer's connect timeout and its keep-alive interval.
const bootstrapDelayFactor = 5

// Options is what a member is told besides its configuration.
type Options struct {
	Logger *slog.Logger
	// Bootstrap founds a new ensemble as soon as a quorum is present, where the
	// default is to wait for every voter.
	Bootstrap bool
}

// Member is one run of a Server, from the recovery of its data to its stop.
type Member struct {
	config  *config.Config
	logger  *slog.Logger
	metrics *metrics.Metrics
	storage *storage.Storage
	tick    time.Duration
	started time.Time

	// ctx ends when the member does, with the reason as its cause.
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup // all that may touch storage
	closers []func()
	done    chan struct{}
	control chan event

	wake chan struct{}
	calm atomic.Bool

	// The loop, which is whoever holds turn, owns the rest.
	turn     sync.Mutex
	now      time.Time // when the iteration began
	replica  *replica.Replica
	clients  *clients
	peers    *peers
	disk     *disk
	watch    watch
	awaited  []awaited
	stopping bool

	treeLimitReporter treeLimitReporter
	peakSlabBytes     int64 // since detectSlabShrink last reported

	membershipWriter membershipWriter
}

var errStopped = errors.New("the member has stopped")

func startMember(cfg *config.Config, options Options) (*Member, error) {
	startGCTuner(cfg.Memory)
	m := &Member{
		config: cfg, logger: options.Logger, metrics: metrics.New(), started: time.Now(),
		// Several reports of activity must fit in a third of the shortest session.
		tick:    max(min(cfg.SilenceTimeout/20, cfg.SessionTimeoutMin/24), 2*time.Millisecond),
		done:    make(chan struct{}),
		control: make(chan event, 256),
		wake:    make(chan struct{}, 1),
	}
	m.turn.Lock() // Until all is set up.
	m.ctx, m.end = context.WithCancelCause(context.Background())
	if err := m.open(options.Bootstrap); err != nil {
		m.end(err)
		return nil, errors.Join(err, m.close())
	}
	go func() {
		m.run()
		if err := m.close(); err != nil {
			m.logger.Error("closing the data directory failed", "error", err)
		}
		close(m.done)
	}()
	return m, nil
}

func (m *Member) open(bootstrap bool) error {
	cfg := m.config
	authority, err := auth.New(cfg.Auth)
	if err != nil {
		return err
	}
	if err := migrate.CheckZooKeeperStopped(cfg); err != nil {
		return err
	}
	store, recovered, err := migrate.Open(m.getStorageOptions())
	if err != nil {
		return err
	}
	m.storage = store
	go func() {
		<-store.Failed()
		m.fail(fmt.Errorf("stopping, since the disk failed: %w", store.Err()))
	}()
	m.disk, m.peers = newDisk(m, recovered.Marks), newPeers(m)
	m.replica = replica.New(m.replicaConfig(bootstrap), m.disk, forReplica(recovered))
	m.clients = newClients(m, authority)
	m.logger.Info("recovered", "member", cfg.ID, "zxid", m.replica.View().Last,
		"znodes", recovered.State.Counts().Nodes, "standing", m.replica.View().Standing, "took", time.Since(m.started))
	m.logger.Info("memory limits", "memory_bytes", cfg.Memory.Bytes, "source", cfg.Memory.Source, "tree_limit_bytes", cfg.Limits.TreeBytes)

	words, err := admin.Start(cfg, source{m}, m.metrics, m.logger)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, words.Close)
	if err := m.peers.listen(); err != nil {
		return err
	}
	return m.listenForClients(words)
}

func (m *Member) getStorageOptions() storage.Options {
	cfg := m.config
	return storage.Options{
		DataDir: cfg.DataDir, LogDir: cfg.LogDir, Member: zab.ID(cfg.ID), Standalone: isSoleVoter(cfg),
		FSM: cfg.Tree, RetainBytes: cfg.RetainLogBytes, Logger: m.logger,
	}
}

func forReplica(r storage.Recovered) replica.Recovered {
	return replica.Recovered{State: r.State, Stored: r.Stored, BytesSinceSnapshot: r.BytesSinceSnapshot}
}

func (m *Member) replicaConfig(bootstrap bool) replica.Config {
	cfg := m.config
	silenceTicks := int(cfg.SilenceTimeout / m.tick)
	var bootstrapDelayTicks int
	if !cfg.Standalone && (cfg.ReconfigEnabled || isSoleVoter(cfg)) {
		bootstrapDelayTicks = bootstrapDelayFactor * silenceTicks
	}
	return replica.Config{
		Zab: zab.Config{
			Self: zab.ID(cfg.ID), Listed: listedMembers(cfg), ListIsRequest: !cfg.ReconfigEnabled,
			Bootstrap: bootstrap, BootstrapDelayTicks: bootstrapDelayTicks,
			EnsembleID: random() | 1, EpochID: random(), SupportedLevel: zab.LevelLatest,
			SilenceTicks: silenceTicks, WindowBytes: getWindowBytes(cfg.Memory.Bytes),
			EpochTransactions: cfg.EpochTransactions, TreeLimitBytes: cfg.Limits.TreeBytes,
		},
		Incarnation: random(), Tick: m.tick, BatchBytes: batchBytes, ForwardBytes: forwardBytes,
		SnapshotLogBytes: cfg.SnapshotLogBytes, SnapshotSliceBytes: snapshotSliceBytes,
		Amend: amender(cfg), Describe: describer(cfg),
	}
}

// getWindowBytes is less on a small member, which holds several windows while its disk lags.
func getWindowBytes(memoryBytes int64) int {
	if memoryBytes == 0 {
		return windowBytes
	}
	return int(min(windowBytes, max(memoryBytes/128, 2*batchBytes)))
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.BigEndian.Uint64(b[:])
}

// close releases everything, once the loop has ended or was never begun.
func (m *Member) close() error {
	if m.storage == nil {
		return nil
	}
	m.clients.closeAll()
	for _, closer := range slices.Backward(m.closers) {
		closer()
	}
	signal(m.disk.wake) // It finds the member ended.
	m.workers.Wait()
	return m.storage.Close()
}

func (m *Member) requestStop() {
	m.post(func() {
		m.stopping = true
		m.clients.layer.PrepareToStop()
		m.replica.Retire()
	})
}

// waitUntilStopped returns nil after requestStop, or else the fault.
func (m *Member) waitUntilStopped() error {
	<-m.done
	if err := context.Cause(m.ctx); !errors.Is(err, errStopped) {
		return err
	}
	return nil
}

// isSoleVoter reports whether the member has no peer to be elected or repaired by.
func isSoleVoter(cfg *config.Config) bool {
	m := zab.Membership{Members: listedMembers(cfg)}
	return m.Voters() == 1 && m.Votes(zab.ID(cfg.ID))
}
