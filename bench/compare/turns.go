package compare

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"zabd/bench/load"
	"zabd/bench/report"
)

var (
	serverCPU    = report.Metric{Name: "server CPU", Unit: "µs/op", Better: report.Lower}
	generatorCPU = report.Metric{Name: "generator CPU", Unit: "µs/op"}
	flushRate    = report.Metric{Name: "disk flushes", Unit: "per s"}
	diskPerByte  = report.Metric{Name: "disk bytes per payload byte", Unit: "each member", Better: report.Lower}
	snapshots    = report.Metric{Name: "snapshots during the turns"}
	peakRate     = report.Metric{Name: "closed-loop peak", Unit: "op/s", Better: report.Higher}
	offeredRate  = report.Metric{Name: "offered load", Unit: "op/s"}
	loadChart    = report.Axes{Title: "Latency p99 against offered load", X: "op/s", Y: "ms", LogY: true}
)

// takeTurn applies load to one side, and leaves it idle. The usage is that of
// the turn and of the background work that it left.
func (s *side) takeTurn(ctx context.Context, plan load.Plan) (*load.Measurement, usage, error) {
	if restocked, err := s.run.Restock(ctx); err != nil {
		return nil, usage{}, err
	} else if restocked {
		if err := s.settle(ctx); err != nil {
			return nil, usage{}, err
		}
	}
	before, err := s.usage()
	if err != nil {
		return nil, usage{}, err
	}
	m, err := s.run.Turn(ctx, plan)
	if err != nil {
		return nil, usage{}, err
	}
	if err := s.settle(ctx); err != nil {
		return nil, usage{}, err
	}
	u, err := s.usage()
	u.serverSeconds -= before.serverSeconds
	u.generatorSeconds -= before.generatorSeconds
	u.flushes -= before.flushes
	u.diskBytes -= before.diskBytes
	return m, u, err
}

// round gives each side one turn that counts, and adds it to the side's total.
func (t *trial) round(ctx context.Context, number int, rate float64, totals map[*side]*load.Measurement) error {
	return t.eachSide(func(s *side) error {
		plan := t.plan(s, fmt.Sprint("turn ", number+1), t.turn)
		plan.Rate = rate
		m, u, err := s.takeTurn(ctx, plan)
		if err != nil {
			return err
		}
		totals[s] = cmp.Or(totals[s], load.NewMeasurement())
		totals[s].Add(m)
		if rate == 0 {
			t.result.Add(s.name, report.Throughput.Aiming(t.target), m.Rate())
		}
		t.result.Add(s.name, serverCPU, u.serverSeconds*1e6/float64(m.Operations))
		t.result.Add(s.name, generatorCPU, u.generatorSeconds*1e6/float64(m.Operations))
		if u.diskBytes > 0 {
			t.result.Add(s.name, flushRate, u.flushes/m.Elapsed.Seconds())
			t.result.Add(s.name, diskPerByte, u.diskBytes/float64(m.PayloadBytes*len(s.cluster.Members)))
		}
		return nil
	})
}

// finish checks what each side did, and reports its latencies.
func (t *trial) finish(ctx context.Context, totals map[*side]*load.Measurement, tailTarget float64) error {
	return t.eachSide(func(s *side) error {
		t.status(s, "verifying")
		t.result.AddLoad(s.name, totals[s], tailTarget)
		return s.run.Verify(ctx)
	})
}

// throughput is the closed-loop row.
func throughput(ctx context.Context, t *trial) error {
	if err := t.eachSide(func(s *side) error { return t.practise(ctx, s) }); err != nil {
		return err
	}
	totals := map[*side]*load.Measurement{}
	for number := range t.turns {
		if err := t.round(ctx, number, 0, totals); err != nil {
			return err
		}
	}
	return t.finish(ctx, totals, 0)
}

// practise sets the row up and runs turns that do not count. The JVM has yet to
// compile this row's code, so it gets them for as long as it gains from them.
func (t *trial) practise(ctx context.Context, s *side) error {
	const turnsMax, gainMin = 6, 1.1
	if err := t.open(ctx, s, t.load); err != nil {
		return err
	}
	for turn, best := 0, 0.0; turn < turnsMax; turn++ {
		m, _, err := s.takeTurn(ctx, t.plan(s, "practising", t.turn))
		if err != nil || !s.jvm || m.Rate() < best*gainMin {
			return err
		}
		best = m.Rate()
	}
	return nil
}

// latency offers both sides the same load, until each has taken a snapshot.
func latency(ctx context.Context, t *trial) error {
	const rateAlone = 10_000
	rate := cmp.Or(t.options.Rate, rateAlone)
	err := t.eachSide(func(s *side) error {
		peak, err := t.findPeak(ctx, s)
		if s.jvm {
			rate = cmp.Or(t.options.Rate, peak/2)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := t.sweep(ctx, rate); err != nil {
		return err
	}
	totals, err := t.acrossSnapshots(ctx, rate)
	if err != nil {
		return err
	}
	return t.finish(ctx, totals, t.target)
}

// findPeak writes each znode about once, which also brings ZooKeeper's next
// snapshot near: its first falls between one and two million writes.
func (t *trial) findPeak(ctx context.Context, s *side) (float64, error) {
	if err := t.open(ctx, s, t.load); err != nil {
		return 0, err
	}
	plan := t.plan(s, "finding the peak", 3*t.turn)
	plan.Count = t.load.Sessions * t.load.Keys
	m, _, err := s.takeTurn(ctx, plan)
	if err != nil {
		return 0, err
	}
	t.result.Add(s.name, peakRate, m.Rate())
	return m.Rate(), nil
}

// sweep charts the latency from a quarter of ZooKeeper's peak to all of it.
func (t *trial) sweep(ctx context.Context, halfPeak float64) error {
	for _, rate := range []float64{halfPeak / 2, halfPeak, halfPeak * 1.5, halfPeak * 2} {
		err := t.eachSide(func(s *side) error {
			plan := t.plan(s, "offering "+report.Number(rate), t.turn/5)
			plan.Rate = rate
			m, _, err := s.takeTurn(ctx, plan)
			if err == nil {
				t.result.Plot(s.name, loadChart, rate, report.Milliseconds(m.Latency(99)))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// acrossSnapshots goes on past the row's turns, up to four times as many, while
// a side has taken no snapshot. The result says how many each took.
func (t *trial) acrossSnapshots(ctx context.Context, rate float64) (map[*side]*load.Measurement, error) {
	const counter = "zk_cnt_snapshottime"
	totals, before, taken := map[*side]*load.Measurement{}, map[*side]int{}, map[*side]int{}
	err := t.eachSide(func(s *side) (err error) {
		before[s], err = s.total(counter)
		return err
	})
	for number, enough := 0, false; err == nil && !enough && number < 4*t.turns; number++ {
		if err := t.round(ctx, number, rate, totals); err != nil {
			return nil, err
		}
		enough = number+1 >= t.turns
		err = t.eachSide(func(s *side) error {
			now, err := s.total(counter)
			taken[s] = now - before[s]
			enough = enough && taken[s] > 0
			return err
		})
	}
	for _, s := range t.sides {
		t.result.Add(s.name, offeredRate, rate)
		t.result.Add(s.name, snapshots, float64(taken[s]))
	}
	return totals, err
}

// hold is the length of a long row.
func (t *trial) hold(byDefault time.Duration) time.Duration {
	return cmp.Or(t.options.Duration, byDefault)
}
