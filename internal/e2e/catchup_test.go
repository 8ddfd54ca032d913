package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

// wantSync checks by its counters how a member caught up since it started.
func wantSync(t *testing.T, m *cluster.Member, want string) {
	t.Helper()
	counts := map[string]int64{}
	for _, kind := range []string{"diff", "trunc", "snap"} {
		counts[kind] = mntrValue(t, m, "zk_syncs_"+kind+"_total")
	}
	others := maps.Clone(counts)
	delete(others, want)
	if counts[want] == 0 || others["trunc"]+others["snap"] > 0 {
		t.Errorf("%v counts %v, want a %s", m, counts, want)
	}
}

// bytesIn sums the files under a directory that may be changing.
func bytesIn(t *testing.T, dir string) (total int64) {
	t.Helper()
	noError(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			total += info.Size()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}))
	return total
}

// purgeAll writes until the members have dropped every segment that they have now.
func purgeAll(t *testing.T, conn *client.Conn, members ...*cluster.Member) {
	t.Helper()
	fillLog(t, conn, 256<<10) // A member that lags must not be able to start from these either.
	for _, m := range members {
		segments := segmentsOf(t, m)
		testenv.Eventually(t, func() error {
			if segmentsOf(t, m)[0] > segments[len(segments)-1] {
				return nil
			}
			fillLog(t, conn, 256<<10)
			return fmt.Errorf("%v purges nothing", m)
		})
	}
}

func TestAMemberThatMissedWritesTakesADiffUnderLoad(t *testing.T) {
	t.Parallel()
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3})
	load := startWriters(t, leader, followers[0])
	followers[1].Kill()
	fillLog(t, openSession(t, leader), 2<<20)
	testenv.Start(t, followers[1])
	load.finishUndisturbed(c.Members...)
	wantSync(t, followers[1], "diff")
}

func TestAProposalThatOnlyTheDeadLeaderLoggedIsTruncated(t *testing.T) {
	t.Parallel()
	// The leader must go on proposing while it is cut off.
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, Proxied: true, Config: []string{"zabd.silenceTimeoutMs=20000"}})
	conn := openSession(t, leader)
	mustCall(t, conn, persistent("/committed", nil))
	dumpLog(t, leader) // Builds wal-dump before the clock runs.

	c.Network.Isolate(leader)
	conn.Send(persistent("/orphan", nil))
	noError(t, conn.Flush())
	testenv.Eventually(t, func() error {
		if !strings.Contains(dumpLog(t, leader), "/orphan") {
			return errors.New("the leader has not logged the proposal")
		}
		return nil
	})
	leader.Kill()
	c.Network.Reset(leader)
	c.Network.Heal()

	load := startWriters(t, followers...)
	testenv.Start(t, leader)
	load.finishUndisturbed(c.Members...)
	wantSync(t, leader, "trunc")
	conn = syncedSession(t, leader)
	mustCall(t, conn, client.Exists("/committed", false))
	wantCode(t, conn, client.Exists("/orphan", false), wire.NoNode)
	if strings.Contains(dumpLog(t, leader), "/orphan") {
		t.Error("the proposal is still in the log")
	}
}

func TestAMemberThatTheLogNoLongerReachesTakesASnapshotUnderLoad(t *testing.T) {
	t.Parallel()
	c, leader, others := startRoles(t, cluster.Options{Voters: 3, Observers: 1, Config: smallLog})
	laggards := others[1:] // A voter and the observer.
	load := startWriters(t, leader, others[0])
	cluster.Kill(laggards...)
	purgeAll(t, openSession(t, leader), leader, others[0])
	testenv.Start(t, laggards...)
	load.finishUndisturbed(c.Members...)
	for _, m := range laggards {
		wantSync(t, m, "snap")
	}

	// What they installed must also be what they restart from.
	cluster.Kill(laggards...)
	testenv.Start(t, laggards...)
	wantSameState(t, c.Members...)
	for _, m := range laggards {
		wantSync(t, m, "diff")
	}
}

func TestDiskUseStaysBoundedUnderEndlessWrites(t *testing.T) {
	t.Parallel()
	const written, bound = 48 << 20, 12 << 20
	c := testenv.StartCluster(t, cluster.Options{Voters: 3, Config: []string{"zabd.snapshotLogBytes=2097152", "zabd.retainLogBytes=1048576"}})
	conn := openSession(t, c.Members[0])
	for range 4 {
		fillLog(t, conn, written/4)
		for _, m := range c.Members {
			testenv.Eventually(t, func() error {
				if used := bytesIn(t, m.DataDir); used > bound {
					return fmt.Errorf("%v uses %d bytes", m, used)
				}
				return nil
			})
		}
	}
}

func TestAStalledFollowerHoldsNobodyUpAndCatchesUp(t *testing.T) {
	t.Parallel()
	// The leader must keep the follower on, so that only its own bounds protect it.
	const written = 256 << 20
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, AdminServer: true, Config: []string{"zabd.silenceTimeoutMs=120000"}})
	conn := openSession(t, leader)
	noError(t, followers[0].Pause())
	data := noise(512 << 10)
	for range written / len(data) {
		mustCall(t, conn, client.SetData("/", data, wire.AnyVersion))
	}
	if resident := scrapeValue(t, leader, "process_resident_memory_bytes"); resident > written {
		t.Errorf("the leader holds %.0f bytes, after %d were written", resident, written)
	}
	noError(t, followers[0].Resume())
	wantSameState(t, c.Members...)
}
