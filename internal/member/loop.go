package member

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"zabd/netio"
	"zabd/zab"
)

// calmWrites is how many writes may be under way on a member that is calm.
const calmWrites = 2

// event is news for the loop from anywhere but a client. It is one of: the
// messages from a link, a count of finished disk operations, or a call.
type event struct {
	peerInput *peerInput
	diskDone  int
	call      func()
}

// send queues an event for the loop, unless the member has stopped.
func send(m *Member, queue chan<- event, e event) bool {
	select {
	case queue <- e: // Much cheaper than the select below, and nearly always enough.
		return m.ctx.Err() == nil
	default:
	}
	select {
	case queue <- e:
		return true
	case <-m.ctx.Done():
		return false
	}
}

// deliver is send for the goroutines on a request's way.
func deliver(m *Member, queue chan<- event, e event) bool {
	if !send(m, queue, e) {
		return false
	}
	m.runOrWake()
	return true
}

// runOrWake follows the queueing of an event. While few writes are in flight the
// caller runs the iteration itself, since waking another thread would take longer.
// Under load it must not: waiting is what makes batches.
func (m *Member) runOrWake() {
	if !m.calm.Load() || m.tryRound() {
		signal(m.wake)
	}
}

// post runs call on the loop.
func (m *Member) post(call func()) bool {
	defer signal(m.wake)
	return send(m, m.control, event{call: call})
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// fail stops the member. Nothing is retried: after a failed write, what the
// disk holds is only known by reading it again.
func (m *Member) fail(err error) { m.end(err) }

// run is the loop's own goroutine. It ends holding the turn, for good.
func (m *Member) run() {
	m.workers.Go(m.disk.writeLog)
	go m.postTicks()
	context.AfterFunc(m.ctx, func() { signal(m.wake) })
	m.turn.Unlock()
	for signal(m.wake); m.ctx.Err() == nil; {
		<-m.wake
		// Readers that are ready go first, so that their input shares the round.
		for runtime.Gosched(); m.tryRound(); {
			runtime.Gosched()
		}
	}
	m.turn.Lock()
}

// tryRound runs a round, and reports whether another is due. If someone else
// has the turn it does nothing: they will find what has been queued.
func (m *Member) tryRound() (more bool) {
	if m.ctx.Err() != nil || !m.turn.TryLock() {
		return false
	}
	var scratch [flushGroupSize]*netio.Writer
	writers, busy, err := m.runIteration(scratch[:0])
	if err == nil && m.stopping && m.replica.View().Role != zab.Leading {
		err = errStopped
	}
	if err != nil {
		m.end(err)
	}
	isCalm := m.clients.layer.CountInFlightWrites() <= calmWrites && !m.clients.hadBulkOutput
	m.calm.Store(isCalm)
	m.turn.Unlock()

	// An event that came during the iteration found the lock taken.
	more = busy || len(m.control) > 0 || m.clients.hasEvents()
	if more && len(writers) > 0 {
		signal(m.wake)
	}
	m.peers.send()
	flushWriters(writers, isCalm || !more)
	return more
}

// postTicks keeps at most one tick queued, behind what the links have already
// delivered, so a loop that was held up does not take that for silence.
func (m *Member) postTicks() {
	ticker := time.NewTicker(m.tick)
	defer ticker.Stop()
	var queued atomic.Bool
	tick := func() {
		m.handleTick()
		queued.Store(false)
	}
	for range ticker.C {
		if m.ctx.Err() != nil {
			return
		}
		if !queued.Swap(true) {
			m.post(tick)
		}
	}
}

// gather takes in what has happened, members and the disk first.
func (m *Member) gather() {
	m.now = time.Now()
	m.clients.layer.SetTime(m.now)
	for range len(m.control) {
		m.handle(<-m.control)
	}
	m.clients.gather()
}

func (m *Member) handle(e event) {
	switch {
	case e.peerInput != nil:
		m.peers.receive(e.peerInput)
	case e.diskDone > 0:
		m.replica.DiskDone(e.diskDone)
	case e.call != nil:
		e.call()
	}
}

func (m *Member) handleTick() {
	m.replica.Tick()
	m.peers.tick()
	m.clients.layer.Tick()
	m.disk.tick()
	m.maybeWriteMembership()
	m.reportWaiting()
	m.countRefusals()
	m.reportSoftQuota()
	m.detectSlabShrink()
}

// runIteration is all that needs the loop's lock. It appends to writers the client
// sockets that have output.
func (m *Member) runIteration(writers []*netio.Writer) (_ []*netio.Writer, busy bool, err error) {
	m.gather()
	if err := m.clients.layer.Run(); err != nil {
		return nil, false, err
	}
	// Not the iteration's start: a znode must be no older than its request.
	out, err := m.replica.Flush(time.Now())
	if err != nil {
		return nil, false, err
	}
	// The longest waits start first.
	m.disk.submit(out)
	m.peers.flush(out)
	writers, busy = m.clients.enqueueOutput(writers)
	m.observe(out)
	if len(m.awaited) > 0 {
		m.awaited = slices.DeleteFunc(m.awaited, awaited.finish)
	}
	return writers, busy || out.Busy, nil
}
