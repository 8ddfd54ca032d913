package index

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func (t *Table) has(hash, id uint32) bool {
	for probe := t.Probe(hash); ; {
		if found := probe.Next(); found == id || found == 0 {
			return found == id
		}
	}
}

func TestAgainstAList(t *testing.T) {
	random, table := rand.New(rand.NewPCG(1, 2)), New()
	var live, deleted []entry
	for id := uint32(1); id <= 200_000; id++ {
		// Skewed, so that pages differ in depth, and with repeats.
		hash := random.Uint32() >> random.IntN(6)
		if id%16 == 0 {
			hash = live[random.IntN(len(live))].hash
		}
		table.Insert(hash, id)
		if live = append(live, entry{hash, id}); id%3 == 0 {
			i := random.IntN(len(live))
			table.Delete(live[i].hash, live[i].id)
			deleted = append(deleted, live[i])
			live[i], live = live[len(live)-1], live[:len(live)-1]
		}
	}
	for want, entries := range map[bool][]entry{true: live, false: deleted} {
		for _, e := range entries {
			if table.has(e.hash, e.id) != want {
				t.Fatalf("has(%v) is %v", e, !want)
			}
		}
	}
}

func TestDelete_MergesSparsePages(t *testing.T) {
	const keepEvery = 100
	random, table := rand.New(rand.NewPCG(3, 4)), New()
	for range 2 {
		entries := make([]entry, 200_000)
		for i := range entries {
			entries[i] = entry{random.Uint32(), uint32(i + 1)}
			table.Insert(entries[i].hash, entries[i].id)
		}
		for _, e := range entries {
			if e.id%keepEvery != 0 {
				table.Delete(e.hash, e.id)
			}
		}
		if pageCount := len(slices.Compact(slices.Clone(table.directory))); pageCount > 2 {
			t.Errorf("%d entries take %d pages", len(entries)/keepEvery, pageCount)
		}
		for _, e := range entries {
			if expected := e.id%keepEvery == 0; table.has(e.hash, e.id) != expected {
				t.Fatalf("has(%v) is %v", e, !expected)
			} else if expected {
				table.Delete(e.hash, e.id)
			}
		}
	}
}

func TestSkewHash_KeepsMemoryPerEntryEven(t *testing.T) {
	random, table := rand.New(rand.NewPCG(5, 6)), New()
	for id := uint32(1); id <= 500_000; id++ {
		table.Insert(SkewHash(random.Uint32()), id)
		if id >= 200_000 && id%10_000 == 0 {
			pageCount := len(slices.Compact(slices.Clone(table.directory)))
			if entryBytes := float64(8*pageEntries*pageCount) / float64(id); entryBytes > 15 {
				t.Errorf("%d entries take %.1f bytes each", id, entryBytes)
			}
		}
	}
}
