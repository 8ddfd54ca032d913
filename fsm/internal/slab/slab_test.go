package slab

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestClassesFitAndWasteLittle(t *testing.T) {
	lastClass, lastBytes := classify(0)
	for size := 1; size < 1<<21; size++ {
		class, blockBytes := classify(size)
		if int(blockBytes) < size || int(blockBytes) > size+max(7, size/16) || (class == lastClass) != (blockBytes == lastBytes) || class < lastClass {
			t.Fatalf("size %d is in class %d, of %d bytes", size, class, blockBytes)
		}
		if class != lastClass && blockBytes <= sharedBytesMax {
			if lastOffset := uint32(getPageBytes(int(blockBytes))) - blockBytes; newRef(1, lastOffset).page() != 1 {
				t.Fatalf("a Ref cannot hold the offset %d of a block of %d bytes", lastOffset, blockBytes)
			}
		}
		lastClass, lastBytes = class, blockBytes
	}
}

func TestBlocksKeepTheirBytesAndPagesComeBack(t *testing.T) {
	type block struct {
		ref  Ref
		want []byte
	}
	var b Bytes
	random, blocks := rand.New(rand.NewPCG(1, 2)), make([]block, 2000)
	for i := range blocks {
		blocks[i].ref = b.Alloc(0)
	}
	for range 30_000 {
		k, size := &blocks[random.IntN(len(blocks))], random.IntN(1<<random.IntN(17))
		keep := random.IntN(min(size, len(k.want)) + 1)
		k.ref = b.Resize(k.ref, size, keep)
		k.want = append(k.want[:keep], bytes.Repeat([]byte{byte(random.Uint32())}, size-keep)...)
		copy(b.At(k.ref)[keep:], k.want[keep:])
	}
	for i, k := range blocks {
		if !bytes.HasPrefix(b.At(k.ref), k.want) {
			t.Fatalf("block %d was overwritten", i)
		}
		b.Free(k.ref)
	}
	if b.HeldBytes() != 0 || b.freeBytes != 0 {
		t.Errorf("%d bytes are held for no block, %d of them free", b.HeldBytes(), b.freeBytes)
	}
}

func TestPoolReusesIDsAndZeroesItems(t *testing.T) {
	const count = 3 * poolPageItems
	var p Pool[uint32, int]
	for range 2 {
		for range count {
			id, item := p.Alloc()
			if id == 0 || *item != 0 {
				t.Fatalf("got id %d holding %d", id, *item)
			}
			*item = 1
		}
		if p.Len() != count || p.Top() >= count+poolPageItems {
			t.Fatalf("%d items with ids up to %d", p.Len(), p.Top())
		}
		for id := range uint32(count) {
			p.Free(id + 1)
		}
	}
}

func TestRelocate_FreesReclaimableBytesAndKeepsContents(t *testing.T) {
	type block struct {
		ref      Ref
		expected []byte
	}
	for seed := range uint64(10) {
		var b Bytes
		var blocks []block
		random := rand.New(rand.NewPCG(seed, 0))
		allocate := func(sizeMax int) {
			added := block{expected: bytes.Repeat([]byte{byte(random.Uint32())}, sizeMax-random.IntN(sizeMax/4))}
			added.ref = b.Alloc(len(added.expected))
			copy(b.At(added.ref), added.expected)
			blocks = append(blocks, added)
		}
		free := func() {
			i, last := random.IntN(len(blocks)), len(blocks)-1
			b.Free(blocks[i].ref)
			blocks[i], blocks = blocks[last], blocks[:last]
		}
		for range 6 {
			sizeMax := 64 << random.IntN(11)
			for range 100 + 2<<20/sizeMax {
				allocate(sizeMax)
			}
			for range len(blocks) * (30 + random.IntN(65)) / 100 {
				free()
			}
			// A pass that is interleaved with changes, and abandoned halfway.
			for i := 0; i < len(blocks)/2; i++ {
				blocks[i].ref, _ = b.Relocate(blocks[i].ref)
				if random.IntN(8) == 0 {
					allocate(sizeMax)
					free()
				}
			}
			heldBytes, reclaimableBytes := b.HeldBytes(), b.GetReclaimableBytes()
			for i := range blocks {
				if blocks[i].ref, _ = b.Relocate(blocks[i].ref); b.HeldBytes() > heldBytes+b.slackBytes {
					t.Fatalf("seed %d: memory rose from %d to %d bytes during a pass", seed, heldBytes, b.HeldBytes())
				}
			}
			if b.GetReclaimableBytes() > 0 || b.HeldBytes() > heldBytes-reclaimableBytes {
				t.Fatalf("seed %d: %d of %d bytes were reclaimable, and after a pass %d of %d are",
					seed, reclaimableBytes, heldBytes, b.GetReclaimableBytes(), b.HeldBytes())
			}
			for i, k := range blocks {
				if !bytes.HasPrefix(b.At(k.ref), k.expected) {
					t.Fatalf("seed %d: block %d was overwritten", seed, i)
				}
			}
		}
	}
}

func TestPoolCompact_KeepsItemsAndBoundsMemory(t *testing.T) {
	for seed := range uint64(10) {
		var p Pool[uint32, uint32] // An item in use holds its own id.
		var ids []uint32
		random, peakCount := rand.New(rand.NewPCG(seed, 0)), 0
		for range 6 {
			for range random.IntN(200 * poolPageItems) {
				id, item := p.Alloc()
				if id == 0 || *item != 0 {
					t.Fatalf("seed %d: got id %d holding %d", seed, id, *item)
				}
				if *item, ids = id, append(ids, id); random.IntN(50) == 0 {
					p.Compact()
				}
			}
			peakCount = max(peakCount, len(ids))
			if random.IntN(2) == 0 {
				random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
			}
			keptCount := len(ids) >> random.IntN(12)
			for _, id := range ids[keptCount:] {
				if p.Free(id); random.IntN(500) == 0 {
					p.Compact()
				}
			}
			for p.Compact() > 0 {
				continue
			}
			ids = ids[:keptCount]
			slices.Sort(ids)
			checkPool(t, &p, ids)
			if int(p.Top()) > peakCount+2*poolReserveItems {
				t.Fatalf("seed %d: ids reach %d, and at most %d were in use", seed, p.Top(), peakCount)
			}
		}
	}
}

func checkPool(t *testing.T, p *Pool[uint32, uint32], ids []uint32) {
	t.Helper()
	var listed, nonzero []uint32
	for id := p.After(0); id != 0; id = p.After(id) {
		listed = append(listed, id)
	}
	for id := range p.Top() + 1 {
		if item := *p.At(id); item != 0 && item != id {
			t.Fatalf("id %d holds %d", id, item)
		} else if item != 0 {
			nonzero = append(nonzero, id)
		}
	}
	if !slices.Equal(listed, ids) || !slices.Equal(nonzero, ids) || p.Len() != len(ids) {
		t.Fatalf("%d ids are in use, but After lists %d, %d items are set and Len is %d", len(ids), len(listed), len(nonzero), p.Len())
	}
	itemCount := 0
	for _, page := range p.pages {
		itemCount += page.getCapacity()
	}
	if p.HeldBytes() != 4*itemCount || itemCount > len(ids)*6/5+3*poolReserveItems {
		t.Fatalf("%d ids hold memory for %d items, and HeldBytes is %d", len(ids), itemCount, p.HeldBytes())
	}
}

func TestSet(t *testing.T) {
	var s Set[uint32]
	want := []uint32{1, 63, 64, setPageIDs - 1, setPageIDs, 9*setPageIDs + 5}
	for _, id := range append([]uint32{70}, want...) {
		s.Add(id)
	}
	if !s.Remove(70) || s.Remove(70) || s.Has(3*setPageIDs) || s.Has(99*setPageIDs) {
		t.Error("the set has what it should not")
	}
	var got []uint32
	for id := s.After(0); id != 0; id = s.After(id) {
		got = append(got, id)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
