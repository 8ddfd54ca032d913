package fsm

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"

	"zabd/bench/client"
	"zabd/fsm/txn"
	"zabd/netio/wire"
)

// churn is a workload whose znodes, watches, pending changes, listings and captures
// share slabs with many znodes that come and go. It records all that can be observed.
type churn struct {
	*workload
	compact    func()
	owner      *Client
	paths      []string // of the bulk znodes that exist
	nextNumber int

	capture    *Capture
	store      store
	listing    *Listing
	listed     []byte
	transcript []string
}

func (c *churn) record(name string, value []byte) {
	c.transcript = append(c.transcript, fmt.Sprintf("%s at %v: %d bytes, hash %x", name, c.state.Zxid(), len(value), xxh3.Hash(value)))
}

// submitBulk leaves its requests in flight across a compaction.
func (c *churn) submitBulk(items []client.Request) {
	c.submit(c.owner, client.Multi(items...))
	for range 3 {
		c.step()
	}
	c.compact()
	for keptCount := c.random.IntN(4); len(c.inFlight) > keptCount; {
		c.applyOne(func(p proposal, t *txn.Txn, o Outcome) { c.follow(p, t, o) })
	}
	c.read()
	c.advanceListing()
	c.advanceCapture()
	c.compact()
}

func (c *churn) read() {
	reader, request := pick(c.workload, c.clients...), c.workload.read()
	c.answerRead(reader, request.Op, request.AppendBody(nil))
	for range min(len(c.paths), 300) {
		c.answerRead(c.owner, wire.OpGetData, new(client.GetData(pick(c.workload, c.paths...), true)).AppendBody(nil))
	}
	for _, observer := range append([]*Client{c.owner}, c.clients...) {
		c.record("output", observer.Out)
		observer.Out = nil
	}
}

func (c *churn) advanceListing() {
	if c.listing == nil {
		request := pick(c.workload, client.GetChildren("/bulk", false), client.GetEphemerals("/"))
		c.listed, c.listing, _ = c.state.Read(nil, c.register(c.owner), request.Op, request.AppendBody(nil))
		return
	}
	done := false
	for i := 0; i < 4 && !done; i++ {
		if c.listing.Measure() {
			c.listed, done = c.listing.Append(c.listed)
		}
	}
	if done {
		c.record("listing", c.listed)
		c.listing.Close()
		c.listing = nil
	}
}

// advanceCapture takes a number of steps that does not depend on the slots' ids.
func (c *churn) advanceCapture() {
	if c.capture == nil {
		c.capture = c.state.Capture()
	}
	c.capture.Step(100<<10, c.store.emit)
	if c.random.IntN(12) == 0 {
		c.store.finish(c.capture)
		c.capture = nil
	}
}

func (c *churn) createBulk(count, dataBytes int) {
	for ; count > 0; count -= 2000 {
		var items []client.Request
		for range 2000 {
			c.nextNumber++
			path, data := fmt.Sprint("/bulk/", c.nextNumber), slices.Repeat([]byte{byte(c.nextNumber)}, dataBytes)
			mode := pick(c.workload, wire.ModePersistent, wire.ModeEphemeral, wire.ModeEphemeral, wire.ModeEphemeral)
			items, c.paths = append(items, client.Create(path, data, client.OpenACL, mode)), append(c.paths, path)
		}
		c.submitBulk(items)
	}
}

func (c *churn) deleteBulk(keptCount int) {
	c.random.Shuffle(len(c.paths), func(i, j int) { c.paths[i], c.paths[j] = c.paths[j], c.paths[i] })
	for len(c.paths) > keptCount {
		rest := max(keptCount, len(c.paths)-2000)
		var items []client.Request
		for _, path := range c.paths[rest:] {
			items = append(items, remove(path))
		}
		c.paths = c.paths[:rest]
		c.submitBulk(items)
	}
}

// step omits the elections of the workload, which would lose the bulk requests.
func (c *churn) step() {
	if c.nowMs += 20; c.random.IntN(10) == 0 {
		c.sweep()
	} else {
		c.submit(pick(c.workload, c.clients...), c.write())
	}
}

func runChurn(t *testing.T, seed uint64, compact func(*State)) (c *churn, slabBytes int64) {
	c = &churn{workload: newWorkload(t, seed), store: store{}}
	c.compact, c.owner = func() { compact(c.state) }, c.connect()
	c.ok(c.owner, create("/bulk"))
	c.createBulk(70_000, pick(c.workload, 40, 100))
	c.deleteBulk(pick(c.workload, 2000, 8000))
	slabBytes = c.state.GetSlabBytes()
	c.createBulk(24_000, pick(c.workload, 10, 300))
	c.deleteBulk(1000)
	c.applyAll()
	return c, slabBytes
}

func TestCompact_ChangesNothingObservable(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			plain, plainBytes := runChurn(t, seed, func(*State) {})
			compacted, compactedBytes := runChurn(t, seed, func(s *State) {
				for range random.IntN(8) {
					s.Compact()
				}
			})
			if compactedBytes > plainBytes*2/3 {
				t.Errorf("the slabs hold %d bytes with compaction, and %d without", compactedBytes, plainBytes)
			}
			compacted.equal(len(compacted.transcript), len(plain.transcript))
			for i, line := range compacted.transcript {
				compacted.equal(line, plain.transcript[i])
			}
			compacted.sameState(plain.state)

			if compacted.capture != nil {
				compacted.store.finish(compacted.capture)
			}
			last := compacted.state.Capture()
			compacted.store.finish(last)
			restored, err := compacted.store.restore(compacted.log, last.Start, last.Start)
			compacted.must(err)
			compacted.sameState(restored)
		})
	}
}

func TestCompact_FreesHeapInBoundedSlices(t *testing.T) {
	const count, keepEvery = 300_000, 10
	l := newLoad(t)
	emptyBytes := heapBytes()
	l.run(creates, 0, count)
	for kept := 0; kept < count; kept += keepEvery {
		l.run(deletes, kept+1, keepEvery-1)
	}
	sparseBytes, sliceCount := heapBytes()-emptyBytes, 1
	for l.state.Compact() {
		sliceCount++
	}
	if compactBytes := heapBytes() - emptyBytes; compactBytes > sparseBytes/4 || sliceCount < 4 {
		t.Errorf("%d slices reduced the heap from %d to %d bytes", sliceCount, sparseBytes, compactBytes)
	}
	runtime.KeepAlive(l)
}

func TestRelease_FreesTheExtrasOfRemovedWatches(t *testing.T) {
	l := newLoad(t)
	l.run(creates, 0, 1000)
	extraCount, digest := l.state.extras.Len(), l.state.Digest()
	l.run(watches, 0, 1000)
	l.disconnect(l.client)
	l.equal([]uint64{uint64(l.state.extras.Len()), l.state.Digest()}, []uint64{uint64(extraCount), digest})
}
