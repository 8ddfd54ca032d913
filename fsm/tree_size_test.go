package fsm

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/fsm/txn"
	"zabd/netio/wire"
)

func TestTreeLimit_RefusesOnlyGrowth(t *testing.T) {
	r := newRig(t, Options{})
	c, long := r.connect(), strings.Repeat("x", 1000)
	r.ok(c, create("/parent"), create("/parent/a"), create("/parent/b"), create("/leaf"), set("/leaf", long), createAs("/e", wire.ModeEphemeral))
	r.preparer.SetTreeLimit(1) // The tree is far over it.

	r.want(wire.QuotaExceeded, c, create("/new"), createAs("/new", wire.ModeEphemeral), set("/parent/a", long),
		client.SetACL("/leaf", client.OpenACL, -1), client.SetACL("/parent", []wire.ACL{world(wire.PermWrite)}, -1))
	r.want(wire.NodeExists, c, create("/leaf"))
	reply := r.do(c, client.Multi(set("/leaf", long), create("/new"), client.Check("/leaf", -1)))
	r.equal([]wire.Code{reply.Items[0].Code, reply.Items[1].Code, reply.Items[2].Code}, []wire.Code{wire.OK, wire.QuotaExceeded, wire.RuntimeInconsistency})
	r.equal(r.state.Refusals().TreeSize, uint64(6))

	r.ok(c, set("/leaf", long), set("/leaf", "short"), client.SetACL("/parent", client.OpenACL, -1), client.Multi(),
		client.Multi(create("/parent/c"), remove("/parent/a")), remove("/parent/b"), client.GetData("/leaf", true))
	r.submit(c, client.CloseSession())
	r.equal(r.applyAll()[0].Session, Closed)
	r.want(wire.NoNode, r.connect(), client.Exists("/e", false))
}

func TestTreeLimit_CountsPendingChanges(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	r.ok(c, create("/0"))
	before := r.state.GetTreeBytes()
	r.ok(c, create("/1"))
	r.preparer.SetTreeLimit(2*r.state.GetTreeBytes() - before) // Room for one more.

	r.submit(c, create("/2"), create("/3"), remove("/0"), create("/3"), create("/4"))
	var codes []wire.Code
	for _, outcome := range r.applyAll() {
		codes = append(codes, outcome.Code)
	}
	r.equal(codes, []wire.Code{wire.OK, wire.QuotaExceeded, wire.OK, wire.OK, wire.QuotaExceeded})
}

func TestTreeLimit_HoldsUnderPipelinedRequests(t *testing.T) {
	forSeeds(t, 20, func(w *workload) {
		limitBytes, depth := w.state.GetTreeBytes()+pick[int64](w, 2500, 4000), pick(w, 1, 10, 100)
		for range 1500 {
			w.preparer.SetTreeLimit(limitBytes)
			w.step()
			for keptCount := w.random.IntN(depth); len(w.inFlight) > keptCount; {
				w.applyOne(func(p proposal, t *txn.Txn, o Outcome) { w.follow(p, t, o) })
				if w.state.nodeBytes > limitBytes {
					w.Fatalf("the znodes take %d bytes, over the limit of %d", w.state.nodeBytes, limitBytes)
				}
			}
			if w.random.IntN(50) == 0 {
				projectedBytes := w.state.nodeBytes + w.preparer.pending.growthBytes
				w.applyAll()
				w.equal(w.state.nodeBytes, projectedBytes)
			}
		}
		if w.state.Refusals().TreeSize == 0 {
			w.Error("no request reached the limit")
		}
	})
}

// The limit protects a member only if the size is no less than the memory.
func TestGetTreeBytes_IsCloseToTheHeap(t *testing.T) {
	newPlain := func(dataBytes int) func(string, int) client.Request {
		data := make([]byte, dataBytes)
		return func(path string, _ int) client.Request { return client.Create(path, data, client.OpenACL, 0) }
	}
	newWithOwnACL := func(entryCount int, scheme, idFormat string) func(string, int) client.Request {
		return func(path string, index int) client.Request {
			var acl []wire.ACL
			for entry := range entryCount {
				acl = append(acl, grant(wire.PermAll, scheme, fmt.Sprintf(idFormat, index, entry)))
			}
			return createWith(path, acl...)
		}
	}
	for name, test := range map[string]struct {
		count      int
		getRequest func(path string, index int) client.Request
	}{
		"empty":      {100_000, newPlain(0)},
		"100 bytes":  {60_000, newPlain(100)},
		"13 kB":      {1500, newPlain(13_000)},
		"33 kB":      {600, newPlain(33_000)},
		"short ACLs": {30_000, newWithOwnACL(1, "digest", "user%d-%d:hash")},
		"long ACLs":  {300, newWithOwnACL(260, "digest", "user%d-%d:hash")},
		"ip ACLs":    {300, newWithOwnACL(260, "ip", "1::%x:%x")},
		"TTL": {60_000, func(path string, _ int) client.Request {
			return client.CreateTTL(path, nil, client.OpenACL, wire.ModeTTL, 1000)
		}},
	} {
		r := newRig(t, Options{})
		c := r.connect()
		heapBefore, treeBefore := heapBytes(), r.state.GetTreeBytes()
		for i := range test.count {
			r.ok(c, test.getRequest(fmt.Sprint("/", i), i))
			r.log = nil
		}
		if ratio := float64(heapBytes()-heapBefore) / float64(r.state.GetTreeBytes()-treeBefore); ratio < 0.6 || ratio > 1.05 {
			t.Errorf("%s: the heap grew by %.2f times the size of the tree", name, ratio)
		}
		runtime.KeepAlive(r)
	}
}
