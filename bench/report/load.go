package report

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"zabd/bench/load"
)

// Throughput is the figure of most rows.
var Throughput = Metric{Name: "throughput", Unit: "op/s", Better: Higher}

var (
	throughputChart = Axes{Title: "Throughput over time", X: "seconds under load", Y: "op/s"}
	percentileChart = Axes{Title: "Latency by percentile", X: "percentile", Y: "ms", LogY: true, Nines: true}
)

// Milliseconds is the unit of latencies and pauses.
func Milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// AddLoad records the latencies and the charts of all the load that a side took.
// The target, if any, is for the tail.
func (r *Row) AddLoad(side string, m *load.Measurement, tailTarget float64) {
	if m.Operations == 0 {
		return
	}
	for _, p := range []struct{ percentile, target float64 }{{50, 0}, {99, tailTarget}, {99.9, tailTarget}} {
		metric := Metric{Name: fmt.Sprint("latency p", p.percentile), Unit: "ms", Better: Lower, Target: p.target}
		r.Add(side, metric, Milliseconds(m.Latency(p.percentile)))
	}
	if m.Unsent > 0 {
		r.Add(side, Metric{Name: "due but never sent"}, float64(m.Unsent))
	}
	for _, sample := range m.Timeline {
		r.Plot(side, throughputChart, sample.At.Seconds(), sample.Rate)
	}
	for _, percentile := range Percentiles {
		r.Plot(side, percentileChart, percentile, Milliseconds(m.Latency(percentile)))
	}
}

// Machine describes this machine, as far as it tells.
func Machine() string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return text
	}
	cpus, _ := os.ReadFile("/proc/cpuinfo") // The library reads it only in a build for Linux.
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpus); model != nil {
		text += " of " + string(model[1])
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		text += fmt.Sprintf(", %d GiB", *memory.MemTotalBytes>>30)
	}
	return text
}
