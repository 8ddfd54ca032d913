package fsm

import (
	"hash/maphash"

	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Summary describes the State at one zxid.
type Summary struct {
	Zxid            batch.Zxid
	Digest          uint64
	Nodes, Sessions int
	// ValueBytes is the length of all stored data, without paths.
	ValueBytes int64
}

// GetSummary takes constant time.
func (s *State) GetSummary() Summary {
	_, valueBytes := s.usage(root)
	return Summary{Zxid: s.zxid, Digest: s.digest, Nodes: s.counts.Nodes, Sessions: len(s.sessions), ValueBytes: valueBytes}
}

// Verifier computes the Summary of a fuzzy snapshot without building its tree.
// The digest is a sum, so a znode that no batch changes adds its term and is
// dropped. The others are kept for the replay, without their data.
//
// Call Preview with every batch, then use it as a Loader.
type Verifier struct {
	loader Loader
	// changedPaths holds hashes. A collision only keeps one more znode.
	changedPaths map[uint64]struct{}

	dropped Summary
	// removedData has an entry for each kept znode that has data. The next write
	// of the data replaces the whole part of the digest that the entry corrects.
	removedData map[nodeID]removedData
}

type removedData struct {
	digest uint64
	bytes  int
}

// NewVerifier starts from the built-in nodes.
func NewVerifier() *Verifier {
	return &Verifier{loader: Loader{New(Options{})}, changedPaths: map[uint64]struct{}{}, removedData: map[nodeID]removedData{}}
}

func (v *Verifier) hashPath(path []byte) uint64 { return maphash.Bytes(v.loader.state.seed, path) }

func (v *Verifier) visitTxns(b batch.Batch, visit func(*txn.Txn)) error {
	s := v.loader.state
	if _, err := s.BeginBatch(b); err != nil {
		return err
	}
	for {
		t, err := s.NextTxn()
		if t == nil {
			return err
		}
		visit(t)
	}
}

// Preview notes the znodes that a batch changes.
func (v *Verifier) Preview(b batch.Batch) error {
	var path []byte
	return v.visitTxns(b, func(t *txn.Txn) {
		for i := range t.Changes {
			c := &t.Changes[i]
			path = appendJoined(path[:0], c.Dir, c.Name)
			v.changedPaths[v.hashPath(path)], v.changedPaths[v.hashPath(c.Dir)] = struct{}{}, struct{}{}
		}
	})
}

// Add takes one record. Keys must be in ascending order.
func (v *Verifier) Add(key, value []byte) error {
	s := v.loader.state
	digestBefore := s.digest
	if err := v.loader.Add(key, value); err != nil || isSessionKey(key) {
		return err
	}
	id := s.lookup(key)
	if _, isChanged := v.changedPaths[v.hashPath(key)]; isChanged || s.builtIn(id) {
		v.removeData(id)
		return nil
	}
	v.dropped.Digest += s.digest - digestBefore
	v.dropped.Nodes++
	v.dropped.ValueBytes += int64(s.getDataLength(s.node(id)))
	s.vacate(id)
	s.release(id)
	return nil
}

func (v *Verifier) removeData(id nodeID) {
	s := v.loader.state
	if c := s.contents(s.node(id)); len(c.data) > 0 {
		digestBefore := s.digest
		s.setData(id, nil, c.version, c.mzxid, c.mtime)
		v.removedData[id] = removedData{digestBefore - s.digest, len(c.data)}
	}
}

// Repair applies the next batch after the snapshot's start, once all records are in.
func (v *Verifier) Repair(b batch.Batch) error {
	s := v.loader.state
	var written []nodeID
	return v.visitTxns(b, func(t *txn.Txn) {
		s.Apply(t, false)
		written = written[:0]
		for i := range t.Changes {
			if id := v.findWritten(&t.Changes[i]); s.node(id).exists() {
				delete(v.removedData, id)
				written = append(written, id)
			}
		}
		for _, id := range written {
			v.removeData(id)
		}
	})
}

// findWritten returns the slot whose data an applied change has set, or 0.
func (v *Verifier) findWritten(c *txn.Change) nodeID {
	switch c.Op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL, wire.OpSetData:
		return v.loader.state.find(c.Dir, c.Name)
	case wire.OpReconfig:
		return v.loader.state.config
	}
	return 0
}

// Finish returns the Summary at end, the zxid at which the snapshot ended.
func (v *Verifier) Finish(end batch.Zxid) Summary {
	s := v.loader.state
	total := s.GetSummary()
	total.Zxid = end
	total.Digest += v.dropped.Digest
	total.Nodes += v.dropped.Nodes
	total.ValueBytes += v.dropped.ValueBytes
	for id, removed := range v.removedData {
		if s.node(id).exists() {
			total.Digest += removed.digest
			total.ValueBytes += int64(removed.bytes)
		}
	}
	return total
}
