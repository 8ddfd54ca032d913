package fsm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/netio/wire"
)

func TestEventCarriesItsZxidAndPrecedesTheReply(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	r.want(wire.NoNode, c, client.Exists("/a", true))
	reply := r.ok(c, create("/a"))
	r.equal(frames(c)[0].Event(), client.Event{Type: wire.EventCreated, Path: "/a", Zxid: reply.Zxid})
}

func TestSeveralModesOnOnePathGiveOneEvent(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	r.ok(c, create("/a"), client.AddWatch("/", true), client.AddWatch("/a", true), client.AddWatch("/a", false),
		client.GetData("/a", true), client.GetChildren("/a", true))
	var listed []string
	for w := range r.state.DataWatches() {
		r.equal(w.Session, c.Session)
		listed = append(listed, w.Path)
	}
	r.equal(slices.Compact(slices.Sorted(slices.Values(listed))), []string{"/", "/a"})

	r.ok(c, remove("/a"))
	r.wantEvents(c, "deleted /a")
	r.want(wire.NoWatcher, c, client.CheckWatches("/a", client.WatchData), client.CheckWatches("/a", client.WatchChildren))
	r.ok(c, client.RemoveWatches("/", client.WatchRecursive), client.RemoveWatches("/a", client.WatchRecursive),
		client.CheckWatches("/a", client.WatchPersistent), create("/a"), create("/a/b"))
	r.wantEvents(c, "created /a", "children /a")
}

func TestCheckWatchesSeesItsOwnConnectionAlone(t *testing.T) {
	r := newRig(t, Options{})
	c, other := r.connect(), r.connect()
	r.ok(c, client.GetData("/", true), client.CheckWatches("/", client.WatchAny))
	r.want(wire.NoWatcher, other, client.CheckWatches("/", client.WatchAny), client.RemoveWatches("/", client.WatchAny))
	r.want(wire.MarshallingError, c, client.CheckWatches("/", 0), client.RemoveWatches("/", 6),
		client.Request{Op: wire.OpAddWatch, Path: "/", Mode: 2})
}

func TestWithheldEventUsesUpItsWatch(t *testing.T) {
	r := newRig(t, Options{})
	c, owner := r.connect(), r.connect(alice)
	r.want(wire.NoNode, c, client.Exists("/a", true))
	r.ok(owner, createWith("/a", grant(wire.PermAll, "auth", "")))
	r.want(wire.NoAuth, c, client.Exists("/a", true))
	r.equal(r.state.Counts().Watches, 0)
	r.ok(c, client.AddWatch("/a", false), client.GetChildren("/", true))
	r.ok(owner, remove("/a"))
	r.wantEvents(c, "children /")
}

func TestSetWatches(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	seen := r.ok(c, create("/same"), create("/changed")).Zxid
	r.ok(c, set("/changed", "x"), create("/changed/x"))
	all := []string{"/same", "/changed", "/absent"}
	r.ok(c, client.SetWatches2(seen, all, all, all, []string{"/p"}, []string{"/r"}))
	r.equal(frames(&Client{Out: c.Out})[0].Zxid, int64(-1))
	r.wantEvents(c, "changed /changed", "deleted /absent", "created /same", "created /changed", "children /changed", "deleted /absent")

	r.ok(c, set("/changed", "y"), set("/same", "y"), create("/same/x"), create("/absent"), create("/p"), create("/r"), create("/r/x"))
	r.wantEvents(c, "changed /same", "children /same", "created /absent", "created /p", "created /r", "created /r/x")

	nullVector := wire.AppendInt32(wire.AppendTexts(wire.AppendTexts(wire.AppendInt64(nil, 0), all), nil), -1)
	r.want(wire.MarshallingError, c, client.Raw(wire.OpSetWatches, nullVector))
	r.wantEvents(c)
}

func TestWatchesOnImpossiblePathsNeverFire(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	for _, path := range []string{"", "a", "/a/", "//", "/a/../a"} {
		r.ok(c, client.AddWatch(path, true), client.CheckWatches(path, client.WatchRecursive))
	}
	r.ok(c, set("/", "x"), create("/a"), remove("/a"))
	r.wantEvents(c)
	r.disconnect(c)
	r.noLeaks()
}

func TestWatchLimits(t *testing.T) {
	r := newRig(t, Options{WatchesPerClientMax: 3, PathDepthMax: 2})
	c := r.connect()
	r.want(wire.BadArguments, c, client.AddWatch("/a/b/c", false))
	r.want(wire.QuotaExceeded, c, client.AddWatch("/"+strings.Repeat("x", 4*WatchUnitBytes), false))
	for i := range 6 {
		r.ok(c, client.AddWatch(fmt.Sprint("/a/", i%3), false))
	}
	r.want(wire.QuotaExceeded, c, client.GetData("/", true), client.Exists("/b/c", true), client.SetWatches(0, nil, []string{"/d"}, nil))
	r.equal(r.state.Refusals(), Refusals{PathDepth: 1, Watches: 4})
	r.ok(c, client.GetData("/", false), client.RemoveWatches("/a/0", client.WatchAny), client.GetData("/", true))
	r.disconnect(c)
	r.noLeaks()
}
