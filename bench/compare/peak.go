package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/bench/peak"
	"zabd/bench/report"
	"zabd/snapshot/zkfile"
	"zabd/wal/batch"
	"zabd/wal/disk"
)

var (
	storeAfterDeletes = report.Metric{Name: "store after the deletes", Unit: "MB", Better: report.Lower, Limit: new(peak.EmptyStoreBytesMax / megabyte)}
	startTime         = report.Metric{Name: "start", Unit: "s", Better: report.Lower, Target: 1}
)

func getPeakRows() (rows []Row) {
	const limitBytes = 1900e6
	for _, c := range []peak.Case{peak.Snapshot, peak.Resync, peak.DeleteAll, peak.Migration} {
		row := newMemoryRow(c.Name, c.Description, c.Voters, limitBytes, func(ctx context.Context, t *trial, s *side) error {
			return measurePeaks(ctx, t, s, c)
		})
		row.layout.hasAdminServer = true
		rows = append(rows, row)
	}
	return append(rows, Row{
		Name: "import", Groups: []string{"long"}, workload: Headline, apart: measureImport,
		note: "start one server on ZooKeeper's snapshot of 10,000,000 znodes of 100 bytes",
	})
}

func measurePeaks(ctx context.Context, t *trial, s *side, c peak.Case) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t.status(s, "measuring")
	command := s.server.Command[:slices.Index(s.server.Command, "serve")]
	result, err := c.Run(ctx, peak.Options{Cluster: s.cluster, ZabdCommand: command, Scale: t.options.Scale})
	if err != nil {
		return err
	}
	t.result.Add(s.name, memoryFresh, float64(result.RestingBytes)/megabyte)
	for _, measured := range result.Peaks {
		limitBytes := bufferBudgetBytes
		if measured.HoldsTree {
			limitBytes += 1.25 * float64(peak.GetTreeBytes(t.options.Scale)) // The data alone is less than the resting memory.
		}
		metric := report.Metric{Name: "peak in " + measured.Step, Unit: "MB", Better: report.Lower, Limit: new(limitBytes / megabyte)}
		t.result.Add(s.name, metric, float64(measured.Bytes)/megabyte)
	}
	if result.StoreBytes > 0 {
		t.result.Add(s.name, storeAfterDeletes, float64(result.StoreBytes)/megabyte)
	}
	return nil
}

// measureImport gives each side the same files. For ZooKeeper the start is a restart.
func measureImport(ctx context.Context, t *trial, s *side) error {
	m, znodeCount := s.cluster.Members[0], t.options.scaled(10_000_000)
	t.status(s, "writing a snapshot")
	if m.Kill(); s.jvm {
		m.Server = cluster.StockZooKeeper(t.options.Classpath, "-Xms8g", "-Xmx12g", "-XX:+UseParallelGC", "-Dzookeeper.digest.enabled=false")
	}
	if err := errors.Join(m.Wipe(), writeZooKeeperSnapshot(m.DataDir, znodeCount)); err != nil {
		return err
	}
	t.status(s, "starting")
	started := time.Now()
	if err := s.startMembers(ctx); err != nil {
		return err
	}
	if err := withSession(ctx, m, func(conn *client.Conn) error {
		_, err := conn.Call(client.GetData(formatImportedPath(znodeCount-1), false))
		return err
	}); err != nil {
		return err
	}
	t.result.Add(s.name, startTime, time.Since(started).Seconds())
	usage, err := m.GetMemoryUsage()
	t.result.Add(s.name, peakMemory, float64(usage.PeakResidentBytes)/megabyte)
	return err
}

const importedChildCount = 10_000

func formatImportedPath(index int) string {
	// The multiplier shuffles the siblings, as ZooKeeper's hash sets do.
	return fmt.Sprintf("/parent-%d/child-%d", index/importedChildCount, index*7919%importedChildCount)
}

func writeZooKeeperSnapshot(dataDirectory string, znodeCount int) error {
	nodes := func(yield func(zkfile.Node) bool) {
		random, data := rand.NewChaCha8([32]byte{}), make([]byte, 100)
		more := yield(zkfile.Node{Path: "/", ACL: client.OpenACL})
		for i := 0; i < znodeCount && more; i++ {
			path, zxid := formatImportedPath(i), int64(i+1)
			if i%importedChildCount == 0 && !yield(zkfile.Node{Path: filepath.Dir(path), ACL: client.OpenACL, Creates: importedChildCount}) {
				return
			}
			_, _ = random.Read(data) // It never fails.
			more = yield(zkfile.Node{Path: path, Data: data, ACL: client.OpenACL, Czxid: zxid, Mzxid: zxid, Pzxid: zxid})
		}
	}
	directory := disk.Dir{Path: dataDirectory}.Sub(zkfile.Folder)
	return errors.Join(
		directory.Make(),
		directory.Replace(zkfile.SnapshotName(batch.Zxid(znodeCount)), func(w io.Writer) error { return zkfile.WriteSnapshot(w, nil, nodes) }),
		os.WriteFile(filepath.Join(dataDirectory, "zookeeper-import.without-log"), nil, 0o600),
	)
}
