package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/snapshot"
	"zabd/wal/batch"
	"zabd/wal/disk/disktest"
	"zabd/zab"
)

var must = disktest.Must

// leader makes a history, as the real one does.
type leader struct {
	t        testing.TB
	state    *fsm.State
	preparer *fsm.Preparer
	caller   fsm.Caller
	sealer   batch.Sealer
	epoch    uint32
	requests uint64
	batches  []batch.Batch
}

func newLeader(t testing.TB) *leader {
	state := fsm.New(fsm.Options{})
	return &leader{t: t, state: state, preparer: fsm.NewPreparer(state), epoch: 1}
}

// seal makes and applies a batch of what prepare adds. With members, it changes the membership.
func (l *leader) seal(prepare func(), members ...zab.ID) {
	first := max(l.state.Zxid()+1, batch.NewZxid(l.epoch, 0))
	l.preparer.Begin(first, 1_000_000+1000*int64(len(l.batches)))
	prepare()
	var membership zab.Membership
	for _, id := range members {
		membership.Members = append(membership.Members, zab.Member{ID: id, Address: fmt.Sprintf("zk%d:2888", id)})
		membership.Ensemble, membership.Founded, membership.Version = 77, batch.NewZxid(1, 0), first
	}
	b := l.sealer.Seal(batch.Contents{
		Prev: l.state.Zxid(), First: first, Count: max(l.preparer.Count(), 1),
		Membership: membership.Encode(), Payload: l.preparer.Payload(),
	})
	must(l.t, l.state.Replay(b))
	l.batches = append(l.batches, b)
}

func (l *leader) request(op wire.Op, body []byte) {
	l.requests++
	l.preparer.Prepare(fsm.Origin{Member: 1, Incarnation: 1, Sequence: l.requests}, &l.caller, op, body)
}

func handshake(timeoutMs int32) []byte {
	return wire.AppendBuffer(wire.AppendInt32(nil, timeoutMs), []byte("0123456789abcdef"))
}

// openSession makes later requests come from a new session.
func (l *leader) openSession() {
	l.seal(func() { l.request(wire.OpCreateSession, handshake(10_000)) })
	for session := range l.state.Sessions() {
		if session.Attached == l.state.Zxid() {
			l.caller = fsm.Caller{Session: session.ID, Attached: session.Attached}
		}
	}
}

func pathAndData(path, data string) []byte {
	return wire.AppendText(wire.AppendText(nil, path), data)
}

func createBody(path, data string, mode wire.CreateMode) []byte {
	return wire.AppendInt32(wire.AppendACLs(pathAndData(path, data), wire.OpenACL()), int32(mode))
}

func setBody(path, data string) []byte {
	return wire.AppendInt32(pathAndData(path, data), wire.AnyVersion)
}

func deleteBody(path string) []byte {
	return wire.AppendInt32(wire.AppendText(nil, path), wire.AnyVersion)
}

// history is a run of batches from the founding of an ensemble.
type history []batch.Batch

// randomHistory has three epochs, a change of membership, sessions, and writes
// that keep meeting the same few znodes.
func randomHistory(t testing.TB, seed uint64, count int) history {
	l, random := newLeader(t), rand.New(rand.NewPCG(seed, 0))
	l.seal(func() {}, 1, 2, 3)
	l.openSession()
	for len(l.batches) < count {
		switch len(l.batches) {
		case count / 3, count * 2 / 3:
			l.epoch++
			l.seal(func() {})
		case count / 2:
			l.seal(func() { l.request(wire.OpCloseSession, nil) }, 1, 2, 4)
			l.openSession()
		}
		l.seal(func() {
			for range 4 {
				path := fmt.Sprintf("/%d/%d", random.IntN(4), random.IntN(4))[:2+2*random.IntN(2)]
				data := fmt.Sprint(random.Uint64())
				switch random.IntN(5) {
				case 0:
					l.request(wire.OpDelete, deleteBody(path))
				case 1:
					l.request(wire.OpSetData, setBody(path, data))
				default:
					l.request(wire.OpCreate, createBody(path, data, wire.CreateMode(len(path)/4*random.IntN(3))))
				}
			}
		})
	}
	return l.batches[:count]
}

// end is the zxid after the first count batches.
func (h history) end(count int) batch.Zxid {
	if count == 0 {
		return 0
	}
	return h[count-1].Last()
}

// through is the part that ends at z.
func (h history) through(z batch.Zxid) history {
	return slices.DeleteFunc(slices.Clone(h), func(b batch.Batch) bool { return b.Last() > z })
}

func (h history) replay(t testing.TB, state *fsm.State) *fsm.State {
	for _, b := range h {
		must(t, state.Replay(b))
	}
	return state
}

func (h history) membership() (encoded []byte) {
	for _, b := range h {
		if len(b.Membership()) > 0 {
			encoded = b.Membership()
		}
	}
	return encoded
}

// describe gives all of a state, as sorted lines.
func describe(state *fsm.State) (lines []string) {
	for n := range state.Walk() {
		lines = append(lines, fmt.Sprintf("%s %.20q/%d %v c%v m%v p%v t%d,%d v%d,%d n%d k%d o%#x ttl%d", n.Path, n.Data, len(n.Data), n.ACL,
			n.Czxid, n.Mzxid, n.Pzxid, n.Ctime, n.Mtime, n.Version, n.Aversion, n.Creates, n.Kind, n.Owner, n.TTLMs))
	}
	for s := range state.Sessions() {
		lines = append(lines, fmt.Sprintf("session %#x %dms %q at %v closing=%t", s.ID, s.TimeoutMs, s.Password, s.Attached, s.Closing))
	}
	slices.Sort(lines)
	return lines
}

// check fails unless all that was recovered follows from the history, and gives where it ends.
func (h history) check(t testing.TB, r Recovered) batch.Zxid {
	t.Helper()
	applied := h.through(r.Stored.Committed)
	want := applied.replay(t, fsm.New(fsm.Options{}))
	if r.State.Zxid() != want.Zxid() || r.Stored.Committed != want.Zxid() || !slices.Equal(describe(r.State), describe(want)) {
		t.Fatalf("the state at %v is\n%q\nand a plain replay to %v gives\n%q", r.State.Zxid(), describe(r.State), want.Zxid(), describe(want))
	}
	if !bytes.Equal(r.Stored.Membership.Encode(), applied.membership()) {
		t.Fatalf("the membership at %v is %+v", r.Stored.Committed, r.Stored.Membership)
	}
	held := h[:len(applied)+len(r.Stored.Tail)]
	if !slices.EqualFunc(r.Stored.Tail, held[len(applied):], func(a, b batch.Batch) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("the tail after %v is not the history's", r.Stored.Committed)
	}
	var epochEnds []batch.Zxid
	for i, b := range held {
		if b.Last() > r.Stored.Base && (i+1 == len(held) || held[i+1].Last().Epoch() != b.Last().Epoch()) {
			epochEnds = append(epochEnds, b.Last())
		}
	}
	if !reflect.DeepEqual(r.Stored.EpochEnds, epochEnds) {
		t.Fatalf("the epochs end at %v, want %v", r.Stored.EpochEnds, epochEnds)
	}
	return held.end(len(held))
}

// member drives a Storage as a server does.
type member struct {
	*Storage
	t     testing.TB
	found Recovered
	state *fsm.State
}

// at gives the options of a member whose two directories are under root.
func at(root string) Options {
	return Options{DataDir: filepath.Join(root, "data"), LogDir: filepath.Join(root, "logs"), Member: 1, segmentBytesMin: 600}
}

func logTo(o Options, out *bytes.Buffer) Options {
	o.Logger = slog.New(slog.NewTextHandler(out, nil))
	return o
}

func open(t testing.TB, o Options) *member {
	t.Helper()
	s, found, err := Open(o)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return &member{Storage: s, t: t, found: found, state: found.State}
}

var sound = zab.Promise{Member: 1, AcceptedEpoch: 3, Standing: zab.Sound}

// write logs and applies batches, each committed by the time of the next.
func (m *member) write(batches history) {
	m.t.Helper()
	for _, b := range batches {
		must(m.t, m.Append([]batch.Batch{b}, b.Prev()))
		must(m.t, m.Sync())
		must(m.t, m.state.Replay(b))
	}
}

// capture takes a snapshot that is fuzzy over the batches of h after the state's.
func (m *member) capture(h history) (*snapshot.Delta, snapshot.Marks) {
	m.t.Helper()
	capture, delta := m.state.Capture(), snapshot.NewDelta(m.dirs.DataDir, nil)
	for _, b := range h[len(h.through(capture.Start)):] {
		capture.Step(100, delta.Emit)
		m.write(history{b})
	}
	capture.Step(1<<30, delta.Emit)
	return delta, snapshot.Marks{
		Start: capture.Start, End: m.state.Zxid(), Membership: h.membership(),
		Nodes: uint64(m.state.Counts().Nodes), Digest: m.state.Digest(),
	}
}

func (m *member) snapshot(h history) {
	m.t.Helper()
	must(m.t, m.CommitSnapshot(m.capture(h)))
}

func (m *member) purge() batch.Zxid {
	m.t.Helper()
	base, err := m.Purge(^batch.Zxid(0))
	must(m.t, err)
	return base
}

func (m *member) stream() []byte {
	m.t.Helper()
	var stream bytes.Buffer
	_, err := m.WriteSnapshot(&stream, snapshot.S2)
	must(m.t, err)
	return stream.Bytes()
}

// streamThrough gives the stream of a peer whose snapshot is fuzzy over the last batches of h.
func streamThrough(t testing.TB, h history) []byte {
	peer := open(t, at(t.TempDir()))
	peer.write(h[:len(h)-3])
	peer.snapshot(h)
	return peer.stream()
}

func acceptAny(snapshot.Marks) error { return nil }

func wantEqual[T cmp.Ordered](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}
