package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"zabd/bench/cluster"
	"zabd/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestInterruptRemovesWhatTheLoadMade(t *testing.T) {
	member := testenv.StartCluster(t, cluster.Options{Standalone: true}).Members[0]
	before, err := member.Status()
	if err != nil {
		t.Fatal(err)
	}
	bench := exec.CommandContext(t.Context(), testenv.Binary(t, "zab-bench"), "create", "--servers", member.Addr, "--duration", "1m", "--rate", "2000")
	if err := bench.Start(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, func() error {
		if now, _ := member.Status(); now.Nodes < before.Nodes+200 {
			return errors.New("no load yet")
		}
		return bench.Process.Signal(os.Interrupt)
	})
	if err := bench.Wait(); bench.ProcessState.ExitCode() != 130 {
		t.Errorf("it ended with %v", err)
	}
	if after, err := member.Status(); after.Nodes != before.Nodes {
		t.Errorf("%d znodes before, %d after (%v)", before.Nodes, after.Nodes, err)
	}
}

func TestSavedResultsCanBeShownAndHoldNoPassword(t *testing.T) {
	member := testenv.StartCluster(t, cluster.Options{Standalone: true}).Members[0]
	saved, page := filepath.Join(t.TempDir(), "r.json"), filepath.Join(t.TempDir(), "r.html")
	for _, args := range [][]string{
		{"mixed", "--servers", member.Addr, "--duration=50ms", "--sessions=2", "--keys=7", "--digest=ann:hunter2", "--json", saved},
		{"report", saved, "--html", page},
	} {
		output, err := exec.Command(testenv.Binary(t, "zab-bench"), args...).CombinedOutput()
		if err != nil || !strings.Contains(string(output), "14 znodes") {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	if text, err := os.ReadFile(page); !strings.Contains(string(text), "<svg") || strings.Contains(string(text), "hunter2") {
		t.Errorf("the page (%v):\n%s", err, text)
	}
}

func TestMistakesAreNamedBeforeAnythingRuns(t *testing.T) {
	for args, want := range map[string]string{
		"--servers= sett":                  `no workload is named "sett"`,
		"--servers= --keys=0":              "keys must be from 1",
		"--servers= --rate=-1":             "--rate",
		"--servers= --html=/absent/r.html": "cannot save",
		"--servers=":                       "no servers",
		"compare everything":               `no row or group is named "everything"`,
		"compare --scale=0":                "--scale",
		"report load.go":                   "not a saved report",
	} {
		output, err := exec.Command(testenv.Binary(t, "zab-bench"), strings.Fields(args)...).CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s: %v: %s", args, err, output)
		}
	}
}
