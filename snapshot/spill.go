package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"zabd/wal/disk"
)

const (
	spillFileName    = "zabd-spill"
	spillBufferBytes = 64 << 10
	// mergeWidthMax bounds the runs that are read at once, each with a buffer and one key.
	mergeWidthMax = 128
)

// spillFile holds sorted runs of records, oldest first. It is never synced,
// since nothing in it outlives the process.
type spillFile struct {
	directory  string
	mergeWidth int
	file       *os.File
	size       int64
	runs       []sortedRun
}

type sortedRun struct {
	offset, size int64
	checksum     uint32
}

// recordSource visits records in ascending order of key.
type recordSource func(visit func(key, value []byte) error) error

func (f *spillFile) addRun(source recordSource) error {
	run, err := f.writeRun(source)
	f.runs = append(f.runs, run)
	return err
}

func (f *spillFile) writeRun(source recordSource) (_ sortedRun, err error) {
	if f.file == nil {
		if f.file, err = (disk.Dir{Path: f.directory}).CreateUnlinked(spillFileName); err != nil {
			return sortedRun{}, err
		}
	}
	checksum, offset := crc32.New(disk.Castagnoli), f.size
	out := bufio.NewWriterSize(io.MultiWriter(f.file, checksum), spillBufferBytes)
	var prefix []byte
	err = source(func(key, value []byte) error {
		prefix = append(appendRecordHeader(prefix[:0], key, value), key...)
		f.size += int64(len(prefix) + len(value))
		_, _ = out.Write(prefix) // The next write returns the same error.
		_, err := out.Write(value)
		return err
	})
	if err == nil {
		err = out.Flush()
	}
	return sortedRun{offset: offset, size: f.size - offset, checksum: checksum.Sum32()}, err
}

func (f *spillFile) close() {
	if f.file != nil {
		_ = f.file.Close() // Its contents are no longer needed.
		f.file = nil
	}
}

// visitMerged visits the newest record of each key, in ascending order. The
// records are valid only if the result is nil.
func (f *spillFile) visitMerged(visit func(key, value []byte) error) error {
	for next := 0; len(f.runs) > f.mergeWidth; next++ {
		if next+1 >= len(f.runs) {
			next = 0
		}
		end := next + min(f.mergeWidth, len(f.runs)-f.mergeWidth+1, len(f.runs)-next)
		merged, err := f.writeRun(f.mergeRuns(f.runs[next:end]))
		if err != nil {
			return err
		}
		f.runs = slices.Replace(f.runs, next, end, merged)
	}
	return f.mergeRuns(f.runs)(visit)
}

func (f *spillFile) mergeRuns(runs []sortedRun) recordSource {
	return func(visit func(key, value []byte) error) error {
		var readers runHeap
		for index, run := range runs {
			r := newRunReader(f.file, run, index)
			if found, err := r.readKey(); err != nil {
				return err
			} else if found {
				readers = append(readers, r)
			}
		}
		slices.SortFunc(readers, compareRunReaders)
		var previousKey []byte
		scratch := []byte{}
		for isFirst := true; len(readers) > 0; isFirst = false {
			r := readers[0]
			value, err := r.readValue(&scratch)
			if err == nil && (isFirst || !bytes.Equal(r.key, previousKey)) {
				err = visit(r.key, value)
			}
			if err != nil {
				return err
			}
			previousKey = append(previousKey[:0], r.key...)
			if found, err := r.readKey(); err != nil {
				return err
			} else if !found {
				readers[0], readers = readers[len(readers)-1], readers[:len(readers)-1]
			}
			readers.siftDown()
		}
		return nil
	}
}

// runHeap is a binary min-heap.
type runHeap []*runReader

func compareRunReaders(a, b *runReader) int {
	if order := bytes.Compare(a.key, b.key); order != 0 {
		return order
	}
	return b.index - a.index
}

func (h runHeap) siftDown() {
	for parent, child := 0, 1; child < len(h); parent, child = child, 2*child+1 {
		if child+1 < len(h) && compareRunReaders(h[child+1], h[child]) < 0 {
			child++
		}
		if compareRunReaders(h[parent], h[child]) < 0 {
			return
		}
		h[parent], h[child] = h[child], h[parent]
	}
}

// runReader holds one key of a run. The value stays on disk until it is needed,
// so that a merge holds only one.
type runReader struct {
	run       sortedRun
	index     int
	in        *bufio.Reader
	checksum  hash.Hash32
	key       []byte
	valueCode int
}

func newRunReader(file io.ReaderAt, run sortedRun, index int) *runReader {
	checksum := crc32.New(disk.Castagnoli)
	in := io.TeeReader(io.NewSectionReader(file, run.offset, run.size), checksum)
	return &runReader{run: run, index: index, in: bufio.NewReaderSize(in, spillBufferBytes), checksum: checksum}
}

func (r *runReader) readKey() (found bool, err error) {
	header, err := r.in.Peek(recordHeaderBytesMax)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	if len(header) == 0 && r.checksum.Sum32() == r.run.checksum {
		return false, nil
	}
	keyBytes, a := binary.Uvarint(header)
	valueCode, b := binary.Uvarint(header[max(a, 0):])
	if a <= 0 || b <= 0 || max(keyBytes, valueCode) > uint64(r.run.size) {
		return false, fmt.Errorf("the snapshot's spill file is corrupt in the %d bytes at offset %d", r.run.size, r.run.offset)
	}
	_, _ = r.in.Discard(a + b) // Peek has buffered them.
	r.key, r.valueCode = slices.Grow(r.key[:0], int(keyBytes))[:keyBytes], int(valueCode)
	_, err = io.ReadFull(r.in, r.key)
	return true, err
}

// readValue reads into *scratch, which is not nil. It returns nil for a deleted key.
func (r *runReader) readValue(scratch *[]byte) ([]byte, error) {
	if r.valueCode == 0 {
		return nil, nil
	}
	*scratch = slices.Grow((*scratch)[:0], r.valueCode-1)[:r.valueCode-1]
	_, err := io.ReadFull(r.in, *scratch)
	return *scratch, err
}
