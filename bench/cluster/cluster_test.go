package cluster_test

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"zabd/bench/cluster"
	"zabd/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// idle stands in for a server where only the process and the files matter.
var idle = cluster.Server{Command: []string{"sh", "-c", "exec sleep 600"}}

func TestZooKeeperRunsBehindTheProxies(t *testing.T) {
	c := testenv.StartCluster(t, cluster.Options{Server: testenv.ZooKeeper(t), Voters: 2, Proxied: true, SeparateLogDir: true})
	leader := testenv.Leader(t, c.Members...)
	metrics, err := leader.Metrics()
	must(t, err)
	if followers, err := metrics.Int("zk_synced_followers"); followers != 1 {
		t.Errorf("the leader has %d followers (%v)", followers, err)
	}
	must(t, c.Except(leader)[0].Stop(testenv.Context(t)))
	testenv.Eventually(t, func() error {
		if _, err := leader.Status(); !errors.Is(err, cluster.ErrNotServing) {
			return errors.New("the leader serves without a quorum")
		}
		return nil
	})
}

func TestWaitingForAMemberThatExitedFailsAtOnce(t *testing.T) {
	c := testenv.NewCluster(t, cluster.Options{Server: cluster.Server{Command: []string{"false"}}, Standalone: true})
	if err := c.Start(testenv.Context(t)); err == nil || !strings.Contains(err.Error(), "not running") {
		t.Fatalf("got %v", err)
	}
}

func TestWipeKeepsOnlyMyidAndWaitsForTheMemberToStop(t *testing.T) {
	m := testenv.NewCluster(t, cluster.Options{Server: idle, Voters: 1}).Members[0]
	must(t, os.WriteFile(filepath.Join(m.DataDir, "state"), nil, 0o644))
	must(t, m.Start())
	must(t, m.Pause())
	if m.Wipe() == nil {
		t.Error("wiped a running member")
	}
	m.Kill()
	if m.WipeDirs(t.TempDir()) == nil {
		t.Error("wiped a directory that is not the member's")
	}
	must(t, m.Wipe())
	if entries, err := os.ReadDir(m.DataDir); len(entries) != 1 || entries[0].Name() != "myid" {
		t.Errorf("left %v (%v)", entries, err)
	}
}

func TestACutHoldsOneDirectionBackUntilItHeals(t *testing.T) {
	c := testenv.NewCluster(t, cluster.Options{Server: idle, Voters: 2, Proxied: true})
	listener, err := net.Listen("tcp", c.Members[1].QuorumAddr)
	must(t, err)
	defer listener.Close()
	config, err := os.ReadFile(c.Members[0].ConfigFile)
	must(t, err)
	first, err := net.Dial("tcp", string(regexp.MustCompile(`server\.2=([\d.]+:\d+)`).FindSubmatch(config)[1]))
	must(t, err)
	defer first.Close()
	second, err := listener.Accept()
	must(t, err)
	defer second.Close()
	receive := func(conn net.Conn, patience time.Duration) error {
		must(t, conn.SetReadDeadline(time.Now().Add(patience)))
		_, err := conn.Read(make([]byte, 1))
		return err
	}

	c.Network.CutOneWay(c.Members[1:], c.Members[:1])
	for _, conn := range []net.Conn{first, second} {
		_, err := conn.Write([]byte{1})
		must(t, err)
	}
	must(t, receive(second, testenv.Patience))
	must(t, second.Close())
	if err := receive(first, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("through the cut came %v", err)
	}
	c.Network.Heal()
	must(t, receive(first, testenv.Patience))
	if err := receive(first, testenv.Patience); !errors.Is(err, io.EOF) {
		t.Fatalf("in place of the close came %v", err)
	}
}
