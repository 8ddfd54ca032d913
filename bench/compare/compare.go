// Package compare measures zabd beside Apache ZooKeeper, on this machine.
//
// A machine's speed drifts, so the two ensembles stay up together and take short
// turns, and the result is a ratio of medians. After each turn a side is left to
// finish its background work, at its own expense, before the other begins.
// Rows holds the table of comparisons; each names the function that measures it.
package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"zabd/bench/cluster"
	"zabd/bench/load"
	"zabd/bench/report"
)

// Options are the settings of a comparison. A zero leaves the row's own value.
type Options struct {
	Zabd      cluster.Server
	Classpath cluster.Classpath // of the ZooKeeper to measure
	Alone     bool              // measure no ZooKeeper
	Dir       string            // where the members' directories go; the system's temporary one if empty
	WarmUp    time.Duration
	Turns     int
	Turn      time.Duration
	Duration  time.Duration // of a long row; the timeout of an isolation case's load
	Znodes    int           // in the rows that fill a large tree
	Rate      float64       // of the latency row
	Scale     float64       // the share of each row's sessions and znodes to use
	Reshape   func(*load.Shape)

	OnStatus func(text string) // says what is going on, several times a second
	OnRow    func(*report.Row) // takes each result as it is ready
}

// trial is a row on its way to a result.
type trial struct {
	Row
	options *Options
	load    load.Workload
	sides   []*side // zabd first
	result  *report.Row
}

func newTrial(row Row, o *Options) *trial {
	w := workload(cmp.Or(row.workload, row.Name), o)
	if o.Reshape != nil {
		o.Reshape(&w.Shape)
	}
	row.turns, row.turn = cmp.Or(o.Turns, row.turns), cmp.Or(o.Turn, row.turn)
	// A flush delay would only add to the latency of an open loop below the peak.
	row.layout.pipelined = w.Depth > 1 && row.Name != "latency"
	if row.Name == "latency" || row.Name == "footprint" {
		znodes := cmp.Or(o.Znodes, o.scaled(1_000_000))
		w.Keys = (znodes + w.Sessions - 1) / max(1, w.Sessions)
	}
	description := row.note
	if row.isolation == nil && row.memoryLimitBytes == 0 {
		description = joinText(row.note, w.String())
	}
	return &trial{Row: row, options: o, load: w, result: &report.Row{Name: row.Name, About: description}}
}

func workload(name string, o *Options) load.Workload {
	w, err := load.Named(name)
	if err != nil {
		panic(err) // The names come from Rows.
	}
	return w.Scaled(o.Scale)
}

func (o *Options) scaled(n int) int { return max(1, int(float64(n)*o.Scale)) }

// Run measures the rows, and hands each result to OnRow. A row that fails says
// so in its result, and the others go on; the error then counts the failures.
func Run(ctx context.Context, rows []Row, o Options) error {
	if !o.Alone && slices.ContainsFunc(rows, func(r Row) bool { return r.memoryLimitBytes == 0 }) {
		if err := o.Classpath.Validate(); err != nil {
			return fmt.Errorf("cannot run ZooKeeper: %w; run .ci/install-zookeeper, pass --zookeeper-classpath, or measure only zabd with --alone", err)
		}
	}
	var trials []*trial
	for _, row := range rows {
		t := newTrial(row, &o)
		if err := t.load.Validate(); err != nil {
			return err
		}
		trials = append(trials, t)
	}
	dir, err := os.MkdirTemp(o.Dir, "zab-bench-")
	if err != nil {
		return err
	}
	o.Dir = dir
	failed := runAll(ctx, schedule(trials))
	if failed > 0 {
		return fmt.Errorf("%d of %d rows failed; the servers' logs are in %s", failed, len(rows), dir)
	}
	return errors.Join(ctx.Err(), os.RemoveAll(dir))
}

// schedule puts the trials that can share ensembles next to each other.
func schedule(trials []*trial) []*trial {
	rank := map[*trial]int{}
	for _, t := range trials {
		rank[t] = 2 * slices.IndexFunc(trials, func(other *trial) bool { return other == t || other.sharesWith(t) })
		if t.last {
			rank[t]++
		}
	}
	return slices.SortedStableFunc(slices.Values(trials), func(a, b *trial) int { return rank[a] - rank[b] })
}

func (t *trial) sharesWith(other *trial) bool {
	return t.together != nil && other.together != nil && t.layout == other.layout
}

func runAll(ctx context.Context, trials []*trial) (failed int) {
	var warm []*side
	for i, t := range trials {
		started := time.Now()
		if t.sides = warm; warm == nil {
			t.sides = t.newSides()
		}
		for _, s := range t.sides {
			t.result.Sides = append(t.result.Sides, s.name)
		}
		keep := i+1 < len(trials) && t.sharesWith(trials[i+1])
		if t.together != nil {
			t.fail(t.runTogether(ctx, warm == nil, keep))
		} else {
			t.runApart(ctx)
		}
		for _, s := range t.sides {
			t.result.ZooKeeperVersion = cmp.Or(t.result.ZooKeeperVersion, s.version)
		}
		if warm = t.sides; !keep || t.result.Failures != nil || ctx.Err() != nil {
			warm = nil
			for _, s := range t.sides {
				s.stop()
			}
		}
		if ctx.Err() != nil {
			break
		}
		failed += min(1, len(t.result.Failures))
		t.result.Seconds = time.Since(started).Seconds()
		t.options.OnRow(t.result)
	}
	return failed
}

func (t *trial) fail(err error) {
	if err != nil {
		t.result.Failures = append(t.result.Failures, err.Error())
	}
}

// runTogether cleans up only if the ensembles are kept for another row.
func (t *trial) runTogether(ctx context.Context, cold, keep bool) error {
	if cold {
		if err := t.eachSide(func(s *side) error { return s.start(ctx, t) }); err != nil {
			return err
		}
		if err := t.eachSide(func(s *side) error { return t.warmUp(ctx, s) }); err != nil {
			return err
		}
	}
	if err := t.together(ctx, t); err != nil || !keep {
		return err
	}
	return t.eachSide(func(s *side) error {
		t.status(s, "cleaning up")
		return s.closeRun(ctx)
	})
}

func (t *trial) runApart(ctx context.Context) {
	for _, s := range t.sides {
		err := s.start(ctx, t)
		if err == nil {
			err = t.apart(ctx, t, s)
		}
		s.stop()
		t.fail(s.blame(err))
	}
}

func (t *trial) eachSide(do func(*side) error) error {
	for _, s := range t.sides {
		if err := do(s); err != nil {
			return s.blame(err)
		}
	}
	return nil
}

func (t *trial) status(s *side, doing string) {
	t.options.OnStatus(fmt.Sprintf("%s: %s: %s", t.Name, s.name, doing))
}

// plan is a turn that shows its progress.
func (t *trial) plan(s *side, doing string, duration time.Duration) load.Plan {
	return load.Plan{Duration: duration, OnSample: func(sample load.Sample) {
		t.status(s, fmt.Sprintf("%s, %.0f s, %s op/s", doing, sample.At.Seconds(), report.Number(sample.Rate)))
	}}
}

// warmUp gives the JVM's compiler its time. zabd needs next to none.
func (t *trial) warmUp(ctx context.Context, s *side) error {
	duration := t.options.WarmUp
	if !s.jvm {
		duration /= 20
	}
	if err := t.open(ctx, s, workload(Headline, t.options)); err != nil {
		return err
	}
	if _, err := s.run.Turn(ctx, t.plan(s, "warming up", duration)); err != nil {
		return err
	}
	return s.closeRun(ctx)
}

// open sets a workload up on a side, as s.run.
func (t *trial) open(ctx context.Context, s *side, w load.Workload) (err error) {
	t.status(s, "setting up")
	target := s.target
	if t.onFollower {
		_, follower, err := s.roles(ctx)
		if err != nil {
			return err
		}
		target.Servers = []string{follower.Addr}
	}
	if s.run, err = load.Open(ctx, target, w); err != nil {
		return err
	}
	return s.settle(ctx)
}
