// Package peak measures a zabd member's peak memory while it moves its whole
// tree: in a snapshot, a restart, SNAP, a backup, an export and an import. The
// cases are both rows of "zab-bench compare" and, scaled down, tests.
package peak

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/netio/wire"
)

// At full size the tree is 1 GiB.
const (
	valueBytes     = 1_000_000
	fullValueCount = 1074
)

// replyTimeout allows for a disk that is busy with a snapshot.
const replyTimeout = time.Minute

// Options describe one run of a case.
type Options struct {
	// Cluster has no data, and may be running. Its members have their admin server on.
	Cluster *cluster.Cluster
	// ZabdCommand runs zabd, once a subcommand is appended.
	ZabdCommand []string
	// Scale shrinks the tree, and the members' log settings with it.
	Scale float64
}

// GetTreeBytes is the data that a case stores at the given scale.
func GetTreeBytes(scale float64) int64 { return int64(getValueCount(scale)) * valueBytes }

func getValueCount(scale float64) int { return max(int(fullValueCount*scale), 8) }

// Measurement is the peak resident memory of one step.
type Measurement struct {
	Step  string
	Bytes int64
	// HoldsTree is false for a step that should need no tree.
	HoldsTree bool
}

// Result is what a case has measured.
type Result struct {
	// RestingBytes is the resident memory of a member that has just loaded the tree.
	RestingBytes int64
	Peaks        []Measurement
	// StoreBytes is the size of the snapshot store after deletes, if the case has any.
	StoreBytes int64
}

// Case fills a tree, and measures some steps on it.
type Case struct {
	Name, Description string
	// Voters is 0 for a standalone server.
	Voters  int
	measure func(*runner) error
}

// Run returns an error if a member dies, or loses data.
func (c Case) Run(ctx context.Context, options Options) (Result, error) {
	r := &runner{Options: options, ctx: ctx, valueCount: getValueCount(options.Scale), member: options.Cluster.Members[0]}
	err := r.prepare()
	if err == nil {
		err = c.measure(r)
	}
	return r.result, err
}

type runner struct {
	Options
	ctx        context.Context
	valueCount int
	member     *cluster.Member // the one that is measured
	tokenFile  string
	result     Result
}

func (r *runner) prepare() error {
	const defaultSnapshotLogBytes = 128 << 20
	r.Cluster.Kill()
	r.tokenFile = filepath.Join(r.member.Dir, "token")
	config := []string{"zabd.adminTokenFile=" + r.tokenFile}
	if r.Scale < 1 {
		logBytes := GetTreeBytes(r.Scale) * defaultSnapshotLogBytes / GetTreeBytes(1)
		config = append(config, fmt.Sprint("zabd.snapshotLogBytes=", logBytes), fmt.Sprint("zabd.retainLogBytes=", 2*logBytes))
	}
	err := os.WriteFile(r.tokenFile, []byte(strings.Repeat(rand.Text(), 2)), 0o600)
	for _, m := range r.Cluster.Members {
		m.Config = append(m.Config, config...)
		err = errors.Join(err, m.WriteConfig(r.Cluster.Members))
	}
	if err != nil {
		return err
	}
	if err := r.Cluster.Start(r.ctx); err != nil {
		return err
	}
	if err := r.callAll(r.member, r.valueCount, func(i int) client.Request {
		return client.Create(formatPath(i), newRandomValue(), client.OpenACL, wire.ModePersistent)
	}); err != nil {
		return err
	}
	usage, err := r.restart(r.valueCount)
	r.result.RestingBytes = usage.ResidentBytes
	return err
}

func formatPath(index int) string { return fmt.Sprint("/value-", index) }

func newRandomValue() []byte {
	value := make([]byte, valueBytes)
	_, _ = rand.Read(value) // It never fails.
	return value
}

func (r *runner) callAll(m *cluster.Member, count int, getRequest func(index int) client.Request) error {
	conn, err := client.Dial(r.ctx, m.Addr, client.Options{Patience: replyTimeout})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(r.ctx, conn.Close)()
	if err := conn.CallAll(count, getRequest); err != nil {
		return err
	}
	return conn.CloseSession()
}

// poll is cluster.Poll that fails as soon as the member has died.
func (r *runner) poll(check func() error) error {
	var death error
	err := cluster.Poll(r.ctx, func() error {
		if _, death = r.member.GetMemoryUsage(); death != nil {
			return nil
		}
		return check()
	})
	return errors.Join(err, death)
}

// restart kills the member if it runs, and starts it. It must then hold expectedCount values.
func (r *runner) restart(expectedCount int) (cluster.MemoryUsage, error) {
	const builtInCount = 5 // as ZooKeeper counts them
	r.member.Kill()
	if err := r.member.Start(); err != nil {
		return cluster.MemoryUsage{}, err
	}
	// Opening a session is a write, so the member has caught up once it succeeds.
	if err := r.poll(func() error { return r.callAll(r.member, 0, nil) }); err != nil {
		return cluster.MemoryUsage{}, err
	}
	if count, err := r.getMetric("zk_znode_count"); err != nil {
		return cluster.MemoryUsage{}, err
	} else if count != int64(expectedCount+builtInCount) {
		return cluster.MemoryUsage{}, fmt.Errorf("%v has %d znodes, expected %d", r.member, count, expectedCount+builtInCount)
	}
	return r.member.GetMemoryUsage()
}

func (r *runner) measureRestart(step string, expectedCount int) error {
	usage, err := r.restart(expectedCount)
	r.result.Peaks = append(r.result.Peaks, Measurement{Step: step, Bytes: usage.PeakResidentBytes, HoldsTree: expectedCount > 0})
	return err
}

func (r *runner) getMetric(key string) (int64, error) {
	metrics, err := r.member.Metrics()
	if err != nil {
		return 0, err
	}
	return metrics.Int(key)
}
