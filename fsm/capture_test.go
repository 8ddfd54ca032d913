package fsm

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// restarted gives a leader on the state as a snapshot restores it. No capture
// may have been taken before.
func (r *rig) restarted() *rig {
	st := store{}
	st.finish(r.state.Capture())
	restored, err := st.restore(nil, 0, r.state.Zxid())
	r.must(err)
	r.equal(restored.Digest(), r.state.Digest())
	return rigOn(r.TB, restored)
}

// atEachStep runs before, and then a capture with during at each possible
// point of it. The snapshot must always restore the live state.
func atEachStep(t *testing.T, before, during func(*rig, *Client)) {
	for steps, done := 0, false; !done; steps++ {
		r, st := newRig(t, Options{}), store{}
		c := r.connect(alice)
		before(r, c)
		capture := r.state.Capture()
		for range steps {
			done = capture.Step(1, st.emit)
		}
		during(r, c)
		r.applyAll()
		st.finish(capture)
		restored, err := st.restore(r.log, capture.Start, r.state.Zxid())
		r.must(err)
		r.sameState(restored)
	}
}

func running(requests ...client.Request) func(*rig, *Client) {
	return func(r *rig, c *Client) {
		r.submit(c, requests...)
		r.equal(r.codes(), make([]wire.Code, len(requests)))
	}
}

func TestHazardSnapshotAroundAMulti(t *testing.T) {
	atEachStep(t, running(create("/a"), create("/b")), running(client.Multi(set("/a", "1"), remove("/b"), create("/c"), set("/a", "2"))))
}

func TestHazardSnapshotAroundSessionChanges(t *testing.T) {
	atEachStep(t, running(create("/a")), func(r *rig, c *Client) {
		r.ok(r.connect(), ephemeral("/a/e"))
		r.submit(c, handshake(wire.OpResumeSession, password))
		r.expire(c.Session)
	})
}

func TestHazardChildDeletedAfterItsParentWasWritten(t *testing.T) {
	atEachStep(t, running(create("/p"), create("/p/child")), running(remove("/p/child")))
}

func TestHazardNodeCreatedAndDeletedDuringSnapshot(t *testing.T) {
	atEachStep(t, running(create("/p"), create("/p/old")),
		running(create("/p/brief"), remove("/p/brief"), remove("/p/old"), remove("/p"), create("/p"), create("/p/old")))
}

func TestHazardSessionClosesDuringSnapshot(t *testing.T) {
	atEachStep(t, running(create("/p"), ephemeral("/p/a"), ephemeral("/p/b")), running(client.CloseSession()))
}

func TestHazardNewACLDuringSnapshot(t *testing.T) {
	only := func(perms int32) []wire.ACL { return []wire.ACL{grant(wire.PermAll, "auth", ""), world(perms)} }
	atEachStep(t, running(createWith("/a", only(1)...), create("/b")),
		running(client.SetACL("/a", only(2), -1), client.SetACL("/b", only(3), -1), createWith("/c", only(1)...)))
}

func TestCaptureEmitsOnlyWhatChanged(t *testing.T) {
	r := newRig(t, Options{})
	c := r.connect()
	r.ok(c, create("/p"), create("/p/same"), create("/p/changed"), create("/p/deleted"))
	store{}.finish(r.state.Capture())
	r.ok(c, set("/p/changed", "1"), set("/p/changed", "2"), remove("/p/deleted"), create("/p/brief"), remove("/p/brief"))
	var emitted []string
	r.state.Capture().Step(1<<20, func(key, value []byte) {
		if value == nil {
			emitted = append(emitted, "no "+string(key))
			return
		}
		record, err := DecodeRecord(key, value)
		r.must(err)
		emitted = append(emitted, record.Node.Path+"="+string(record.Node.Data))
	})
	r.equal(emitted, []string{"no /p/deleted", "/p=v", "/p/changed=2"})
}

func TestLoaderNamesWhatIsWrong(t *testing.T) {
	r, whole := newRig(t, Options{}), store{}
	c := r.connect()
	r.ok(c, create("/p"), ephemeral("/p/e"))
	whole.finish(r.state.Capture())
	for want, damage := range map[string]func(store){
		`"/p/e" has no parent`: func(st store) { delete(st, "/p") },
		"which is not open":    func(st store) { delete(st, string(appendSessionKey(nil, c.Session))) },
		`"/p" is malformed`:    func(st store) { st["/p"] = st["/p"][:9] },
		"format version 2":     func(st store) { st["/p"] = append([]byte{2}, st["/p"][1:]...) },
		"not a valid path":     func(st store) { st["/p/"] = st["/p"] },
		"is not persistent":    func(st store) { st["/"] = st["/p/e"] },
	} {
		st := maps.Clone(whole)
		damage(st)
		if _, err := st.restore(nil, 0, r.state.Zxid()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDigestSeesEveryField(t *testing.T) {
	base := Node{Path: "/p/a", Data: []byte{}, Kind: TTL, TTLMs: 1}
	var digests []uint64
	for _, change := range []func(*Node){
		func(*Node) {}, func(n *Node) { n.Path = "/p/b" }, func(n *Node) { n.Path = "/a" },
		func(n *Node) { n.Data = nil }, func(n *Node) { n.Data = []byte{0} }, func(n *Node) { n.Data = []byte{1} },
		func(n *Node) { n.ACL = []wire.ACL{world(1)} }, func(n *Node) { n.Czxid++ }, func(n *Node) { n.Mzxid++ },
		func(n *Node) { n.Pzxid++ }, func(n *Node) { n.Ctime++ }, func(n *Node) { n.Mtime++ }, func(n *Node) { n.Version++ },
		func(n *Node) { n.Aversion++ }, func(n *Node) { n.Creates++ }, func(n *Node) { n.TTLMs++ },
		func(n *Node) { n.Kind = Container }, func(n *Node) { n.Kind = Persistent },
	} {
		n := base
		change(&n)
		digests = append(digests, importing(t, Node{Path: "/p"}, n).state.Digest())
	}
	for _, session := range []Session{{ID: 1}, {ID: 2}, {ID: 1, TimeoutMs: 1}, {ID: 1, Attached: 1}, {ID: 1, Closing: true}, {ID: 1, Password: password}} {
		digests = append(digests, session.term())
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(digests))); len(distinct) != len(digests) {
		t.Errorf("only %d of %d digests differ: %x", len(distinct), len(digests), digests)
	}
}
