package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestSealedBatchReadsBack(t *testing.T) {
	noise := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, c := range map[string]struct {
		payload    []byte
		compressed bool
	}{
		"empty":      {nil, false},
		"small":      {bytes.Repeat([]byte("a"), 100), false},
		"repetitive": {bytes.Repeat([]byte("abc"), 20_000), true},
		"random":     {noise, false},
	} {
		sealed := new(Sealer).Seal(Contents{Prev: 5, First: NewZxid(2, 0), Count: 3, Membership: []byte("who"), Payload: c.payload})
		b, err := Parse(sealed)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		payload, err := b.Payload(new([]byte))
		if err != nil || !bytes.Equal(payload, c.payload) || string(b.Membership()) != "who" {
			t.Errorf("%s: the contents changed, or %v", name, err)
		}
		if b.Prev() != 5 || b.First() != 0x200000000 || b.Last() != 0x200000002 || (len(b) < len(c.payload)) != c.compressed {
			t.Errorf("%s: %v to %v after %v, in %d bytes", name, b.First(), b.Last(), b.Prev(), len(b))
		}
	}
}

func TestEveryFlippedBitAndEveryCutIsRefused(t *testing.T) {
	b := new(Sealer).Seal(Contents{First: 1, Count: 1, Payload: []byte("payload")})
	for bit := range 8 * len(b) {
		damaged := bytes.Clone(b)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, err := Parse(damaged); err == nil {
			t.Errorf("bit %d flipped unnoticed", bit)
		}
		if _, err := Parse(b[:bit/8]); err == nil {
			t.Errorf("a cut at %d went unnoticed", bit/8)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(new(Sealer).Seal(Contents{First: 1, Count: 2, Membership: []byte("m"), Payload: make([]byte, 5000)})))
	var scratch []byte
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if len(encoded) < 4 {
			return
		}
		// With a true checksum, the fuzzer gets at what lies behind it.
		binary.BigEndian.PutUint32(encoded, crc32.Checksum(encoded[4:], castagnoli))
		b, err := Parse(encoded)
		if err != nil {
			return
		}
		if payload, _ := b.Payload(&scratch); len(payload) > BytesMax || b.Count() < 1 || len(b.Membership()) > len(b) {
			t.Fatalf("accepted %d zxids in %d bytes", b.Count(), len(payload))
		}
	})
}
