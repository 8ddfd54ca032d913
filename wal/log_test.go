package wal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	tidwall "github.com/tidwall/wal"

	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
)

const (
	testID ID = 0x1122334455667788
	// Four of the entries that history makes fill a segment.
	testSegmentBytes = 300
)

var must = disktest.Must

// history gives count batches of two zxids each that follow prev, in one epoch.
func history(prev batch.Zxid, epoch uint32, count int) []batch.Batch {
	var batches []batch.Batch
	for range count {
		first := max(prev+1, batch.NewZxid(epoch, 0))
		payload := fmt.Appendf(nil, "payload%09x", uint64(first))
		batches = append(batches, new(batch.Sealer).Seal(batch.Contents{Prev: prev, First: first, Count: 2, Payload: payload}))
		prev = first + 1
	}
	return batches
}

func create(t testing.TB, dir disk.Dir, segmentBytes int64) *Log {
	t.Helper()
	survey, err := Create(dir, testID, 0)
	must(t, err)
	l, err := Open(dir, survey, Options{SegmentBytes: segmentBytes})
	must(t, err)
	return l
}

// appendEach syncs after every batch.
func appendEach(t testing.TB, l *Log, batches []batch.Batch) {
	t.Helper()
	for _, b := range batches {
		must(t, l.Append([]batch.Batch{b}, b.Prev()))
		must(t, l.Sync())
	}
}

func scan(dir string) (survey *Survey, batches []batch.Batch, err error) {
	survey, err = Scan(disk.Dir{Path: dir}, func(e Entry) error {
		batches = append(batches, bytes.Clone(e.Batch))
		return nil
	})
	return survey, batches, err
}

func reopen(t testing.TB, dir string) (*Log, []batch.Batch) {
	t.Helper()
	survey, batches, err := scan(dir)
	must(t, err)
	l, err := Open(disk.Dir{Path: dir}, survey, Options{SegmentBytes: testSegmentBytes})
	must(t, err)
	return l, batches
}

func wantBatches(t testing.TB, got, want []batch.Batch) {
	t.Helper()
	if len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		t.Fatalf("the batches end at %v, want %v", ends(got), ends(want))
	}
}

func ends(batches []batch.Batch) (zxids []batch.Zxid) {
	for _, b := range batches {
		zxids = append(zxids, b.Last())
	}
	return zxids
}

func readAll(t testing.TB, l *Log, after batch.Zxid) (all []batch.Batch) {
	t.Helper()
	for {
		batches, err := l.ReadAfter(after)
		must(t, err)
		if len(batches) == 0 {
			return all
		}
		all, after = append(all, batches...), batches[len(batches)-1].Last()
	}
}

func TestLogAgreesWithAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	l := create(t, disk.Dir{Path: dir}, testSegmentBytes)
	var want []batch.Batch
	var base batch.Zxid
	boundary := func(n int) batch.Zxid { return append([]batch.Zxid{base}, ends(want)...)[n] }
	for epoch := range uint32(200) {
		at := random.IntN(len(want) + 1)
		switch random.IntN(6) {
		case 0:
			must(t, l.TruncateAfter(boundary(at)))
			want = want[:at]
		case 1:
			keepAfter := boundary(at)
			var err error
			if base, err = l.Purge(keepAfter, random.Int64N(2)*testSegmentBytes); err != nil || base > keepAfter {
				t.Fatalf("purging through %v left the log beginning after %v (%v)", keepAfter, base, err)
			}
			want = slices.DeleteFunc(want, func(b batch.Batch) bool { return b.Last() <= base })
		case 2:
			must(t, l.Close())
			var found []batch.Batch
			l, found = reopen(t, dir)
			wantBatches(t, found, want)
		default:
			more := history(boundary(len(want)), epoch, random.IntN(10))
			must(t, l.Append(more, 0))
			must(t, l.Sync())
			want = append(want, more...)
		}
		at = random.IntN(len(want) + 1)
		wantBatches(t, readAll(t, l, boundary(at)), want[at:])
		if got := l.Synced(); got != boundary(len(want)) {
			t.Fatalf("synced through %v, want %v", got, boundary(len(want)))
		}
	}
	must(t, l.Close())
}

// The reader and the log's own account of its segments rest on this layout.
func TestLibraryKeepsItsFileLayout(t *testing.T) {
	dir := t.TempDir()
	library, err := tidwall.Open(dir, &tidwall.Options{SegmentSize: 204, NoSync: true})
	must(t, err)
	long := string(make([]byte, 200))
	for i, entry := range []string{"a", long, "bc"} {
		must(t, library.Write(uint64(i+1), []byte(entry)))
	}
	must(t, library.Close())
	want := map[string]string{"./": "", segmentName(1): "\x01a\xc8\x01" + long, "00000000000000000003": "\x02bc"}
	if got := disktest.Contents(t, dir); !reflect.DeepEqual(got, want) {
		t.Fatalf("the library wrote %q", got)
	}
	if framedBytes(127) != 128 || framedBytes(128) != 130 {
		t.Fatal("framedBytes is wrong where the length needs a second byte")
	}
}

func randomBatches(count, payloadBytes int) []batch.Batch {
	payload := make([]byte, payloadBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	batches := make([]batch.Batch, count)
	var sealer batch.Sealer
	for i := range batches {
		batches[i] = sealer.Seal(batch.Contents{Prev: batch.Zxid(i), First: batch.Zxid(i + 1), Count: 1, Payload: payload})
	}
	return batches
}

func TestAppendingDoesNotRegrowBuffers(t *testing.T) {
	const segmentBytes = 1 << 20
	dir := t.TempDir()
	l := create(t, disk.Dir{Path: dir}, segmentBytes)
	batches := randomBatches(256, segmentBytes/32)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := range batches {
		must(t, l.Append(batches[i:i+1], 0))
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > segmentBytes/2 {
		t.Errorf("logging %d bytes allocated %d", l.Bytes(), allocated)
	}
	must(t, l.Close())
	_, found, err := scan(dir)
	must(t, err)
	wantBatches(t, found, batches)
}

func TestLibraryIsReopenedNowAndThen(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	l.rotations = rotationsPerReopen - 1
	first, batches := l.library.Log, history(0, 1, 10)
	appendEach(t, l, batches)
	if l.library.Log == first {
		t.Error("the library was not reopened")
	}
	wantBatches(t, readAll(t, l, 0), batches)
}

func TestBatchLargerThanASegment(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	batches := randomBatches(3, 100*testSegmentBytes)
	must(t, l.Append(batches, 0))
	must(t, l.Sync())
	wantBatches(t, readAll(t, l, 0), batches)
}

func TestOneSyncCoversAGroup(t *testing.T) {
	var steps []string
	l := create(t, disk.Dir{Path: t.TempDir(), Before: func(operation, _ string) error {
		steps = append(steps, operation)
		return nil
	}}, 0)
	defer l.Close()
	steps = nil
	batches := history(0, 1, 100)
	must(t, l.Append(batches, 0))
	wantBatches(t, readAll(t, l, 0), nil) // nothing is durable yet
	must(t, l.Sync())
	must(t, l.Sync())
	if !slices.Equal(steps, []string{"append", "sync"}) {
		t.Errorf("the steps were %q", steps)
	}
	wantBatches(t, readAll(t, l, 0), batches)
}

func TestPurgeLeavesWhatIsAskedFor(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	batches := history(0, 1, 18)
	appendEach(t, l, batches)
	for _, step := range []struct {
		keepAfter, base int
		retainBytes     int64
	}{{14, 3, 500}, {14, 7, 1}, {14, 11, 0}, {15, 15, 0}, {17, 15, 0}} {
		base, err := l.Purge(batches[step.keepAfter].Last(), step.retainBytes)
		if want := batches[step.base].Last(); base != want || err != nil {
			t.Fatalf("%+v: the log begins after %v (%v), want %v", step, base, err, want)
		}
	}
	if _, err := l.ReadAfter(batches[14].Last()); !errors.Is(err, ErrPurged) {
		t.Errorf("reading what was purged gave %v", err)
	}
	l.purging.Wait()
	if files := disktest.Glob(t, l.dir.Path, "0*"); len(files) != 1 {
		t.Errorf("the segments left are %q", files)
	}
}

func TestReadsRunBesideTheWriter(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	batches := history(0, 1, 200)
	var readers sync.WaitGroup
	defer readers.Wait()
	for i, b := range batches {
		appendEach(t, l, batches[i:i+1])
		from := max(i-i%7-2, 0)
		readers.Go(func() {
			got, err := l.ReadAfter(batches[from].Prev())
			if !errors.Is(err, ErrPurged) && (err != nil || len(got) == 0 || !reflect.DeepEqual(got, batches[from:][:len(got)])) {
				t.Errorf("reading from batch %d gave %v (%v)", from, ends(got), err)
			}
		})
		_, err := l.Purge(b.Last(), 1)
		must(t, err)
	}
}

// ZOOKEEPER-1156, 1489.
func TestHazardAppendAfterTruncationLandsAtTheCut(t *testing.T) {
	old := history(0, 1, 10)
	for keep := range old {
		dir := t.TempDir()
		l := create(t, disk.Dir{Path: dir}, testSegmentBytes)
		must(t, l.Append(old, 0))
		must(t, l.TruncateAfter(old[keep].Prev()))
		fresh := history(old[keep].Prev(), 2, 3)
		must(t, l.Append(fresh, 0))
		must(t, l.Close())
		_, found, err := scan(dir)
		must(t, err)
		wantBatches(t, found, slices.Concat(old[:keep], fresh))
	}
}

// ZOOKEEPER-1154.
func TestHazardZxidWithinTheLogsRangeButNotHeld(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	first := history(0, 1, 2)
	appendEach(t, l, append(first, history(first[1].Last(), 3, 2)...))
	for _, z := range []batch.Zxid{first[1].First(), batch.NewZxid(2, 5)} {
		if _, err := l.ReadAfter(z); !errors.Is(err, ErrNotHeld) {
			t.Errorf("reading after %v gave %v", z, err)
		}
	}
	if err := l.TruncateAfter(first[1].First()); !errors.Is(err, ErrNotHeld) {
		t.Errorf("cutting inside a batch gave %v", err)
	}
}

// ZOOKEEPER-2418, 4925.
func TestHazardLogRefusesAGap(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	batches := history(0, 1, 3)
	if err := l.Append([]batch.Batch{batches[0], batches[2]}, 0); err == nil {
		t.Error("the log took a batch without its predecessor")
	}
}

// ZOOKEEPER-2247.
func TestHazardFailedStepIsNeverRetried(t *testing.T) {
	batches := history(0, 1, 6)
	for _, failing := range []string{"append", "sync", "sync directory", "rename"} {
		armed := false
		dir := disk.Dir{Path: t.TempDir(), Before: func(operation, _ string) error {
			if armed && operation == failing {
				armed = false
				return syscall.EIO
			}
			return nil
		}}
		l := create(t, dir, testSegmentBytes)
		appendEach(t, l, batches[:1])
		armed = true
		_ = l.Append(batches[1:], 0)
		_ = l.Sync()
		_, purgeErr := l.Purge(0, 0)
		for _, err := range []error{purgeErr, l.Append(nil, 0), l.Sync(), l.TruncateAfter(0), l.Restart(2, 0), l.Close()} {
			if !errors.Is(err, syscall.EIO) {
				t.Errorf("after a failed %s, a call gave %v", failing, err)
			}
		}
	}
}

// ZOOKEEPER-4882. The kernel itself cuts the write short, as on a full disk.
func TestHazardRestartAfterAFailedWriteGoesByTheDisk(t *testing.T) {
	dir := t.TempDir()
	l := create(t, disk.Dir{Path: dir}, 0)
	// The limit holds for every file of the process, so it is set well above the test's own log.
	const limitBytes = 4 << 20
	batches := randomBatches(3, limitBytes/2+1)
	appendEach(t, l, batches[:1])

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limitBytes, Max: limit.Max}))
	failed := l.Append(batches[1:2], 0)
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	if retried := l.Append(batches[1:2], 0); !errors.Is(failed, syscall.EFBIG) || retried == nil || l.Close() == nil {
		t.Fatalf("the write gave %v, and its retry %v", failed, retried)
	}

	l, found := reopen(t, dir)
	defer l.Close()
	wantBatches(t, found, batches[:1])
	appendEach(t, l, batches[1:])
	wantBatches(t, readAll(t, l, 0), batches)
}

func TestDamageFoundWhileReadingFailsTheLog(t *testing.T) {
	for name, harm := range map[string]func(path string){
		"flipped": func(path string) { disktest.Flip(t, path, -1) },
		"emptied": func(path string) { must(t, os.Truncate(path, 0)) },
		"removed": func(path string) { must(t, os.Remove(path)) },
	} {
		l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
		appendEach(t, l, history(0, 1, 6))
		harm(l.dir.Join(segmentName(1)))
		if _, err := l.ReadAfter(0); err == nil || !errors.Is(l.Sync(), err) || l.Close() == nil {
			t.Errorf("%s: reading gave %v, and the log went on", name, err)
		}
	}
}

func BenchmarkAppendAndSync(b *testing.B) {
	for _, payloadBytes := range []int{128, 16 << 10, 256 << 10, 1 << 20} {
		b.Run(fmt.Sprint(payloadBytes), func(b *testing.B) {
			l := create(b, disk.Dir{Path: b.TempDir()}, 0)
			defer l.Close()
			batches := randomBatches(min(1024, 16<<20/payloadBytes), payloadBytes)
			b.SetBytes(int64(payloadBytes))
			b.ReportAllocs()
			for i := 0; b.Loop(); i = (i + 1) % len(batches) {
				l.last.zxid = batches[i].Prev() // the same batches go round, so sealing is not timed
				appendEach(b, l, batches[i:i+1])
				if i == 0 {
					_, err := l.Purge(^batch.Zxid(0), 32<<20)
					must(b, err)
				}
			}
		})
	}
}

func BenchmarkScan(b *testing.B) {
	dir := disk.Dir{Path: b.TempDir()}
	l := create(b, dir, 0)
	must(b, l.Append(randomBatches(1024, 64<<10), 0))
	b.SetBytes(l.Bytes())
	must(b, l.Close())
	for b.Loop() {
		_, err := Scan(dir, func(Entry) error { return nil })
		must(b, err)
	}
}
