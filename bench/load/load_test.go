package load

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, server cluster.Server) (*cluster.Member, Target, *client.Conn) {
	c := testenv.StartCluster(t, cluster.Options{Server: server, Standalone: true, Config: []string{"extendedTypesEnabled=true"}})
	target := Target{Servers: c.Addrs(), Digest: "bench:secret"}
	conn, err := target.Dial(testenv.Context(t), 0, client.Options{})
	must(t, err)
	t.Cleanup(conn.Close)
	return c.Members[0], target, conn
}

func open(t *testing.T, target Target, name string) *Run {
	t.Helper()
	w, err := Named(name)
	must(t, err)
	w = w.Scaled(0.0001)
	w.ValueBytes = min(w.ValueBytes, 2000)
	run, err := Open(testenv.Context(t), target, w)
	must(t, err)
	t.Cleanup(run.Abandon)
	return run
}

// takeTurn does exactly 21 operations on each session, or as many as it has znodes for.
func takeTurn(t *testing.T, run *Run) {
	t.Helper()
	_, err := run.Restock(testenv.Context(t))
	must(t, err)
	m, err := run.Turn(testenv.Context(t), Plan{Duration: testenv.Patience, Count: 21 * run.Sessions})
	must(t, err)
	want := 21 * run.Sessions
	if run.script.consumes {
		want = run.Keys * run.Sessions
	}
	if m.Operations != want || m.latency.TotalCount() != int64(want) {
		t.Fatalf("counted %d operations and timed %d, want %d", m.Operations, m.latency.TotalCount(), want)
	}
}

func expectNothingLeft(t *testing.T, conn *client.Conn) {
	t.Helper()
	reply, err := conn.Call(client.GetChildren("/", false))
	if err != nil || !slices.Equal(reply.Children, []string{"zookeeper"}) {
		t.Fatalf("the root holds %v (%v)", reply.Children, err)
	}
}

func TestEveryWorkloadRunsVerifiesAndCleansUp(t *testing.T) {
	for name, server := range map[string]func(testing.TB, ...string) cluster.Server{"zabd": testenv.Zabd, "ZooKeeper": testenv.ZooKeeper} {
		t.Run(name, func(t *testing.T) {
			_, target, conn := start(t, server(t))
			for _, w := range Workloads() {
				t.Run(w.Name, func(t *testing.T) {
					run := open(t, target, w.Name)
					takeTurn(t, run)
					takeTurn(t, run)
					must(t, run.Verify(testenv.Context(t)))
					must(t, run.Close())
					expectNothingLeft(t, conn)
				})
			}
		})
	}
}

func TestVerifyNoticesWhatTheRepliesDidNotPromise(t *testing.T) {
	_, target, conn := start(t, testenv.Zabd(t))
	rewrite := func(path string) client.Request {
		reply, err := conn.Call(client.GetData(path, false))
		must(t, err)
		return client.SetData(path, reply.Data, wire.AnyVersion)
	}
	overwrite := func(path string) client.Request { return client.SetData(path, nil, wire.AnyVersion) }
	for _, c := range []struct {
		workload, complaint string
		tamper              func(path string) client.Request
	}{
		{"set", "version", rewrite},
		{"multi", "last value", overwrite},
		{"create", "created with", overwrite},
		{"create", "number of children", func(path string) client.Request { return client.Delete(path, wire.AnyVersion) }},
		{"set-acl", "aversion", func(path string) client.Request { return client.SetACL(path, client.OpenACL, wire.AnyVersion) }},
	} {
		run := open(t, target, c.workload)
		takeTurn(t, run)
		_, err := conn.Call(c.tamper(run.sessions[1].path(0)))
		must(t, err)
		if err := run.Verify(testenv.Context(t)); err == nil || !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("%s: got %v, want a complaint of %q", c.workload, err, c.complaint)
		}
		must(t, run.Close())
	}
}

func TestARefusalIsNotCounted(t *testing.T) {
	_, target, conn := start(t, testenv.Zabd(t))
	for _, name := range []string{"set", "multi", "multi-read"} {
		run := open(t, target, name)
		for _, s := range run.sessions {
			must(t, removeChildren(testenv.Context(t), conn, s.dir))
		}
		if m, err := run.Turn(testenv.Context(t), Plan{Duration: testenv.Patience}); err == nil || m.Operations > 0 {
			t.Errorf("%s: counted %d operations (%v)", name, m.Operations, err)
		}
		must(t, run.Close())
		expectNothingLeft(t, conn)
	}
}

func TestACancelledSetUpLeavesNothing(t *testing.T) {
	_, target, conn := start(t, testenv.Zabd(t))
	_, err := conn.Call(client.GetChildren("/", true))
	must(t, err)
	ctx, cancel := context.WithCancel(testenv.Context(t))
	go func() {
		defer cancel()
		_, _ = conn.NextEvent(testenv.Patience)
	}()
	w := Workload{Name: "endless", Shape: Shape{Sessions: 40, Depth: 1, Keys: 1_000_000}, script: readWrite}
	if _, err := Open(ctx, target, w); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	expectNothingLeft(t, conn)
}

// A closed loop would have timed only the few requests that were in flight.
func TestAnOpenLoopChargesAStallToEveryRequestThatWasDue(t *testing.T) {
	member, target, _ := start(t, testenv.Zabd(t))
	run := open(t, target, "one-client")
	must(t, member.Pause())
	resume := func(s Sample) {
		if s.At >= 400*time.Millisecond {
			_ = member.Resume()
		}
	}
	m, err := run.Turn(testenv.Context(t), Plan{Duration: testenv.Patience, Rate: 1000, Count: 200, OnSample: resume})
	must(t, err)
	if m.Operations != 200 || m.Latency(0) < 200*time.Millisecond {
		t.Errorf("%d operations, of which the quickest took %v", m.Operations, m.Latency(0))
	}
	must(t, run.Verify(testenv.Context(t)))
}

func TestRequestsAllocateNothingAndValuesDiffer(t *testing.T) {
	for _, name := range []string{"set", "create", "mixed", "multi", "queue"} {
		w, err := Named(name)
		must(t, err)
		s := newSession(&Run{Workload: w, acl: client.OpenACL, order: make([]int, 1)}, 0, "/dir")
		out := make([]byte, 0, 1<<16)
		allocations := testing.AllocsPerRun(100, func() {
			r := s.script.request(s, s.sent)
			r.AppendBody(out)
			s.sent++
		})
		if allocations > 0 {
			t.Errorf("%s allocates %v times for a request", name, allocations)
		}
		seen := map[string]bool{}
		for i := -1000; i < 1000; i++ {
			seen[string(s.value(i))] = true
		}
		if len(seen) != 2000 {
			t.Errorf("%s has %d different values in 2000", name, len(seen))
		}
	}
}
