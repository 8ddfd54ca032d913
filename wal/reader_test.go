package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/wal/disk/disktest"
)

func newReader(t testing.TB, path string) *Reader {
	t.Helper()
	r, err := NewReader(path)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func readUntilError(r *Reader) (batches []batch.Batch, err error) {
	for {
		e, err := r.Next()
		if err != nil {
			return batches, err
		}
		batches = append(batches, bytes.Clone(e.Batch))
	}
}

func wantRead(t *testing.T, r *Reader, want []batch.Batch, wantErr error) {
	t.Helper()
	got, err := readUntilError(r)
	if !errors.Is(err, wantErr) {
		t.Fatalf("reading ended with %v, want %v", err, wantErr)
	}
	wantBatches(t, got, want)
}

func TestReaderTakesADirectoryOrASegmentAndWritesNothing(t *testing.T) {
	dataDir := t.TempDir()
	l := create(t, disk.Dir{Path: dataDir}.Sub(DirName), testSegmentBytes)
	defer l.Close()
	batches := history(0, 1, 10)
	appendEach(t, l, batches)
	copied := filepath.Join(dataDir, "copy")
	must(t, os.Link(l.dir.Join(segmentName(5)), copied))

	before := disktest.Contents(t, dataDir)
	wantRead(t, newReader(t, dataDir), batches, io.EOF)
	wantRead(t, newReader(t, l.dir.Path), batches, io.EOF)
	wantRead(t, newReader(t, l.dir.Join(segmentName(5))), batches[4:8], io.EOF)
	wantRead(t, newReader(t, copied), batches[4:8], io.EOF)
	if !maps.Equal(before, disktest.Contents(t, dataDir)) {
		t.Error("reading changed the files")
	}
	if _, err := NewReader(t.TempDir()); err == nil {
		t.Error("a directory with no log was taken for one")
	}
}

func TestReaderOfOneSegmentKnowsThatItWasSealed(t *testing.T) {
	batches := history(0, 1, 6)
	path := filepath.Join(disktest.Restore(t, crashed(t, testSegmentBytes, batches, nil)), segmentName(1))
	disktest.Flip(t, path, -1)
	_, err := readUntilError(newReader(t, path))
	wantDamage(t, err, segmentName(1), 3*entryBytes(batches[0]))
}

func TestReaderFollowsALiveLog(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	defer l.Close()
	batches, r := history(0, 1, 30), newReader(t, l.dir.Path)
	purge := func(through int) {
		_, err := l.Purge(batches[through].Last(), 0)
		must(t, err)
		l.purging.Wait()
	}
	wantRead(t, r, nil, io.EOF)
	appendEach(t, l, batches[:6])
	wantRead(t, r, batches[:6], io.EOF)

	purge(3)
	l.smallGroups = smallGroupsToPad
	appendEach(t, l, batches[6:8])
	wantRead(t, r, batches[6:8], io.EOF)
	if r.Tear() != nil {
		t.Errorf("padding was taken for a tear: %+v", r.Tear())
	}
	appendEach(t, l, batches[8:11])
	wantRead(t, r, batches[8:11], io.EOF)

	appendEach(t, l, batches[11:22])
	purge(19) // the segment under the reader, and those ahead of it
	wantRead(t, r, batches[11:12], ErrPurged)
	wantRead(t, r, batches[20:22], io.EOF)

	must(t, l.TruncateAfter(batches[20].Last()))
	appendEach(t, l, history(batches[20].Last(), 2, 2))
	wantRead(t, r, nil, ErrRewritten)

	r = newReader(t, l.dir.Path)
	_, _ = readUntilError(r)
	must(t, l.Restart(testID+1, batch.NewZxid(5, 0)))
	wantRead(t, r, nil, ErrRewritten)
}

func TestReaderRacesAWriter(t *testing.T) {
	l := create(t, disk.Dir{Path: t.TempDir()}, 50<<10)
	batches, r := randomBatches(400, 20<<10), newReader(t, l.dir.Path)
	written := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < len(batches) && err == nil; i++ {
			_, purgeErr := l.Purge(batches[i].Prev(), 100<<10)
			err = errors.Join(purgeErr, l.Append(batches[i:i+1], 0))
		}
		written <- errors.Join(err, l.Close())
	}()
	for index := uint64(0); index < uint64(len(batches)) && l.fault.Err() == nil; {
		switch e, err := r.Next(); {
		case err == nil:
			index = e.Index
			wantBatches(t, []batch.Batch{e.Batch}, batches[index-1:index])
		case !errors.Is(err, io.EOF) && !errors.Is(err, ErrPurged):
			t.Errorf("after entry %d: %v", index, err)
			index = uint64(len(batches))
		}
	}
	must(t, <-written)
}

func TestReader_FindsNoDamageWhileTheLogIsRewritten(t *testing.T) {
	const epochCount = 60
	l := create(t, disk.Dir{Path: t.TempDir()}, testSegmentBytes)
	rewrite := func(epoch uint32) error {
		batches := history(l.last.zxid, epoch, 12)
		err := errors.Join(l.Append(batches, 0), l.TruncateAfter(batches[epoch%9].Last()))
		if epoch%3 == 0 {
			_, purgeErr := l.Purge(l.last.zxid, 0)
			err = errors.Join(err, purgeErr)
		}
		if epoch%7 == 0 {
			err = errors.Join(err, l.Restart(testID+ID(epoch), l.last.zxid))
		}
		return err
	}
	written := make(chan error, 1)
	go func() {
		var err error
		for epoch := uint32(1); epoch <= epochCount && err == nil; epoch++ {
			err = rewrite(epoch)
		}
		written <- errors.Join(err, l.Close())
	}()
	for len(written) == 0 && !t.Failed() {
		r, err := NewReader(l.dir.Path)
		if err == nil {
			for err == nil || errors.Is(err, ErrPurged) {
				runtime.Gosched()
				_, err = r.Next()
			}
			must(t, r.Close())
		}
		if disk.IsDamage(err) {
			t.Error(err)
		}
	}
	must(t, <-written)
}

func TestNewerEntryFormatIsNeitherATearNorDamage(t *testing.T) {
	dir := disktest.Restore(t, crashed(t, 0, history(0, 1, 1), nil))
	disktest.Edit(t, filepath.Join(dir, segmentName(1)), func(data []byte) []byte {
		entry := data[1:]
		entry[4]++
		binary.BigEndian.PutUint32(entry, crc32.Checksum(entry[4:checkedBytes], disk.Castagnoli))
		return data
	})
	if _, _, err := scan(dir); !errors.Is(err, disk.ErrVersion) || disk.IsDamage(err) {
		t.Fatalf("the scan gave %v", err)
	}
}

// Whatever a segment holds, the reader returns only entries that stand in it
// byte for byte, and accounts for all the rest as padding, a tear or an error.
func FuzzReader(f *testing.F) {
	sound := []byte(crashed(f, 0, history(0, 1, 3), nil)[segmentName(1)])
	for _, seed := range [][]byte{sound, sound[:len(sound)-9], sound[9:], make([]byte, 100), bytes.Repeat([]byte{0xff}, 100)} {
		f.Add(seed)
	}
	f.Add(slices.Concat(sound, []byte{0xff, 0xff})) // Padding.
	f.Add(slices.Concat(sound, []byte{0x80}))       // A tear, though not valid UTF-8 either.
	path := filepath.Join(f.TempDir(), segmentName(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(path, data, disk.FileMode))
		r := newReader(t, path)
		var offset int64
		e, err := r.Next()
		for ; err == nil; e, err = r.Next() {
			offset += e.Bytes
			if !bytes.HasSuffix(data[e.Offset:offset], appendEntry(nil, e.Header, e.Batch)) {
				t.Fatalf("entry %d is not what the file holds", e.Index)
			}
		}
		switch {
		case r.Tear() != nil:
			offset += r.Tear().Bytes
		case !errors.Is(err, io.EOF):
			if !errors.Is(err, disk.ErrVersion) {
				wantDamage(t, err, segmentName(1), int(offset))
			}
			return
		}
		if slices.ContainsFunc(data[offset:], func(b byte) bool { return b != 0xff }) {
			t.Fatalf("the reader accounted for %d bytes of %d", offset, len(data))
		}
	})
}
