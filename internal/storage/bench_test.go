package storage

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"zabd/netio/wire"
	"zabd/wal"
)

var znodeCount = flag.Int("znodes", 1_000_000, "how many znodes the benchmarks use")

// bigWrites creates znodes whose data does not compress.
func bigWrites(l *leader, count, dataBytes int) {
	random, data := rand.NewChaCha8([32]byte{byte(l.requests), byte(l.requests >> 8), byte(l.requests >> 16)}), make([]byte, dataBytes)
	for range count {
		_, _ = random.Read(data)
		l.request(wire.OpCreate, createBody(fmt.Sprintf("/node-%d", l.requests), string(data), wire.ModePersistent))
	}
}

func BenchmarkRecovery(b *testing.B) {
	const batchZnodes, snapshotBatches = 1000, 900
	o := at(b.TempDir())
	o.RetainBytes = 32 * wal.SegmentBytesDefault
	l, m := newLeader(b), open(b, o)
	l.openSession()
	for made := 1; made <= *znodeCount/batchZnodes; made++ {
		l.seal(func() { bigWrites(l, batchZnodes, 100) })
		must(b, m.Append(l.batches, l.state.Zxid()))
		l.batches = nil
		if made%snapshotBatches == 0 || made == *znodeCount/batchZnodes {
			must(b, m.Sync())
			delta, marks := Capture(l.state, o.DataDir)
			must(b, m.CommitSnapshot(delta, marks))
			delta.Close()
			m.purge()
		}
	}
	stream := m.stream()
	must(b, m.Close())
	perZnode := func(name string, run func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				run()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N**znodeCount), "ns/znode")
		})
	}
	perZnode("open", func() {
		s, _, err := Open(o)
		must(b, err)
		must(b, s.Close())
	})
	m = open(b, at(b.TempDir()))
	perZnode("install", func() {
		_, err := m.Install(bytes.NewReader(stream), acceptAny)
		must(b, err)
	})
}
