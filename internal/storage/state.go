package storage

import (
	"cmp"
	"fmt"

	"zabd/fsm"
	"zabd/snapshot"
	"zabd/wal/batch"
)

// Load builds the exact state at a snapshot's end, and checks it against the marks.
func Load(source snapshot.Source, o fsm.Options) (*fsm.State, error) {
	loader, m := newLoader(o), source.Marks()
	visitErr := source.Visit(loader)
	if err := cmp.Or(visitErr, loader.wait()); err != nil {
		return nil, err
	}
	state, err := loader.Finish(m.End)
	if err != nil {
		return nil, err
	}
	if err := checkMarks(m, state.GetSummary()); err != nil {
		return nil, err
	}
	return state, nil
}

func checkMarks(m snapshot.Marks, loaded fsm.Summary) error {
	isInitial := m.End == 0 && m.Nodes == 0 // No snapshot has been taken yet.
	if !isInitial && (uint64(loaded.Nodes) != m.Nodes || loaded.Digest != m.Digest) {
		return fmt.Errorf("the snapshot loads as %d znodes with the digest %016x, but was taken of %d with the digest %016x",
			loaded.Nodes, loaded.Digest, m.Nodes, m.Digest)
	}
	return nil
}

// Verify checks a snapshot against its marks without building the tree; see
// fsm.Verifier. It calls read twice, to pass the same snapshot to visit.
func Verify(read func(visit func(snapshot.Source) error) error) (summary fsm.Summary, err error) {
	verifier := fsm.NewVerifier()
	err = read(func(source snapshot.Source) error {
		if m := source.Marks(); m.Start == m.End {
			return nil
		}
		return source.Visit(batchVisitor(verifier.Preview))
	})
	if err != nil {
		return summary, err
	}
	err = read(func(source snapshot.Source) error {
		if err := source.Visit(verifier); err != nil {
			return err
		}
		summary = verifier.Finish(source.Marks().End)
		return checkMarks(source.Marks(), summary)
	})
	return summary, err
}

// batchVisitor is a snapshot.Visitor that ignores the records.
type batchVisitor func(batch.Batch) error

func (batchVisitor) Add(_, _ []byte) error        { return nil }
func (f batchVisitor) Repair(b batch.Batch) error { return f(b) }

// Capture takes the marked records of a state that does not change meanwhile. The
// marks carry no membership. The caller must close the Delta.
func Capture(state *fsm.State, spillDirectory string) (*snapshot.Delta, snapshot.Marks) {
	const stepBytes = 256 << 10
	delta := snapshot.NewDelta(spillDirectory, func() {})
	for capture := state.Capture(); !capture.Step(stepBytes, delta.Emit); {
		delta.WaitForCapacity()
	}
	return delta, snapshot.Marks{Start: state.Zxid(), End: state.Zxid(), Nodes: uint64(state.Counts().Nodes), Digest: state.Digest()}
}

// loadingSource builds the state from a snapshot in the one pass that another
// visitor makes over it.
type loadingSource struct {
	snapshot.Source
	options fsm.Options
	state   *fsm.State
}

func (l *loadingSource) Visit(v snapshot.Visitor) (err error) {
	l.state, err = Load(shared{l.Source, v}, l.options)
	return err
}

// shared is a source whose records also go to another visitor.
type shared struct {
	snapshot.Source
	other snapshot.Visitor
}

func (s shared) Visit(v snapshot.Visitor) error { return s.Source.Visit(both{v, s.other}) }

type both struct{ first, second snapshot.Visitor }

func (b both) Add(key, value []byte) error {
	if err := b.first.Add(key, value); err != nil {
		return err
	}
	return b.second.Add(key, value)
}

func (b both) Repair(repair batch.Batch) error {
	if err := b.first.Repair(repair); err != nil {
		return err
	}
	return b.second.Repair(repair)
}
