package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// applyWorkPerChangeMax bounds a change's work, whatever watches and listings it concerns.
const applyWorkPerChangeMax = 2000

// pendingOutput holds notifications as a connection does whose client has not read them yet.
type pendingOutput map[*Client][]Notification

// applyRequest applies a write of changeCount changes, and requires bounded work.
func (p pendingOutput) applyRequest(r *rig, c *Client, changeCount int, request client.Request) {
	r.Helper()
	r.submit(c, request)
	before := r.state.Work()
	r.must(r.state.Replay(r.inFlight[0].batch))
	r.inFlight = nil
	for _, n := range r.state.TakeNotifications() {
		owner := r.clients[n.Watcher.Handle-1]
		n.Frame = slices.Clone(n.Frame)
		p[owner] = append(p[owner], n)
	}
	const fixedWorkMax = 2 * eagerWatchesMax * (watchWork + childWork)
	if work := r.state.Work() - before; work > int64(fixedWorkMax+changeCount*applyWorkPerChangeMax) {
		r.Fatalf("%d changes took %d units of work", changeCount, work)
	}
}

func (p pendingOutput) drain(r *rig, c *Client) {
	for _, n := range p[c] {
		c.Out = append(c.Out, n.Frame...)
		for done := n.Stream == nil; !done; {
			r.expectBoundedWork(func() { c.Out, done = n.Stream.Append(c.Out) })
			if done {
				n.Stream.Close()
			}
		}
	}
	delete(p, c)
}

// Watches are set and removed while streams have yet to find their share.
func TestNotifications_UnresolvedStreamsMatchAModel(t *testing.T) {
	const nodeCount = 3000
	type modelKey struct {
		node int
		mode watchMode
	}
	for seed := range uint64(3) {
		r, random, pending := newRig(t, Options{}), rand.New(rand.NewPCG(seed, 1)), pendingOutput{}
		writer, getPath := r.connect(), func(i int) string { return fmt.Sprint("/", i) }
		r.createMany(writer, nodeCount, wire.ModePersistent, getPath)
		var clients []*Client
		models, expected := map[*Client]map[modelKey]bool{}, map[*Client][]string{}
		for range 24 {
			clients = append(clients, r.connect())
			models[clients[len(clients)-1]] = map[modelKey]bool{}
		}
		unresolvedCount := 0
		for range 5 {
			for index, c := range clients {
				for range []int{1, 300, 4000}[index%3] {
					key := modelKey{random.IntN(nodeCount), watchData}
					switch path := getPath(key.node); random.IntN(8) {
					case 0:
						key.mode = watchPersistent
						r.ok(c, client.AddWatch(path, false))
						models[c][key] = true
					case 1:
						persistent := modelKey{key.node, watchPersistent}
						r.equal(r.do(c, client.RemoveWatches(path, client.WatchAny)).Code == wire.OK, models[c][key] || models[c][persistent])
						delete(models[c], key)
						delete(models[c], persistent)
					default:
						r.answerRead(c, wire.OpExists, new(client.Exists(path, true)).AppendBody(nil))
						c.Out, models[c][key] = nil, true
					}
				}
			}
			var items []client.Request
			for range nodeCount {
				node := random.IntN(nodeCount)
				items = append(items, set(getPath(node), "x"))
				for c, model := range models {
					if model[modelKey{node, watchData}] || model[modelKey{node, watchPersistent}] {
						expected[c] = append(expected[c], "changed "+getPath(node))
					}
					delete(model, modelKey{node, watchData})
				}
			}
			pending.applyRequest(r, writer, len(items), client.Multi(items...))
			for _, c := range clients {
				if unresolvedCount += len(c.unresolvedStreams); random.IntN(2) == 0 {
					pending.drain(r, c)
					r.wantEvents(c, expected[c]...)
					delete(expected, c)
				}
			}
		}
		if unresolvedCount == 0 {
			t.Fatal("no stream started unresolved")
		}
		for _, c := range clients {
			// Events that fired before the removal still arrive.
			for r.state.RemoveWatches(&c.Watcher); r.state.CollectWatches(); {
				continue
			}
			pending.drain(r, c)
			r.wantEvents(c, expected[c]...)
		}
		r.noLeaks()
	}
}

func TestNotifications_UnconcernedWatcherGetsNoStream(t *testing.T) {
	r, pending := newRig(t, Options{}), pendingOutput{}
	owner, unconcerned, getPath := r.connect(), r.connect(), func(i int) string { return fmt.Sprint("/", i) }
	r.createMany(owner, 1000, wire.ModeEphemeral, getPath)
	r.ok(unconcerned, client.GetData("/zookeeper", true))
	for range 50 {
		c := r.connect()
		for i := range 1000 {
			r.ok(c, client.GetData(getPath(i), true))
		}
	}
	pending.applyRequest(r, owner, 1000, client.CloseSession())
	r.equal([]int{len(pending), len(pending[unconcerned])}, []int{50, 0})
}

func TestNotifications_DeniedWatchersTakeBoundedWork(t *testing.T) {
	r, pending := newRig(t, Options{}), pendingOutput{}
	for range 500 {
		r.ok(r.connect(), client.AddWatch("/", true))
	}
	var items []client.Request
	for i := range 2000 {
		items = append(items, createWith(fmt.Sprint("/", i), grant(wire.PermAll, "auth", "")))
	}
	pending.applyRequest(r, r.connect(alice), len(items), client.Multi(items...))
	for c := range pending {
		pending.drain(r, c)
		r.wantEvents(c)
	}
}

func TestListing_DeletesTakeBoundedWorkUnderManyCursors(t *testing.T) {
	const childCount, listingCount = 8000, 200
	r := newRig(t, Options{})
	owner := r.connect()
	r.ok(owner, create("/d"))
	r.createMany(owner, childCount, wire.ModeEphemeral, func(i int) string { return fmt.Sprint("/d/", i) })
	var listings []*Listing
	for range listingCount {
		_, listing, _ := r.state.Read(nil, &owner.Watcher, wire.OpGetChildren, new(client.GetChildren("/d", false)).AppendBody(nil))
		listings = append(listings, listing)
	}
	pendingOutput{}.applyRequest(r, owner, childCount, client.CloseSession())
	if held := r.state.StreamBytes(); held < listingCount*cursorBytes || held > 100*childCount {
		t.Errorf("the listings hold %d bytes", held)
	}
	for _, listing := range listings {
		r.equal(wire.CountFrames(drainListing(nil, listing)), childCount)
	}
	r.noLeaks()
}

func TestMultiRead_ChecksEachACLOnceAndLimitsTheirCost(t *testing.T) {
	const count = 40_000
	r := newRig(t, Options{})
	var identities []Identity
	for i := range 60 {
		identities = append(identities, Identity{Scheme: schemeDigest, ID: fmt.Sprint("user", i, ":hash")})
	}
	c := r.connect(identities...)
	var same, distinct []client.Request
	for i := range count {
		path := fmt.Sprint("/", i)
		r.ok(c, createWith(path, grant(wire.PermAll, schemeDigest, identities[0].ID), grant(wire.PermRead, schemeDigest, path+":hash")))
		same, distinct = append(same, client.GetData("/0", false)), append(distinct, client.GetData(path, false))
	}
	r.ok(c, client.MultiRead(same...))
	r.want(wire.QuotaExceeded, c, client.MultiRead(distinct...))
	r.ok(r.connect(identities[0]), client.MultiRead(distinct...))
}
