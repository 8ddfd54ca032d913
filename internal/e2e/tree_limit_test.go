package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

const fillValueBytes = 100_000

// fillTree creates znodes below /fill until one is refused, and returns the size of
// all their data. It fails the test if they reach dataBytesMax.
func fillTree(t *testing.T, m *cluster.Member, dataBytesMax int) (dataBytes int) {
	t.Helper()
	conn := openSession(t, m)
	if _, err := conn.Call(persistent("/fill", nil)); !errors.Is(err, wire.NodeExists) {
		noError(t, err)
	}
	err := conn.CallAll(dataBytesMax/fillValueBytes, func(int) client.Request {
		return client.Create("/fill/n", noise(fillValueBytes), client.OpenACL, wire.ModeSequential)
	})
	if !errors.Is(err, wire.QuotaExceeded) {
		t.Fatalf("creating %d bytes ended with %v, expected QuotaExceeded", dataBytesMax, err)
	}
	return fillValueBytes * int(mustCall(t, conn, client.Exists("/fill", false)).Stat.NumChildren)
}

func expectFullButServing(t *testing.T, members ...*cluster.Member) {
	t.Helper()
	for _, m := range members {
		conn := openSession(t, m)
		wantCode(t, conn, persistent("/more", noise(2*fillValueBytes)), wire.QuotaExceeded)
		mustCall(t, conn, client.SetData("/fill/n0000000000", noise(fillValueBytes), wire.AnyVersion))
		if data := mustCall(t, conn, client.GetData("/fill/n0000000001", false)).Data; len(data) != fillValueBytes {
			t.Errorf("%v returned %d bytes, expected %d", m, len(data), fillValueBytes)
		}
		noError(t, conn.CloseSession())
	}
}

func TestTreeLimit_EnsembleSurvivesAFullMemory(t *testing.T) {
	t.Parallel()
	const memoryLimitBytes, dataBytesMin = 350e6, 90e6
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, Server: testenv.ZabdWithMemoryLimit(t, memoryLimitBytes)})
	if dataBytes := fillTree(t, followers[0], memoryLimitBytes); dataBytes < dataBytesMin {
		t.Errorf("creates were refused after %d bytes, expected at least %.0f", dataBytes, dataBytesMin)
	}
	expectFullButServing(t, c.Members...)
	waitForFileText(t, followers[1].LogFile, "80% of its size limit")
	waitForFileText(t, leader.LogFile, "refusing writes that would grow the tree")

	c.Kill()
	testenv.Start(t, c.Members...)
	expectFullButServing(t, c.Members...)

	wiped := c.Except(testenv.Leader(t, c.Members...))[0]
	wiped.Kill()
	noError(t, wiped.Wipe())
	testenv.Start(t, wiped)
	wantSameState(t, c.Members...)

	mustRunTool(t, "zabd", "rm", "-r", "/fill", "--servers", c.ConnectString())
	if dataBytes := fillTree(t, wiped, memoryLimitBytes); dataBytes < dataBytesMin {
		t.Errorf("after the deletes, creates were refused after %d bytes, expected at least %.0f", dataBytes, dataBytesMin)
	}
	wantSameState(t, c.Members...)
}

func TestTreeLimit_IsThatOfTheSmallestMember(t *testing.T) {
	t.Parallel()
	const mebibyte = 1 << 20
	c := testenv.NewCluster(t, cluster.Options{Voters: 3, Observers: 1, AdminServer: true, Config: []string{"zabd.treeBytes=8MiB"}})
	voters, observer := c.Members[:3], c.Members[3]
	startObserver := func(limit string) {
		observer.Kill()
		observer.Config = []string{"zabd.treeBytes=" + limit}
		noError(t, observer.WriteConfig(c.Members))
		testenv.Start(t, observer)
	}
	expectFilledTo := func(m *cluster.Member, limitBytes int) {
		t.Helper()
		if dataBytes := fillTree(t, m, 2*limitBytes); dataBytes > limitBytes || dataBytes < limitBytes*8/10 {
			t.Fatalf("the tree took %d bytes of data under a limit of %d", dataBytes, limitBytes)
		}
	}
	testenv.Start(t, voters...)
	startObserver("2MiB")
	expectFilledTo(voters[0], 2*mebibyte)
	leader := testenv.Leader(t, voters...)
	wantRefusalCounted(t, leader, "tree_size")
	if size, limit := scrapeValue(t, leader, "zabd_tree_bytes"), scrapeValue(t, leader, "zabd_tree_limit_bytes"); limit != 2*mebibyte || size > limit || size < 0.9*limit {
		t.Errorf("the metrics show a tree of %.0f bytes and a limit of %.0f", size, limit)
	}

	// The limit outlasts the observer, and the leader that enforced it.
	testenv.Eventually(t, func() error {
		if log := leader.Log(); !strings.Contains(log, fmt.Sprint("limiting_member=", observer.ID)) {
			return errors.New("the leader's log does not name the observer")
		}
		return nil
	})
	cluster.Kill(observer, leader)
	survivors := c.Except(observer, leader)
	testenv.Leader(t, survivors...)
	noError(t, cluster.WaitServing(testenv.Context(t), survivors...))
	expectFullButServing(t, survivors...)

	startObserver("1GiB")
	expectFilledTo(observer, 8*mebibyte)

	// A member loads and serves a tree that is over its limit.
	startObserver("1MiB")
	expectFullButServing(t, observer)
	mustCall(t, openSession(t, observer), client.Delete("/fill/n0000000002", wire.AnyVersion))
}
