// Package isolation measures what one client's heavy load, a narrow link or a
// slow disk does to the other clients of an ensemble.
//
// A Case sets up its data, starts the measurement, and applies its load. Beside
// it, probes act as well-behaved clients. Every phase has a timeout, so a server
// that hangs or exits still gives a Result.
package isolation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"zabd/bench/cluster"
	"zabd/netio/wire"
)

const (
	setUpTimeout       = 3 * time.Minute
	loadTimeoutDefault = 20 * time.Second
	// recoveryTimeout is how long after the load a probe may wait for its last reply.
	recoveryTimeout       = 10 * time.Second
	sessionTimeoutDefault = 6 * time.Second
)

// Case is one heavy load or fault.
type Case struct {
	Name, Description string
	// Proxied and InterceptFsync are the cluster.Options that the case needs.
	Proxied, InterceptFsync bool
	// ElectionsMax counts the elections that are the correct response to the fault.
	ElectionsMax int
	// LosesQuorum is set if the fault leaves no leader for a time, so that members must drop their clients.
	LosesQuorum bool
	// DelaysWrites is set if the link or the disk itself adds to every write's latency.
	DelaysWrites bool

	onFollower     bool          // the load goes to a follower instead of the leader
	sessionTimeout time.Duration // of the probes
	loadTimeout    time.Duration
	run            func(*trial)
}

// Options are the settings of one run of a case.
type Options struct {
	// Scale multiplies the case's counts and durations.
	Scale  float64
	WarmUp time.Duration
	// LoadTimeout replaces the case's own, unless it is zero.
	LoadTimeout time.Duration
	// BeforeLoad, if not nil, runs between the set-up and the measurement.
	BeforeLoad func()
}

// Latency describes the waits of one probe. A request that was never answered
// counts with the time until the probe gave up.
type Latency struct {
	Probe    string
	P99, Max time.Duration
	// TimeWeightedP99 weights each wait by its length. In P99 a stall counts once,
	// however long it is, because the probe sends nothing meanwhile.
	TimeWeightedP99 time.Duration
}

// Result is what a case did to an ensemble.
type Result struct {
	// ElectionCount is the rise of the epoch, from before the set-up.
	ElectionCount int
	// DropCount and ExpiryCount are of well-behaved clients.
	DropCount, ExpiryCount int
	// FailedProbeCount counts the probes that got a wrong reply, missed a watch
	// event, or had no reply within recoveryTimeout after the load.
	FailedProbeCount int
	// DownMemberCount counts the members that do not serve at the end, but for one that the case killed.
	DownMemberCount int
	// The resident sizes are those of the largest member.
	InitialResidentBytes, PeakResidentBytes int
	Latencies                               []Latency

	// ReplyCounts has the replies to the heavy requests, by their code.
	ReplyCounts map[wire.Code]int
	// LoadError is why the load ended early, or nil.
	LoadError    error
	LoadDuration time.Duration
}

// FormatOutcome says whether the heavy requests completed, or why they did not.
func (r *Result) FormatOutcome() string {
	var parts []string
	for _, code := range slices.Backward(slices.Sorted(maps.Keys(r.ReplyCounts))) {
		if code == wire.OK {
			parts = append(parts, fmt.Sprint(r.ReplyCounts[code], " completed"))
		} else {
			parts = append(parts, fmt.Sprintf("%d refused (%v)", r.ReplyCounts[code], code))
		}
	}
	if r.LoadError != nil {
		parts = append(parts, r.LoadError.Error())
	}
	return strings.Join(parts, ", ")
}

// trial is one run of a case. Its first error cancels ctx, which closes the heavy
// connections and turns every later step into a no-op, so a case checks no errors.
type trial struct {
	*Case
	options Options
	cluster *cluster.Cluster
	// The load goes to target. The probes are on target and on other.
	leader, target, other, killed *cluster.Member

	ctx     context.Context
	abort   context.CancelCauseFunc
	timeout *time.Timer

	probeContext context.Context
	probes       *probeProcess
	loadStart    time.Time // zero during the set-up
	loadEnded    chan struct{}
	observers    sync.WaitGroup

	mutex  sync.Mutex // guards result
	result Result
}

// Run runs the case on a new ensemble of three members that all serve. It
// returns an error only if ctx ends, or if the case failed before its measurement.
func (c *Case) Run(ctx context.Context, ensemble *cluster.Cluster, options Options) (*Result, error) {
	t := &trial{Case: c, options: options, cluster: ensemble, loadEnded: make(chan struct{})}
	t.result.ReplyCounts = map[wire.Code]int{}
	t.ctx, t.abort = context.WithCancelCause(ctx)
	defer t.abort(nil)
	var cancelProbes context.CancelFunc
	t.probeContext, cancelProbes = context.WithCancel(ctx)
	defer cancelProbes()
	t.setTimeout(setUpTimeout)
	defer func() { t.timeout.Stop() }()
	if err := t.assignRoles(); err != nil {
		return nil, err
	}
	initialEpoch, _ := t.queryMembers()
	t.warmUp()
	c.run(t)
	t.timeout.Stop()
	if t.loadStart.IsZero() {
		return nil, fmt.Errorf("set-up failed: %w", context.Cause(t.ctx))
	}
	t.result.LoadError = context.Cause(t.ctx)
	t.result.LoadDuration = time.Since(t.loadStart)
	close(t.loadEnded)
	t.observers.Wait()
	probes, err := t.probes.finish()
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	r := &t.result
	r.DropCount, r.ExpiryCount = r.DropCount+probes.DropCount, r.ExpiryCount+probes.ExpiryCount
	r.FailedProbeCount, r.Latencies = probes.FailedProbeCount, probes.Latencies
	epoch, downCount := t.queryMembers()
	r.ElectionCount, r.DownMemberCount = max(0, max(epoch, probes.Epoch)-initialEpoch), downCount
	return r, ctx.Err()
}

func (t *trial) setTimeout(timeout time.Duration) {
	if t.timeout != nil {
		t.timeout.Stop()
	}
	t.timeout = time.AfterFunc(timeout, func() { t.abort(fmt.Errorf("timed out after %v", timeout)) })
}

// check aborts the trial if err is not nil, and reports whether it goes on.
func (t *trial) check(err error) bool {
	if err != nil {
		t.abort(err)
	}
	return t.ctx.Err() == nil
}

func (t *trial) assignRoles() (err error) {
	if t.leader, err = t.cluster.Leader(t.ctx); err != nil {
		return err
	}
	followers := t.cluster.Except(t.leader)
	if len(followers) != 2 {
		return errors.New("isolation cases need three members")
	}
	t.target, t.other = t.leader, followers[0]
	if t.onFollower {
		t.target = followers[1]
	}
	return nil
}

// queryMembers returns the highest epoch, and how many members do not serve.
func (t *trial) queryMembers() (epoch, downCount int) {
	for _, m := range t.cluster.Except(t.killed) {
		if status, err := m.Status(); err != nil {
			downCount++
		} else {
			epoch = max(epoch, int(status.Zxid>>32))
		}
	}
	return epoch, downCount
}

// startMeasurement ends the set-up, and starts the probes and the load's timeout.
func (t *trial) startMeasurement() {
	if t.options.BeforeLoad != nil && t.ctx.Err() == nil {
		t.options.BeforeLoad()
	}
	err := t.ctx.Err()
	if err == nil {
		t.probes, err = startProbeProcess(t.probeContext, probeConfig{
			LoadedAddress: t.target.Addr, OtherAddress: t.other.Addr, SessionTimeout: cmp.Or(t.sessionTimeout, sessionTimeoutDefault),
		})
	}
	if err != nil {
		t.abort(err)
		return
	}
	t.result.InitialResidentBytes = t.getResidentBytes()
	t.observers.Go(t.sampleMemory)
	t.setTimeout(cmp.Or(t.options.LoadTimeout, t.loadTimeout, loadTimeoutDefault))
	t.loadStart = time.Now()
}

func (t *trial) sampleMemory() {
	for {
		t.result.PeakResidentBytes = max(t.result.PeakResidentBytes, t.getResidentBytes())
		select {
		case <-t.loadEnded:
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// getResidentBytes returns the largest resident set of the members that still run.
func (t *trial) getResidentBytes() (largest int) {
	for _, m := range t.cluster.Members {
		if usage, err := m.GetMemoryUsage(); err == nil {
			largest = max(largest, int(usage.ResidentBytes))
		}
	}
	return largest
}

func (t *trial) scaleCount(count int) int { return max(1, int(float64(count)*t.options.Scale)) }

func (t *trial) scaleDuration(duration time.Duration) time.Duration {
	return max(100*time.Millisecond, time.Duration(float64(duration)*t.options.Scale))
}

func (t *trial) sleep(duration time.Duration) {
	select {
	case <-t.ctx.Done():
	case <-time.After(duration):
	}
}

// observeBackgroundWork extends the measurement over work that has no reply.
func (t *trial) observeBackgroundWork() { t.sleep(t.scaleDuration(2 * time.Second)) }
