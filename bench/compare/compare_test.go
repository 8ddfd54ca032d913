package compare

import (
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"zabd/bench/cluster"
	"zabd/bench/report"
	"zabd/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRowsThatCanShareEnsemblesRunTogether(t *testing.T) {
	rows, err := Select([]string{"footprint", "leader-killed", "create", "lock", "five", "get", "set"})
	if err != nil {
		t.Fatal(err)
	}
	var trials []*trial
	for _, row := range rows {
		trials = append(trials, newTrial(row, &Options{Scale: 1}))
	}
	var order []string
	for _, trial := range schedule(trials) {
		order = append(order, trial.Name)
	}
	if want := []string{"set", "get", "create", "lock", "leader-killed", "five", "footprint"}; !slices.Equal(order, want) {
		t.Errorf("got %v, want %v", order, want)
	}
}

func TestEveryRowHasAWorkload(t *testing.T) {
	for _, row := range Rows() {
		if err := newTrial(row, &Options{Scale: 1}).load.Validate(); err != nil {
			t.Error(err)
		}
	}
}

// run measures rows at a size that shows only whether they work.
func run(t *testing.T, o Options, names ...string) (map[string]*report.Row, error) {
	if runtime.GOOS != "linux" {
		t.Skip("compare reads Linux's /proc")
	}
	rows, err := Select(names)
	if err != nil {
		t.Fatal(err)
	}
	results := map[string]*report.Row{}
	o.Scale, o.Turns, o.Turn, o.Duration = 0.001, 1, 50*time.Millisecond, 500*time.Millisecond
	o.OnStatus, o.OnRow = func(string) {}, func(row *report.Row) { results[row.Name] = row }
	return results, Run(t.Context(), rows, o)
}

func figure(t *testing.T, row *report.Row, metric report.Metric) *report.Figure {
	t.Helper()
	i := slices.IndexFunc(row.Figures, func(f *report.Figure) bool { return f.Name == metric.Name })
	if i < 0 || row.Failures != nil {
		t.Fatalf("%s has no %s, or failed: %v", row.Name, metric.Name, row.Failures)
	}
	return row.Figures[i]
}

func TestEachKindOfRowMeasuresZabd(t *testing.T) {
	dir := t.TempDir()
	want := map[string]report.Metric{
		"tls": serverCPU, "latency": snapshots, "leader-killed": writePause,
		"footprint": refillTime, "crowd": firingTime, "overload": expired, "acl-checks": longestWait,
		"delete-most": memoryAfterDeletes, "full-memory": acceptedData, "delete-all": storeAfterDeletes, "import": startTime,
	}
	results, err := run(t, Options{Zabd: testenv.Zabd(t), Alone: true, Dir: dir}, slices.Collect(maps.Keys(want))...)
	for name, metric := range want {
		figure(t, results[name], metric)
	}
	if left, _ := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v (%v)", left, err)
	}
}

func TestRun_BothSidesGiveARatio(t *testing.T) {
	results, err := run(t, Options{Zabd: testenv.Zabd(t), Classpath: testenv.RequireClasspath(t), Dir: t.TempDir()}, "standalone")
	if err != nil {
		t.Fatal(err)
	}
	row := results["standalone"]
	throughput := figure(t, row, report.Throughput)
	zabdRate, zooKeeperRate := throughput.Medians["zabd"], throughput.Medians["tuned ZooKeeper"]
	if zabdRate <= 0 || zooKeeperRate <= 0 || throughput.Ratio != zabdRate/zooKeeperRate {
		t.Errorf("expected two positive rates and their ratio, got %+v", throughput)
	}
	if row.ZooKeeperVersion == "" {
		t.Error("no ZooKeeper reported its version")
	}
}

func TestAServerThatDoesNotStartFailsItsRow(t *testing.T) {
	results, err := run(t, Options{Zabd: cluster.Zabd("false"), Alone: true, Dir: t.TempDir()}, "set")
	if err == nil || !strings.Contains(strings.Join(results["set"].Failures, ""), "not running") {
		t.Errorf("got %v and %+v", err, results["set"])
	}
}
