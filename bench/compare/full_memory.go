package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/bench/report"
	"zabd/netio/wire"
)

const (
	fillPath       = "/fill"
	fillValueBytes = 100_000
)

var (
	acceptedData      = report.Metric{Name: "data accepted", Unit: "MB", Better: report.Higher}
	acceptedDataAgain = report.Metric{Name: "data accepted after rm -r", Unit: "MB", Better: report.Higher}
)

// measureFullMemory fills the tree to its limit, restarts all members, wipes one,
// deletes the data with zabd's own command, and fills the tree again.
func measureFullMemory(ctx context.Context, t *trial, s *side) error {
	var peakBytes int64
	var wiped *cluster.Member
	for _, phase := range []struct {
		name string
		run  func() error
	}{
		{"filling", func() error { return t.fillToLimit(ctx, s, acceptedData) }},
		{"restarting", func() error {
			s.cluster.Kill()
			return s.startMembers(ctx)
		}},
		{"resynchronizing a wiped member", func() (err error) {
			if _, wiped, err = s.roles(ctx); err != nil {
				return err
			}
			wiped.Kill()
			return errors.Join(wiped.Wipe(), s.startMembers(ctx))
		}},
		{"deleting", func() error {
			output, err := exec.CommandContext(ctx, t.options.Zabd.Binary, "rm", "-r", fillPath, "--servers", wiped.Addr).CombinedOutput()
			if err != nil {
				return fmt.Errorf("zabd rm: %w: %s", err, output)
			}
			return nil
		}},
		{"filling again", func() error { return t.fillToLimit(ctx, s, acceptedDataAgain) }},
	} {
		t.status(s, phase.name)
		if err := errors.Join(phase.run(), s.settle(ctx)); err != nil {
			return fmt.Errorf("%s: %w", phase.name, err)
		}
		for _, m := range s.cluster.Members {
			usage, err := m.GetMemoryUsage()
			if err != nil {
				return fmt.Errorf("%s: %w", phase.name, err)
			}
			peakBytes = max(peakBytes, usage.PeakResidentBytes)
		}
	}
	t.result.Add(s.name, peakMemory, float64(peakBytes)/megabyte)
	return nil
}

// fillToLimit creates znodes until one gets QuotaExceeded, and records their total size.
func (t *trial) fillToLimit(ctx context.Context, s *side, metric report.Metric) error {
	metric.Limit = new(300 * t.options.Scale)
	return withSession(ctx, s.cluster.Members[0], func(conn *client.Conn) error {
		if _, err := conn.Call(client.Create(fillPath, nil, client.OpenACL, wire.ModePersistent)); err != nil {
			return err
		}
		data := make([]byte, fillValueBytes)
		err := conn.CallAll(int(t.getMemoryLimit()/fillValueBytes), func(int) client.Request {
			_, _ = rand.Read(data) // It never fails.
			return client.Create(fillPath+"/n", data, client.OpenACL, wire.ModeSequential)
		})
		if !errors.Is(err, wire.QuotaExceeded) {
			return errors.Join(errors.New("no create got QuotaExceeded"), err)
		}
		reply, err := conn.Call(client.Exists(fillPath, false))
		t.result.Add(s.name, metric, float64(reply.Stat.NumChildren)*fillValueBytes/megabyte)
		return err
	})
}
