package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"zabd/bench/client"
	"zabd/bench/load"
	"zabd/bench/report"
	"zabd/netio/wire"
)

var (
	elections   = report.Metric{Name: "elections", Limit: new(0.0)}
	expired     = report.Metric{Name: "expired sessions", Limit: new(0.0)}
	lastOfFirst = report.Metric{Name: "last tenth against first", Unit: "%", Better: report.Higher, Limit: new(80.0)}
	watchCount  = report.Metric{Name: "watches"}
	sessionsMet = report.Metric{Name: "idle sessions"}
	firingTime  = report.Metric{Name: "firing every watch", Unit: "s", Better: report.Lower}
	memoryChart = report.Axes{Title: "Resident memory of a member", X: "seconds", Y: "MB"}
	diskChart   = report.Axes{Title: "Data on a member's disk", X: "seconds", Y: "MB"}
)

// endure takes one long turn, and reports the elections, memory and disk use
// during it. Equal peaks in both halves mean that nothing grows.
func (t *trial) endure(ctx context.Context, s *side, duration time.Duration, rate float64) (*load.Measurement, error) {
	epochBefore, err := s.epoch(ctx)
	if err != nil {
		return nil, err
	}
	var memory, disk [2]float64
	plan := t.plan(s, "holding", duration)
	show := plan.OnSample
	plan.Rate, plan.OnSample = rate, func(sample load.Sample) {
		show(sample)
		u, err := s.usage()
		if err != nil {
			return // A member has ended, and so will the turn.
		}
		half, resident, stored := min(1, 2*sample.At/duration), u.residentBytes/megabyte, s.storedBytes()/megabyte
		memory[half], disk[half] = max(memory[half], resident), max(disk[half], stored)
		t.result.Plot(s.name, memoryChart, sample.At.Seconds(), resident)
		t.result.Plot(s.name, diskChart, sample.At.Seconds(), stored)
	}
	m, err := s.run.Turn(ctx, plan)
	if m == nil {
		return nil, err
	}
	t.result.Add(s.name, report.Throughput, m.Rate())
	t.result.AddLoad(s.name, m, 0)
	for half, name := range []string{"first half", "second half"} {
		t.result.Add(s.name, report.Metric{Name: "peak memory in the " + name, Unit: "MB", Better: report.Lower}, memory[half])
		t.result.Add(s.name, report.Metric{Name: "peak disk use in the " + name, Unit: "MB", Better: report.Lower}, disk[half])
	}
	epochAfter, epochErr := s.epoch(ctx)
	if epochErr == nil {
		t.result.Add(s.name, elections, float64(epochAfter-epochBefore))
	}
	if err := errors.Join(err, epochErr); err != nil {
		return nil, err
	}
	t.status(s, "verifying")
	return m, s.run.Verify(ctx)
}

func (t *trial) warmUpAndOpen(ctx context.Context, s *side) error {
	if err := t.warmUp(ctx, s); err != nil {
		return err
	}
	return t.open(ctx, s, t.load)
}

func sustained(ctx context.Context, t *trial, s *side) error {
	if err := t.warmUpAndOpen(ctx, s); err != nil {
		return err
	}
	m, err := t.endure(ctx, s, t.hold(10*time.Minute), 0)
	if err != nil {
		return err
	}
	var first, last float64
	for i := range (len(m.Timeline) + 9) / 10 {
		first += m.Timeline[i].Rate
		last += m.Timeline[len(m.Timeline)-1-i].Rate
	}
	t.result.Add(s.name, lastOfFirst, 100*last/first)
	return nil
}

// overload also keeps bystanders, whose sessions have the shortest timeout that
// a server grants by default.
func overload(ctx context.Context, t *trial, s *side) error {
	const bystanders, timeout = 100, 4 * time.Second
	if err := t.warmUpAndOpen(ctx, s); err != nil {
		return err
	}
	duration := t.hold(10 * time.Minute)
	peak, _, err := s.takeTurn(ctx, t.plan(s, "finding the peak", min(5*time.Second, duration)))
	if err != nil {
		return err
	}
	t.result.Add(s.name, peakRate, peak.Rate())
	t.result.Add(s.name, offeredRate, 10*peak.Rate())
	idle, err := s.target.DialMany(ctx, t.options.scaled(bystanders), timeout, func(int, *client.Conn) error { return nil })
	defer load.CloseSessions(idle)
	if err != nil {
		return err
	}
	_, err = t.endure(ctx, s, duration, 10*peak.Rate())
	return errors.Join(err, t.census(ctx, s, idle))
}

// crowd holds its watches under a light load on other znodes, for two session
// timeouts, and then fires them all.
func crowd(ctx context.Context, t *trial, s *side) error {
	const sessions, watchesEach, lightLoad = 10_000, 100, 1000
	if err := t.open(ctx, s, t.load); err != nil {
		return err
	}
	watched, znodes := s.run, t.load.Sessions*t.load.Keys
	defer watched.Abandon()
	each := min(watchesEach, znodes)
	if err := t.open(ctx, s, t.load); err != nil {
		return err
	}
	t.status(s, "setting watches")
	idle, err := s.target.DialMany(ctx, t.options.scaled(sessions), 0, func(i int, c *client.Conn) error {
		watch := func(n int) client.Request { return client.Exists(watched.Path((i*each+n)%znodes), true) }
		return load.Pipeline(ctx, c, each, each, watch, nil)
	})
	defer load.CloseSessions(idle)
	if err != nil {
		return err
	}
	t.result.Add(s.name, watchCount, float64(len(idle)*each))
	_, err = t.endure(ctx, s, t.hold(time.Minute), lightLoad)
	if err := errors.Join(err, t.census(ctx, s, idle)); err != nil {
		return err
	}
	t.status(s, "firing the watches")
	started := time.Now()
	if _, err := watched.Turn(ctx, load.Plan{Duration: patience, Count: znodes}); err != nil {
		return err
	}
	for i := range len(idle) * each {
		if _, err := idle[i/each].NextEvent(time.Minute); err != nil {
			return fmt.Errorf("session %d, event %d: %w", i/each, i%each, err)
		}
	}
	t.result.Add(s.name, firingTime, time.Since(started).Seconds())
	return nil
}

// census counts the idle sessions that lost their connection, and those of them
// that cannot be resumed.
func (t *trial) census(ctx context.Context, s *side, idle []*client.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var drops, expiries float64
	for i, c := range idle {
		if _, err := c.Call(client.Exists("/", false)); err == nil {
			continue
		}
		drops++
		switch resumed, err := dialUntil(ctx, s.target.Servers[i%len(s.target.Servers)], c.Session()); {
		case errors.Is(err, wire.SessionExpired):
			expiries++
		case err != nil:
			return err
		default:
			resumed.Close()
		}
	}
	t.result.Add(s.name, sessionsMet, float64(len(idle)))
	t.result.Add(s.name, dropped, drops)
	t.result.Add(s.name, expired, expiries)
	return nil
}
