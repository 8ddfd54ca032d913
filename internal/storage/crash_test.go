package storage

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"zabd/wal/disk/disktest"
	"zabd/zab"
)

// crashAtEachStep runs act on the member under root, and then check on a copy of
// the files as they were before each of its steps, and after the last.
func crashAtEachStep(t *testing.T, root string, act func(o Options, begin func()), check func(t *testing.T, root string)) {
	var steps []string
	var images []map[string]string
	recording := false
	o := at(root)
	o.before = func(operation, path string) error {
		if !recording {
			return nil
		}
		if files := disktest.Contents(t, root); len(images) == 0 || !maps.Equal(files, images[len(images)-1]) {
			steps, images = append(steps, operation+" "+filepath.Base(path)), append(images, files)
		}
		return nil
	}
	act(o, func() { recording = true })
	must(t, o.before("finish", ""))
	recording = false
	if len(images) < 3 {
		t.Fatalf("the only steps were %q", steps)
	}
	for i, image := range images {
		t.Run(steps[i], func(t *testing.T) { check(t, disktest.Restore(t, image)) })
	}
}

// alone opens a member that would refuse to start on any damage.
func alone(t *testing.T, root string) *member {
	t.Helper()
	o := at(root)
	o.Standalone = true
	return open(t, o)
}

func TestCrashWhileCreating(t *testing.T) {
	crashAtEachStep(t, t.TempDir(), func(o Options, begin func()) {
		begin()
		open(t, o)
	}, func(t *testing.T, root string) {
		wantEqual(t, "the standing", alone(t, root).found.Stored.Promise.Standing, zab.Empty)
	})
}

func TestCrashWhileImporting(t *testing.T) {
	h := randomHistory(t, 20, 10)
	importing := func(o Options) Options {
		o.Import = func() (*Imported, error) { return importOf(t, h), nil }
		return o
	}
	crashAtEachStep(t, t.TempDir(), func(o Options, begin func()) {
		begin()
		open(t, importing(o))
	}, func(t *testing.T, root string) {
		wantImported(t, open(t, importing(at(root))).found, h)
	})
}

// ZOOKEEPER-2307, 4269.
func TestHazardCrashLeavesOneWholePromise(t *testing.T) {
	crashAtEachStep(t, t.TempDir(), func(o Options, begin func()) {
		m := open(t, o)
		begin()
		must(t, m.SavePromise(sound))
	}, func(t *testing.T, root string) {
		if got := alone(t, root).found.Stored.Promise; got != sound && got != (zab.Promise{Member: 1}) {
			t.Errorf("the promise is %+v", got)
		}
	})
}

func TestCrashWhileSnapshottingAndPurging(t *testing.T) {
	h := randomHistory(t, 21, 24)
	crashAtEachStep(t, t.TempDir(), func(o Options, begin func()) {
		m := open(t, o)
		m.snapshot(h[:8])
		m.write(h[8:15])
		delta, marks := m.capture(h[:20])
		begin()
		must(t, m.CommitSnapshot(delta, marks))
		m.purge()
		must(t, m.Close())
	}, func(t *testing.T, root string) {
		m := alone(t, root)
		wantEqual(t, "the end", h.check(t, m.found), h.end(20))
		history(m.found.Stored.Tail).replay(t, m.state)
		m.snapshot(h)
		must(t, m.Close())
		wantEqual(t, "the end after another snapshot", h.check(t, alone(t, root).found), h.end(24))
	})
}

// ZOOKEEPER-2872.
func TestHazardCrashWhileInstallingLeavesTheOldFilesOrTheNew(t *testing.T) {
	old, fresh := randomHistory(t, 22, 9), randomHistory(t, 23, 20)
	stream, switched := streamThrough(t, fresh[:18]), false
	crashAtEachStep(t, t.TempDir(), func(o Options, begin func()) {
		m := open(t, o)
		m.snapshot(old[:5])
		m.write(old[5:])
		must(t, m.SavePromise(sound))
		begin()
		_, err := m.Install(bytes.NewReader(stream), acceptAny)
		must(t, err)
	}, func(t *testing.T, root string) {
		m := alone(t, root)
		wantEqual(t, "the standing", m.found.Stored.Promise.Standing, zab.Sound)
		if switched = switched || m.found.Marks.End != old.end(5); !switched {
			wantEqual(t, "the old end", old.check(t, m.found), old.end(9))
			return
		}
		wantEqual(t, "the new end", fresh.check(t, m.found), fresh.end(18))
		m.write(fresh[18:])
		must(t, m.Close())
		wantEqual(t, "the end after more writes", fresh.check(t, alone(t, root).found), fresh.end(20))
	})
	if !switched {
		t.Error("the snapshot never took effect")
	}
}

// Protocol-Aware Recovery, section 3.3.1.
func TestHazardCrashWhileSettingAsideNeverForgetsTheDamage(t *testing.T) {
	root := disktest.Restore(t, soundFiles(t, randomHistory(t, 24, 40)))
	segment := disktest.Glob(t, root, "logs/wal/0*")[1]
	disktest.Flip(t, segment, 10)
	evidence, err := os.ReadFile(segment)
	must(t, err)
	crashAtEachStep(t, root, func(o Options, begin func()) {
		begin()
		open(t, o)
	}, func(t *testing.T, root string) {
		wantRefusal(t, root, "zabd restore")
		wantDamaged(t, open(t, at(root)).found, sound.AcceptedEpoch)
		kept, err := os.ReadFile(disktest.Glob(t, root, "logs/zabd-aside/*/wal/"+filepath.Base(segment))[0])
		if err != nil || !bytes.Equal(kept, evidence) || len(disktest.Glob(t, root, "data/zabd-aside/*/zabd-store")) != 1 {
			t.Errorf("the old files were not kept once (%v)", err)
		}
	})
}

func TestCrashWhileReplacing(t *testing.T) {
	old, fresh := randomHistory(t, 25, 40), randomHistory(t, 26, 10)
	var standings []string
	crashAtEachStep(t, disktest.Restore(t, soundFiles(t, old)), func(o Options, begin func()) {
		begin()
		must(t, Replace(o, importOf(t, fresh)))
	}, func(t *testing.T, root string) {
		found := open(t, at(root)).found
		standings = append(standings, found.Stored.Promise.Standing.String())
		switch found.Stored.Promise.Standing {
		case zab.Sound:
			wantEqual(t, "the end", old.check(t, found), old.end(40))
		case zab.Imported:
			wantImported(t, found, fresh)
		default:
			wantDamaged(t, found, sound.AcceptedEpoch)
		}
	})
	wantEqual(t, "the order of outcomes", strings.Join(slices.Compact(standings), " "), "sound damaged imported")
}

func TestReimport_RestartsAfterCrash(t *testing.T) {
	stale, current, root := randomHistory(t, 27, 5), randomHistory(t, 28, 10), t.TempDir()
	o := at(root)
	o.Import = func() (*Imported, error) { return importOf(t, stale), nil }
	must(t, open(t, o).Close())
	withReimport := func(o Options) Options {
		o.Standalone = true
		o.Import = func() (*Imported, error) { return importOf(t, current), nil }
		o.Reimport = func(r Recovered) (ImportFunc, error) {
			if r.Stored.Base == current.end(10) {
				return nil, nil
			}
			return o.Import, nil
		}
		return o
	}
	crashAtEachStep(t, root, func(o Options, begin func()) {
		begin()
		open(t, withReimport(o))
	}, func(t *testing.T, root string) {
		wantImported(t, open(t, withReimport(at(root))).found, current)
		wantEqual(t, "the number of quarantined stores", len(disktest.Glob(t, root, "data/zabd-aside/*/zabd-store")), 1)
	})
}

func TestClose_CrashLeavesUsableGenerations(t *testing.T) {
	h := randomHistory(t, 29, 40)
	crashAtEachStep(t, disktest.Restore(t, soundFiles(t, h)), func(o Options, begin func()) {
		begin()
		must(t, open(t, o).Close())
	}, func(t *testing.T, root string) {
		wantEqual(t, "the end", h.check(t, alone(t, root).found), h.end(40))
	})
}
