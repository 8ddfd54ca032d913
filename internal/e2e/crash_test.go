package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"zabd/bench/cluster"
	"zabd/internal/testenv"
)

func TestKillingTheLeaderUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	for _, voters := range []int{3, 5} {
		t.Run(fmt.Sprint(voters, " members"), func(t *testing.T) {
			c := testenv.StartCluster(t, cluster.Options{Voters: voters})
			load := startWriters(t, c.Members...)
			var killed []*cluster.Member
			for range voters / 2 {
				leader := testenv.Leader(t, c.Members...)
				leader.Kill()
				killed = append(killed, leader)
				load.awaitProgress()
			}
			testenv.Start(t, killed...)
			load.finish(c.Members...)
		})
	}
}

func TestKillingAllMembersUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cluster.Options{
		"standalone": {Standalone: true}, "1 member": {Voters: 1}, "3 members": {Voters: 3}, "5 members": {Voters: 5},
	} {
		t.Run(name, func(t *testing.T) {
			options.Config = []string{"zabd.snapshotLogBytes=32768"}
			c := testenv.StartCluster(t, options)
			load := startWriters(t, c.Members...)
			for range 3 {
				c.Kill()
				testenv.Start(t, c.Members...)
				load.awaitProgress()
			}
			load.finish(c.Members...)
		})
	}
}

func TestAFailedWriteStopsOnlyThatMember(t *testing.T) {
	t.Parallel()
	prlimit := testenv.NeedProgram(t, "prlimit")
	for _, role := range []string{cluster.ModeLeader, cluster.ModeFollower} {
		t.Run(role, func(t *testing.T) {
			c, victim, followers := startRoles(t, cluster.Options{Voters: 3})
			if role == cluster.ModeFollower {
				victim = followers[0]
			}
			load := startWriters(t, c.Members...)
			noError(t, exec.Command(prlimit, "--pid", strconv.Itoa(victim.Pid()), "--fsize=200000").Run())

			err := victim.Wait(testenv.Context(t))
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
				t.Fatalf("the member must exit with a failure, and not of a signal; got %v", err)
			}
			if log := victim.Log(); !strings.Contains(log, "file too large") || !strings.Contains(log, victim.DataLogDir+"/wal") {
				t.Error("the member's log does not name the cause and the file")
			}
			load.awaitProgress()
			testenv.Start(t, victim)
			load.finish(c.Members...)
		})
	}
}
