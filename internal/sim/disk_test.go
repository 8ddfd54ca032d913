package sim

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"zabd/fsm"
	"zabd/internal/replica"
	"zabd/wal/batch"
	"zabd/zab"
)

var errPowerCut = errors.New("power cut")

// disk is a member's storage. It implements replica.Disk.
type disk struct {
	promise zab.Promise
	base    batch.Zxid
	log     []entry
	synced  int // how many entries a power cut would leave for sure
	store   store
}

type entry struct {
	batch.Batch
	committed batch.Zxid
}

// store is a snapshot. It is replaced, never changed, so disks may share one.
type store struct {
	replica.Cut
	records map[string][]byte
	repair  []batch.Batch
}

// delta is the next store, while it is being filled.
type delta struct {
	store
	isSpilling bool
}

func (s store) next() *delta {
	records := map[string][]byte{}
	maps.Copy(records, s.records)
	return &delta{store: store{records: records}}
}

func (d *delta) Emit(key, value []byte) {
	if value == nil {
		delete(d.records, string(key))
	} else {
		d.records[string(key)] = bytes.Clone(value)
	}
}

func (d *delta) HasCapacity() bool { return !d.isSpilling }

func (s store) load(w *world) *fsm.State {
	loader := fsm.NewLoader(fsm.Options{})
	for _, key := range slices.Sorted(maps.Keys(s.records)) {
		w.must(loader.Add([]byte(key), s.records[key]))
	}
	for _, b := range s.repair {
		w.must(loader.Repair(b))
	}
	state, err := loader.Finish(s.End)
	w.must(err)
	w.require(s.Nodes == 0 || state.Digest() == s.Digest, "a snapshot loads as another state than it was taken of")
	return state
}

func (d *disk) lastOf(entries int) batch.Zxid {
	if entries == 0 {
		return d.base
	}
	return d.log[entries-1].Last()
}

func (d *disk) last() batch.Zxid    { return d.lastOf(len(d.log)) }
func (d *disk) durable() batch.Zxid { return d.lastOf(d.synced) }

func (d *disk) entriesThrough(zxid batch.Zxid) int {
	count := 0
	for count < len(d.log) && d.log[count].Last() <= zxid {
		count++
	}
	return count
}

// recover does what the real storage does at a start.
func (d *disk) recover(w *world) replica.Recovered {
	w.require(d.base <= d.store.End && d.store.End <= d.last(), "the log does not join up with the snapshot")
	stored := zab.Stored{Promise: d.promise, Base: d.base, Committed: d.store.End, Membership: d.store.Membership}
	recovered := replica.Recovered{State: d.store.load(w)}
	for _, e := range d.log {
		stored.Committed = max(stored.Committed, e.committed)
		stored.EpochEnds = slices.DeleteFunc(stored.EpochEnds, func(end batch.Zxid) bool { return end.Epoch() == e.Last().Epoch() })
		stored.EpochEnds = append(stored.EpochEnds, e.Last())
	}
	for _, e := range d.log[d.entriesThrough(d.store.End):] {
		if e.Last() > stored.Committed {
			stored.Tail = append(stored.Tail, e.Batch)
			continue
		}
		w.must(recovered.State.Replay(e.Batch))
		recovered.BytesSinceSnapshot += int64(len(e.Batch))
		if m := membershipOf(w, e.Batch); m.Ensemble != 0 {
			stored.Membership = m
		}
	}
	recovered.Stored = stored
	return recovered
}

func (d *disk) belongsTo(w *world, ensemble uint64) bool {
	founded := func(e entry) bool { return membershipOf(w, e.Batch).Ensemble == ensemble }
	return ensemble != 0 && (d.store.Membership.Ensemble == ensemble || slices.ContainsFunc(d.log[:d.synced], founded))
}

func membershipOf(w *world, b batch.Batch) zab.Membership {
	m, err := zab.DecodeMembership(b.Membership())
	w.must(err)
	return m
}

// slowWrite is the operations that a slow disk is working on.
type slowWrite struct{ opCount, remainingFsyncs, fsyncEndTick int }

// fsyncCounts is what each operation costs in the real storage.
var fsyncCounts = map[zab.DiskKind]int{zab.Append: 1, zab.SavePromise: 2, zab.Truncate: 4}

// canWriteAtOnce reports whether the next disk operation needs no time to pass.
func (n *node) canWriteAtOnce() bool {
	if len(n.queued) > 0 && n.queued[0].Kind == zab.Install {
		return n.storing == nil
	}
	return len(n.queued) > 0 && n.fsyncTicks == 0 && n.slowWrite.opCount == 0
}

// tickSlowDisk runs the log writer of a disk whose fsync takes n.fsyncTicks.
func (n *node) tickSlowDisk() {
	s := &n.slowWrite
	if n.diskStuck || n.w.ticks < s.fsyncEndTick {
		return
	}
	if s.opCount > 0 {
		n.replica.HandleDiskActivity()
		if s.remainingFsyncs--; s.remainingFsyncs == 0 {
			opCount := s.opCount
			*s = slowWrite{}
			n.perform(opCount)
		}
	}
	if s.opCount == 0 && n.fsyncTicks > 0 && len(n.queued) > 0 && n.queued[0].Kind != zab.Install {
		*s = slowWrite{opCount: 1, remainingFsyncs: fsyncCounts[n.queued[0].Kind]}
		for s.opCount < len(n.queued) && n.queued[0].Kind == zab.Append && n.queued[s.opCount].Kind == zab.Append {
			s.opCount++
		}
	}
	s.fsyncEndTick = n.w.ticks + n.fsyncTicks
	if s.opCount == 0 {
		s.fsyncEndTick = 0
	}
}

// burn counts down to a power cut, if one is due.
func (n *node) burn() error {
	if n.fuse--; n.fuse == 0 {
		return errPowerCut
	}
	return nil
}

func (n *node) Append(batches []batch.Batch, committed batch.Zxid) error {
	for _, b := range batches {
		if err := n.burn(); err != nil {
			return err
		}
		n.w.check.appended(n, b)
		n.disk.log = append(n.disk.log, entry{b, min(committed, b.Last())})
	}
	return nil
}

func (n *node) Sync() error {
	if err := n.burn(); err != nil {
		return err
	}
	n.syncLog()
	return n.burn()
}

func (n *node) syncLog() {
	for _, e := range n.disk.log[n.disk.synced:] {
		if !n.w.check.forked {
			n.w.check.proposals[e.Last()].heldBy |= 1 << n.id
		}
	}
	n.disk.synced = len(n.disk.log)
}

func (n *node) TruncateAfter(zxid batch.Zxid) error {
	if err := n.burn(); err != nil {
		return err
	}
	kept := n.disk.entriesThrough(zxid)
	n.w.check.discarded(n, n.disk.log[kept:])
	n.disk.log, n.disk.synced = n.disk.log[:kept], min(n.disk.synced, kept)
	n.w.require(n.disk.last() == zxid, "%d cut its log at %v, where no batch ends", n.id, zxid)
	return n.burn()
}

func (n *node) SavePromise(p zab.Promise) error {
	if err := n.burn(); err != nil {
		return err
	}
	n.w.check.promised(n, p)
	n.disk.promise = p
	return n.burn()
}
