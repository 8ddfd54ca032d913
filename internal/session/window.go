package session

import (
	"time"

	"zabd/wal/batch"
	"zabd/zab"
)

const (
	// queueDelayTarget is how long writes may wait behind each other, beyond the
	// time that the network and the disk need for one.
	queueDelayTarget = 20 * time.Millisecond

	windowBytesMin     = 64 << 10
	windowBytesInitial = 128 << 10
	// minimumPeriod is about how long a measured minimum stays valid.
	minimumPeriod = time.Second
)

// window sizes the writes in flight in time. It grows while they commit within
// the target and shrinks when they do not, so a write that bypasses it finds only
// a short queue ahead, whatever the others cost and however narrow the links are.
type window struct {
	bytes, bytesMax int
	wasFull         bool // since the last adjustment
	adjustedAt      time.Duration

	// The delays that do not come from queueing.
	roundTrip, diskLatency recentMinimum
	lease                  time.Duration
	probedZxid             batch.Zxid // the end of the log at probedAt, until it is durable
	probedAt               time.Duration
}

func newWindow(bytesMax int) window {
	return window{bytes: min(windowBytesInitial, bytesMax), bytesMax: bytesMax}
}

// measureDelays samples the quorum's round trip whenever the lease advances, and
// the time that the local log takes to become durable.
func (w *window) measureDelays(now, lease time.Duration, view zab.View) {
	if lease != w.lease {
		w.lease = lease
		w.roundTrip.add(now, now-lease)
	}
	if w.probedZxid != 0 && (view.Durable >= w.probedZxid || view.Last < w.probedZxid) {
		w.diskLatency.add(now, now-w.probedAt)
		w.probedZxid = 0
	}
	if w.probedZxid == 0 && view.Last > view.Durable {
		w.probedZxid, w.probedAt = view.Last, now
	}
}

// adjust takes the latency of a write that has just been applied. It acts only on
// one that was submitted after the last adjustment, and so shows its effect.
func (w *window) adjust(now, submittedAt time.Duration) {
	if submittedAt <= w.adjustedAt {
		return
	}
	// A paced link needs a backlog of one more round trip to find its rate.
	baseDelay := w.roundTrip.get() + w.diskLatency.get()
	target := baseDelay + max(queueDelayTarget, baseDelay)
	factor := min(max(float64(target)/float64(now-submittedAt), 0.5), 2)
	if factor < 1 || w.wasFull {
		w.bytes = min(max(int(factor*float64(w.bytes)), windowBytesMin), w.bytesMax)
	}
	w.adjustedAt, w.wasFull = now, false
}

// recentMinimum is the least sample of the current period and the one before.
type recentMinimum struct {
	current, previous time.Duration
	periodEnd         time.Duration
}

func (m *recentMinimum) add(now, sample time.Duration) {
	if now >= m.periodEnd {
		m.previous, m.current, m.periodEnd = m.current, sample, now+minimumPeriod
	}
	m.current = min(m.current, sample)
}

func (m *recentMinimum) get() time.Duration { return min(m.current, m.previous) }
