package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/bench/report"
	"zabd/netio/wire"
)

const (
	megabyte = 1e6
	// restDuration is how long a server is left idle before its memory at rest is read.
	restDuration = 5 * time.Second
)

var (
	memoryFilled    = report.Metric{Name: "resident memory", Unit: "MB", Better: report.Lower, Target: 4}
	memoryLoaded    = report.Metric{Name: "resident as the writes end", Unit: "MB", Better: report.Lower}
	memoryRestarted = report.Metric{Name: "resident after restart", Unit: "MB", Better: report.Lower}
	memoryPerZnode  = report.Metric{Name: "resident per znode", Unit: "B", Better: report.Lower}
	restartTime     = report.Metric{Name: "restart", Unit: "s", Better: report.Lower, Target: 3}
	refillTime      = report.Metric{Name: "refill", Unit: "s", Better: report.Lower, Target: 3}
	writePause      = report.Metric{Name: "write pause", Unit: "ms", Better: report.Lower, Target: 5}
	dropped         = report.Metric{Name: "dropped connections", Limit: new(0.0)}
)

// footprint fills a tree, and then times a restart of all members after kill -9
// and the refill of a wiped follower.
func footprint(ctx context.Context, t *trial, s *side) error {
	if err := t.open(ctx, s, t.load); err != nil {
		return err
	}
	// The fill was a few large multis. Plain writes, as many as stock ZooKeeper's
	// snapCount, let each server take the snapshot that it would have by now.
	plan := t.plan(s, "writing", patience)
	plan.Count = t.options.scaled(100_000)
	_, loaded, err := s.takeTurn(ctx, plan)
	if err != nil {
		return err
	}
	t.result.Add(s.name, memoryLoaded, loaded.residentBytes/megabyte)
	filled, err := t.measureAtRest(ctx, s)
	if err != nil {
		return err
	}
	t.result.Add(s.name, memoryFilled, filled.residentBytes/megabyte)
	t.result.Add(s.name, memoryPerZnode, filled.residentBytes/float64(t.load.Sessions*t.load.Keys))
	s.run.Abandon()

	t.status(s, "restarting")
	s.cluster.Kill()
	if err := t.timeReturn(ctx, s, restartTime, s.cluster.Members...); err != nil {
		return err
	}
	restarted, err := t.measureAtRest(ctx, s)
	if err != nil {
		return err
	}
	t.result.Add(s.name, memoryRestarted, restarted.residentBytes/megabyte)

	t.status(s, "refilling a follower")
	_, follower, err := s.roles(ctx)
	if err != nil {
		return err
	}
	follower.Kill()
	if err := follower.Wipe(); err != nil {
		return err
	}
	if err := t.timeReturn(ctx, s, refillTime, follower); err != nil {
		return err
	}
	t.status(s, "verifying")
	return s.run.Verify(ctx)
}

func (t *trial) measureAtRest(ctx context.Context, s *side) (usage, error) {
	t.status(s, "resting")
	if err := t.sleepScaled(ctx, restDuration); err != nil {
		return usage{}, err
	}
	return s.usage()
}

// sleepScaled waits for duration, or for less in a run at a smaller scale.
func (t *trial) sleepScaled(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(time.Duration(float64(duration) * min(t.options.Scale, 1))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// timeReturn starts members that are down, and times them until each has opened
// a session, which is a write, and read the last znode.
func (t *trial) timeReturn(ctx context.Context, s *side, metric report.Metric, members ...*cluster.Member) error {
	started := time.Now()
	if err := s.startMembers(ctx); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, m := range members {
		c, err := dialUntil(waiting, m.Addr, client.Session{})
		if err != nil {
			return err
		}
		_, err = c.Call(client.GetData(s.run.Path(t.load.Sessions*t.load.Keys-1), false))
		if err := errors.Join(err, c.CloseSession()); err != nil {
			return fmt.Errorf("%v, after the %s: %w", m, metric.Name, err)
		}
	}
	t.result.Add(s.name, metric, time.Since(started).Seconds())
	return s.settle(ctx)
}

// dialUntil tries again and again, with much less delay than real clients have.
func dialUntil(ctx context.Context, address string, resume client.Session) (c *client.Conn, err error) {
	gaveUp := cluster.Poll(ctx, func() error {
		if c, err = client.Dial(ctx, address, client.Options{Resume: resume}); errors.Is(err, wire.SessionExpired) {
			return nil
		}
		return err
	})
	if gaveUp != nil {
		return nil, gaveUp
	}
	return c, err
}

// fault is what happens to a leader.
type fault func(*cluster.Member) error

var (
	kill   fault = func(m *cluster.Member) error { m.Kill(); return nil }
	freeze fault = (*cluster.Member).Pause
)

func (f fault) measure(ctx context.Context, t *trial) error {
	if err := t.eachSide(func(s *side) error { return t.open(ctx, s, t.load) }); err != nil {
		return err
	}
	drops := map[*side]int{}
	for number := range t.turns {
		err := t.eachSide(func(s *side) error {
			t.status(s, fmt.Sprint("fault ", number+1))
			w, err := f.strike(ctx, s)
			if err != nil {
				return err
			}
			t.result.Add(s.name, writePause, report.Milliseconds(w.pause))
			drops[s] += w.drops
			return s.settle(ctx)
		})
		if err != nil {
			return err
		}
	}
	for _, s := range t.sides {
		t.result.Add(s.name, dropped, float64(drops[s]))
	}
	return nil
}

// strike hits the leader while a writer is at work, and then brings it back.
func (f fault) strike(ctx context.Context, s *side) (*writer, error) {
	const calm = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	leader, follower, err := s.roles(ctx)
	if err != nil {
		return nil, err
	}
	w := &writer{address: follower.Addr, path: s.run.Path(0)}
	if w.conn, err = dialUntil(ctx, w.address, client.Session{}); err != nil {
		return nil, err
	}
	defer func() { w.conn.Close() }()
	if err := w.writeFor(ctx, calm); err != nil {
		return nil, err
	}
	struck := make(chan error, 1)
	epoch := w.zxid >> 32
	w.pause = 0
	go func() { struck <- f(leader) }()
	for w.zxid>>32 == epoch && err == nil {
		err = w.write(ctx)
	}
	if err := errors.Join(err, <-struck); err != nil {
		return nil, err
	}
	if err := errors.Join(w.writeFor(ctx, calm), w.conn.CloseSession()); err != nil {
		return nil, err
	}
	leader.Kill()
	return w, s.startMembers(ctx)
}

// writer keeps one write in flight, and reconnects when it must.
type writer struct {
	address, path string
	conn          *client.Conn
	zxid          int64
	version       int32
	acknowledged  time.Time
	pause         time.Duration // the longest between two acknowledgements
	drops         int
}

func (w *writer) writeFor(ctx context.Context, duration time.Duration) (err error) {
	for end := time.Now().Add(duration); err == nil && time.Now().Before(end); {
		err = w.write(ctx)
	}
	return err
}

// write makes one acknowledged write. The version shows whether a write was lost
// or doubled: only one whose connection dropped may or may not have happened.
func (w *writer) write(ctx context.Context) error {
	for unknown := int32(0); ctx.Err() == nil; unknown++ {
		reply, err := w.conn.Call(client.SetData(w.path, []byte("x"), wire.AnyVersion))
		if _, refused := errors.AsType[wire.Code](err); refused {
			return err
		} else if err != nil {
			w.drops++
			c, err := dialUntil(ctx, w.address, w.conn.Session())
			if err != nil {
				return err
			}
			w.conn = c
			continue
		}
		if !w.acknowledged.IsZero() {
			if step := reply.Stat.Version - w.version; step < 1 || step > 1+unknown {
				return fmt.Errorf("a write was lost or doubled: the version went from %d to %d", w.version, reply.Stat.Version)
			}
			w.pause = max(w.pause, time.Since(w.acknowledged))
		}
		w.zxid, w.version, w.acknowledged = reply.Stat.Mzxid, reply.Stat.Version, time.Now()
		return nil
	}
	return ctx.Err()
}
