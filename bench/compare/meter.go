package compare

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"golang.org/x/sys/unix"
)

// usage is what has been used so far. The disk's counters are those of the whole
// device, so they include the file system's journal, and anyone else's writes.
type usage struct {
	serverSeconds, generatorSeconds float64 // of CPU
	residentBytes                   float64 // mean of the members
	flushes, diskBytes              float64 // zero if the directory is on no block device
}

func processStat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

func (s *side) usage() (u usage, err error) {
	for _, m := range s.cluster.Members {
		stat, err := processStat(m.Pid())
		if err != nil {
			return u, fmt.Errorf("%v has ended, or this is not Linux: %w", m, err)
		}
		u.serverSeconds += stat.CPUTime()
		u.residentBytes += float64(stat.ResidentMemory()) / float64(len(s.cluster.Members))
	}
	self, err := processStat(os.Getpid())
	if err != nil {
		return u, err
	}
	u.generatorSeconds = self.CPUTime()
	disk, err := diskStats(s.dir)
	u.flushes, u.diskBytes = float64(disk.FlushRequestsCompleted), float64(disk.WriteSectors)*512
	return u, err
}

func diskStats(dir string) (blockdevice.IOStats, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return blockdevice.IOStats{}, err
	}
	devices, err := blockdevice.NewDefaultFS()
	if err != nil {
		return blockdevice.IOStats{}, err
	}
	disks, err := devices.ProcDiskstats()
	for _, disk := range disks {
		if unix.Mkdev(disk.MajorNumber, disk.MinorNumber) == uint64(stat.Dev) { //nolint:unconvert // Its type differs among systems.
			return disk.IOStats, nil
		}
	}
	return blockdevice.IOStats{}, err
}

// storedBytes is the mean size of the members' data. Files come and go as it
// walks, and those that it misses are left out.
func (s *side) storedBytes() (mean float64) {
	for _, m := range s.cluster.Members {
		_ = filepath.WalkDir(m.DataDir, func(path string, _ fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			if unix.Lstat(path, &stat) == nil {
				mean += float64(stat.Blocks) * 512 / float64(len(s.cluster.Members))
			}
			return nil
		})
	}
	return mean
}

// settle waits until the side has finished collecting, compiling, snapshotting
// and catching up, and until what it wrote is on disk.
func (s *side) settle(ctx context.Context) error {
	const (
		window    = 150 * time.Millisecond
		idleShare = 0.15 // of one core: the pings of thousands of sessions stay below it
		waitMax   = 30 * time.Second
	)
	before, err := s.usage()
	for deadline := time.Now().Add(waitMax); err == nil && ctx.Err() == nil; {
		unix.Sync()
		time.Sleep(window)
		var after usage
		if after, err = s.usage(); err == nil && after.serverSeconds-before.serverSeconds <= idleShare*window.Seconds() {
			return nil
		}
		if before = after; time.Now().After(deadline) {
			return fmt.Errorf("still busy %v after its load ended, which would slow the other side", waitMax)
		}
	}
	return cmp.Or(err, ctx.Err())
}
