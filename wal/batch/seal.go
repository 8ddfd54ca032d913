package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/klauspost/compress/s2"
)

const (
	// A smaller payload costs one disk page however well it compresses.
	compressBytesMin = 4 << 10
	// How many payloads go out plain after one that did not compress.
	skipsAfterMiss = 64
)

// Contents is what goes into a batch.
type Contents struct {
	Prev, First Zxid
	Count       int // of zxids used: at least 1
	Membership  []byte
	Payload     []byte
}

// Sealer makes batches. It compresses payloads for as long as that halves
// them, and otherwise only samples, so that random data costs next to nothing.
// The zero value is ready to use.
type Sealer struct {
	compressed []byte
	skips      int
}

// Seal copies c into a new batch.
func (s *Sealer) Seal(c Contents) Batch {
	payload, codec := s.compress(c.Payload)
	var header [HeaderBytes]byte
	header[4], header[5] = Version, codec
	binary.BigEndian.PutUint16(header[6:], uint16(len(c.Membership)))
	binary.BigEndian.PutUint64(header[8:], uint64(c.Prev))
	binary.BigEndian.PutUint64(header[16:], uint64(c.First))
	binary.BigEndian.PutUint32(header[24:], uint32(c.Count))
	b := bytes.Join([][]byte{header[:], c.Membership, payload}, nil)
	binary.BigEndian.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

func (s *Sealer) compress(payload []byte) (stored []byte, codec byte) {
	if len(payload) < compressBytesMin {
		return payload, codecPlain
	}
	if s.skips > 0 {
		s.skips--
		return payload, codecPlain
	}
	s.compressed = s2.Encode(s.compressed[:cap(s.compressed)], payload) //nolint:staticcheck // S2 is part of the format on disk.
	if len(s.compressed) > len(payload)/2 {
		s.skips = skipsAfterMiss
		return payload, codecPlain
	}
	return s.compressed, codecS2
}
