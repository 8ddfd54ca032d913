package compare

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"zabd/bench/isolation"
)

// layout is the kind of ensemble that a row needs. Rows with equal layouts share
// one warm ensemble for each side.
type layout struct {
	voters, observers int // no voters: a standalone server
	tls               bool
	hasAdminServer    bool
	pipelined         bool // follows from the workload's depth
}

var three = layout{voters: 3}

// Row is one comparison.
type Row struct {
	Name   string
	Groups []string
	note   string

	workload   string // the row's name, if empty
	layout     layout
	onFollower bool
	target     float64
	turns      int
	turn       time.Duration

	// A row has one of these. Together measures all sides, on shared ensembles.
	// Apart measures one side, on a new ensemble, while no other is running.
	together func(context.Context, *trial) error
	apart    func(context.Context, *trial, *side) error
	stock    bool // stock ZooKeeper is a side too
	last     bool // it leaves an ensemble the worse for wear

	isolation *isolation.Case // nil outside that group
	// memoryLimitBytes is each member's limit in the group "memory", and 0 outside it.
	memoryLimitBytes int64
}

// Headline is the row that runs if none is named.
const Headline = "set"

// Rows lists every row, in the order of the report.
func Rows() []Row {
	rate := func(name string, target float64, turns int, turn time.Duration, groups ...string) Row {
		return Row{Name: name, Groups: groups, layout: three, target: target, turns: turns, turn: turn, together: throughput}
	}
	core := func(name string, target float64, groups ...string) Row {
		return rate(name, target, 5, 2*time.Second, append(groups, "core")...)
	}
	other := func(name string, groups ...string) Row {
		return rate(name, 2, 3, time.Second, append(groups, "other")...)
	}
	family := func(name string) Row { return rate(name, 1, 3, 700*time.Millisecond, "operations") }
	on := func(name, note string, l layout) Row {
		r := other(name)
		r.note, r.workload, r.layout = note, Headline, l
		return r
	}
	scenario := func(name, note, group string, apart func(context.Context, *trial, *side) error) Row {
		return Row{Name: name, Groups: []string{group}, note: note, workload: Headline, layout: three, apart: apart}
	}
	failover := func(name, note string, fault fault) Row {
		return Row{Name: name, Groups: []string{"failover"}, note: note, workload: "one-client", layout: three, turns: 3, together: fault.measure, last: true}
	}
	create, oneClient := core("create", 8, "operations"), core("one-client", 1.5)
	create.last = true
	oneClient.note, oneClient.onFollower = "on a follower", true
	memory := scenario("footprint", "memory, restart and refill", "recovery", footprint)
	memory.stock = true
	return append([]Row{
		core("set", 10, "operations"), create, core("set-1k", 4), core("mixed", 5), core("many-clients", 2.5), oneClient,
		{
			Name: "latency", Groups: []string{"tail"}, note: "open loop at half of ZooKeeper's peak, across snapshots",
			workload: Headline, layout: three, target: 5, turns: 3, turn: 10 * time.Second, together: latency, last: true,
		},
		other("multi", "operations"), other("queue", "operations"), other("lock"), other("fan-out"), other("watch-recursive", "operations"),
		other("sessions", "operations"), other("children-100k"), other("set-512k"),
		on("tls", "over TLS", layout{voters: 3, tls: true}),
		on("standalone", "one server", layout{}),
		on("five", "five members", layout{voters: 5}),
		on("observers", "three voters and two observers", layout{voters: 3, observers: 2}),
		family("delete"), family("get"), family("exists"), family("children"), family("count"), family("get-acl"), family("set-acl"),
		family("who-am-i"), family("multi-read"), family("sync"), family("ephemeral"), family("container"), family("ttl"),
		family("get-ephemerals"), family("watch"), family("watch-admin"),
		failover("leader-killed", "one writer on a follower; kill -9 of the leader", kill),
		failover("leader-frozen", "one writer on a follower; SIGSTOP of the leader", freeze),
		memory,
		scenario("crowd", "idle sessions that hold 100 watches each", "long", crowd),
		scenario("overload", "open loop at ten times the ensemble's peak", "long", overload),
		scenario("sustained", "without a break", "long", sustained),
	}, slices.Concat(getIsolationRows(), getMemoryRows(), getPeakRows())...)
}

// Select finds rows by their names or groups. "all" omits the groups "long", "isolation" and "memory".
func Select(names []string) ([]Row, error) {
	matches := func(r Row, name string) bool {
		return r.Name == name || slices.Contains(r.Groups, name) || name == "all" && !slices.Contains(r.Groups, "long") && r.isolation == nil && r.memoryLimitBytes == 0
	}
	for _, name := range names {
		if !slices.ContainsFunc(Rows(), func(r Row) bool { return matches(r, name) }) {
			return nil, fmt.Errorf("no row or group is named %q; \"zab-bench list\" shows them", name)
		}
	}
	return slices.DeleteFunc(Rows(), func(r Row) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return matches(r, name) })
	}), nil
}

// About describes the row as it runs by default.
func (r Row) About() string { return newTrial(r, &Options{Scale: 1}).result.About }

func joinText(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}
