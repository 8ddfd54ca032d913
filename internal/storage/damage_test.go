package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"zabd/snapshot"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
	"zabd/zab"
)

var othersFiles = map[string]string{
	"data/myid": "1", "data/version-2/snapshot.0": "theirs", "logs/version-2/log.1": "theirs", "data/zabd-aside/notes": "mine",
}

// soundFiles are those of a member that has snapshotted, purged and written on,
// through all 40 batches of h, and then stopped.
func soundFiles(t *testing.T, h history) map[string]string {
	_, files := soundFilesAndOlder(t, h)
	return files
}

// soundFilesAndOlder also gives them as they were before the second snapshot.
func soundFilesAndOlder(t *testing.T, h history) (older, files map[string]string) {
	root := disktest.Restore(t, othersFiles)
	m := open(t, at(root))
	must(t, m.SavePromise(sound))
	m.snapshot(h[:5])
	older = disktest.Contents(t, root)
	m.write(h[5:16])
	m.snapshot(h[:20])
	m.purge()
	m.write(h[20:])
	must(t, m.Close())
	return older, disktest.Contents(t, root)
}

// wantRefusal starts a standalone, which must say why not and touch nothing.
func wantRefusal(t *testing.T, root string, mentions ...string) {
	t.Helper()
	before, o := disktest.Contents(t, root), at(root)
	o.Standalone = true
	_, _, err := Open(o)
	for _, mention := range mentions {
		if err == nil || !strings.Contains(err.Error(), mention) {
			t.Fatalf("a standalone got %v, which should mention %q", err, mention)
		}
	}
	after := disktest.Contents(t, root)
	for name, data := range before {
		if kept, ok := after[name]; !ok || kept != data {
			t.Errorf("the refusal changed %s", name)
		}
	}
}

func wantDamaged(t *testing.T, r Recovered, acceptedEpoch uint32) {
	t.Helper()
	if want := (zab.Promise{Member: 1, AcceptedEpoch: acceptedEpoch, Standing: zab.Damaged}); r.Stored.Promise != want {
		t.Fatalf("the promise is %+v, want %+v", r.Stored.Promise, want)
	}
	wantEqual(t, "the end", history(nil).check(t, r), 0)
}

// harm damages the files under root, and gives a name that the error must mention.
type harm func(t *testing.T, root string) (mention string)

func pick(t *testing.T, root, pattern string, at int) string {
	paths := disktest.Glob(t, root, pattern)
	return paths[(at+len(paths))%len(paths)]
}

func flip(pattern string, at, offset int) harm {
	return func(t *testing.T, root string) string {
		path := pick(t, root, pattern, at)
		disktest.Flip(t, path, offset)
		return filepath.Base(path)
	}
}

func remove(pattern string, at int, mention string) harm {
	return func(t *testing.T, root string) string {
		must(t, os.RemoveAll(pick(t, root, pattern, at)))
		return mention
	}
}

// swapIn replaces a directory with the same one from other files.
func swapIn(other map[string]string, dir, mention string) harm {
	return func(t *testing.T, root string) string {
		must(t, os.RemoveAll(filepath.Join(root, dir)))
		must(t, os.Rename(filepath.Join(disktest.Restore(t, other), dir), filepath.Join(root, dir)))
		return mention
	}
}

// ZOOKEEPER-2325 and 261; Protocol-Aware Recovery, section 2.
func TestHazardDamageNeverYieldsAnOlderOrEmptyTree(t *testing.T) {
	const segments, store = "logs/wal/0*", "data/zabd-store"
	h := randomHistory(t, 30, 40)
	older, files := soundFilesAndOlder(t, h)
	stream := streamThrough(t, h)
	for name, c := range map[string]struct {
		harm         harm
		losesPromise bool
	}{
		"flip in the log":            {harm: flip(segments, 1, 100)},
		"flip in the very last byte": {harm: flipLastByte},
		"first segment lost":         {harm: loseFirstSegments},
		"middle segment lost":        {harm: remove(segments, 2, "missing")},
		"last segment lost":          {harm: remove(segments, -1, "missing")},
		"marker lost":                {harm: remove("logs/wal/tail-*", 0, "tail-")},
		"promise lost":               {harm: remove("logs/wal/promise", 0, "promise"), losesPromise: true},
		"flip in the promise":        {harm: flip("logs/wal/promise", 0, -1), losesPromise: true},
		"store rolled back":          {harm: swapIn(older, store, "rolled back")},
		"flip in a table":            {harm: flip(store+"/*.sst", -2, 20)},
		"table lost":                 {harm: remove(store+"/*.sst", -1, "zabd-store")},
		"manifest lost":              {harm: remove(store+"/MANIFEST-*", -1, "zabd-store")},
		"flip in the manifest":       {harm: flipManifest},
	} {
		t.Run(name, func(t *testing.T) {
			root := disktest.Restore(t, files)
			wantRefusal(t, root, c.harm(t, root), root, "zabd restore")

			var log bytes.Buffer
			acceptedEpoch := sound.AcceptedEpoch
			if c.losesPromise {
				acceptedEpoch = 0
			}
			m := open(t, logTo(at(root), &log))
			wantDamaged(t, m.found, acceptedEpoch)
			if !strings.Contains(log.String(), "level=ERROR") || !strings.Contains(log.String(), asideName) {
				t.Errorf("the log says %q", &log)
			}
			must(t, m.Close())
			wantRefusal(t, root, "was set aside")

			m = open(t, at(root))
			wantDamaged(t, m.found, acceptedEpoch)
			repaired, err := m.Install(bytes.NewReader(stream), acceptAny)
			must(t, err)
			wantEqual(t, "the end after repair", h.check(t, repaired), h.end(40))
			after := disktest.Contents(t, root)
			for name, data := range othersFiles {
				wantEqual(t, name, after[name], data)
			}
		})
	}
}

func flipLastByte(t *testing.T, root string) string {
	at := -1
	if info, err := os.Stat(pick(t, root, "logs/wal/0*", at)); err != nil || info.Size() == 0 {
		at--
	}
	return flip("logs/wal/0*", at, -1)(t, root)
}

// The very first may hold nothing that the snapshot lacks.
func loseFirstSegments(t *testing.T, root string) string {
	remove("logs/wal/0*", 0, "")(t, root)
	return remove("logs/wal/0*", 0, "an earlier segment is missing")(t, root)
}

// Pebble takes a bad last record for a torn one, and opens as it was before.
func flipManifest(t *testing.T, root string) string {
	flip("data/zabd-store/MANIFEST-*", -1, -3)(t, root)
	return "rolled back"
}

func TestStoreRolledBackAcrossAnInstall(t *testing.T) {
	h, root := randomHistory(t, 31, 20), t.TempDir()
	m := open(t, at(root))
	m.snapshot(h[:5])
	older := disktest.Contents(t, root)
	_, err := m.Install(bytes.NewReader(streamThrough(t, h)), acceptAny)
	must(t, errors.Join(err, m.Close()))
	wantRefusal(t, root, swapIn(older, "data/zabd-store", "does not belong")(t, root))
}

func TestStoreRolledBackWithinTheLogLosesNothing(t *testing.T) {
	h, root := randomHistory(t, 32, 20), t.TempDir()
	m := open(t, at(root))
	m.snapshot(h[:5])
	older := disktest.Contents(t, root)
	m.snapshot(h)
	must(t, m.Close())
	swapIn(older, "data/zabd-store", "")(t, root)
	wantEqual(t, "the end", h.check(t, alone(t, root).found), h.end(20))
}

func TestSnapshotThatMissesAChangeIsDamage(t *testing.T) {
	h, root := randomHistory(t, 33, 10), t.TempDir()
	m := open(t, at(root))
	m.write(h)
	_, marks := m.capture(h)
	must(t, errors.Join(m.CommitSnapshot(snapshot.NewDelta(root, nil), marks), m.Close()))
	wantRefusal(t, root, "digest")
}

func TestDamageFoundForAPeerStopsTheMemberAndIsFoundAgain(t *testing.T) {
	files := soundFiles(t, randomHistory(t, 34, 40))
	for pattern, serve := range map[string]func(*member) error{
		"logs/wal/0*": func(m *member) error {
			_, err := m.ReadAfter(m.found.Stored.Base)
			return err
		},
		"data/zabd-store/*.sst": func(m *member) error {
			_, err := m.WriteSnapshot(io.Discard, snapshot.S2)
			return err
		},
	} {
		root := disktest.Restore(t, files)
		m := open(t, at(root))
		for _, path := range disktest.Glob(t, root, pattern) {
			disktest.Edit(t, path, bytes.ToUpper)
		}
		if err := serve(m); err == nil || errors.Is(err, ErrTransfer) || m.Err() == nil || m.Sync() == nil {
			t.Fatalf("%s: serving gave %v, and the member %v", pattern, err, m.Err())
		}
		_ = m.Close()
		wantDamaged(t, open(t, at(root)).found, sound.AcceptedEpoch)
	}
}

func TestQuarantine_IsPrunedOnlyAfterResynchronization(t *testing.T) {
	root := disktest.Restore(t, soundFiles(t, randomHistory(t, 37, 40)))
	const setCount = asideKept + 2
	for range setCount {
		flip("logs/wal/promise", 0, 0)(t, root)
		must(t, open(t, at(root)).Close())
	}
	m := open(t, at(root))
	sets := disktest.Glob(t, root, "data/zabd-aside/2*")
	wantEqual(t, "the number of quarantined stores", len(sets), setCount)
	wantEqual(t, "the number of quarantined logs", len(disktest.Glob(t, root, "logs/zabd-aside/*")), setCount)

	must(t, errors.Join(m.SavePromise(sound), m.Close()))
	open(t, at(root))
	if kept := disktest.Glob(t, root, "data/zabd-aside/2*"); !slices.Equal(kept, sets[2:]) {
		t.Errorf("of %q, %q were kept", sets, kept)
	}
	wantEqual(t, "the number of quarantined logs", len(disktest.Glob(t, root, "logs/zabd-aside/*")), asideKept)
	wantEqual(t, "the operator's file", disktest.Contents(t, root)["data/zabd-aside/notes"], "mine")
}

// readDataFiles returns the files under root, without the lock files.
func readDataFiles(t *testing.T, root string) map[string]string {
	files := disktest.Contents(t, root)
	maps.DeleteFunc(files, func(name, _ string) bool { return filepath.Base(name) == "zabd.lock" })
	return files
}

func TestOpen_WrongDirectoryChangesNothing(t *testing.T) {
	h := randomHistory(t, 38, 40)
	beforeSnapshot, files := soundFilesAndOlder(t, h[:36])
	// This copy reaches the end of the store, so only its generation shows that it is old.
	root := disktest.Restore(t, files)
	m := open(t, at(root))
	afterSnapshot := disktest.Contents(t, root)
	must(t, errors.Join(m.Append(h[36:], h.end(40)), m.Close()))
	files = disktest.Contents(t, root)

	withoutGenerations := maps.Clone(beforeSnapshot)
	maps.DeleteFunc(withoutGenerations, func(name, _ string) bool { return strings.Contains(name, "zabd-generation-") })
	for name, wrong := range map[string]struct {
		files       map[string]string
		onlyLogDirs bool
	}{
		"missing":                  {},
		"empty":                    {files: map[string]string{"data/": "", "logs/": ""}},
		"another program's":        {files: map[string]string{"data/": "", "logs/wal/00000001": "x"}},
		"another ensemble's":       {files: soundFiles(t, h)},
		"copy before the snapshot": {files: beforeSnapshot},
		"copy without generations": {files: withoutGenerations},
		// An old store with the current log loses nothing.
		"copy after the snapshot": {files: afterSnapshot, onlyLogDirs: true},
	} {
		for _, key := range []string{"dataLogDir", "dataDir"} {
			if key == "dataDir" && wrong.onlyLogDirs {
				continue
			}
			t.Run(name+" "+key, func(t *testing.T) {
				root, wrongRoot := disktest.Restore(t, files), disktest.Restore(t, wrong.files)
				before, wrongBefore := readDataFiles(t, root), readDataFiles(t, wrongRoot)
				o := at(root)
				if key == "dataDir" {
					o.DataDir = at(wrongRoot).DataDir
				} else {
					o.LogDir = at(wrongRoot).LogDir
				}
				for _, remedy := range []string{"resynchronizes from the leader", "resynchronizes from the leader", "zabd restore"} {
					o.Standalone = remedy == "zabd restore"
					if _, _, err := Open(o); err == nil || !strings.Contains(err.Error(), key+" ("+wrongRoot) || !strings.Contains(err.Error(), remedy) {
						t.Fatalf("Open returned %v, expected an error that names %s and %q", err, key, remedy)
					}
				}
				if _, err := Inspect(o); err == nil {
					t.Error("Inspect accepted the directories")
				}
				if !maps.Equal(before, readDataFiles(t, root)) || !maps.Equal(wrongBefore, readDataFiles(t, wrongRoot)) {
					t.Error("the files changed")
				}
				wantEqual(t, "the end", h.check(t, open(t, at(root)).found), h.end(40))
			})
		}
	}
}

func TestOpen_UnfinishedInitializationKeepsAnotherLog(t *testing.T) {
	root := disktest.Restore(t, soundFiles(t, randomHistory(t, 39, 40)))
	before, o := disktest.Contents(t, root), at(root)
	o.DataDir = t.TempDir()
	must(t, newDirectories(o).saveRenewal(renewal{promise: zab.Promise{Member: 1}}))
	if _, _, err := Open(o); err == nil || !maps.Equal(before, disktest.Contents(t, root)) {
		t.Errorf("Open returned %v, expected an error and an unchanged log", err)
	}
}

func TestOpen_StoreAndLogBothLost(t *testing.T) {
	h := randomHistory(t, 40, 40)
	files := soundFiles(t, h)
	maps.DeleteFunc(files, func(name, _ string) bool {
		return strings.HasPrefix(name, "data/zabd-store/") || strings.HasPrefix(name, "logs/wal/")
	})
	wantEqual(t, "an ensemble member's standing", open(t, at(disktest.Restore(t, files))).found.Stored.Promise.Standing, zab.Empty)

	root := disktest.Restore(t, files)
	record := pick(t, root, "data/zabd-generation-*", 0)
	for range 2 {
		wantRefusal(t, root, "has had data", "zabd restore", record)
	}
	must(t, os.Remove(record))
	wantEqual(t, "the standing after the remedy", alone(t, root).found.Stored.Promise.Standing, zab.Empty)

	restoring := at(disktest.Restore(t, files))
	restoring.Standalone, restoring.Import = true, func() (*Imported, error) { return importOf(t, h), nil }
	wantImported(t, open(t, restoring).found, h)
}

func TestMistakesAreNotTakenForDamage(t *testing.T) {
	files := soundFiles(t, randomHistory(t, 35, 40))
	for mention, mistake := range map[string]func(*Options){
		"belongs to member 1, but this is member 2": func(o *Options) { o.Member = 2 },
		"another version of zabd": func(o *Options) {
			disktest.Edit(t, filepath.Join(o.LogDir, "wal", promiseName), func(record []byte) []byte {
				record[4]++
				binary.BigEndian.PutUint32(record, crc32.Checksum(record[4:], disk.Castagnoli))
				return record
			})
		},
	} {
		root := disktest.Restore(t, files)
		o := at(root)
		mistake(&o)
		before := disktest.Contents(t, root)
		if _, _, err := Open(o); err == nil || !strings.Contains(err.Error(), mention) || !maps.Equal(before, disktest.Contents(t, root)) {
			t.Errorf("got %v, want %q and the files as they were", err, mention)
		}
	}
}

var flipStride = flag.Int("flip-stride", 211, "flip every this many bytes of the store's files")

// Pebble may shrug a flip off, but must neither crash on it nor yield another state.
func TestAnyHarmToTheStoreIsDamageOrHarmless(t *testing.T) {
	h := randomHistory(t, 36, 40)
	root := disktest.Restore(t, soundFiles(t, h))
	inspect := func(what string) {
		if found, err := Inspect(at(root)); err == nil {
			wantEqual(t, "the end after "+what, h.check(t, found), h.end(40))
		} else if !disk.IsDamage(err) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	for name, data := range disktest.Contents(t, filepath.Join(root, "data", snapshot.DirName)) {
		if strings.HasSuffix(name, "/") {
			continue
		}
		path := filepath.Join(root, "data", snapshot.DirName, name)
		for offset := 0; offset < len(data); offset += *flipStride {
			disktest.Flip(t, path, offset)
			inspect(fmt.Sprintf("a flip in %s at %d", name, offset))
			must(t, os.WriteFile(path, []byte(data[:offset]), disk.FileMode))
			inspect(fmt.Sprintf("a cut of %s at %d", name, offset))
			must(t, os.WriteFile(path, []byte(data), disk.FileMode))
		}
		must(t, os.Remove(path))
		inspect("the loss of " + name)
		must(t, os.WriteFile(path, []byte(data), disk.FileMode))
	}
}
