package snapshot

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

var recordCount = flag.Int("records", 1_000_000, "how many records the benchmarks use")

// tree gives records like those of 30 clients that each create 100-byte znodes.
func tree() *Delta {
	d, random := newMemoryDelta(), rand.NewChaCha8([32]byte{})
	var key []byte
	value := make([]byte, 130)
	for i := range *recordCount {
		_, _ = random.Read(value[20:])
		key = fmt.Appendf(key[:0], "/services/registry/client-%d/node-%d", i%30, i/30)
		d.Emit(key, value)
	}
	return d
}

func perRecord(b *testing.B, run func()) {
	b.ReportAllocs()
	for b.Loop() {
		run()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N**recordCount), "ns/record")
}

type discard struct{}

func (discard) Add(_, _ []byte) error    { return nil }
func (discard) Repair(batch.Batch) error { return nil }

func BenchmarkSnapshot(b *testing.B) {
	d, s := tree(), create(b, disk.Dir{Path: b.TempDir()}, Options{})
	must(b, s.Commit(d, Marks{}))
	view, err := s.View()
	must(b, err)
	defer view.Close()
	var stream bytes.Buffer
	must(b, WriteStream(&stream, S2, view))

	b.Run("sort", func(b *testing.B) { perRecord(b, func() { must(b, d.Source(Marks{}).Visit(discard{})) }) })
	b.Run("scan", func(b *testing.B) { perRecord(b, func() { must(b, view.Visit(discard{})) }) })
	b.Run("stream", func(b *testing.B) {
		perRecord(b, func() {
			stream.Reset()
			must(b, WriteStream(&stream, S2, view))
		})
	})
	b.Run("install", func(b *testing.B) { perRecord(b, func() { must(b, install(s, stream.Bytes())) }) })
	b.Run("commit", func(b *testing.B) {
		perRecord(b, func() { must(b, s.Commit(d, Marks{})) })
	})
}
