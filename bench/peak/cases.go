package peak

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/netio/wire"
)

const (
	// storeShrinkTimeout is how long a store has to drop deleted data.
	storeShrinkTimeout = 30 * time.Second
	// EmptyStoreBytesMax is the goal for a store whose tree has been deleted. It
	// allows for one snapshot that is not yet due, and one compaction.
	EmptyStoreBytesMax = 100e6
)

// The cases.
var (
	Snapshot  = Case{Name: "snapshot-all", Description: "setACL on all of a 1 GiB tree, then a snapshot and a restart", measure: (*runner).measureSnapshot}
	Resync    = Case{Name: "snap-over-tree", Description: "a follower with a 1 GiB tree misses 620 MB of writes, and takes SNAP", Voters: 3, measure: (*runner).measureResync}
	DeleteAll = Case{Name: "delete-all", Description: "delete all of a 1 GiB tree, then restart", measure: (*runner).measureDeleteAll}
	Migration = Case{Name: "backup-export-import", Description: "back up, export, restore and import a 1 GiB tree", measure: (*runner).measureMigration}
)

func (r *runner) overwrite(m *cluster.Member, count int) error {
	return r.callAll(m, count, func(i int) client.Request {
		return client.SetData(formatPath(i), newRandomValue(), wire.AnyVersion)
	})
}

func (r *runner) measureSnapshot() error {
	const countKey = "zk_cnt_snapshottime"
	if err := r.callAll(r.member, r.valueCount, func(i int) client.Request {
		return client.SetACL(formatPath(i), client.OpenACL, wire.AnyVersion)
	}); err != nil {
		return err
	}
	countBefore, err := r.getMetric(countKey)
	if err != nil {
		return err
	}
	// The first to finish may have begun before the setACLs.
	if err := r.poll(func() error {
		if count, err := r.getMetric(countKey); err != nil || count >= countBefore+2 {
			return err
		}
		return cmp.Or(r.overwrite(r.member, 4), errors.New("fewer than two snapshots have finished"))
	}); err != nil {
		return err
	}
	usage, err := r.member.GetMemoryUsage()
	if err != nil {
		return err
	}
	r.result.Peaks = append(r.result.Peaks, Measurement{Step: "snapshot", Bytes: usage.PeakResidentBytes, HoldsTree: true})
	return r.measureRestart("restart", r.valueCount)
}

func (r *runner) measureResync() error {
	r.member.Kill()
	others := r.Cluster.Except(r.member)
	if err := cluster.WaitServing(r.ctx, others...); err != nil {
		return err
	}
	leader, err := cluster.Leader(r.ctx, others...)
	if err != nil {
		return err
	}
	// The leader purges its log only after a snapshot, which may lag behind the writes.
	const installed = "installed a snapshot"
	for range 3 {
		r.member.Kill()
		if err := r.overwrite(leader, r.valueCount*620/fullValueCount); err != nil {
			return err
		}
		r.result.Peaks = nil
		if err := r.measureRestart("SNAP", r.valueCount); err != nil || strings.Contains(r.member.Log(), installed) {
			return err
		}
	}
	return fmt.Errorf("%v never logged %q", r.member, installed)
}

func (r *runner) measureDeleteAll() error {
	if err := r.callAll(r.member, r.valueCount, func(i int) client.Request { return client.Delete(formatPath(i), wire.AnyVersion) }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.ctx, storeShrinkTimeout)
	defer cancel()
	// A timeout is a result, which the caller sees in StoreBytes.
	_ = cluster.Poll(ctx, func() error {
		if r.result.StoreBytes = getDirectoryBytes(filepath.Join(r.member.DataDir, "zabd-store")); r.result.StoreBytes > EmptyStoreBytesMax {
			return errors.New("the store has not shrunk")
		}
		return nil
	})
	return r.measureRestart("restart", 0)
}

func getDirectoryBytes(directory string) (total int64) {
	files, _ := os.ReadDir(directory) // Files come and go meanwhile.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (r *runner) measureMigration() error {
	m := r.member
	backup, exported := filepath.Join(m.Dir, "backup"), filepath.Join(m.Dir, "exported")
	defer os.Remove(backup)
	if err := r.measureCommand(false, "backup", "--admin", m.AdminAddr, "--token-file", r.tokenFile, backup); err != nil {
		return err
	}
	m.Kill()
	if err := cmp.Or(r.measureCommand(true, "export", "--to", exported, m.DataDir), m.Wipe()); err != nil {
		return err
	}
	if err := cmp.Or(r.measureCommand(true, "restore", backup, m.ConfigFile), m.Wipe()); err != nil {
		return err
	}
	if err := errors.Join(
		os.Rename(filepath.Join(exported, "version-2"), filepath.Join(m.DataDir, "version-2")),
		os.WriteFile(filepath.Join(m.DataDir, "zookeeper-import.without-log"), nil, 0o600),
	); err != nil {
		return err
	}
	return r.measureRestart("import", r.valueCount)
}

// measureCommand samples the peak that /proc shows, since getrusage would count
// this process's memory at the fork.
func (r *runner) measureCommand(holdsTree bool, args ...string) error {
	const sampleInterval = 2 * time.Millisecond
	var output bytes.Buffer
	command := exec.CommandContext(r.ctx, r.ZabdCommand[0], slices.Concat(r.ZabdCommand[1:], args)...)
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		return err
	}
	process, _ := procfs.NewProc(command.Process.Pid) // It exists until Wait.
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	measurement := Measurement{Step: args[0], HoldsTree: holdsTree}
	for len(exited) == 0 {
		if status, err := process.NewStatus(); err == nil {
			measurement.Bytes = max(measurement.Bytes, int64(status.VmHWM))
		}
		time.Sleep(sampleInterval)
	}
	r.result.Peaks = append(r.result.Peaks, measurement)
	if err := <-exited; err != nil {
		return fmt.Errorf("zabd %s: %w: %.300s", args[0], err, &output)
	}
	return nil
}
