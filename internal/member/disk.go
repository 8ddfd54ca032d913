package member

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"zabd/internal/replica"
	"zabd/internal/storage"
	"zabd/snapshot"
	"zabd/wal/batch"
	"zabd/zab"
)

// disk stands between the loop and the goroutines that wait for storage.
type disk struct {
	m *Member

	mu        sync.Mutex
	queue     []zab.DiskOp // bounded by the protocol's windows
	purgeOwed *purge
	wake      chan struct{}

	// committing lets an install wait for the snapshot that it replaces.
	committing sync.WaitGroup

	// The loop owns the rest.
	delta       *snapshot.Delta
	deltaBegan  time.Time
	snapshotEnd batch.Zxid
	snapshotAt  time.Time
	purgeAsked  purge
	stepCount   int64

	hasCheckedStore bool
}

// purge says how much of the log can go: what the snapshot covers, and of
// that, what no follower that is catching up still needs.
type purge struct{ covered, unpinned batch.Zxid }

func newDisk(m *Member, marks snapshot.Marks) *disk {
	return &disk{m: m, wake: make(chan struct{}, 1), snapshotEnd: marks.End}
}

func (d *disk) submit(out *replica.Output) {
	if out.Snapshot != nil {
		d.commitSnapshot(out.Snapshot)
	}
	for _, read := range out.Reads {
		d.readLog(read)
	}
	if len(out.Disk) == 0 {
		return
	}
	if out.Disk[len(out.Disk)-1].Kind == zab.Install {
		d.m.clients.layer.CloseAll()
	}
	d.mu.Lock()
	d.queue = append(d.queue, out.Disk...)
	d.mu.Unlock()
	signal(d.wake)
}

// tick reports the log writer's progress, and asks for a purge when a snapshot
// or a finished sync has freed some log.
func (d *disk) tick() {
	if !d.hasCheckedStore { // The last run may have stopped between a snapshot and its compaction.
		d.hasCheckedStore = true
		liveBytes := d.m.replica.State().GetRecordBytes()
		d.m.workers.Go(func() { d.compactStore(liveBytes) })
	}
	if stepCount := d.m.storage.GetLogStepCount(); stepCount != d.stepCount {
		d.stepCount = stepCount
		d.m.replica.HandleDiskActivity()
	}
	if p := (purge{covered: d.snapshotEnd, unpinned: min(d.snapshotEnd, d.m.replica.Pinned())}); p != d.purgeAsked {
		d.purgeAsked = p
		d.mu.Lock()
		d.purgeOwed = &p
		d.mu.Unlock()
		signal(d.wake)
	}
}

func (d *disk) logSlowDisk(e zab.Event) {
	m := d.m
	logger := m.logger.With("fsync_time", time.Duration(e.DiskTicks)*m.tick, "unsynced_bytes", e.Bytes, "log_dir", m.config.LogDir)
	if e.Kind == zab.EventDiskSlow {
		logger.Warn("the transaction log's disk is slow")
		return
	}
	logger.Warn("transferring leadership: the transaction log's disk is slow, and a quorum of followers is faster",
		"quorum_ack_time_max", time.Duration(e.QuorumTicks+1)*m.tick)
}

// writeLog is the log writer. All that has queued while one fsync ran shares
// the next.
func (d *disk) writeLog() {
	writer := replica.DiskWriter{Disk: timedStorage{d.m.storage, d.m.metrics.FsyncSeconds}}
	var ops []zab.DiskOp
	for range d.wake {
		if d.m.ctx.Err() != nil {
			return
		}
		clear(ops)
		d.mu.Lock()
		ops, d.queue = d.queue, ops[:0]
		owed := d.purgeOwed
		d.purgeOwed = nil
		d.mu.Unlock()

		done, err := writer.Write(ops)
		if err == nil && done > 0 {
			deliver(d.m, d.m.control, event{diskDone: done})
		}
		if err == nil && owed != nil {
			err = d.purge(*owed)
		}
		if err == nil && done < len(ops) {
			err = d.install(ops[done])
		}
		if err != nil {
			d.m.fail(fmt.Errorf("stopping, since the disk failed; nothing was acknowledged that is not durable: %w", err))
			return
		}
	}
}

type timedStorage struct {
	*storage.Storage
	fsyncSeconds prometheus.Histogram
}

func (s timedStorage) Sync() error {
	began := time.Now()
	err := s.Storage.Sync()
	s.fsyncSeconds.Observe(time.Since(began).Seconds())
	return err
}

// purge honours pins within a budget, or a follower that never catches up
// would fill the leader's disk. One that loses its pin takes a snapshot.
func (d *disk) purge(p purge) error {
	const pinFactor = 4
	upTo, cfg := p.unpinned, d.m.config
	if upTo < p.covered {
		storeBytes, logBytes := d.m.storage.Sizes()
		if logBytes > pinFactor*(cfg.SnapshotLogBytes+cfg.RetainLogBytes+storeBytes) {
			upTo = p.covered
		}
	}
	base, err := d.m.storage.Purge(upTo)
	if err == nil {
		d.m.post(func() { d.m.replica.Purged(base) })
	}
	return err
}

func (d *disk) readLog(read zab.LogRead) {
	d.m.workers.Go(func() {
		batches, err := d.m.storage.ReadAfter(read.After)
		d.m.post(func() {
			// Once the epoch is over, the log may have been cut under the read.
			view := d.m.replica.View()
			needsSnapshot := errors.Is(err, storage.ErrPurged) || errors.Is(err, storage.ErrNotHeld)
			if err != nil && !needsSnapshot && view.Role == zab.Leading && view.Epoch == read.Epoch {
				d.m.fail(fmt.Errorf("stopping, since the log cannot be read back: %w", err))
				return
			}
			d.m.replica.LogRead(read, batches)
		})
	})
}

// BeginSnapshot is part of replica.Host.
func (d *disk) BeginSnapshot() replica.Delta {
	d.delta, d.deltaBegan = snapshot.NewDelta(d.m.config.DataDir, func() { d.m.post(func() {}) }), time.Now()
	return d.delta
}

// discardDelta drops the snapshot that is being captured, if any.
func (d *disk) discardDelta() {
	if d.delta != nil {
		d.m.workers.Go(d.delta.Close)
		d.delta = nil
	}
}

func (d *disk) commitSnapshot(cut *replica.Cut) {
	m, delta, began := d.m, d.delta, d.deltaBegan
	d.delta = nil
	marks := snapshot.Marks{
		Start: cut.Start, End: cut.End, Membership: cut.Membership.Encode(), Nodes: uint64(cut.Nodes), Digest: cut.Digest,
	}
	d.committing.Add(1)
	m.workers.Go(func() {
		bytes := delta.Bytes()
		err := m.storage.CommitSnapshot(delta, marks)
		delta.Close()
		if err != nil {
			d.committing.Done()
			m.fail(fmt.Errorf("stopping, since a snapshot could not be written: %w", err))
			return
		}
		took := time.Since(began)
		m.metrics.SnapshotSeconds.Observe(took.Seconds())
		m.metrics.SnapshotBytes.Add(float64(bytes))
		m.logger.Debug("took a snapshot", "start", marks.Start, "end", marks.End, "bytes", bytes, "took", took)
		m.post(func() {
			d.snapshotEnd, d.snapshotAt = marks.End, time.Now()
			m.replica.SnapshotDone()
		})
		d.committing.Done()
		d.compactStore(cut.RecordBytes)
	})
}

func (d *disk) compactStore(liveBytes int64) {
	if err := d.m.storage.CompactStore(d.m.ctx, liveBytes); err != nil {
		d.m.fail(fmt.Errorf("stopping, since the snapshot store could not be compacted: %w", err))
	}
}
