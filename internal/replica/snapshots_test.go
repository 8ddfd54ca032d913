package replica

import (
	"fmt"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

type discardedDelta struct{}

func (discardedDelta) Emit(_, _ []byte)  {}
func (discardedDelta) HasCapacity() bool { return true }

func TestSnapshotWaitsOnlyWhileTheSameZnodesAreRewritten(t *testing.T) {
	const valueBytes, valuesPerSnapshot = 10_000, 100
	for _, c := range []struct{ znodes, wantWrites int }{
		{1, valuesPerSnapshot},      // too little to be worth a wait
		{10, 16 * 10},               // a sixteenth of the log
		{40, 4 * valuesPerSnapshot}, // the longest wait
		{60, valuesPerSnapshot},     // too much to let grow
		{1000, valuesPerSnapshot},   // all new
	} {
		r, host := withSession(t, time.Minute)
		r.config.SnapshotLogBytes = valueBytes * valuesPerSnapshot
		caller, value := NewCaller(&host.Caller), make([]byte, valueBytes)
		writes := 0
		for ; r.snapshots.cut == nil && writes < 1000; writes++ {
			path := fmt.Sprint("/n", writes%c.znodes)
			request := client.SetData(path, value, wire.AnyVersion)
			if writes < c.znodes {
				request = client.Create(path, value, client.OpenACL, wire.ModePersistent)
			}
			r.Submit(caller, request.Op, request.AppendBody(nil))
			round(t, r)
			round(t, r)
		}
		if writes < c.wantWrites*98/100 || writes > c.wantWrites {
			t.Errorf("on %d znodes a snapshot began after %d writes, want about %d", c.znodes, writes, c.wantWrites)
		}
	}
}

// countingDelta has capacity for a number of records.
type countingDelta struct{ recordCount, capacity int }

func (d *countingDelta) Emit(_, _ []byte)     { d.recordCount++ }
func (d *countingDelta) HasCapacity() bool    { return d.recordCount < d.capacity }
func (d *countingDelta) BeginSnapshot() Delta { return d }

func submitAndApply(t *testing.T, r *Replica, host *oneClient, request client.Request) {
	r.Submit(NewCaller(&host.Caller), request.Op, request.AppendBody(nil))
	round(t, r)
	round(t, r)
}

func TestAdvanceSnapshot_PausesWhileTheDeltaIsFull(t *testing.T) {
	const znodeCount = 20
	r, host := withSession(t, time.Minute)
	r.config.SnapshotLogBytes, r.config.SnapshotSliceBytes = 1<<30, 1
	for i := range znodeCount {
		submitAndApply(t, r, host, client.Create(fmt.Sprint("/n", i), nil, client.OpenACL, wire.ModePersistent))
	}
	delta := &countingDelta{capacity: 5}
	r.host = delta
	r.RequestSnapshot()
	runUntilIdle := func() *Cut {
		for range 10 * znodeCount {
			r.output = Output{}
			if r.advanceSnapshot(); !r.output.Busy {
				return r.output.Snapshot
			}
		}
		t.Fatal("the snapshot keeps the loop busy")
		return nil
	}
	if cut := runUntilIdle(); cut != nil || delta.recordCount != delta.capacity {
		t.Fatalf("with capacity for %d records, %d were emitted and the snapshot is %v", delta.capacity, delta.recordCount, cut)
	}
	delta.capacity = 1000
	if cut := runUntilIdle(); cut == nil || delta.recordCount < znodeCount {
		t.Errorf("after the pause %d records were emitted and the snapshot is %v", delta.recordCount, cut)
	}
}

func TestSnapshotDue_CountsFreedBytes(t *testing.T) {
	const valueBytes, znodeCount, expectedCount = 10_000, 40, 25
	for name, free := range map[string]func(path string) client.Request{
		"delete":  func(path string) client.Request { return client.Delete(path, wire.AnyVersion) },
		"setData": func(path string) client.Request { return client.SetData(path, nil, wire.AnyVersion) },
	} {
		r, host := withSession(t, time.Minute)
		r.config.SnapshotLogBytes = 4 * expectedCount * valueBytes
		for i := range znodeCount {
			submitAndApply(t, r, host, client.Create(fmt.Sprint("/n", i), make([]byte, valueBytes), client.OpenACL, wire.ModePersistent))
		}
		count := 0
		for ; r.snapshots.cut == nil && count < znodeCount; count++ {
			submitAndApply(t, r, host, free(fmt.Sprint("/n", count)))
		}
		if count != expectedCount {
			t.Errorf("a snapshot began after %d %s requests, expected %d", count, name, expectedCount)
		}
	}
}
