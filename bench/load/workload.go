package load

import (
	"fmt"
	"slices"
	"strings"

	"zabd/netio/wire"
)

// Shape is the size of a workload.
type Shape struct {
	Sessions    int
	Depth       int // requests in flight on each session of a closed loop
	Keys        int // znodes that each session starts with
	ValueBytes  int
	ReadPercent int // for the workloads that mix getData with setData
	Watchers    int // for fan-out
}

// Workload is a script and the shape that it has by default.
type Workload struct {
	Name, About string
	Shape
	script script
}

// String describes the workload in one line.
func (w Workload) String() string {
	text := fmt.Sprintf("%s; %d × %d in flight", w.About, w.Sessions, w.Depth)
	for _, part := range []struct {
		n    int
		unit string
	}{{w.Sessions * w.Keys, " znodes"}, {w.ValueBytes, " B"}, {w.ReadPercent, "% reads"}, {w.Watchers, " watchers"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d%s", part.n, part.unit)
		}
	}
	return text
}

// Validate refuses a shape that cannot be run.
func (w Workload) Validate() error {
	keysMin := 1
	if w.script.keyless {
		keysMin = 0
	}
	for _, field := range []struct {
		name            string
		value, min, max int
	}{
		{"sessions", w.Sessions, 1, 100_000},
		{"depth", w.Depth, 1, 100_000},
		{"keys", w.Keys, keysMin, 100_000_000},
		{"size", w.ValueBytes, 0, valueBytesMax},
		{"reads", w.ReadPercent, 0, 100},
		{"watchers", w.Watchers, 0, 100_000},
	} {
		if field.value < field.min || field.value > field.max {
			return fmt.Errorf("%s must be from %d to %d for %s, not %d", field.name, field.min, field.max, w.Name, field.value)
		}
	}
	return nil
}

// Workloads lists the named workloads.
func Workloads() []Workload {
	shape := func(sessions, depth, keys, valueBytes int) Shape {
		return Shape{Sessions: sessions, Depth: depth, Keys: keys, ValueBytes: valueBytes}
	}
	deep, small := shape(30, 128, 1000, 100), shape(30, 128, 100, 100)
	reading := func(s Shape, percent int) Shape { s.ReadPercent = percent; return s }
	return []Workload{
		{"set", "setData", deep, readWrite},
		{"set-1k", "setData", shape(30, 128, 1000, 1024), readWrite},
		{"set-512k", "setData", shape(6, 4, 10, 512<<10), readWrite},
		{"mixed", "getData and setData", reading(deep, 90), readWrite},
		{"many-clients", "setData", shape(600, 1, 50, 100), readWrite},
		{"one-client", "setData", shape(1, 1, 1000, 100), readWrite},
		{"create", "create, each a new znode", shape(30, 128, 0, 100), create},
		{"delete", "delete, until the znodes run out", shape(30, 128, 2000, 100), remove},
		{"get", "getData", reading(small, 100), readWrite},
		{"exists", "exists", small, exists},
		{"children", "getChildren of a session's znodes", shape(30, 32, 20, 100), children},
		{"children-100k", "getChildren of a session's znodes", shape(3, 1, 100_000, 0), children},
		{"count", "getAllChildrenNumber of a session's znodes", shape(30, 128, 20, 100), count},
		{"get-acl", "getACL", small, getACL},
		{"set-acl", "setACL", small, setACL},
		{"who-am-i", "whoAmI", shape(30, 128, 0, 0), whoAmI},
		{"multi", "multi of 10 setData", shape(30, 16, 1000, 100), multi},
		{"multi-read", "multiRead of 10 getData", shape(30, 16, 100, 100), multiRead},
		{"sync", "sync", shape(30, 128, 0, 0), syncs},
		{"queue", "sequential create at the tail, delete at the head", small, queue(wire.ModeSequential)},
		{"ephemeral", "create and delete of ephemerals", small, queue(wire.ModeEphemeral)},
		{"container", "create and delete of containers", small, queue(wire.ModeContainer)},
		{"ttl", "create and delete of TTL nodes", small, queue(wire.ModeTTL)},
		{"get-ephemerals", "getEphemerals", shape(30, 32, 20, 100), getEphemerals},
		{"watch", "getData with a watch, then the setData that fires it", small, oneShotWatch},
		{"watch-recursive", "setData below a recursive watch", deep, recursiveWatch},
		{"watch-admin", "addWatch, checkWatches, removeWatches, setWatches", small, watchAdmin},
		{"fan-out", "one change, which every watcher is told of and reads", Shape{Sessions: 1, Depth: 1, Keys: 1, ValueBytes: 100, Watchers: 5000}, fanOut},
		{"lock", "hand-off of one lock", shape(30, 1, 0, 0), lock},
		{"sessions", "connect, create an ephemeral, close the session", shape(30, 1, 0, 0), sessionChurn},
	}
}

// Named finds one of Workloads.
func Named(name string) (Workload, error) {
	all := Workloads()
	if i := slices.IndexFunc(all, func(w Workload) bool { return w.Name == name }); i >= 0 {
		return all[i], nil
	}
	var names []string
	for _, w := range all {
		names = append(names, w.Name)
	}
	return Workload{}, fmt.Errorf("no workload is named %q; there are %s", name, strings.Join(names, ", "))
}

// Scaled is the workload with a share of its sessions, znodes and watchers, for
// trying things out. Nothing shrinks below three.
func (w Workload) Scaled(share float64) Workload {
	for _, n := range []*int{&w.Sessions, &w.Keys, &w.Watchers} {
		*n = max(min(*n, 3), int(float64(*n)*share))
	}
	return w
}
