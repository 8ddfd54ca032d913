package load

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"

	"zabd/netio/wire"
)

const (
	latencyMax        = time.Hour
	openBurstBytesMax = 64 << 10
	openBurstsMax     = 4096 // in flight on one session of an open loop
)

// Plan says how much load one Turn applies.
type Plan struct {
	Duration time.Duration
	// Rate, in operations per second, opens the loop: requests go out on schedule
	// whatever has been answered, and are timed from when they were due.
	Rate float64
	// Count, if set, ends the Turn early once about that many operations are done.
	Count int
	// OnSample, if set, is called several times a second or so.
	OnSample func(Sample)
}

// Sample is the throughput over a short stretch of a Turn.
type Sample struct {
	At   time.Duration // when the stretch ended
	Rate float64
}

// Measurement is what a Turn saw. It counts only successful replies.
type Measurement struct {
	Operations   int
	Unsent       int // due in an open loop, but the server would not take them
	PayloadBytes int // of znode data written
	Elapsed      time.Duration
	Timeline     []Sample
	latency      *hdrhistogram.Histogram // in microseconds
}

// NewMeasurement is an empty Measurement, to Add others to.
func NewMeasurement() *Measurement {
	return &Measurement{latency: hdrhistogram.New(1, latencyMax.Microseconds(), 3)}
}

// Rate is in operations per second.
func (m *Measurement) Rate() float64 { return float64(m.Operations) / m.Elapsed.Seconds() }

// Latency is the latency at a percentile, from 0 to 100.
func (m *Measurement) Latency(percentile float64) time.Duration {
	return time.Duration(m.latency.ValueAtQuantile(max(percentile, 1e-9))) * time.Microsecond
}

// Add appends a later measurement.
func (m *Measurement) Add(later *Measurement) {
	for _, sample := range later.Timeline {
		m.Timeline = append(m.Timeline, Sample{m.Elapsed + sample.At, sample.Rate})
	}
	m.Operations += later.Operations
	m.Unsent += later.Unsent
	m.PayloadBytes += later.PayloadBytes
	m.Elapsed += later.Elapsed
	m.latency.Merge(later.latency)
}

// turn is what the sessions share while they apply load.
type turn struct {
	Plan
	start    time.Time
	stopping atomic.Bool

	mutex  sync.Mutex // taken once for each burst of replies
	result *Measurement
}

// Turn applies load and then waits for every reply, which counts as part of the
// time. Cancelling ctx ends it early in the same orderly way, with no error.
func (r *Run) Turn(ctx context.Context, plan Plan) (*Measurement, error) {
	if plan.Rate > 0 && r.script.act != nil {
		return nil, fmt.Errorf("each step of %s waits for the one before, so it cannot run at a fixed rate", r.Name)
	}
	quota := math.MaxInt / 2
	if plan.Count > 0 {
		quota = (plan.Count + r.Sessions - 1) / r.Sessions
	}
	if r.script.consumes {
		quota = min(quota, r.Keys)
	}
	t := &turn{Plan: plan, start: time.Now(), result: NewMeasurement()}
	timed, cancel := context.WithTimeout(ctx, plan.Duration)
	defer cancel()
	group, running := errgroup.WithContext(timed)
	for _, s := range r.sessions {
		group.Go(func() error { return t.drive(s, s.sent+quota) })
	}
	finished := make(chan error, 1)
	go func() { finished <- group.Wait() }()
	context.AfterFunc(running, func() { t.stopping.Store(true) })
	t.sampleUntil(running.Done())
	err := <-finished
	for _, s := range r.sessions {
		t.result.PayloadBytes += s.payloadBytes
		s.payloadBytes = 0
	}
	if plan.Rate > 0 {
		t.result.Elapsed = max(t.result.Elapsed, min(plan.Duration, time.Since(t.start)))
	}
	return t.result, err
}

// Restock replaces the znodes that a workload of deletes has used up, and
// reports whether this is such a workload.
func (r *Run) Restock(ctx context.Context) (bool, error) {
	if !r.script.consumes {
		return false, nil
	}
	return true, inParallel(ctx, r.Sessions, dialersMax, func(ctx context.Context, i int) error {
		return r.sessions[i].createUpTo(ctx, r.sessions[i].sent+r.Keys)
	})
}

func (t *turn) sampleUntil(done <-chan struct{}) {
	ticker := time.NewTicker(min(max(t.Duration/300, 200*time.Millisecond), 2*time.Second))
	defer ticker.Stop()
	var before time.Duration
	for counted := 0; ; {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		t.mutex.Lock()
		operations, now := t.result.Operations, time.Since(t.start)
		t.mutex.Unlock()
		sample := Sample{At: now, Rate: float64(operations-counted) / (now - before).Seconds()}
		counted, before = operations, now
		t.result.Timeline = append(t.result.Timeline, sample)
		if t.OnSample != nil {
			t.OnSample(sample)
		}
	}
}

// record counts the operations first to last-1, which have just ended, and
// returns the time. Those that began together enter the histogram together.
func (t *turn) record(first, last int, began func(i int) time.Duration) time.Duration {
	now := time.Since(t.start)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.result.Operations += last - first
	t.result.Elapsed = max(t.result.Elapsed, now)
	for first < last {
		at, next := began(first), first+1
		for next < last && began(next) == at {
			next++
		}
		// The value is within the histogram's range, so this cannot fail.
		_ = t.result.latency.RecordValues(min(now-at, latencyMax).Microseconds(), int64(next-first))
		first = next
	}
	return now
}

func (t *turn) drive(s *session, limit int) (err error) {
	switch {
	case s.script.act != nil:
		err = t.stepByStep(s, limit)
	case t.Rate > 0:
		err = t.openLoop(s, limit)
	default:
		err = t.closedLoop(s, limit)
	}
	if err != nil {
		s.conn.Close() // Replies may be pending, so it is good for nothing more.
		return fmt.Errorf("%s, session %d, operation %d: %w", s.Name, s.index, s.done, err)
	}
	return nil
}

func (t *turn) stepByStep(s *session, limit int) error {
	now := time.Since(t.start)
	for ; s.sent < limit && !t.stopping.Load(); s.sent++ {
		if err := s.script.act(s); err != nil {
			return err
		}
		s.done++
		now = t.record(0, 1, func(int) time.Duration { return now })
	}
	return nil
}

// closedLoop keeps Depth requests in flight.
func (t *turn) closedLoop(s *session, limit int) error {
	sentAt := make([]time.Duration, s.Depth)
	began := func(i int) time.Duration { return sentAt[i%len(sentAt)] }
	for now := time.Since(t.start); ; {
		if t.stopping.Load() {
			limit = s.sent
		}
		for s.sent < min(limit, s.done+s.Depth) {
			sentAt[s.sent%len(sentAt)] = now
			s.send()
		}
		if err := s.conn.Flush(); err != nil || s.done == s.sent {
			return err
		}
		first := s.done
		if err := s.receive(); err != nil {
			return err
		}
		now = t.record(first, s.done, began)
	}
}

// openLoop sends from a goroutine of its own, so that a server which stops
// reading does not also stop us from reading.
func (t *turn) openLoop(s *session, limit int) error {
	base := s.sent
	due := func(i int) time.Duration {
		return time.Duration(float64((i-base)*s.Sessions+s.index) / t.Rate * float64(time.Second))
	}
	bursts := make(chan int, openBurstsMax)
	var sendErr, err error
	go func() {
		defer close(bursts)
		sendErr = t.sendOnSchedule(s, limit, due, bursts)
	}()
	for sent := range bursts {
		for s.done < sent && err == nil {
			first := s.done
			if err = s.receive(); err != nil {
				s.conn.Close() // This stops the sender.
			}
			t.record(first, s.done, due)
		}
	}
	return cmp.Or(err, sendErr)
}

func (t *turn) sendOnSchedule(s *session, limit int, due func(int) time.Duration, bursts chan<- int) error {
	perBurst := 1 + openBurstBytesMax/(s.ValueBytes+64)
	for s.sent < limit && due(s.sent) < t.Duration {
		now := time.Since(t.start)
		if t.stopping.Load() {
			overdue := min(now, t.Duration) - due(s.sent)
			t.mutex.Lock()
			t.result.Unsent += max(0, int(overdue.Seconds()*t.Rate)/s.Sessions)
			t.mutex.Unlock()
			return nil
		}
		if wait := due(s.sent) - now; wait > 0 {
			time.Sleep(min(wait, 100*time.Millisecond))
			continue
		}
		for last := min(limit, s.sent+perBurst); s.sent < last && due(s.sent) <= now; {
			s.send()
		}
		bursts <- s.sent
		if err := s.conn.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) send() {
	r := s.script.request(s, s.sent)
	s.payloadBytes += len(r.Data)
	for i := range r.Items {
		s.payloadBytes += len(r.Items[i].Data)
	}
	s.conn.Send(r)
	s.sent++
}

// receive waits for one frame, and takes all that came with it.
func (s *session) receive() error {
	for more := true; more; more = s.conn.Buffered() {
		switch f, err := s.conn.Next(); {
		case err != nil:
			return err
		case f.IsEvent():
			s.events++
		case f.Code != wire.OK:
			return f.Code
		case s.script.accept != nil && !s.script.accept(s, s.done, f.Body):
			return fmt.Errorf("the reply, of %d bytes, is not that of a success", len(f.Body))
		default:
			s.done++
		}
	}
	return nil
}
