package report

import (
	"bytes"
	"encoding/xml"
	"io"
	"math"
	"reflect"
	"strings"
	"testing"
)

func sample(name string) *Row {
	row := &Row{Name: name, About: name, Sides: []string{"zabd", "tuned", "stock"}}
	for side, samples := range map[string][]float64{"zabd": {90, 100, 5000}, "tuned": {20, 30}, "stock": {10, math.NaN()}} {
		for i, value := range samples {
			row.Add(side, Throughput.Aiming(4), value)
			row.Add(side, Metric{Name: "pause", Better: Lower, Target: 2}, value)
			row.Add(side, Metric{Name: "drops", Limit: new(0.0)}, 0)
			row.Plot(side, Axes{Title: name, LogY: true}, float64(i), float64(i))
		}
	}
	return row
}

func TestRatiosAreOfMediansAgainstTheBestRival(t *testing.T) {
	want := []Line{
		{"row", "throughput, op/s", []string{"100", "25", "10"}, "4x", "4x", "met"},
		{"row", "pause", []string{"100", "25", "10"}, "0.1x", "2x", "short"},
		{"row", "drops", []string{"0", "0", "0"}, "", "≤ 0", "met"},
	}
	if got := sample("row").Lines(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.012345: "0.0123", 10.55: "10.6", 999.6: "1,000", 1234567.8: "1,234,568"} {
		if got := Number(value); got != want {
			t.Errorf("%v reads %q, want %q", value, got, want)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	const hostile = "<script>\x1b[2J&"
	r := &Report{Machine: hostile, Commands: []string{hostile}, Rows: []*Row{sample(hostile)}}
	r.Rows[0].Failures = []string{hostile}
	for name, c := range map[string]struct {
		write     func(io.Writer) error
		forbidden string
	}{"html": {r.WriteHTML, "<script"}, "svg": {r.WriteSVG, "<script"}, "table": {r.Rows[0].WriteTable, "\x1b"}, "summary": {r.WriteSummary, "\x1b"}} {
		var out strings.Builder
		err := c.write(&out)
		if text := out.String(); err != nil || !strings.Contains(text, "script") || strings.Contains(text, c.forbidden) || strings.Contains(text, "NaN") {
			t.Errorf("%s (%v):\n%s", name, err, text)
		}
	}
	if err := xml.Unmarshal([]byte(r.ratiosSVG()), &struct{}{}); err != nil {
		t.Error(err)
	}
}

func TestMergeReplacesARowThatWasMeasuredAgain(t *testing.T) {
	again := sample("a")
	again.Seconds = 7
	var joined Report
	for _, rows := range [][]*Row{{sample("a"), sample("b")}, {again}} {
		var saved bytes.Buffer
		if err := (&Report{Rows: rows}).WriteJSON(&saved); err != nil {
			t.Fatal(err)
		}
		if err := joined.Merge(saved.Bytes()); err != nil {
			t.Fatal(err)
		}
	}
	if !reflect.DeepEqual(joined.Rows, []*Row{again, sample("b")}) {
		t.Errorf("got %+v", joined.Rows)
	}
	if joined.Merge([]byte(`{"rows":[{}]}`)) == nil {
		t.Error("took a row without sides")
	}
}
