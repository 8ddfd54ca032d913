package replica

import (
	"zabd/fsm"
	"zabd/wal/batch"
	"zabd/zab"
)

// Delta takes the contents of one snapshot.
type Delta interface {
	// Emit takes a record that changed, or with a nil value one that is gone.
	Emit(key, value []byte)
	// HasCapacity reports whether more records may be emitted. After false, the
	// host runs another round once that may have changed.
	HasCapacity() bool
}

// Cut describes a complete snapshot. Its records are fuzzy, from between Start
// and End; the log's batches of that span make them exact at End, which the rest describes.
type Cut struct {
	Start, End  batch.Zxid
	Membership  zab.Membership
	Nodes       int
	Digest      uint64
	RecordBytes int64
}

// snapshotter copies what has changed in slices, between the rounds of writes.
type snapshotter struct {
	logBytes  int64 // applied since the last one began
	requested bool

	capture    *fsm.Capture // set from the start to the end
	copied     bool         // it waits for the end of a batch
	delta      Delta
	owedBytes  int // of copying, to keep pace with the writes
	cut        *Cut
	committing bool
}

func (s *snapshotter) restart(logBytes int64) {
	*s = snapshotter{logBytes: logBytes, requested: s.requested, committing: s.committing}
}

func (s *snapshotter) applied(payloadBytes int) {
	// An entry costs its headers too, which matters when batches are tiny.
	s.logBytes += int64(payloadBytes) + 2*batch.HeaderBytes
	if s.capture != nil {
		s.owedBytes += 4 * payloadBytes
	}
}

// RequestSnapshot has a snapshot begin as soon as none is under way.
func (r *Replica) RequestSnapshot() { r.snapshots.requested = true }

// SnapshotDone reports that the last Output.Snapshot is committed.
func (r *Replica) SnapshotDone() { r.snapshots.committing = false }

func (r *Replica) snapshotDue() bool {
	const logPerSnapshotByte, stretchMax, logPerReclaimableByte = 16, 4, 4
	full := r.config.SnapshotLogBytes
	// A delete takes little log, whatever it frees.
	if logPerReclaimableByte*r.state.GetReclaimableBytes() >= full {
		return true
	}
	// While the same znodes are written over and over, waiting makes a snapshot
	// no larger, and so cheaper for each write.
	if changed := r.state.ChangedBytes(); changed < full/2 {
		full = min(max(full, logPerSnapshotByte*changed), stretchMax*full)
	}
	// A member that is catching up needs its processor for that.
	if !r.Active() {
		full = stretchMax * r.config.SnapshotLogBytes
	}
	// Each run draws its own threshold from the last quarter, to stagger the members.
	threshold := full - full/4*int64(r.config.Incarnation>>8%256)/256
	return r.snapshots.requested || r.snapshots.logBytes >= threshold
}

// moveSnapshotAtBoundary begins or ends a snapshot, which both need the state to
// stand at the end of a batch.
func (r *Replica) moveSnapshotAtBoundary() {
	s := &r.snapshots
	switch {
	case s.committing || r.node.View().Installing:
	case s.cut == nil && r.snapshotDue():
		*s = snapshotter{capture: r.state.Capture(), delta: r.host.BeginSnapshot(), cut: &Cut{Start: r.state.Zxid()}}
	case s.copied:
		s.capture, s.delta, s.copied = nil, nil, false
		s.cut.End, s.cut.Membership = r.state.Zxid(), r.membership
		s.cut.Nodes, s.cut.Digest, s.cut.RecordBytes = r.state.Counts().Nodes, r.state.Digest(), r.state.GetRecordBytes()
	}
}

func (r *Replica) advanceSnapshot() {
	s, view := &r.snapshots, r.node.View()
	if view.Installing || s.committing {
		return
	}
	isAtBoundary := r.applier.batch == nil
	if isAtBoundary {
		r.moveSnapshotAtBoundary()
	}
	if s.capture != nil && !s.copied {
		if !s.delta.HasCapacity() {
			s.owedBytes = 0 // Catching up later would be one unbounded step.
			return
		}
		budget := r.config.SnapshotSliceBytes + s.owedBytes
		if s.owedBytes, s.copied = 0, s.capture.Step(budget, s.delta.Emit); s.copied && isAtBoundary {
			r.moveSnapshotAtBoundary()
		}
	}
	if s.capture != nil {
		r.output.Busy = true
		return
	}
	// The store must never be ahead of the log, or a crash would leave a gap.
	if s.cut != nil && view.Durable >= s.cut.End {
		r.output.Snapshot, s.cut, s.committing = s.cut, nil, true
	}
}

// ReleaseState drops the state during an install, so that its replacement can
// reuse the memory. InstallFailed must not follow: if the install fails, only a
// new Replica can go on.
func (r *Replica) ReleaseState() {
	r.state = fsm.New(fsm.Options{})
	r.applier = applier{boundary: r.applier.boundary, isStopped: true}
	r.snapshots.restart(0)
}
