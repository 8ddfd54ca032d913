package snapshot

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"zabd/wal/batch"
	"zabd/wal/disk"
)

// The stream form is StreamMagic, a version byte and a Codec, and then blocks,
// compressed together. A block, big-endian:
//
//	0  kind                    1 byte
//	1  length of the contents  4
//	5  CRC32C                  4   of the kind, length and contents of every block so far
//	9  contents
//
// The marks come first, then records, then batches, then an empty block that
// ends the stream: a compressed stream that was cut short can look whole.
const (
	// StreamMagic is how every stream begins.
	StreamMagic   = "ZABDSNAP"
	streamVersion = 1

	kindMarks   = 'm'
	kindRecords = 'r' // each is the lengths of key and value as uvarints, then both
	kindBatch   = 'b'
	kindEnd     = 'e'

	blockHeaderBytes = 9
	blockBytesTarget = 256 << 10
	blockBytesMax    = batch.BytesMax + 2*blockBytesTarget
	windowBytes      = 1 << 20
)

// Codec is how a stream is compressed.
type Codec byte

const (
	// S2 is fast, for a peer that is waiting.
	S2 Codec = 1
	// Zstd is small, for backups.
	Zstd Codec = 2
)

// compressor runs on the caller's goroutine alone, so as not to starve commits.
func (c Codec) compressor(w io.Writer) (io.WriteCloser, error) {
	switch c {
	case S2:
		return s2.NewWriter(w, s2.WriterConcurrency(1), s2.WriterBlockSize(windowBytes)), nil
	case Zstd:
		return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(windowBytes),
			zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	return nil, fmt.Errorf("the codec %d is unknown", c)
}

func (c Codec) decompressor(r io.Reader) (io.ReadCloser, error) {
	switch c {
	case S2:
		return io.NopCloser(s2.NewReader(r, s2.ReaderMaxBlockSize(windowBytes))), nil
	case Zstd:
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(windowBytes))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, fmt.Errorf("the codec %d is unknown", c)
}

func chainChecksum(sum uint32, header, contents []byte) uint32 {
	return crc32.Update(crc32.Update(sum, disk.Castagnoli, header[:5]), disk.Castagnoli, contents)
}

// streamWriter is a Visitor that writes the stream form.
type streamWriter struct {
	out     io.WriteCloser
	records []byte
	sum     uint32
}

// WriteStream writes the stream form of a whole snapshot, in bounded memory.
func WriteStream(w io.Writer, codec Codec, source Source) error {
	out, err := codec.compressor(w)
	if err != nil {
		return err
	}
	if _, err := w.Write(append([]byte(StreamMagic), streamVersion, byte(codec))); err != nil {
		return err
	}
	s := &streamWriter{out: out}
	if err := s.block(kindMarks, source.Marks().encode()); err != nil {
		return err
	}
	if err := source.Visit(s); err != nil {
		return err
	}
	if err := s.blockAfterRecords(kindEnd, nil); err != nil {
		return err
	}
	return out.Close()
}

func (s *streamWriter) Add(key, value []byte) error {
	if value == nil {
		return nil // a deleted key is simply absent
	}
	s.records = binary.AppendUvarint(binary.AppendUvarint(s.records, uint64(len(key))), uint64(len(value)))
	s.records = append(append(s.records, key...), value...)
	if len(s.records) < blockBytesTarget {
		return nil
	}
	return s.flushRecords()
}

func (s *streamWriter) Repair(b batch.Batch) error { return s.blockAfterRecords(kindBatch, b) }

func (s *streamWriter) flushRecords() error {
	if len(s.records) == 0 {
		return nil
	}
	records := s.records
	s.records = s.records[:0]
	return s.block(kindRecords, records)
}

func (s *streamWriter) blockAfterRecords(kind byte, contents []byte) error {
	if err := s.flushRecords(); err != nil {
		return err
	}
	return s.block(kind, contents)
}

func (s *streamWriter) block(kind byte, contents []byte) error {
	header := binary.BigEndian.AppendUint32(append(make([]byte, 0, blockHeaderBytes), kind), uint32(len(contents)))
	s.sum = chainChecksum(s.sum, header, contents)
	if _, err := s.out.Write(binary.BigEndian.AppendUint32(header, s.sum)); err != nil {
		return err
	}
	_, err := s.out.Write(contents)
	return err
}
