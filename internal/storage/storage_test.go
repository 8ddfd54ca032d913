package storage

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"zabd/fsm"
	"zabd/snapshot"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
	"zabd/zab"
)

func TestNewMemberIsEmpty(t *testing.T) {
	o := Options{DataDir: filepath.Join(t.TempDir(), "not", "there"), Member: 4}
	for range 2 {
		m := open(t, o)
		if want := (zab.Promise{Member: 4}); m.found.Stored.Promise != want || history(nil).check(t, m.found) != 0 {
			t.Fatalf("found %+v", m.found.Stored)
		}
		must(t, m.Close())
	}
}

func TestRestartsSnapshotsAndPurgesAgreeWithPlainReplay(t *testing.T) {
	h, o := randomHistory(t, 1, 96), at(t.TempDir())
	m := open(t, o)
	for done := 0; done < len(h); done += 12 {
		m.write(h[done : done+3])
		m.snapshot(h[:done+7])
		base := m.purge()
		m.write(h[done+7 : done+12])
		must(t, m.Close())

		m = open(t, o)
		wantEqual(t, "the end", h.check(t, m.found), h.end(done+12))
		wantEqual(t, "the commit point", m.found.Stored.Committed, h.end(done+11))
		wantEqual(t, "the base", m.found.Stored.Base, base)
		wantEqual(t, "the log since the snapshot", m.found.BytesSinceSnapshot, int64(len(slices.Concat(h[done+7:done+12]...))))
		history(m.found.Stored.Tail).replay(t, m.state)
	}
	if _, err := m.ReadAfter(h.end(80)); !errors.Is(err, ErrPurged) {
		t.Errorf("reading from long ago gave %v", err)
	}
	if data, log := m.Sizes(); data == 0 || log == 0 || log > 4*o.segmentBytes() {
		t.Errorf("the store takes %d bytes and the log %d", data, log)
	}
}

func TestDirectoriesAreLocked(t *testing.T) {
	o, other := at(t.TempDir()), Options{DataDir: t.TempDir(), LogDir: t.TempDir()}
	m := open(t, o)
	for _, second := range []Options{o, {DataDir: o.DataDir, LogDir: other.LogDir}, {DataDir: other.DataDir, LogDir: o.LogDir}} {
		if _, _, err := Open(second); !errors.Is(err, disk.ErrLocked) {
			t.Errorf("a second server on %s and %s got %v", second.DataDir, second.LogDir, err)
		}
	}
	if _, err := Inspect(o); !errors.Is(err, disk.ErrLocked) {
		t.Errorf("inspecting a running member gave %v", err)
	}
	must(t, m.Close())
	open(t, o)
	open(t, other)
}

func TestOneDirectoryUnderTwoNames(t *testing.T) {
	root := t.TempDir()
	must(t, os.Symlink(t.TempDir(), filepath.Join(root, "data")))
	must(t, os.Symlink("data", filepath.Join(root, "logs")))
	open(t, at(root))
}

// ZOOKEEPER-2845, and ZooKeeperServer.loadData.
func TestHazardUncommittedTailIsHeldButNotApplied(t *testing.T) {
	h, o := randomHistory(t, 2, 12), at(t.TempDir())
	m := open(t, o)
	must(t, m.Append(h, h.end(5)))
	must(t, m.Close())

	m = open(t, o)
	wantEqual(t, "the end", h.check(t, m.found), h.end(12))
	wantEqual(t, "the commit point", m.found.Stored.Committed, h.end(5))
	must(t, m.TruncateAfter(h.end(5)))
	must(t, m.Close())
	wantEqual(t, "the end after TRUNC", h.check(t, open(t, o).found), h.end(5))
}

// ZOOKEEPER-3911, 4646: nothing may rest on entries that are only written.
func TestHazardSnapshotNeverRunsAheadOfTheDurableLog(t *testing.T) {
	h, m := randomHistory(t, 3, 3), open(t, at(t.TempDir()))
	must(t, m.Append(h, h.end(3)))
	if m.CommitSnapshot(Capture(h.replay(t, m.state), t.TempDir())) == nil || m.Err() == nil {
		t.Error("the snapshot was stored before the log was synced")
	}
}

// LearnerHandler.queueCommittedProposals.
func TestHazardTruncationNeverReachesIntoTheSnapshot(t *testing.T) {
	h, m := randomHistory(t, 4, 8), open(t, at(t.TempDir()))
	m.snapshot(h)
	if m.TruncateAfter(h.end(7)) == nil {
		t.Error("a committed batch was cut off")
	}
}

// ZOOKEEPER-3231.
func TestHazardPurgeKeepsAllThatTheStoredSnapshotNeeds(t *testing.T) {
	h, o := randomHistory(t, 5, 40), at(t.TempDir())
	m := open(t, o)
	m.snapshot(h[:15])
	m.capture(h) // and never stored
	if base := m.purge(); base == 0 || base > h.end(15) {
		t.Fatalf("the log begins after %v, and the snapshot ends at %v", base, h.end(15))
	}
	must(t, m.Close())
	wantEqual(t, "the end", h.check(t, open(t, o).found), h.end(40))
}

// ZOOKEEPER-2418, 3642 and 1653.
func TestHazardInstallStartsAFreshLogAndNeedsNoNewPromise(t *testing.T) {
	h, o := randomHistory(t, 6, 30), at(t.TempDir())
	m := open(t, o)
	m.snapshot(randomHistory(t, 7, 10))
	behind := zab.Promise{Member: 1, AcceptedEpoch: 1, Standing: zab.Sound}
	must(t, m.SavePromise(behind))

	installed, err := m.Install(bytes.NewReader(streamThrough(t, h[:24])), acceptAny)
	must(t, err)
	if _, err := m.ReadAfter(0); !errors.Is(err, ErrPurged) {
		t.Errorf("reading across the gap gave %v", err)
	}
	must(t, m.Close())
	m = open(t, o)
	for _, r := range []Recovered{installed, m.found} {
		if h.check(t, r) != h.end(24) || r.Stored.Base != h.end(24) || r.Stored.Promise != behind {
			t.Fatalf("after the install: %+v", r.Stored)
		}
	}
	m.snapshot(h) // it must carry what the stream's batches changed
	must(t, m.Close())
	wantEqual(t, "the end", h.check(t, open(t, o).found), h.end(30))
}

func TestEmptyStoreStreamsAndInstalls(t *testing.T) {
	m := open(t, at(t.TempDir()))
	m.write(randomHistory(t, 8, 5))
	installed, err := m.Install(bytes.NewReader(m.stream()), acceptAny)
	must(t, err)
	wantEqual(t, "the end", history(nil).check(t, installed), 0)
}

// ZOOKEEPER-3642, 5094.
func TestHazardFailedTransferChangesNothing(t *testing.T) {
	h, root := randomHistory(t, 9, 20), t.TempDir()
	m := open(t, at(root))
	m.write(h[:5])
	stream := streamThrough(t, h)
	delta, marks := Capture(h.replay(t, fsm.New(fsm.Options{})), root)
	marks.Digest++
	var diverged bytes.Buffer
	must(t, snapshot.WriteStream(&diverged, snapshot.S2, delta.Source(marks)))

	before := disktest.Contents(t, root)
	refusal := errors.New("refused")
	if _, err := m.Install(bytes.NewReader(stream), func(snapshot.Marks) error { return refusal }); !errors.Is(err, ErrTransfer) || !errors.Is(err, refusal) {
		t.Errorf("a refused stream gave %v", err)
	}
	for _, bad := range [][]byte{nil, stream[:20], stream[:len(stream)-20], diverged.Bytes()} {
		if _, err := m.Install(bytes.NewReader(bad), acceptAny); !errors.Is(err, ErrTransfer) {
			t.Errorf("a bad stream of %d bytes gave %v", len(bad), err)
		}
	}
	for _, bad := range [][]byte{nil, stream[:20], stream[:len(stream)-20]} {
		if _, err := m.Spool(bytes.NewReader(bad), acceptAny); !errors.Is(err, ErrTransfer) {
			t.Errorf("spooling a bad stream of %d bytes gave %v", len(bad), err)
		}
	}
	receiver, pipe := io.Pipe()
	receiver.Close()
	if _, err := m.WriteSnapshot(pipe, snapshot.S2); !errors.Is(err, ErrTransfer) {
		t.Errorf("a receiver that left gave %v", err)
	}
	after := disktest.Contents(t, root)
	delete(before, "data/zabd-store/staging/")
	if !maps.Equal(before, after) {
		t.Errorf("the files went from %q to %q", slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
	m.write(h[5:])
}

// ZOOKEEPER-2247, 2307, 4269.
func TestHazardAnyFailedStepStopsEverything(t *testing.T) {
	h := randomHistory(t, 10, 12)
	stream := streamThrough(t, h)
	for name, act := range map[string]func(*member) error{
		"promise":  func(m *member) error { return m.SavePromise(sound) },
		"truncate": func(m *member) error { return m.TruncateAfter(h.end(5)) },
		"snapshot": func(m *member) error { return m.CommitSnapshot(m.capture(h[:6])) },
		"install": func(m *member) error {
			_, err := m.Install(bytes.NewReader(stream), acceptAny)
			return err
		},
	} {
		for step := 1; ; step++ {
			o, stepsLeft := at(t.TempDir()), -1
			o.before = func(string, string) error {
				if stepsLeft--; stepsLeft == 0 {
					return syscall.ENOSPC
				}
				return nil
			}
			m := open(t, o)
			m.write(h[:6])
			stepsLeft = step
			err := act(m)
			if stepsLeft > 0 {
				must(t, err)
				stepsLeft = -1
				break
			}
			<-m.Failed()
			for _, err := range []error{err, m.Append(nil, 0), m.Sync(), m.SavePromise(sound), m.Close()} {
				if !errors.Is(err, syscall.ENOSPC) || errors.Is(err, ErrTransfer) {
					t.Fatalf("%s failed at step %d, and a call gave %v", name, step, err)
				}
			}
			o.Standalone = true // it rejoins once there is room, with no repair
			if m = open(t, o); h.check(t, m.found) < h.end(5) {
				t.Fatalf("%s failed at step %d, and left %+v", name, step, m.found.Stored)
			}
			must(t, m.Close())
		}
	}
}

func TestTearIsTrimmedAndReported(t *testing.T) {
	h, root := randomHistory(t, 11, 3), t.TempDir()
	open(t, at(root)).write(h)
	root = disktest.Restore(t, disktest.Contents(t, root))
	segment := disktest.Glob(t, root, "logs/wal/0*")[0]
	disktest.Edit(t, segment, func(data []byte) []byte { return data[:len(data)-5] })

	var log bytes.Buffer
	o := logTo(at(root), &log)
	o.Standalone = true
	wantEqual(t, "the end", h.check(t, open(t, o).found), h.end(2))
	if !strings.Contains(log.String(), "torn") || !strings.Contains(log.String(), segment) {
		t.Errorf("the log says %q", &log)
	}
}

func importOf(t *testing.T, h history) *Imported {
	importer, state := fsm.NewImporter(fsm.Options{}), h.replay(t, fsm.New(fsm.Options{}))
	for node := range state.Walk() {
		must(t, importer.AddNode(node))
	}
	for session := range state.Sessions() {
		importer.AddSession(session)
	}
	state, err := importer.Finish(state.Zxid())
	must(t, err)
	return &Imported{State: state, AcceptedEpoch: 6, ImportedEpoch: 5}
}

func wantImported(t *testing.T, r Recovered, h history) {
	t.Helper()
	want := zab.Promise{Member: 1, AcceptedEpoch: 6, ImportedEpoch: 5, Standing: zab.Imported}
	if r.Stored.Promise != want || r.Stored.Base != h.end(len(h)) || !slices.Equal(describe(r.State), describe(importOf(t, h).State)) {
		t.Fatalf("found %+v and %q", r.Stored, describe(r.State))
	}
}

func TestImportRunsOnlyWhereThereIsNoData(t *testing.T) {
	h, o := randomHistory(t, 12, 10), at(t.TempDir())
	unreadable := errors.New("unreadable")
	o.Import = func() (*Imported, error) { return nil, unreadable }
	if _, _, err := Open(o); !errors.Is(err, unreadable) {
		t.Fatalf("a failed import gave %v", err)
	}
	calls := 0
	o.Import = func() (*Imported, error) {
		calls++
		return importOf(t, h), nil
	}
	for range 2 {
		m := open(t, o)
		wantImported(t, m.found, h)
		must(t, m.Close())
	}
	must(t, os.Remove(filepath.Join(o.LogDir, "wal", promiseName)))
	wantEqual(t, "the standing without the promise", open(t, o).found.Stored.Promise.Standing, zab.Damaged)
	wantEqual(t, "the number of imports", calls, 1)
}

func TestInspectReadsAnyMembersFilesAndChangesNone(t *testing.T) {
	h, root := randomHistory(t, 13, 20), t.TempDir()
	if _, err := Inspect(at(root)); err == nil {
		t.Error("an empty directory was read")
	}
	m := open(t, at(root))
	m.snapshot(h[:10])
	m.write(h[10:])
	must(t, m.Close())
	before, o := disktest.Contents(t, root), at(root)
	o.Member = 0
	found, err := Inspect(o)
	must(t, err)
	wantEqual(t, "the end", h.check(t, found), h.end(20))
	if !maps.Equal(before, disktest.Contents(t, root)) {
		t.Error("the files changed")
	}
}

func TestLargeBatchSurvivesEveryRoute(t *testing.T) {
	l := newLeader(t)
	l.seal(func() {}, 1)
	l.openSession()
	l.seal(func() { bigWrites(l, 12, 1<<20) })
	h, o := history(l.batches), at(t.TempDir())
	m := open(t, o)
	m.snapshot(h)
	if read, err := m.ReadAfter(h.end(2)); err != nil || !slices.EqualFunc(read, []batch.Batch(h[2:]), slices.Equal) {
		t.Fatalf("reading it back gave %d batches (%v)", len(read), err)
	}
	installed, err := open(t, at(t.TempDir())).Install(bytes.NewReader(m.stream()), acceptAny)
	must(t, errors.Join(err, m.Close()))
	for _, r := range []Recovered{installed, open(t, o).found} {
		wantEqual(t, "the digest", r.State.Digest(), l.state.Digest())
	}
}

func TestSpool_ReturnsAStreamThatInstalls(t *testing.T) {
	h, m := randomHistory(t, 9, 20), open(t, at(t.TempDir()))
	spool, err := m.Spool(bytes.NewReader(streamThrough(t, h)), acceptAny)
	must(t, err)
	defer spool.Close()
	installed, err := m.Install(spool, acceptAny)
	must(t, err)
	wantEqual(t, "the end", h.check(t, installed), h.end(20))
}

func TestVerify_ChecksAFuzzySnapshotAgainstItsMarks(t *testing.T) {
	verify := func(stream []byte) (fsm.Summary, error) {
		return Verify(func(visit func(snapshot.Source) error) error {
			r, err := snapshot.NewReader(bytes.NewReader(stream))
			must(t, err)
			return errors.Join(visit(r), r.Close())
		})
	}
	h := randomHistory(t, 9, 20)
	expected := h.replay(t, fsm.New(fsm.Options{}))
	if summary, err := verify(streamThrough(t, h)); err != nil || summary != expected.GetSummary() {
		t.Errorf("got %+v and %v, expected %+v", summary, err, expected.GetSummary())
	}
	delta, marks := Capture(expected, t.TempDir())
	marks.Digest++
	var diverged bytes.Buffer
	must(t, snapshot.WriteStream(&diverged, snapshot.S2, delta.Source(marks)))
	if _, err := verify(diverged.Bytes()); err == nil {
		t.Error("a snapshot with the wrong digest passed")
	}
}
