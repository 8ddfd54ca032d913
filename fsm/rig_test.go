package fsm

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"zabd/bench/client"
	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// rig is a leader with no network. Each request becomes a batch, which waits
// in flight until it is applied.
type rig struct {
	testing.TB
	state    *State
	preparer *Preparer
	nowMs    int64
	prepared batch.Zxid
	inFlight []proposal
	log      []batch.Batch // applied
	sealer   batch.Sealer
	clients  []*Client // by handle, from 1
}

type proposal struct {
	batch   batch.Batch
	client  *Client
	request client.Request
}

var password = []byte("0123456789abcdef")

func newRig(t testing.TB, options Options) *rig { return rigOn(t, New(options)) }

func rigOn(t testing.TB, s *State) *rig {
	r := &rig{TB: t, state: s, nowMs: 1_700_000_000_000}
	r.elect()
	return r
}

// elect loses what is in flight, and starts a new epoch.
func (r *rig) elect() {
	r.preparer, r.inFlight = NewPreparer(r.state), nil
	r.prepared = batch.NewZxid(r.state.Zxid().Epoch()+1, 0)
}

// propose seals what prepare adds to a payload, if anything.
func (r *rig) propose(c *Client, request client.Request, prepare func(*Preparer)) {
	p := r.preparer
	p.Begin(r.prepared+1, r.nowMs)
	if prepare(p); p.Count() > 0 {
		b := r.sealer.Seal(batch.Contents{Prev: r.prepared, First: r.prepared + 1, Count: p.Count(), Payload: p.Payload()})
		r.inFlight, r.prepared = append(r.inFlight, proposal{b, c, request}), b.Last()
	}
}

func (r *rig) submit(c *Client, requests ...client.Request) {
	for _, request := range requests {
		r.propose(c, request, func(p *Preparer) {
			p.Prepare(Origin{Member: 3}, &c.Caller, request.Op, request.AppendBody(nil))
			if p.Count() != 1 {
				r.Fatalf("%v made %d transactions", request.Op, p.Count())
			}
		})
	}
}

func (r *rig) sweep() (more bool) {
	r.propose(nil, client.Request{}, func(p *Preparer) { more = p.Sweep() })
	return more
}

func (r *rig) expire(session int64) {
	r.propose(nil, client.Request{}, func(p *Preparer) { p.Expire(session) })
}

// applyOne applies the oldest batch, and shows each transaction to applied.
func (r *rig) applyOne(applied func(proposal, *txn.Txn, Outcome)) {
	next := r.inFlight[0]
	r.inFlight, r.log = r.inFlight[1:], append(r.log, next.batch)
	payload, err := next.batch.Payload(new([]byte))
	r.must(err)
	var reader txn.Reader
	for reader.Reset(payload, next.batch.First()); reader.Next(); {
		applied(next, reader.Txn(), r.applyTxn(r.state, reader.Txn(), next.client))
	}
	r.must(reader.Err())
}

func (r *rig) applyAll() (outcomes []Outcome) {
	for len(r.inFlight) > 0 {
		r.applyOne(func(_ proposal, _ *txn.Txn, o Outcome) { outcomes = append(outcomes, o) })
	}
	return outcomes
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Fatalf("\n got %+v\nwant %+v", got, want)
	}
}

func handshake(op wire.Op, password []byte) client.Request {
	return client.Raw(op, wire.AppendBuffer(wire.AppendInt32(nil, 4000), password))
}

func (r *rig) connect(identities ...Identity) *Client {
	c := newClient(Caller{Identities: identities})
	r.submit(c, handshake(wire.OpCreateSession, password))
	outcomes := r.applyAll()
	c.Session, c.Attached = outcomes[len(outcomes)-1].SessionID, r.state.Zxid()
	return c
}

// frames takes what has been written to a client.
func frames(c *Client) (taken []client.Frame) {
	for len(c.Out) > 0 {
		var frame []byte
		frame, c.Out = wire.CutFrame(c.Out)
		d := wire.NewDecoder(frame)
		taken = append(taken, client.Frame{Xid: d.Int32(), Zxid: d.Int64(), Code: wire.Code(d.Int32()), Body: d.Rest()})
	}
	return taken
}

var eventNames = [...]string{1: "created", 2: "deleted", 3: "changed", 4: "children"}

// events takes a client's output, which must be all events.
func (r *rig) events(c *Client) (seen []string) {
	r.Helper()
	for _, frame := range frames(c) {
		r.equal(frame.IsEvent(), true)
		seen = append(seen, eventNames[frame.Event().Type]+" "+frame.Event().Path)
	}
	return seen
}

func (r *rig) wantEvents(c *Client, want ...string) {
	r.Helper()
	r.equal(r.events(c), want)
}

// reply takes a client's last frame, which must be a reply. Events stay.
func (r *rig) reply(c *Client, op wire.Op) client.Reply {
	r.Helper()
	out := c.Out
	all := frames(c)
	if len(all) == 0 || all[len(all)-1].IsEvent() {
		r.Fatalf("no reply to %v", op)
	}
	last := all[len(all)-1]
	c.Out = out[:len(out)-len(last.Body)-20]
	reply, err := last.Reply(op)
	r.must(err)
	slices.Sort(reply.Children)
	return reply
}

func isRead(op wire.Op) bool { return op != wire.OpCheck && CheckWrite(op, nil) == wire.Unimplemented }

// do runs a request to its end.
func (r *rig) do(c *Client, request client.Request) client.Reply {
	r.Helper()
	if isRead(request.Op) {
		r.answerRead(c, request.Op, request.AppendBody(nil))
	} else {
		r.submit(c, request)
		r.applyAll()
	}
	return r.reply(c, request.Op)
}

// want runs requests that must each end in code, and gives the last reply.
func (r *rig) want(code wire.Code, c *Client, requests ...client.Request) (reply client.Reply) {
	r.Helper()
	for _, request := range requests {
		if reply = r.do(c, request); reply.Code != code || code == wire.OK && reply.Err() != nil {
			r.Fatalf("%v %.80q: got %v (%v), want %v", request.Op, request.Path, reply.Code, reply.Err(), code)
		}
	}
	return reply
}

func (r *rig) ok(c *Client, requests ...client.Request) client.Reply {
	r.Helper()
	return r.want(wire.OK, c, requests...)
}

func create(path string) client.Request { return createAs(path, wire.ModePersistent) }

func createAs(path string, mode wire.CreateMode) client.Request {
	return client.Create(path, []byte("v"), client.OpenACL, mode)
}

func createWith(path string, acl ...wire.ACL) client.Request {
	return client.Create(path, nil, acl, wire.ModePersistent)
}

func set(path, data string) client.Request { return client.SetData(path, []byte(data), -1) }

func remove(path string) client.Request { return client.Delete(path, -1) }

func grant(perms int32, scheme, id string) wire.ACL {
	return wire.ACL{Perms: perms, Scheme: scheme, ID: id}
}

func world(perms int32) wire.ACL { return grant(perms, "world", "anyone") }

// store stands for a snapshot store.
type store map[string][]byte

func (st store) emit(key, value []byte) {
	if value == nil {
		delete(st, string(key))
	} else {
		st[string(key)] = slices.Clone(value)
	}
}

func (st store) finish(c *Capture) {
	for done := false; !done; {
		done = c.Step(1<<20, st.emit)
	}
}

// restore loads the store, and repairs it with the batches of log in (start, end].
func (st store) restore(log []batch.Batch, start, end batch.Zxid) (*State, error) {
	span := slices.DeleteFunc(slices.Clone(log), func(b batch.Batch) bool { return b.First() <= start || b.Last() > end })
	loader, verifier := NewLoader(Options{}), NewVerifier()
	if err := st.visit(span, loader.Add, loader.Repair); err != nil {
		return nil, err
	}
	state, err := loader.Finish(end)
	if err != nil {
		return nil, err
	}
	// A Verifier must agree on every snapshot that any test restores.
	err = errors.Join(store{}.visit(span, nil, verifier.Preview), st.visit(span, verifier.Add, verifier.Repair))
	if summary := verifier.Finish(end); err == nil && summary != state.GetSummary() {
		err = fmt.Errorf("the Verifier found %+v, and the Loader %+v", summary, state.GetSummary())
	}
	return state, err
}

func (st store) visit(span []batch.Batch, add func(key, value []byte) error, repair func(batch.Batch) error) error {
	for _, key := range slices.Sorted(maps.Keys(st)) {
		if err := add([]byte(key), st[key]); err != nil {
			return err
		}
	}
	for _, b := range span {
		if err := repair(b); err != nil {
			return err
		}
	}
	return nil
}

// describe spells out all that a State holds, stored or derived.
func describe(s *State) map[string]string {
	counts := s.Counts()
	counts.Watches = 0
	lines := map[string]string{"state": fmt.Sprint(s.Zxid(), s.Digest(), counts, s.nodeBytes, slices.Collect(s.Sessions()))}
	for n := range s.Walk() {
		id := s.lookup([]byte(n.Path))
		count, size := s.usage(id)
		lines[n.Path] = fmt.Sprintf("%v %v %x %d %d", n, n.Data == nil, s.appendStat(nil, s.node(id)), count, size)
	}
	for session := range s.Sessions() {
		lines[fmt.Sprint(session.ID)] = fmt.Sprint(slices.Sorted(s.Ephemerals(session.ID)))
	}
	return lines
}

func (r *rig) sameState(got *State) {
	r.Helper()
	r.equal(describe(got), describe(r.state))
}

// noLeaks checks that only znodes hold slots and ACLs, as they must once
// nothing is in flight or watched.
func (r *rig) noLeaks() {
	r.Helper()
	s, lists := r.state, map[string]bool{string(openACL): true}
	for n := range s.Walk() {
		lists[string(wire.AppendACLs(nil, n.ACL))] = true
	}
	r.equal(s.nodes.Len(), s.Counts().Nodes+1)
	r.equal(s.acls.lists.Len(), len(lists))
	r.equal([]int{s.Counts().Watches, s.watches.clients.Len(), s.watches.recursive, len(r.preparer.sessions)}, []int{0, 0, 0, 0})
	r.equal([]int{len(s.deletionLogs), s.streamBytes, s.watches.lists.Len()}, []int{0, 0, 0})
}
