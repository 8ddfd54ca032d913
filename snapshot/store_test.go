package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
)

var must = disktest.Must

// contents is a whole snapshot, as a Visitor sees it.
type contents struct {
	marks   Marks
	records map[string]string
	batches []batch.Batch
}

func (c *contents) Add(key, value []byte) error {
	c.records[string(key)] = string(value)
	return nil
}

func (c *contents) Repair(b batch.Batch) error {
	c.batches = append(c.batches, bytes.Clone(b))
	return nil
}

func read(source Source) (contents, error) {
	c := contents{marks: source.Marks(), records: map[string]string{}}
	return c, source.Visit(&c)
}

func stored(t testing.TB, s *Store) contents {
	t.Helper()
	view, err := s.View()
	must(t, err)
	defer view.Close()
	c, err := read(view)
	must(t, err)
	return c
}

func wantContents(t testing.TB, got, want contents) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v with %d records and %d batches, want %+v with %d and %d",
			got.marks, len(got.records), len(got.batches), want.marks, len(want.records), len(want.batches))
	}
}

func empty() contents { return contents{records: map[string]string{}} }

// next gives a delta of random changes, and what the snapshot is after it.
func (c contents) next(random *rand.Rand, changes int) (*Delta, contents) {
	d, after := newMemoryDelta(), contents{records: maps.Clone(c.records)}
	for range changes {
		key := fmt.Sprintf("/node/%d", random.IntN(3*changes))
		if random.IntN(4) == 0 {
			d.Emit([]byte(key), nil)
			delete(after.records, key)
			continue
		}
		value := strings.Repeat(fmt.Sprint(random.Uint64()), random.IntN(4))
		d.Emit([]byte(key), append([]byte{}, value...))
		after.records[key] = value
	}
	start := c.marks.End + batch.Zxid(random.IntN(3))
	after.marks = Marks{Start: start, End: start, Membership: []byte("members"), Nodes: uint64(len(after.records)), Digest: random.Uint64()}
	for range random.IntN(4) {
		b := new(batch.Sealer).Seal(batch.Contents{Prev: after.marks.End, First: after.marks.End + 1, Count: 1, Payload: []byte("payload")})
		after.batches, after.marks.End = append(after.batches, b), b.Last()
	}
	d.Batches = yieldBatches(after.batches...)
	return d, after
}

// newMemoryDelta returns a Delta for tests that never call HasCapacity, so that it never spills.
func newMemoryDelta() *Delta { return NewDelta("", nil) }

func yieldBatches(batches ...batch.Batch) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for _, b := range batches {
			if !yield(b, nil) {
				return
			}
		}
	}
}

// uncheckedSource is a snapshot of no records and one batch, whatever its marks say.
type uncheckedSource struct {
	marks Marks
	batch batch.Batch
}

func (s uncheckedSource) Marks() Marks          { return s.marks }
func (s uncheckedSource) Visit(v Visitor) error { return v.Repair(s.batch) }

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(3, 4)) }

// inMemory is where a store goes on a vfs.MemFS, which has that directory already.
var inMemory = disk.Dir{Path: "/"}

func create(t testing.TB, dir disk.Dir, o Options) *Store {
	t.Helper()
	must(t, Create(dir, 1, newMemoryDelta(), Marks{}, o))
	s, err := Open(dir, o)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func streamOf(t testing.TB, d *Delta, m Marks, codec Codec) []byte {
	var stream bytes.Buffer
	must(t, WriteStream(&stream, codec, d.Source(m)))
	return stream.Bytes()
}

func install(s *Store, stream []byte) error {
	r, err := NewReader(bytes.NewReader(stream))
	if err != nil {
		return err
	}
	defer r.Close()
	staged, err := s.Stage(r, 2)
	if err != nil {
		return err
	}
	return s.Install(staged)
}

func TestStoreAgreesWithAMap(t *testing.T) {
	random, o := newRandom(), Options{files: vfs.NewMem()}
	s, want := create(t, inMemory, o), empty()
	for round := range 60 {
		wantContents(t, stored(t, s), want)
		var d *Delta
		switch round % 20 {
		case 7:
			must(t, s.Close())
			var err error
			s, err = Open(inMemory, o)
			must(t, err)
		case 15:
			d, want = empty().next(random, 100)
			must(t, install(s, streamOf(t, d, want.marks, S2)))
		default:
			d, want = want.next(random, random.IntN(300))
			must(t, s.Commit(d, want.marks))
		}
	}
	if !reflect.DeepEqual(s.Marks(), want.marks) || s.Log() != 2 {
		t.Errorf("the store says %+v, of log %d", s.Marks(), s.Log())
	}
	must(t, s.Close())
}

// ZOOKEEPER-3104.
func TestHazardFuzzySnapshotWithoutItsBatchesIsRefused(t *testing.T) {
	s := create(t, inMemory, Options{files: vfs.NewMem()})
	short := newMemoryDelta()
	b := new(batch.Sealer).Seal(batch.Contents{Prev: 1, First: 2, Count: 1})
	short.Batches = yieldBatches(b)
	for _, m := range []Marks{{Start: 1, End: 3}, {Start: 0, End: 2}, {Start: 1, End: 1}} {
		if s.Commit(short, m) == nil {
			t.Errorf("one batch passed for the span %v to %v", m.Start, m.End)
		}
	}
	var stream bytes.Buffer
	must(t, WriteStream(&stream, S2, uncheckedSource{Marks{Start: 1, End: 3}, b}))
	if install(s, stream.Bytes()) == nil {
		t.Error("a stream that stops short of its end was installed")
	}
	wantContents(t, stored(t, s), empty())
}

func TestCommitRefusesReservedKeysAndOlderSnapshots(t *testing.T) {
	s := create(t, inMemory, Options{files: vfs.NewMem()})
	must(t, s.Commit(newMemoryDelta(), Marks{Start: 5, End: 5}))
	if s.Commit(newMemoryDelta(), Marks{Start: 4, End: 4}) == nil {
		t.Error("an older snapshot was taken")
	}
	for _, key := range []string{"", string(headKey), "\xffa"} {
		d := newMemoryDelta()
		d.Emit([]byte(key), []byte("value"))
		if s.Commit(d, Marks{Start: 5, End: 5}) == nil {
			t.Errorf("the key %q was taken", key)
		}
	}
}

func TestViewOutlivesAnInstallAndTheStore(t *testing.T) {
	random, s := newRandom(), create(t, inMemory, Options{files: vfs.NewMem()})
	d, old := empty().next(random, 500)
	must(t, s.Commit(d, old.marks))
	view, err := s.View()
	must(t, err)
	d, fresh := empty().next(random, 50)
	must(t, install(s, streamOf(t, d, fresh.marks, S2)))
	must(t, s.Close())
	got, err := read(view)
	must(t, errors.Join(err, view.Close()))
	wantContents(t, got, old)
}

// ZOOKEEPER-2872. The power fails before each write that a commit, an install or
// a compaction makes, and the disk keeps none, or half, of what was not synced.
func TestHazardPowerCutLeavesTheOldSnapshotOrTheNew(t *testing.T) {
	type cut struct {
		files   vfs.FS
		allowed []contents
	}
	var (
		memory  = vfs.NewCrashableMem()
		mutex   sync.Mutex
		allowed []contents
		cuts    []cut
	)
	cutPower := func(change ...contents) {
		mutex.Lock()
		defer mutex.Unlock()
		if change != nil {
			allowed = change
		}
		if allowed != nil {
			config := vfs.CrashCloneCfg{UnsyncedDataPercent: len(cuts) % 2 * 50, RNG: rand.New(rand.NewPCG(0, uint64(len(cuts))))}
			cuts = append(cuts, cut{memory.CrashClone(config), allowed})
		}
	}
	s := create(t, inMemory, Options{files: errorfs.Wrap(lockedLinkFS{memory, &mutex}, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cutPower()
		}
		return nil
	}))})
	random, old := newRandom(), empty()
	for round := range 8 {
		d, fresh := old.next(random, 50)
		if round == 6 {
			d, fresh = empty().next(random, 50)
			cutPower(old, fresh)
			must(t, install(s, streamOf(t, d, fresh.marks, S2)))
		} else {
			cutPower(old, fresh)
			must(t, s.Commit(d, fresh.marks))
		}
		cutPower(fresh)
		cutPower(fresh)
		old = fresh
	}
	must(t, s.Close())

	for i, cut := range cuts {
		after, err := Open(inMemory, Options{files: cut.files, ReadOnly: true})
		must(t, err)
		got := stored(t, after)
		if !slices.ContainsFunc(cut.allowed, func(c contents) bool { return reflect.DeepEqual(c, got) }) {
			t.Errorf("cut %d of %d left %+v", i, len(cuts), got.marks)
		}
		must(t, after.Close())
	}
}

// fullDisk refuses to create, write or sync files once its room, counted in such calls, is gone.
func fullDisk(files vfs.FS, room *atomic.Int64) vfs.FS {
	needRoom := []errorfs.OpKind{errorfs.OpCreate, errorfs.OpLink, errorfs.OpMkdirAll, errorfs.OpFileWrite, errorfs.OpFileSync, errorfs.OpFileSyncData}
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if slices.Contains(needRoom, op.Kind) && room.Add(-1) < 0 {
			return syscall.ENOSPC
		}
		return nil
	}))
}

// fakeProcess replaces the end of the process with blocking the goroutine that asks for it.
type fakeProcess struct {
	fault  *disk.Fault
	exited chan struct{}
}

func newFakeProcess() *fakeProcess {
	return &fakeProcess{fault: disk.NewFault(), exited: make(chan struct{})}
}

func (p *fakeProcess) getOptions(files vfs.FS) Options {
	reportExit := sync.OnceFunc(func() { close(p.exited) })
	return Options{Fault: p.fault, files: files, exit: func() {
		reportExit()
		select {}
	}}
}

// run returns the error of call, or the one with which the process has ended.
func (p *fakeProcess) run(call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-p.exited:
		return p.fault.Err()
	}
}

func TestStore_FatalErrorEndsTheProcess(t *testing.T) {
	const childVariable = "ZABD_TEST_FAIL_MANIFEST"
	if os.Getenv(childVariable) != "" {
		var isFull atomic.Bool
		s := create(t, inMemory, Options{files: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isFull.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(op.Path, "MANIFEST") {
				return syscall.ENOSPC
			}
			return nil
		}))})
		isFull.Store(true)
		t.Log("Commit returned", s.Commit(newMemoryDelta(), Marks{}))
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), childVariable+"=1")
	output, err := child.CombinedOutput()
	if child.ProcessState.ExitCode() != 1 || !bytes.Contains(output, []byte(syscall.ENOSPC.Error())) {
		t.Errorf("the process ended with %v, expected status 1 and the cause; output:\n%s", err, output)
	}
}

func TestFullDiskGivesAnErrorAtEachWrite(t *testing.T) {
	d, want := empty().next(newRandom(), 100)
	stream := streamOf(t, d, want.marks, S2)
	for name, change := range map[string]func(*Store) error{
		"commit":  func(s *Store) error { return s.Commit(d, want.marks) },
		"install": func(s *Store) error { return install(s, stream) },
	} {
		for calls := int64(0); ; calls++ {
			var room atomic.Int64
			room.Store(1000)
			memory := vfs.NewCrashableMem()
			must(t, Create(inMemory, 1, newMemoryDelta(), Marks{}, Options{files: memory}))
			process := newFakeProcess()
			s, err := Open(inMemory, process.getOptions(fullDisk(memory, &room)))
			must(t, err)
			room.Store(calls)
			err = process.run(func() error { return change(s) })
			if err == nil && calls > 0 {
				_ = process.run(s.Close) // The disk is still full.
				break
			}
			if err == nil || disk.IsDamage(err) || !strings.Contains(err.Error(), syscall.ENOSPC.Error()) {
				t.Fatalf("%s with room for %d calls gave %v", name, calls, err)
			}
			room.Store(1000)
			if s.Commit(d, want.marks) == nil {
				t.Fatalf("%s with room for %d calls: the store went on after failing", name, calls)
			}
			_ = process.run(s.Close) // it must return
			s, err = Open(inMemory, Options{files: memory.CrashClone(vfs.CrashCloneCfg{})})
			must(t, err)
			must(t, errors.Join(install(s, stream), s.Close()))
		}
	}
}

func TestFullDiskDuringACompactionFailsTheStore(t *testing.T) {
	var room atomic.Int64
	room.Store(1000)
	process, memory, random, c := newFakeProcess(), vfs.NewMem(), newRandom(), empty()
	fault := process.fault
	must(t, Create(inMemory, 1, newMemoryDelta(), Marks{}, Options{files: memory}))
	s, err := Open(inMemory, process.getOptions(fullDisk(memory, &room)))
	must(t, err)
	defer process.run(s.Close) //nolint:errcheck // The disk is full.
	for range 2 {
		var d *Delta
		d, c = c.next(random, 100)
		must(t, s.Commit(d, c.marks))
	}
	room.Store(0)
	_ = process.run(func() error { return s.engine.db.Compact(context.Background(), allKeys.Start, allKeys.End, false) })
	<-fault.Failed()
	if disk.IsDamage(fault.Err()) {
		t.Errorf("a full disk was taken for damage: %v", fault.Err())
	}
}

func TestOpeningOnAFullDiskIsNotDamage(t *testing.T) {
	for calls := int64(0); ; calls++ {
		memory := vfs.NewMem()
		must(t, Create(inMemory, 1, newMemoryDelta(), Marks{}, Options{files: memory}))
		var room atomic.Int64
		room.Store(calls)
		process := newFakeProcess()
		err := process.run(func() error {
			s, err := Open(inMemory, process.getOptions(fullDisk(memory, &room)))
			if err == nil {
				_ = s.Close() // The disk may be full by now.
			}
			return err
		})
		if err == nil {
			return
		}
		if disk.IsDamage(err) {
			t.Fatalf("with room for %d calls: %v", calls, err)
		}
	}
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestDamageFoundWhileStreamingFailsTheStore(t *testing.T) {
	dir, fault := disk.Dir{Path: t.TempDir()}, disk.NewFault()
	d, c := empty().next(newRandom(), 5000)
	must(t, Create(dir, 1, d, c.marks, Options{}))
	s, err := Open(dir, Options{Fault: fault})
	must(t, err)
	defer s.Close()
	view, err := s.View()
	must(t, err)
	defer view.Close()
	if err := WriteStream(brokenWriter{}, S2, view); !errors.Is(err, io.ErrClosedPipe) || fault.Err() != nil {
		t.Fatalf("a broken receiver gave %v, and the store %v", err, fault.Err())
	}
	largest := slices.MaxFunc(disktest.Glob(t, dir.Path, "*.sst"), func(a, b string) int { return size(t, a) - size(t, b) })
	disktest.Flip(t, largest, size(t, largest)/2)
	err = WriteStream(io.Discard, S2, view)
	if damage, ok := errors.AsType[*disk.DamageError](fault.Err()); err == nil || !ok || damage.File != largest {
		t.Fatalf("streaming gave %v, and the store %v", err, fault.Err())
	}
}

func size(t *testing.T, path string) int {
	info, err := os.Stat(path)
	must(t, err)
	return int(info.Size())
}

func TestUnlockedReaderRunsBesideTheOwnerAndWritesNothing(t *testing.T) {
	dir := disk.Dir{Path: t.TempDir()}
	d, want := empty().next(newRandom(), 50)
	must(t, create(t, dir, Options{}).Commit(d, want.marks))
	before := disktest.Contents(t, dir.Path)
	s, err := Open(dir, Options{Unlocked: true})
	must(t, err)
	wantContents(t, stored(t, s), want)
	must(t, s.Close())
	for name, data := range disktest.Contents(t, dir.Path) {
		if old, found := before[name]; !found || old != data {
			t.Errorf("%s was written", name)
		}
	}
}

func TestUnlockedStore_IgnoresConcurrentCommitsAndCompactions(t *testing.T) {
	dir, random, c := disk.Dir{Path: t.TempDir()}, newRandom(), empty()
	owner := create(t, dir, Options{})
	var history sync.Map // by digest
	history.Store(c.marks.Digest, c)
	ownerErr := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 40 && err == nil; i++ {
			var d *Delta
			d, c = c.next(random, 200)
			history.Store(c.marks.Digest, c)
			err = errors.Join(owner.Commit(d, c.marks), owner.engine.db.Compact(t.Context(), allKeys.Start, allKeys.End, false))
		}
		ownerErr <- err
	}()
	var readers []*Store
	for len(ownerErr) == 0 {
		s, err := Open(dir, Options{Unlocked: true})
		if err != nil {
			t.Error(err)
			break
		}
		if len(readers) < 5 {
			readers = append(readers, s) // Read once their tables have been deleted.
		} else {
			must(t, s.Close())
		}
	}
	must(t, <-ownerErr)
	for _, s := range readers {
		expected, _ := history.Load(s.Marks().Digest)
		wantContents(t, stored(t, s), expected.(contents))
		must(t, s.Close())
	}
}

func TestCompactIfSparse_FreesDeletedRecords(t *testing.T) {
	const valueBytes, recordCount = 1 << 20, StoreSlackBytes>>20 + 8
	s, value, random := create(t, disk.Dir{Path: t.TempDir()}, Options{}), make([]byte, valueBytes), rand.NewChaCha8([32]byte{})
	created, deleted := newMemoryDelta(), newMemoryDelta()
	for i := range recordCount {
		_, _ = random.Read(value)
		key := fmt.Appendf(nil, "/%d", i)
		if created.Emit(key, value); i > 0 {
			deleted.Emit(key, nil)
		}
	}
	must(t, errors.Join(s.Commit(created, Marks{}), s.Commit(deleted, Marks{})))
	if must(t, s.CompactIfSparse(t.Context(), recordCount*valueBytes/2)); s.Bytes() < recordCount*valueBytes {
		t.Fatalf("a store that is half live shrank to %d bytes", s.Bytes())
	}
	must(t, s.CompactIfSparse(t.Context(), valueBytes))
	s.engine.db.TestOnlyWaitForCleaning()
	if liveCount := len(stored(t, s).records); s.Bytes() > 2*valueBytes || liveCount != 1 {
		t.Errorf("the store has %d bytes and %d records, expected one record of %d", s.Bytes(), liveCount, valueBytes)
	}
}

// lockedLinkFS keeps Link apart from CrashClone. MemFS.Link takes its read lock
// twice, and deadlocks if a CrashClone asks for the write lock in between.
type lockedLinkFS struct {
	vfs.FS
	cloneMutex *sync.Mutex
}

func (fs lockedLinkFS) Link(oldName, newName string) error {
	fs.cloneMutex.Lock()
	defer fs.cloneMutex.Unlock()
	return fs.FS.Link(oldName, newName)
}
