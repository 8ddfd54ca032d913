package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

// smallLog makes a member take snapshots and purge after little writing.
var smallLog = []string{"zabd.snapshotLogBytes=262144", "zabd.retainLogBytes=262144"}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openSession opens a session on one member, for the length of the test.
func openSession(t *testing.T, m *cluster.Member) *client.Conn {
	t.Helper()
	return openSessionWith(t, m, client.Options{})
}

func openSessionWith(t *testing.T, m *cluster.Member, options client.Options) *client.Conn {
	t.Helper()
	options.Patience = testenv.Patience
	conn, err := client.Dial(t.Context(), m.Addr, options)
	noError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func mustCall(t *testing.T, conn *client.Conn, request client.Request) client.Reply {
	t.Helper()
	reply, err := conn.Call(request)
	if err != nil {
		t.Fatalf("%v %s: %v", request.Op, request.Path, err)
	}
	return reply
}

func wantCode(t *testing.T, conn *client.Conn, request client.Request, want wire.Code) {
	t.Helper()
	if _, err := conn.Call(request); !errors.Is(err, want) {
		t.Fatalf("%v %.80s: got %v, want %v", request.Op, request.Path, err, want)
	}
}

// mustPipeline sends count requests in bursts, and wants each to succeed.
func mustPipeline(t *testing.T, conn *client.Conn, count int, request func(i int) client.Request) {
	t.Helper()
	noError(t, conn.CallAll(count, request))
}

// wantClosed reads until the server closes the connection.
func wantClosed(t *testing.T, conn *client.Conn) {
	t.Helper()
	ctx := testenv.Context(t)
	for ctx.Err() == nil {
		if _, err := conn.Next(); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
	}
	t.Fatal("the server kept the connection open")
}

func persistent(path string, data []byte) client.Request {
	return client.Create(path, data, client.OpenACL, wire.ModePersistent)
}

func ephemeral(path string) client.Request {
	return client.Create(path, nil, client.OpenACL, wire.ModeEphemeral)
}

// noise is data that does not compress.
func noise(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// fillLog writes about so many bytes to the log, and next to none to the tree.
// It waits for each write, so that they make many batches.
func fillLog(t *testing.T, conn *client.Conn, bytes int) {
	t.Helper()
	const each = 32 << 10
	for range bytes / each {
		mustCall(t, conn, client.SetData("/", noise(each), wire.AnyVersion))
	}
}

// syncedSession opens a session that sees all that was committed before.
func syncedSession(t *testing.T, m *cluster.Member) *client.Conn {
	t.Helper()
	conn := openSession(t, m)
	mustCall(t, conn, client.Sync("/"))
	return conn
}

func mntrValue(t *testing.T, m *cluster.Member, key string) int64 {
	t.Helper()
	var metrics cluster.Metrics
	testenv.Eventually(t, func() (err error) { metrics, err = m.Metrics(); return err })
	value, err := metrics.Int(key)
	noError(t, err)
	return value
}

func epochOf(t *testing.T, m *cluster.Member) int64 {
	t.Helper()
	return mntrValue(t, m, "zk_last_zxid") >> 32
}

// wantSameState waits until the members are at one zxid, with one digest.
func wantSameState(t *testing.T, members ...*cluster.Member) {
	t.Helper()
	testenv.Eventually(t, func() error {
		var states []string
		for _, m := range members {
			metrics, err := m.Metrics()
			if err != nil || metrics["zk_digest"] == "" {
				return fmt.Errorf("%v shows no digest: %w", m, err)
			}
			states = append(states, metrics["zk_last_zxid"]+"/"+metrics["zk_digest"])
		}
		if len(slices.Compact(slices.Clone(states))) > 1 {
			return fmt.Errorf("the members' zxids and digests are %v", states)
		}
		return nil
	})
}

// startRoles starts an ensemble, and returns its leader and the other members.
func startRoles(t *testing.T, options cluster.Options) (*cluster.Cluster, *cluster.Member, []*cluster.Member) {
	t.Helper()
	c := testenv.StartCluster(t, options)
	leader := testenv.Leader(t, c.Members...)
	return c, leader, c.Except(leader)
}

// dumpLog returns what wal-dump says of a member's log.
func dumpLog(t *testing.T, m *cluster.Member) string {
	t.Helper()
	dump := exec.Command(testenv.Binary(t, "wal-dump"), m.DataLogDir)
	dump.Stderr = t.Output()
	output, err := dump.Output()
	noError(t, err)
	return string(output)
}
