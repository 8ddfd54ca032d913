package replica

import (
	"fmt"

	"zabd/fsm"
	"zabd/fsm/txn"
	"zabd/wal/batch"
	"zabd/zab"
)

// applier is the position in the committed batches. Apply may pause between any
// two transactions.
type applier struct {
	batch        batch.Batch // nil between batches
	payloadBytes int
	next         *txn.Txn // read and not yet applied
	nextSequence uint64
	// boundary is the state's digest at the end of the last batch.
	boundary  digestAt
	isStopped bool // see ReleaseState
}

// PeekCommitted reports whether a committed transaction waits for ApplyNext.
// sequence is what Submit returned for it, or 0 if it is not of this member. This
// is the one apply path of broadcast and sync. After an error the member must stop.
func (r *Replica) PeekCommitted() (sequence uint64, found bool, err error) {
	a := &r.applier
	for a.next == nil {
		if a.batch == nil {
			if a.isStopped {
				return 0, false, nil
			}
			if a.batch = r.node.PeekCommitted(); a.batch == nil {
				return 0, false, nil
			}
			a.payloadBytes, err = r.state.BeginBatch(a.batch)
		}
		if err == nil {
			err = r.readNextTxn()
		}
		if err != nil {
			return 0, false, fmt.Errorf("applying batch %v: %w", a.batch.First(), err)
		}
	}
	return a.nextSequence, true, nil
}

func (r *Replica) readNextTxn() (err error) {
	a := &r.applier
	if a.next, err = r.state.NextTxn(); err != nil {
		return err
	}
	if a.next == nil {
		return r.finishBatch()
	}
	a.nextSequence = 0
	if origin := a.next.Origin; origin.Incarnation == r.outbox.incarnation && origin.Member == uint64(r.config.Zab.Self) {
		a.nextSequence = origin.Sequence
		return r.outbox.applied(origin.Sequence)
	}
	return nil
}

// ApplyNext applies the transaction that PeekCommitted has found; see fsm.State.Apply.
func (r *Replica) ApplyNext(withReply bool) (outcome fsm.Outcome, body []byte) {
	outcome, body = r.state.Apply(r.applier.next, withReply)
	r.applier.next = nil
	if outcome.Session != fsm.None && r.leader != nil {
		r.leader.deadlines.follow(outcome, r.ticks)
	}
	return outcome, body
}

func (r *Replica) finishBatch() error {
	a, b := &r.applier, r.applier.batch
	r.state.Advance(b.Last())
	if encoded := b.Membership(); len(encoded) > 0 {
		membership, err := zab.DecodeMembership(encoded)
		if err != nil {
			return err
		}
		r.setMembership(membership)
	}
	r.node.MarkApplied(b)
	a.batch, a.boundary = nil, digestAt{b.Last(), r.state.Digest()}
	r.snapshots.applied(a.payloadBytes)
	r.moveSnapshotAtBoundary()
	if r.leader != nil {
		r.leader.digests.record(b.Last(), r.state.Digest())
	}
	r.answerDigestQuery()
	return nil
}
