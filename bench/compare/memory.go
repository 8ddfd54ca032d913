package compare

import (
	"context"
	"fmt"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/bench/load"
	"zabd/bench/report"
)

const (
	// bufferBudgetBytes is what a member may use besides its tree.
	bufferBudgetBytes = 256e6
	// shrinkTimeout is how long a member has to return the memory of deleted znodes.
	shrinkTimeout = 30 * time.Second
)

var (
	memoryAfterDeletes = report.Metric{Name: "resident after the deletes", Unit: "MB", Better: report.Lower}
	memoryFresh        = report.Metric{Name: "resident, freshly loaded", Unit: "MB"}
)

// newMemoryRow returns a row that measures zabd alone, with each member limited to limitBytes.
func newMemoryRow(name, note string, voterCount int, limitBytes int64, measure func(context.Context, *trial, *side) error) Row {
	return Row{
		Name: name, Groups: []string{"memory"}, note: fmt.Sprintf("%s; memory limit %.0f MB", note, float64(limitBytes)/megabyte),
		workload: Headline, layout: layout{voters: voterCount}, memoryLimitBytes: limitBytes, apart: measure,
	}
}

func getMemoryRows() []Row {
	return []Row{
		newMemoryRow("full-memory", "create znodes of 100 kB until one is refused; restart, resynchronize, delete", 3, 700e6, measureFullMemory),
		newMemoryRow("doubling-sizes", "for sizes from 200 to 6,400 bytes, create 200 MB and delete 19 of every 20", 0, 700e6, measureDoublingSizes),
		newMemoryRow("delete-most", "create 5,000,000 znodes of 100 bytes, and delete 99 of every 100", 0, 2500e6, measureDeleteMost),
	}
}

// getMemoryLimit scales the part of the row's limit that exceeds the buffer budget.
func (t *trial) getMemoryLimit() int64 {
	return bufferBudgetBytes + int64(float64(t.memoryLimitBytes-bufferBudgetBytes)*t.options.Scale)
}

// withSession runs use with a new session on m.
func withSession(ctx context.Context, m *cluster.Member, use func(*client.Conn) error) error {
	conn, err := client.Dial(ctx, m.Addr, client.Options{Patience: patience})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	if err := use(conn); err != nil {
		return err
	}
	return conn.CloseSession()
}

func measureDoublingSizes(ctx context.Context, t *trial, s *side) error {
	return measureShrink(ctx, t, s, load.NewDoublingSets(t.options.scaled(200e6))...)
}

func measureDeleteMost(ctx context.Context, t *trial, s *side) error {
	return measureShrink(ctx, t, s, load.SparseSet{Count: t.options.scaled(5_000_000), DataBytes: 100, Stride: 100})
}

// measureShrink creates and thins out each set in turn. It then compares the
// member's memory with that of a new member which is given only the kept znodes.
func measureShrink(ctx context.Context, t *trial, s *side, sets ...load.SparseSet) error {
	m := s.cluster.Members[0]
	for _, set := range sets {
		t.status(s, fmt.Sprintf("creating and deleting znodes of %d bytes", set.DataBytes))
		if err := withSession(ctx, m, set.CreateAndThin); err != nil {
			return err
		}
	}
	t.status(s, "waiting for memory to be returned")
	if err := t.sleepScaled(ctx, shrinkTimeout); err != nil {
		return err
	}
	shrunk, err := m.GetMemoryUsage()
	if err != nil {
		return err
	}

	t.status(s, "loading a new member")
	m.Kill()
	if err := m.Wipe(); err != nil {
		return err
	}
	if err := s.startMembers(ctx); err != nil {
		return err
	}
	for _, set := range sets {
		if err := withSession(ctx, m, set.CreateKept); err != nil {
			return err
		}
	}
	fresh, err := m.GetMemoryUsage()
	if err != nil {
		return err
	}
	shrunkMetric := memoryAfterDeletes
	shrunkMetric.Limit = new(float64(2*fresh.ResidentBytes+bufferBudgetBytes) / megabyte)
	t.result.Add(s.name, peakMemory, float64(shrunk.PeakResidentBytes)/megabyte)
	t.result.Add(s.name, shrunkMetric, float64(shrunk.ResidentBytes)/megabyte)
	t.result.Add(s.name, memoryFresh, float64(fresh.ResidentBytes)/megabyte)
	return nil
}
