package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

var reconfigurable = []string{"reconfigEnabled=true", "skipACL=yes"}

func addMembers(t *testing.T, c *cluster.Cluster, count int) []*cluster.Member {
	t.Helper()
	var added []*cluster.Member
	for range count {
		m, err := c.Add(false)
		noError(t, err)
		added = append(added, m)
	}
	for _, m := range added {
		noError(t, m.WriteConfig(c.Members))
	}
	return added
}

// wantVoters waits until each of the members counts that many voters.
func wantVoters(t *testing.T, voters int, members ...*cluster.Member) {
	t.Helper()
	for _, m := range members {
		testenv.Eventually(t, func() error {
			metrics, err := m.Metrics()
			if err == nil && metrics["zk_quorum_size"] != strconv.Itoa(voters) {
				err = fmt.Errorf("%v counts %s voters, want %d", m, metrics["zk_quorum_size"], voters)
			}
			return err
		})
	}
}

func joinEach(members []*cluster.Member, text func(*cluster.Member) string) string {
	var parts []string
	for _, m := range members {
		parts = append(parts, text(m))
	}
	return strings.Join(parts, ",")
}

func adding(members ...*cluster.Member) client.Request {
	return client.Reconfig(joinEach(members, (*cluster.Member).ServerLine), "", "", -1)
}

func removing(members ...*cluster.Member) client.Request {
	return client.Reconfig("", joinEach(members, func(m *cluster.Member) string { return strconv.Itoa(m.ID) }), "", -1)
}

// roll restarts members one by one with a new list, under load.
func roll(t *testing.T, load *writers, list []*cluster.Member, members ...*cluster.Member) {
	t.Helper()
	for _, m := range members {
		noError(t, m.Stop(testenv.Context(t)))
		noError(t, m.WriteConfig(list))
		testenv.Start(t, m)
		load.awaitProgress()
	}
}

func TestReconfigGrowsAndShrinksUnderLoad(t *testing.T) {
	t.Parallel()
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, Config: reconfigurable})
	load := startWriters(t, followers[0])
	conn := openSession(t, followers[0])
	before := mustCall(t, conn, client.GetData("/zookeeper/config", true))

	joiners := addMembers(t, c, 2)
	for _, m := range joiners {
		noError(t, m.Start())
	}
	grown := mustCall(t, conn, adding(joiners...))
	if want := fmt.Sprintf("%s\nversion=%x", joiners[1].ServerLine(), grown.Stat.Mzxid); !strings.HasSuffix(string(grown.Data), want) {
		t.Errorf("the config is %q, and does not end in %q", grown.Data, want)
	}
	if events := conn.Events(); len(events) != 1 || events[0].Type != wire.EventDataChanged {
		t.Errorf("the watch on the config saw %v", events)
	}
	wantCode(t, conn, client.Reconfig("", "1", "", before.Stat.Mzxid), wire.BadVersion)
	wantVoters(t, 5, c.Members...)

	// The leader goes too. The files still list the first three.
	mustCall(t, conn, removing(leader, followers[1]))
	rest := c.Except(leader, followers[1])
	wantVoters(t, 3, rest...)
	cluster.Kill(leader, followers[1], joiners[0])
	load.awaitProgress()
	testenv.Start(t, joiners[0])
	load.finishUndisturbed(rest...)

	cluster.Kill(rest...)
	testenv.Start(t, rest...)
	wantVoters(t, 3, rest...)
}

func TestReconfigDemotesAndPromotes(t *testing.T) {
	t.Parallel()
	_, leader, followers := startRoles(t, cluster.Options{Voters: 3, Config: reconfigurable})
	load := startWriters(t, leader)
	conn := openSession(t, followers[0])
	for _, observer := range []bool{true, false} {
		leader.Observer = observer
		mustCall(t, conn, adding(leader))
		testenv.Eventually(t, func() error {
			status, err := leader.Status()
			if err == nil && (status.Mode == cluster.ModeObserver) != observer {
				err = fmt.Errorf("the member is a %s", status.Mode)
			}
			return err
		})
	}
	load.finishUndisturbed(append(followers, leader)...)
}

func TestReconfigRefusals(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, cluster.Options{Voters: 3, Config: []string{"reconfigEnabled=true"}})
	conn := openSession(t, c.Members[0])
	wantCode(t, conn, client.Reconfig("server.4=nonsense", "", "", -1), wire.BadArguments)
	wantCode(t, conn, removing(c.Members[1:]...), wire.BadArguments)
	wantCode(t, conn, removing(c.Members[2]), wire.NoAuth)

	// An ensemble of one has no quorum of three until a joiner has synced.
	c = testenv.StartCluster(t, cluster.Options{Voters: 1, Config: reconfigurable})
	conn, joiners := openSession(t, c.Members[0]), addMembers(t, c, 2)
	wantCode(t, conn, adding(joiners...), wire.NewConfigNoQuorum)
	testenv.Start(t, joiners...)
	mustCall(t, conn, adding(joiners...))
	wantVoters(t, 3, c.Members...)
}

func TestEditedFilesGrowAndShrinkUnderLoad(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, cluster.Options{Voters: 3})
	first := c.Members
	load := startWriters(t, first...)
	joiners := addMembers(t, c, 2)
	for _, m := range joiners {
		noError(t, m.Start())
	}
	roll(t, load, c.Members, first...)
	wantVoters(t, 5, c.Members...)

	// Only five voters have a quorum without two of the first three.
	cluster.Kill(first[1:]...)
	load.awaitProgress()
	testenv.Start(t, first[1:]...)

	roll(t, load, first, first...)
	wantVoters(t, 3, first...)
	cluster.Kill(joiners[0], joiners[1], first[0])
	load.finish(first[1:]...)
}

func TestAStandaloneGrowsToThree(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t, cluster.Options{Voters: 3})
	first := c.Members[0]
	noError(t, first.WriteConfig(nil))
	testenv.Start(t, first)
	load := startWriters(t, first)

	// Two empty members must not found an ensemble of their own meanwhile.
	for _, m := range c.Except(first) {
		noError(t, m.Start())
	}
	load.awaitProgress()
	roll(t, load, c.Members, first)
	wantVoters(t, 3, c.Members...)
	load.finish(c.Members...)
	first.Kill()
	mustCall(t, openSession(t, testenv.Leader(t, c.Except(first)...)), persistent("/without-the-first", nil))
}

// In a container a member's own line says 0.0.0.0. The others must dial what
// their own files say, not what it does. The ids are unusual ones, too.
func TestHazardOwnLineIsAWildcard(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t, cluster.Options{Voters: 3})
	ids := []string{"0", "255", "70000"}
	for i, m := range c.Members {
		text, err := os.ReadFile(m.ConfigFile)
		noError(t, err)
		edits := []string{fmt.Sprintf("server.%d=127.0.0.1", m.ID), "server." + ids[i] + "=0.0.0.0"}
		for j, other := range c.Members {
			edits = append(edits, fmt.Sprintf("server.%d=", other.ID), "server."+ids[j]+"=")
		}
		noError(t, os.WriteFile(m.ConfigFile, []byte(strings.NewReplacer(edits...).Replace(string(text))), 0o600))
		noError(t, os.WriteFile(filepath.Join(m.DataDir, "myid"), []byte(ids[i]), 0o600))
	}
	noError(t, c.Start(testenv.Context(t)))
	load := startWriters(t, c.Members...)
	for _, m := range c.Members {
		m.Kill()
		load.awaitProgress()
		testenv.Start(t, m)
	}
	load.finish(c.Members...)
}
