package testenv

import (
	"context"
	"strings"
	"testing"
	"time"

	"zabd/bench/cluster"
)

// Patience is how long a test waits for what should take a moment. It is long
// because it only bounds a failure, and the machine may be busy.
const Patience = 60 * time.Second

// Context returns a context that ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until check returns nil, and fails the test with its last
// error if that does not happen within Patience.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := cluster.Poll(Context(t), check); err != nil {
		t.Fatal(err)
	}
}

// NewCluster lays out a cluster and does not start it. Unless options say
// otherwise it runs zabd, in a temporary directory. When the test ends the
// members are killed, and if it failed, the ends of their logs are shown.
func NewCluster(t testing.TB, options cluster.Options) *cluster.Cluster {
	t.Helper()
	if options.Server.Command == nil {
		options.Server = Zabd(t)
	}
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	c, err := cluster.New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		for _, m := range c.Members {
			log := m.Log()
			if cluster.Crashed(log) {
				t.Errorf("%v crashed", m)
			}
			if t.Failed() {
				t.Logf("the log of %v ends:\n%s", m, lastLines(log, 60))
			}
		}
	})
	return c
}

// StartCluster is NewCluster, and returns once every member serves.
func StartCluster(t testing.TB, options cluster.Options) *cluster.Cluster {
	t.Helper()
	c := NewCluster(t, options)
	if err := c.Start(Context(t)); err != nil {
		t.Fatal(err)
	}
	return c
}

// Start starts some members, and returns once they serve.
func Start(t testing.TB, members ...*cluster.Member) {
	t.Helper()
	for _, m := range members {
		if err := m.Start(); err != nil {
			t.Fatal(err)
		}
	}
	if err := cluster.WaitServing(Context(t), members...); err != nil {
		t.Fatal(err)
	}
}

// Leader waits until one of the members leads, and returns it.
func Leader(t testing.TB, members ...*cluster.Member) *cluster.Member {
	t.Helper()
	leader, err := cluster.Leader(Context(t), members...)
	if err != nil {
		t.Fatal(err)
	}
	return leader
}

func lastLines(text string, count int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count-1):], "")
}
