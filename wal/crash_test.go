package wal

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	tidwall "github.com/tidwall/wal"

	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
)

// crashes collects what a crash before each step would leave, in two ways: all
// that the process had done, and only what had been synced.
type crashes struct {
	t       *testing.T
	dir     string
	durable map[string]string
	// The log must hold the batches after from through to, and nothing but a part of history.
	from, to batch.Zxid
	history  []batch.Batch
	images   []image
}

type image struct {
	step     string
	files    map[string]string
	from, to batch.Zxid
	history  []batch.Batch
}

func (c *crashes) before(operation, path string) error {
	now := disktest.Contents(c.t, c.dir)
	sealed, _ := list(c.dir)
	for name := range c.durable {
		// The library syncs a segment before it makes the next.
		if index, ok := parseSegmentName(name); ok && now[name] != "" && index < slices.Max(sealed.segments) {
			c.durable[name] = now[name]
		}
	}
	for _, files := range []map[string]string{now, maps.Clone(c.durable)} {
		c.images = append(c.images, image{operation + " " + filepath.Base(path), files, c.from, c.to, c.history})
	}
	switch operation {
	case "sync directory":
		names := map[string]string{}
		for name := range now {
			names[name] = c.durable[name]
			if _, known := c.durable[name]; !known {
				names[name] = now[name] // empty, or a synced file under a new name
			}
		}
		c.durable = names
	case "sync":
		for name := range c.durable {
			c.durable[name] = now[name]
		}
	case "truncate":
		c.durable[filepath.Base(path)] = now[filepath.Base(path)]
	}
	return nil
}

func TestCrashAtEachStep(t *testing.T) {
	c := &crashes{t: t, dir: t.TempDir(), history: history(0, 1, 19)}
	l := create(t, disk.Dir{Path: c.dir}, testSegmentBytes)
	c.durable, l.dir.Before = disktest.Contents(t, c.dir), c.before
	appendGroups := func(batches []batch.Batch) {
		for group := range slices.Chunk(batches, 3) {
			must(t, l.Append(group, 0))
			must(t, l.Sync())
			c.to = group[len(group)-1].Last()
		}
	}
	appendGroups(c.history)

	c.to = c.history[9].Last()
	must(t, l.TruncateAfter(c.to))
	c.durable[segmentName(9)] = disktest.Contents(t, c.dir)[segmentName(9)] // the cut itself is synced
	c.history = slices.Concat(c.history[:10], history(c.to, 2, 7))
	appendGroups(c.history[10:])

	c.from = c.history[12].Last()
	_, err := l.Purge(c.from, 0)
	must(t, err)
	l.purging.Wait()
	c.history = append(c.history, history(c.to, 3, 10)...)
	l.smallGroups = smallGroupsToPad
	appendGroups(c.history[17:])
	must(t, l.Close())

	steps := map[string]bool{}
	for _, image := range c.images {
		steps[image.step[:4]] = true
		t.Run(image.step, image.check)
	}
	if len(steps) < 5 {
		t.Errorf("the only kinds of step were %v", steps)
	}
}

func (image image) check(t *testing.T) {
	dir := disktest.Restore(t, image.files)
	l, found := reopen(t, dir)
	base, last := l.segments[0].prev, l.Synced()
	if base > image.from || last < image.to {
		t.Fatalf("the log spans %v to %v, and must span %v to %v", base, last, image.from, image.to)
	}
	wantBatches(t, found, slices.DeleteFunc(slices.Clone(image.history), func(b batch.Batch) bool {
		return b.Last() <= base || b.Last() > last
	}))
	wantLogGoesOn(t, l, found)
}

func wantLogGoesOn(t *testing.T, l *Log, held []batch.Batch) {
	t.Helper()
	more := history(l.Synced(), 9, 1)
	must(t, l.Append(more, 0))
	must(t, l.Close())
	survey, found, err := scan(l.dir.Path)
	if err != nil || survey.Tear != nil {
		t.Fatalf("after recovery and an append: %+v, %v", survey, err)
	}
	wantBatches(t, found, slices.Concat(held, more))
}

// crashed gives the files of a log that was never closed: synced batches, each
// with its own fsync, and then unsynced ones as a single group.
func crashed(t testing.TB, segmentBytes int64, synced, unsynced []batch.Batch) map[string]string {
	l := create(t, disk.Dir{Path: t.TempDir()}, segmentBytes)
	defer l.Close()
	appendEach(t, l, synced)
	must(t, l.Append(unsynced, 0))
	return disktest.Contents(t, l.dir.Path)
}

func entryBytes(b batch.Batch) int { return int(framedBytes(headerBytes + len(b))) }

func TestLogCutAtEachByteOfItsLastBatches(t *testing.T) {
	batches := history(0, 1, 7)
	files := crashed(t, testSegmentBytes, batches[:5], batches[5:])
	tail, size := files[segmentName(5)], entryBytes(batches[0])
	for cut := range len(tail) + 1 {
		// A file may also have grown without its data arriving.
		files[segmentName(5)] = tail[:cut] + string(make([]byte, cut%2*500))
		dir := disktest.Restore(t, files)
		survey, _, err := scan(dir)
		must(t, err)
		whole := cut / size
		if torn := len(files[segmentName(5)]) - whole*size; torn > 0 {
			if want := (Tear{filepath.Join(dir, segmentName(5)), int64(whole * size), int64(torn)}); survey.Tear == nil || *survey.Tear != want {
				t.Fatalf("cut at %d: the tear is %+v, want %+v", cut, survey.Tear, want)
			}
		}
		l, found := reopen(t, dir)
		wantBatches(t, found, batches[:4+whole])
		wantLogGoesOn(t, l, found)
	}
}

// padded gives a log that has seen enough small writes to pad its last segment.
func padded(t *testing.T, batches []batch.Batch) *Log {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	t.Cleanup(func() { l.Close() })
	l.smallGroups = smallGroupsToPad
	appendEach(t, l, batches)
	if tail, err := os.Stat(l.dir.Join(segmentName(l.tail().index))); err != nil || tail.Size() != testSegmentBytes {
		t.Fatalf("the last segment is not padded (%v)", err)
	}
	return l
}

func TestOnlyARunOfSmallWritesIsPadded(t *testing.T) {
	for size, wantPadding := range map[int]bool{100: true, smallGroupBytes: false} {
		l := create(t, disk.Dir{Path: t.TempDir()}, 0)
		appendEach(t, l, randomBatches(smallGroupsToPad, size))
		if file := disktest.Contents(t, l.dir.Path)[segmentName(1)]; (int64(len(file)) > l.Bytes()) != wantPadding {
			t.Errorf("batches of %d bytes: %d bytes of entries in a file of %d", size, l.Bytes(), len(file))
		}
		must(t, l.Close())
	}
}

func TestWriteOverPaddingStopsAtEachByte(t *testing.T) {
	batches := history(0, 1, 7)
	l, size := padded(t, batches[:5]), entryBytes(batches[0])
	before := disktest.Contents(t, l.dir.Path)[segmentName(5)]
	must(t, l.Append(batches[5:], 0))
	files := disktest.Contents(t, l.dir.Path)
	written := files[segmentName(5)]
	for cut := size; cut <= 3*size; cut++ {
		files[segmentName(5)] = written[:cut] + before[cut:]
		dir := disktest.Restore(t, files)
		survey, _, err := scan(dir)
		must(t, err)
		if begun := cut % size; (begun > 0) != (survey.Tear != nil) {
			t.Fatalf("%d bytes into an entry, the tear is %+v", begun, survey.Tear)
		}
		l, found := reopen(t, dir)
		wantBatches(t, found, batches[:4+cut/size])
		wantLogGoesOn(t, l, found)
	}
}

func TestDamageInAPaddedSegment(t *testing.T) {
	l := padded(t, history(0, 1, 10))
	disktest.Flip(t, l.dir.Join(segmentName(9)), 50)
	_, _, err := scan(l.dir.Path)
	wantDamage(t, err, segmentName(9), 0)
}

func TestClosedLogIsPlainToTheLibrary(t *testing.T) {
	batches := history(0, 1, 10)
	l := padded(t, batches)
	must(t, l.Close())
	library, err := tidwall.Open(l.dir.Path, nil)
	must(t, err)
	defer library.Close()
	last, _ := library.LastIndex()
	if entry, err := library.Read(last); last != 10 || err != nil || !bytes.HasSuffix(entry, batches[9]) {
		t.Fatalf("the library ends at entry %d, which is %x (%v)", last, entry, err)
	}
}

func TestPowerCutThatKeepsOnlyALaterPageIsATear(t *testing.T) {
	batches := history(0, 1, 6)
	dir := disktest.Restore(t, crashed(t, 0, batches[:2], batches[2:]))
	size := entryBytes(batches[0])
	disktest.Edit(t, filepath.Join(dir, segmentName(1)), func(data []byte) []byte {
		clear(data[2*size+10 : 4*size])
		return data
	})
	l, found := reopen(t, dir)
	wantBatches(t, found, batches[:2])
	wantLogGoesOn(t, l, found)
}

func TestClientDataCannotTurnATearIntoDamage(t *testing.T) {
	first := history(0, 1, 1)
	forged := appendEntry(nil, Header{Log: testID + 1, Index: 9, Synced: 8}, first[0])
	carrier := new(batch.Sealer).Seal(batch.Contents{Prev: first[0].Last(), First: first[0].Last() + 1, Count: 1, Payload: forged})
	dir := disktest.Restore(t, crashed(t, 0, first, []batch.Batch{carrier}))
	disktest.Flip(t, filepath.Join(dir, segmentName(1)), entryBytes(first[0])+5)
	if survey, _, err := scan(dir); err != nil || survey.Tear == nil {
		t.Fatalf("the scan gave %+v, %v", survey, err)
	}
}

func wantDamage(t *testing.T, err error, file string, offset int) {
	t.Helper()
	damage, ok := errors.AsType[*disk.DamageError](err)
	if !ok || filepath.Base(damage.File) != file || damage.Offset != int64(offset) {
		t.Fatalf("got %v, want damage to %s at offset %d", err, file, offset)
	}
}

// Protocol-Aware Recovery, sections 2 and 3.3.3.
func TestHazardDamageToSyncedLogIsNotTakenForATear(t *testing.T) {
	batches := history(0, 1, 7)
	dir, size := disktest.Restore(t, crashed(t, testSegmentBytes, batches, nil)), entryBytes(batches[0])
	flipEachByte := func(segment uint64, entries int) {
		path := filepath.Join(dir, segmentName(segment))
		for offset := range entries * size {
			disktest.Flip(t, path, offset)
			_, _, err := scan(dir)
			wantDamage(t, err, segmentName(segment), offset/size*size)
			disktest.Flip(t, path, offset)
		}
	}
	flipEachByte(1, 4)
	flipEachByte(5, 2) // after a crash, nothing vouches for the very last entry
	l, _ := reopen(t, dir)
	must(t, l.Close())
	flipEachByte(5, 3)
}

func TestMissingAndMisplacedFiles(t *testing.T) {
	batches := history(0, 1, 14)
	sound, size := crashed(t, testSegmentBytes, batches, nil), entryBytes(batches[0])
	second, third, last := segmentName(5), segmentName(9), segmentName(13)
	for name, c := range map[string]struct {
		harm   func(files map[string]string)
		file   string
		offset int
	}{
		"middle segment":   {func(f map[string]string) { delete(f, third) }, second, 4 * size},
		"last segment":     {func(f map[string]string) { delete(f, last) }, last, -1},
		"an entry short":   {func(f map[string]string) { f[second] = f[second][:3*size] }, second, 3 * size},
		"emptied":          {func(f map[string]string) { f[second] = "" }, second, 0},
		"swapped":          {func(f map[string]string) { f[second], f[third] = f[third], f[second] }, second, 0},
		"garbage appended": {func(f map[string]string) { f[second] += "x" }, second, 4 * size},
		"another log's": {func(f map[string]string) {
			f[second] = string(frame(Header{Log: testID + 1, Index: 5}, batches[4]))
		}, second, 0},
		"another history's": {func(f map[string]string) {
			f[second] = string(frame(Header{Log: testID, Index: 5}, batches[5]))
		}, second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			files := maps.Clone(sound)
			c.harm(files)
			_, _, err := scan(disktest.Restore(t, files))
			wantDamage(t, err, c.file, c.offset)
		})
	}
	t.Run("marker", func(t *testing.T) {
		dir := disktest.Restore(t, sound)
		must(t, os.Remove(disktest.Glob(t, dir, "tail-*")[0]))
		_, _, err := scan(dir)
		wantDamage(t, err, filepath.Base(dir), -1)
	})
	t.Run("whole entries after a clean stop", func(t *testing.T) {
		l, _ := reopen(t, disktest.Restore(t, sound))
		must(t, l.Close())
		must(t, os.Truncate(l.dir.Join(last), int64(size)))
		_, _, err := scan(l.dir.Path)
		wantDamage(t, err, last, size)
	})
}

// frame gives an entry of under 128 bytes as a segment holds it.
func frame(h Header, b batch.Batch) []byte {
	entry := appendEntry(nil, h, b)
	return bytes.Join([][]byte{{byte(len(entry))}, entry}, nil)
}
