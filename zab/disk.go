package zab

import "zabd/wal/batch"

// diskQueue is the operations that the caller has not yet reported done.
type diskQueue struct {
	pending    []DiskOp
	progressAt int // when the step in progress began
	activityAt int // the last call of HandleDiskActivity
	health     diskHealth
	sound      bool // the durable promise says Sound
	installing bool
}

func (n *Node) write(op DiskOp) {
	if n.diskIdle() {
		n.disk.progressAt = n.now
	}
	if op.Kind == Install {
		n.disk.installing = true
	} else {
		n.disk.pending = append(n.disk.pending, op)
	}
	n.effects.Disk = append(n.effects.Disk, op)
}

func (n *Node) savePromise() { n.write(DiskOp{Kind: SavePromise, Promise: n.promise}) }

// supersedeAppendsAfter keeps the pending appends that a truncation at zxid will
// undo from advancing the durable zxid.
func (q *diskQueue) supersedeAppendsAfter(zxid batch.Zxid) {
	for i, op := range q.pending {
		if op.Kind == Append && op.Batch.Last() > zxid {
			q.pending[i] = DiskOp{Kind: Truncate, Zxid: zxid}
		}
	}
}

// diskIdle reports whether all that the Node holds in memory is durable. A vote
// in discovery waits for this.
func (n *Node) diskIdle() bool { return len(n.disk.pending) == 0 && !n.disk.installing }

func (n *Node) diskStalledFor(ticks int) bool {
	return !n.diskIdle() && n.now-n.disk.progressAt > ticks
}

// DiskDone reports that the next count operations are durable.
func (n *Node) DiskDone(count int) {
	n.HandleDiskActivity()
	for _, op := range n.disk.pending[:count] {
		switch op.Kind {
		case Append:
			n.log.durable = op.Batch.Last()
		case SavePromise:
			n.disk.sound = op.Promise.Standing == Sound
		}
	}
	n.disk.pending = n.disk.pending[:copy(n.disk.pending, n.disk.pending[count:])]
	clear(n.disk.pending[len(n.disk.pending):][:count])
	if n.leading != nil {
		n.advanceLeader()
	}
}

// Installed reports the end of an Install: what the disk holds now, or nil if
// the transfer failed and changed nothing.
func (n *Node) Installed(stored *Stored) {
	n.disk.installing = false
	if stored != nil {
		n.load(*stored)
		n.persistLevel()
	} else if n.following != nil {
		n.look("the snapshot did not arrive")
	}
}
