package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// stepWorkMax bounds one call that is meant to be a slice.
const stepWorkMax = 4 * inlineListWork

func (r *rig) createMany(c *Client, count int, mode wire.CreateMode, getPath func(int) string) {
	for first := 0; first < count; first += 1000 {
		var items []client.Request
		for i := first; i < min(first+1000, count); i++ {
			items = append(items, createAs(getPath(i), mode))
		}
		r.ok(c, client.Multi(items...))
	}
}

func (r *rig) expectBoundedWork(step func()) {
	r.Helper()
	before := r.state.Work()
	if step(); r.state.Work()-before > stepWorkMax {
		r.Fatalf("one step did %d units of work, expected at most %d", r.state.Work()-before, stepWorkMax)
	}
}

func TestListing_ShowsOneZxidWhileTheListChanges(t *testing.T) {
	const count = 12_000
	getPath := func(i int) string { return fmt.Sprintf("/d/%d", i) }
	for name, request := range map[string]client.Request{
		"getChildren":               client.GetChildren("/d", false),
		"getChildren2":              client.GetChildren2("/d", false),
		"getEphemerals":             client.GetEphemerals("/"),
		"getEphemerals with prefix": client.GetEphemerals("/d/1"),
		"multiRead":                 client.MultiRead(client.GetChildren("/d", false), client.GetData("/d", false), client.GetChildren("/d", false)),
	} {
		t.Run(name, func(t *testing.T) {
			r, random := newRig(t, Options{}), rand.New(rand.NewPCG(1, 2))
			c := r.connect()
			r.ok(c, create("/d"))
			r.createMany(c, count, wire.ModeEphemeral, getPath)
			expected := r.ok(c, request)

			var listing *Listing
			out, start := wire.BeginReply(nil, 1, expected.Zxid, wire.OK)
			r.expectBoundedWork(func() { out, listing, _ = r.state.Read(out, &c.Watcher, request.Op, request.AppendBody(nil)) })
			changeList := func() {
				for range 300 {
					path := getPath(random.IntN(2 * count))
					if r.do(c, remove(path)).Code != wire.OK || random.IntN(2) == 0 {
						r.ok(c, createAs(path, wire.ModeEphemeral))
					}
				}
			}
			for measured := false; !measured; changeList() {
				r.expectBoundedWork(func() { measured = listing.Measure() })
			}
			expectedBytes := len(out) + listing.PendingBytes()
			for done := false; !done; changeList() {
				r.expectBoundedWork(func() { out, done = listing.Append(out) })
			}
			listing.Close()

			r.equal(len(out), expectedBytes)
			actual := r.reply(&Client{Out: wire.EndFrame(out, start)}, request.Op)
			for _, reply := range []client.Reply{expected, actual} {
				for _, result := range reply.Items {
					slices.Sort(result.Children)
				}
			}
			r.equal(actual, expected)
			r.noLeaks()
		})
	}
}

func TestListing_CloseFreesWhatItHolds(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	r.createMany(c, 8000, wire.ModeEphemeral, func(i int) string { return fmt.Sprint("/", i) })
	for _, request := range []client.Request{client.GetChildren2("/", false), client.GetEphemerals("/")} {
		_, listing, _ := r.state.Read(nil, &c.Watcher, request.Op, request.AppendBody(nil))
		if listing.Measure() {
			listing.Append(nil)
		}
		r.ok(c, remove("/0"), createAs("/0", wire.ModeEphemeral))
		if r.state.StreamBytes() == 0 || listing.HeldBytes() == 0 {
			t.Errorf("%v: an open listing is charged no memory", request.Op)
		}
		listing.Close()
		r.noLeaks()
	}
}

func TestNotifications_LargeFanOutIsSharedAndComplete(t *testing.T) {
	const watcherCount, createCount = 200, 3000
	r := newRig(t, Options{})
	owner, plain := r.connect(alice), r.connect()
	r.ok(owner, create("/d"), client.AddWatch("/", true), client.AddWatch("/d", true), client.AddWatch("/d", false))
	r.want(wire.NoNode, owner, client.Exists("/d/2999", true))
	r.ok(plain, client.AddWatch("/d", true))
	for range watcherCount {
		r.ok(r.connect(), client.AddWatch("/d", true))
	}
	var items []client.Request
	var ownerEvents, plainEvents []string
	for i := range createCount {
		path := fmt.Sprint("/d/", i)
		if ownerEvents = append(ownerEvents, "created "+path, "children /d"); i%7 == 0 {
			items = append(items, createWith(path, grant(wire.PermAll, "auth", "")))
		} else {
			items, plainEvents = append(items, create(path)), append(plainEvents, "created "+path)
		}
	}
	r.submit(owner, client.Multi(items...))
	before := r.state.Work()
	r.must(r.state.Replay(r.inFlight[0].batch))
	r.inFlight = nil
	notifications := r.state.TakeNotifications()
	const eventCount = watcherCount * createCount
	if work, held := r.state.Work()-before, r.state.StreamBytes(); work > eventCount*childWork/8 || held > 2*eventCount || len(notifications) > eventCount/50 {
		t.Errorf("%d events took %d units of work, %d bytes and %d notifications", eventCount, work, held, len(notifications))
	}
	r.state.notifier.notifications = notifications
	r.deliverNotifications(r.state)
	r.wantEvents(owner, ownerEvents...)
	r.wantEvents(plain, plainEvents...)
	r.equal(r.state.StreamBytes(), 0)
}

func TestRemoveWatches_RunsInSlicesAndFiresNoMore(t *testing.T) {
	const count = 50_000
	r := newRig(t, Options{})
	c, writer := r.connect(), r.connect()
	paths := make([]string, count)
	for i := range paths {
		paths[i] = fmt.Sprint("/absent", i)
	}
	body := new(client.SetWatches(0, nil, paths, nil)).AppendBody(nil)
	var restore *WatchRestore
	r.expectBoundedWork(func() { _, restore, _ = r.state.RestoreWatches(nil, r.register(c), wire.OpSetWatches, body) })
	for done := false; !done; {
		r.expectBoundedWork(func() { _, done = restore.Append(nil) })
	}
	restore.Close()
	r.equal(r.state.Counts().Watches, count)

	r.expectBoundedWork(func() { r.state.RemoveWatches(&c.Watcher) })
	r.ok(writer, create("/absent0"))
	r.wantEvents(c)
	for more := true; more; {
		r.expectBoundedWork(func() { more = r.state.CollectWatches() })
	}
	r.noLeaks()
}

func TestWatch_OnDeepAbsentPathTakesOneSlotAndFires(t *testing.T) {
	r := newRig(t, Options{})
	c, writer := r.connect(), r.connect()
	slotCount := r.state.nodes.Len()
	deep := strings.Repeat("/a", 1000)
	r.want(wire.NoNode, c, client.Exists(deep, true), client.Exists(deep, true))
	r.ok(c, client.AddWatch(deep, true), client.CheckWatches(deep, client.WatchData))
	r.equal([]int{r.state.nodes.Len(), r.state.Counts().Watches}, []int{slotCount + 1, 2})

	for depth := 1; depth < 1000; depth++ {
		r.ok(writer, create(deep[:2*depth]))
	}
	r.want(wire.NoNode, c, client.Exists(deep, true)) // Its parent exists by now.
	r.equal(r.state.Counts().Watches, 2)
	r.ok(writer, create(deep), create(deep+"/b"))
	r.wantEvents(c, "created "+deep, "created "+deep+"/b")
	r.ok(c, client.RemoveWatches(deep, client.WatchRecursive))
	r.disconnect(c)
	r.noLeaks()
}

func TestWatchLimit_CountsOrdinaryWatchOnceAndLongOneByBytes(t *testing.T) {
	r := newRig(t, Options{WatchesPerClientMax: 4})
	c := r.connect()
	r.ok(c, client.AddWatch("/absent/absent/a", false), client.AddWatch("/a/b/c/d/e/f", false), client.AddWatch("/"+strings.Repeat("x", WatchUnitBytes), false))
	r.want(wire.QuotaExceeded, c, client.AddWatch("/", false))
}
