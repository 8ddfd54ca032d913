package fsm

import (
	"zabd/fsm/txn"
	"zabd/netio/wire"
)

// Finding a znode misses the cache three times in a row: in the index, the slot
// and the name. That is most of what a request costs. So callers that have many
// requests at hand announce the next few, and each of the three steps is then
// taken for all of them together, which lets the misses overlap.

// Lookahead is how many requests are worth announcing at a time.
const Lookahead = 32

type lookahead struct {
	hashes []uint32
	nodes  []*node
	lines  []*byte
	txns   [Lookahead]txn.Txn
	unread []txn.Txn // of txns
	sink   uint32    // keeps the compiler from dropping the loads
}

// Expect announces a request that is about to be read or prepared. It has no
// effect but on speed, and that only once Warm is called.
func (s *State) Expect(op wire.Op, body []byte) {
	if op.Fields()&wire.FieldPath != 0 {
		d := wire.NewDecoder(body)
		dir, name, _ := splitPath(d.Buffer())
		s.expect(dir, name)
	}
}

func (s *State) expect(dir, name []byte) {
	s.ahead.hashes = append(s.ahead.hashes, s.hash(s.directory(dir, false), name))
}

// Warm brings what the announced requests will need into the cache. Addresses are
// collected first and then read in loops so short that the processor has many of
// the loads in flight at once.
func (s *State) Warm() {
	const lineBytes, blobBytesMax = 64, 3 * 64
	a := &s.ahead
	nodes, lines, sink := a.nodes[:0], a.lines[:0], a.sink
	for _, hash := range a.hashes {
		sink += s.index.Touch(hash)
	}
	s.hints, s.hintIndex = s.hints[:0], 0
	for _, hash := range a.hashes {
		probe := s.index.Probe(hash)
		if id := nodeID(probe.Next()); id != 0 {
			s.hints, nodes = append(s.hints, id), append(nodes, s.node(id))
		}
	}
	for _, n := range nodes {
		sink += n.mtimeLow
	}
	for _, n := range nodes {
		blob := s.getBlob(n)
		for offset := 0; offset < min(len(blob), blobBytesMax); offset += lineBytes {
			lines = append(lines, &blob[offset])
		}
	}
	for _, line := range lines {
		sink += uint32(*line)
	}
	clear(nodes) // They would keep freed pages alive.
	clear(lines)
	a.hashes, a.nodes, a.lines, a.sink = a.hashes[:0], nodes, lines, sink
}

// readTransactions reads on in a payload, and warms what those transactions change.
func (s *State) readTransactions() {
	const reusedChangesMax = 1024
	a, count := &s.ahead, 0
	for ; count < Lookahead && len(a.hashes) < Lookahead; count++ {
		t := &a.txns[count]
		if count > 0 && cap(t.Changes) > reusedChangesMax {
			t.Changes = nil
		}
		if !s.reader.NextInto(t) {
			break
		}
		for i := range min(len(t.Changes), 4*Lookahead) {
			s.expect(t.Changes[i].Dir, t.Changes[i].Name)
		}
	}
	a.unread = a.txns[:count]
	s.Warm()
}
