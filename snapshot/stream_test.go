package snapshot

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"runtime"
	"testing"
	"testing/iotest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"zabd/wal/disk"
)

var codecs = []Codec{S2, Zstd}

func readStream(in io.Reader) (contents, error) {
	r, err := NewReader(in)
	if err != nil {
		return contents{}, err
	}
	defer r.Close()
	return read(r)
}

func TestStreamCarriesTheStore(t *testing.T) {
	random, s, want := newRandom(), create(t, inMemory, Options{files: vfs.NewMem()}), empty()
	for range 3 {
		for _, codec := range codecs {
			view, err := s.View()
			must(t, err)
			var stream bytes.Buffer
			must(t, errors.Join(WriteStream(&stream, codec, view), view.Close()))
			// A peer's connection stays open, so reading on would block.
			got, err := readStream(io.MultiReader(&stream, iotest.ErrReader(errors.New("read past the end"))))
			must(t, err)
			wantContents(t, got, want)
		}
		var d *Delta
		d, want = want.next(random, 20000)
		must(t, s.Commit(d, want.marks))
	}
}

func TestCutOrFlippedStreamNeverPassesForAnother(t *testing.T) {
	d, want := empty().next(newRandom(), 6)
	for _, codec := range codecs {
		stream := streamOf(t, d, want.marks, codec)
		for at := range stream {
			flipped := bytes.Clone(stream)
			flipped[at] ^= 0x10
			// A byte of the compressor's own framing may not matter to what comes out.
			for _, harmed := range [][]byte{stream[:at], flipped} {
				if got, err := readStream(bytes.NewReader(harmed)); err == nil && !reflect.DeepEqual(got, want) {
					t.Fatalf("codec %d, harmed at byte %d of %d: read as %+v", codec, at, len(stream), got)
				}
			}
		}
	}
}

// blocksOf gives a stream's blocks without their compression, and wrap puts it back.
func blocksOf(t testing.TB, stream []byte) []byte {
	in, err := S2.decompressor(bytes.NewReader(stream[len(StreamMagic)+2:]))
	must(t, err)
	blocks, err := io.ReadAll(in)
	must(t, err)
	return blocks
}

func wrap(t testing.TB, write func(*streamWriter)) io.Reader {
	stream := bytes.NewBuffer(append([]byte(StreamMagic), streamVersion, byte(S2)))
	out, err := S2.compressor(stream)
	must(t, err)
	write(&streamWriter{out: out})
	must(t, out.Close())
	return stream
}

func TestStreamThatEndsBetweenBlocksIsIncomplete(t *testing.T) {
	d, c := empty().next(newRandom(), 6)
	blocks := blocksOf(t, streamOf(t, d, c.marks, S2))
	cut := wrap(t, func(w *streamWriter) { _, _ = w.out.Write(blocks[:len(blocks)-blockHeaderBytes]) })
	if _, err := readStream(cut); err == nil {
		t.Error("a stream without its end was taken")
	}
}

func TestClaimedLengthIsNotAllocated(t *testing.T) {
	claim := wrap(t, func(w *streamWriter) { _, _ = w.out.Write([]byte{kindMarks, 0x10, 0, 0, 0, 0, 0, 0, 0}) })
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readStream(claim)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 8*windowBytes {
		t.Errorf("got %v, after allocating %d bytes", err, allocated)
	}
}

func TestNewerStreamSaysSo(t *testing.T) {
	stream := streamOf(t, newMemoryDelta(), Marks{}, S2)
	stream[len(StreamMagic)]++
	if _, err := readStream(bytes.NewReader(stream)); !errors.Is(err, disk.ErrVersion) {
		t.Errorf("got %v", err)
	}
}

// Whatever a reader accepts comes out the same when it is written and read again.
func checkAccepted(t *testing.T, in io.Reader) {
	got, err := readStream(in)
	if err != nil {
		return
	}
	d := newMemoryDelta()
	d.Batches = yieldBatches(got.batches...)
	for key, value := range got.records {
		d.Emit([]byte(key), append([]byte{}, value...))
	}
	again, err := readStream(bytes.NewReader(streamOf(t, d, got.marks, S2)))
	must(t, err)
	wantContents(t, again, got)
}

func FuzzStream(f *testing.F) {
	d, c := empty().next(newRandom(), 6)
	for _, codec := range codecs {
		f.Add(streamOf(f, d, c.marks, codec))
	}
	f.Fuzz(func(t *testing.T, stream []byte) { checkAccepted(t, bytes.NewReader(stream)) })
}

// FuzzBlocks gets past the checksums, to the contents of the blocks.
func FuzzBlocks(f *testing.F) {
	f.Add(Marks{}.encode(), byte(kindRecords), []byte("\x02\x01/av\x02\x00/b"))
	f.Add(Marks{End: 1}.encode(), byte(kindBatch), []byte("short"))
	f.Add(Marks{}.encode(), byte(kindRecords), []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x02a"))
	f.Fuzz(func(t *testing.T, marks []byte, kind byte, contents []byte) {
		checkAccepted(t, wrap(t, func(w *streamWriter) {
			must(t, errors.Join(w.block(kindMarks, marks), w.block(kind, contents), w.block(kindEnd, nil)))
		}))
	})
}
