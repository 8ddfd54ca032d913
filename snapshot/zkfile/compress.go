package zkfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
)

const (
	gzipMagic   = "\x1f\x8b"
	snappyMagic = "\x82SNAPPY\x00"
	// snappyChunkBytesMax is far above the 32 KiB that ZooKeeper writes.
	snappyChunkBytesMax = 4 << 20
	readBufferBytes     = 64 << 10
)

// expand undoes whatever compression the first bytes of a snapshot announce.
func expand(file io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(file, readBufferBytes)
	head, _ := in.Peek(len(snappyMagic)) // A short file fails on its header.
	switch {
	case bytes.HasPrefix(head, []byte(gzipMagic)):
		return gzip.NewReader(in)
	case string(head) == snappyMagic:
		const versionsBytes = 8
		_, err := in.Discard(len(snappyMagic) + versionsBytes)
		return &snappyReader{in: in}, err
	}
	return in, nil
}

// snappyReader reads the chunks of snappy-java's stream format, each a length
// and a raw block. It is not the standard snappy framing.
type snappyReader struct {
	in                 io.Reader
	block, chunk, rest []byte
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if err := r.nextChunk(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *snappyReader) nextChunk() error {
	var length [4]byte
	if _, err := io.ReadFull(r.in, length[:]); err != nil {
		return err
	}
	var err error
	if r.block, err = readBytes(r.in, r.block, int(binary.BigEndian.Uint32(length[:]))); err != nil {
		return err
	}
	if size, err := snappy.DecodedLen(r.block); err != nil || size > snappyChunkBytesMax {
		return errors.New("a snappy chunk declares an impossible size")
	}
	r.chunk, err = snappy.Decode(r.chunk[:cap(r.chunk)], r.block)
	r.rest = r.chunk
	return err
}

var errImpossibleLength = errors.New("a length is impossible")

// readBytes reads size bytes into buffer, which grows only as bytes arrive: a
// damaged length costs no more memory than the file is long.
func readBytes(in io.Reader, buffer []byte, size int) ([]byte, error) {
	if size < 0 || size > fieldBytesMax {
		return nil, errImpossibleLength
	}
	buffer = buffer[:0]
	for len(buffer) < size {
		start := len(buffer)
		buffer = append(buffer, make([]byte, min(size-start, readBufferBytes))...)
		if _, err := io.ReadFull(in, buffer[start:]); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	return buffer, nil
}
