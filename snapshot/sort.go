package snapshot

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

const (
	chunkBytesMin        = 4 << 10
	chunkBytesMax        = 1 << 20
	recordHeaderBytesMax = 2 * binary.MaxVarintLen32
	sortItemBytes        = 16
)

// sortBuffer collects records in memory. add only appends bytes, since it runs
// between writes. The collector sees a pointer per megabyte.
type sortBuffer struct {
	chunks      [][]byte // no record spans two
	chunkBytes  int
	recordCount int
}

// getMemoryBytes includes what sorting will allocate.
func (b *sortBuffer) getMemoryBytes() int { return b.chunkBytes + sortItemBytes*b.recordCount }

func (b *sortBuffer) add(key, value []byte) {
	size := recordHeaderBytesMax + len(key) + len(value)
	last := len(b.chunks) - 1
	if last < 0 || cap(b.chunks[last])-len(b.chunks[last]) < size {
		capacity := max(size, min(b.chunkBytes+chunkBytesMin, chunkBytesMax))
		b.chunks, b.chunkBytes = append(b.chunks, make([]byte, 0, capacity)), b.chunkBytes+capacity
		last++
	}
	b.chunks[last] = append(append(appendRecordHeader(b.chunks[last], key, value), key...), value...)
	b.recordCount++
}

// appendRecordHeader appends the length of key, and the length of value plus one
// (zero for a deleted key). The key and the value follow it.
func appendRecordHeader(out, key, value []byte) []byte {
	valueCode := 0
	if value != nil {
		valueCode = len(value) + 1
	}
	return binary.AppendUvarint(binary.AppendUvarint(out, uint64(len(key))), uint64(valueCode))
}

func splitRecord(record []byte) (key, value []byte, size int) {
	keyBytes, a := binary.Uvarint(record)
	valueCode, b := binary.Uvarint(record[a:])
	size = a + b + int(keyBytes)
	key = record[a+b : size]
	if valueCode == 0 {
		return key, nil, size
	}
	return key, record[size:][:valueCode-1], size + int(valueCode-1)
}

// sortItem stands for a record while sorting. It carries a piece of the key, so
// that a comparison does not have to reach into the chunks.
type sortItem struct {
	piece    uint64 // seven bytes of the key, then how many the key has from there, up to eight
	position uint64 // the chunk in the high half and the offset in the low; grows with each add
}

const (
	pieceBytes = 7
	superseded = ^uint64(0)
)

func (b *sortBuffer) getRecord(position uint64) (key, value []byte) {
	key, value, _ = splitRecord(b.chunks[position>>32][uint32(position):])
	return key, value
}

// visitSorted visits the last record of each key, in ascending order.
func (b *sortBuffer) visitSorted(visit func(key, value []byte) error) error {
	items := make([]sortItem, 0, b.recordCount)
	for index, chunk := range b.chunks {
		for offset := 0; offset < len(chunk); {
			_, _, size := splitRecord(chunk[offset:])
			items = append(items, sortItem{position: uint64(index)<<32 | uint64(offset)})
			offset += size
		}
	}
	b.sort(items, 0)
	for _, item := range items {
		if item.position == superseded {
			continue
		}
		if err := visit(b.getRecord(item.position)); err != nil {
			return err
		}
	}
	return nil
}

// sort orders items whose keys agree before depth, a piece at a time.
func (b *sortBuffer) sort(items []sortItem, depth int) {
	// Paths share long prefixes, and each pass over the keys misses the cache.
	if shared := b.loadPieces(items, depth); shared >= pieceBytes {
		depth += shared
		b.loadPieces(items, depth)
	}
	slices.SortFunc(items, func(x, y sortItem) int {
		if x.piece != y.piece {
			return cmp.Compare(x.piece, y.piece)
		}
		return cmp.Compare(x.position, y.position)
	})
	for len(items) > 0 {
		equal := 1
		for equal < len(items) && items[equal].piece == items[0].piece {
			equal++
		}
		if equal > 1 && byte(items[0].piece) > pieceBytes {
			b.sort(items[:equal], depth+pieceBytes)
		} else {
			for i := range equal - 1 {
				items[i].position = superseded
			}
		}
		items = items[equal:]
	}
}

// loadPieces also gives how many bytes all the keys share from depth on.
func (b *sortBuffer) loadPieces(items []sortItem, depth int) (shared int) {
	var prefix []byte
	for i, item := range items {
		key, _ := b.getRecord(item.position)
		if key = key[depth:]; i == 0 {
			prefix = key
		}
		if !bytes.HasPrefix(key, prefix) {
			same := 0
			for same < len(key) && key[same] == prefix[same] {
				same++
			}
			prefix = prefix[:same]
		}
		var piece [pieceBytes + 1]byte
		piece[pieceBytes] = byte(copy(piece[:], key))
		items[i].piece = binary.BigEndian.Uint64(piece[:])
	}
	return len(prefix)
}
