package fsm

import (
	"encoding/binary"

	"zabd/fsm/internal/slab"
	"zabd/wal/batch"
)

// node is a slot. With its blob it has all that a plain leaf needs, in one cache line.
type node struct {
	// packed is the slab.Ref of the blob, then bits 32 to 43 of ctime, then those of mtime.
	packed             uint64
	ctimeLow, mtimeLow uint32

	parent   nodeID
	acl      aclID // 0 if vacant
	extra    extraID
	pending  pendingRef // the last prepared change, on the leader
	version  int32
	dataSum  uint32
	siblings link[nodeID] // among those that exist

	czxid, mzxid batch.Zxid
}

const (
	// A slot holds the low timeBits of a time, which last until the year 2527. The
	// others are in its extra.
	timeBits       = 32 + timeMiddleBits
	timeMiddleBits = (64 - slab.RefBits) / 2
	timeMiddleMask = 1<<timeMiddleBits - 1
	ctimeShift     = slab.RefBits
	mtimeShift     = ctimeShift + timeMiddleBits
	refMask        = 1<<slab.RefBits - 1
)

func (n *node) exists() bool { return n.acl != 0 }

func (n *node) getBlobRef() slab.Ref { return slab.Ref(n.packed & refMask) }

func (n *node) setBlobRef(ref slab.Ref) { n.packed = n.packed&^refMask | uint64(ref) }

// getCtime and getMtime take the slot's extra.
func (n *node) getCtime(x *extra) int64 {
	return int64(x.ctimeHigh)<<timeBits | int64(n.packed>>ctimeShift&timeMiddleMask)<<32 | int64(n.ctimeLow)
}

func (n *node) getMtime(x *extra) int64 {
	return int64(x.mtimeHigh)<<timeBits | int64(n.packed>>mtimeShift)<<32 | int64(n.mtimeLow)
}

func (t *tree) setTimes(n *node, ctime, mtime int64) {
	n.ctimeLow, n.mtimeLow = uint32(ctime), uint32(mtime)
	n.packed = n.packed&refMask | uint64(ctime>>32&timeMiddleMask)<<ctimeShift | uint64(mtime>>32)<<mtimeShift
	if n.extra != 0 || (ctime|mtime)>>timeBits != 0 {
		x := t.extend(n)
		x.ctimeHigh, x.mtimeHigh = int32(ctime>>timeBits), int32(mtime>>timeBits)
	}
}

// A blob is the length of the name, the name, 1 + the length of the data or 0 for
// null, and the data. A length is one byte, or longLengthTag and four more. The blob
// of an unused slot reads as an empty name and null.
const longLengthTag = 255

func getLengthBytes(length int) int {
	if length < longLengthTag {
		return 1
	}
	return 5
}

func getBlobBytes(nameBytes, dataBytes int) int {
	return getLengthBytes(nameBytes) + nameBytes + getLengthBytes(dataBytes+1) + dataBytes
}

func putLength(out []byte, length int) (rest []byte) {
	if length < longLengthTag {
		out[0] = byte(length)
		return out[1:]
	}
	out[0] = longLengthTag
	binary.LittleEndian.PutUint32(out[1:], uint32(length))
	return out[5:]
}

// readLength reads the length at offset, and returns the offset that follows it.
func readLength(blob []byte, offset int) (length, next int) {
	if blob[offset] < longLengthTag {
		return int(blob[offset]), offset + 1
	}
	return int(binary.LittleEndian.Uint32(blob[offset+1:])), offset + 5
}

// initBlob gives a new slot its name and null, with room for dataBytes.
func (t *tree) initBlob(n *node, name []byte, dataBytes int) {
	n.setBlobRef(t.blobs.Alloc(getBlobBytes(len(name), dataBytes)))
	rest := putLength(t.getBlob(n), len(name))
	putLength(rest[copy(rest, name):], 0)
}

func (t *tree) getBlob(n *node) []byte { return t.blobs.At(n.getBlobRef()) }

func (t *tree) name(n *node) []byte {
	blob := t.getBlob(n)
	nameBytes, start := readLength(blob, 0)
	return blob[start : start+nameBytes]
}

// readBlob returns nil data for null.
func (t *tree) readBlob(n *node) (name, data []byte) {
	blob := t.getBlob(n)
	nameBytes, nameStart := readLength(blob, 0)
	code, dataStart := readLength(blob, nameStart+nameBytes)
	if code > 0 {
		data = blob[dataStart : dataStart+code-1 : dataStart+code-1]
	}
	return blob[nameStart : nameStart+nameBytes], data
}

func (t *tree) storedData(n *node) []byte {
	_, data := t.readBlob(n)
	return data
}

// getDataLength counts null as 0.
func (t *tree) getDataLength(n *node) int32 { return int32(len(t.storedData(n))) }

func (t *tree) writeData(n *node, data []byte) {
	nameBytes, start := readLength(t.getBlob(n), 0)
	n.setBlobRef(t.blobs.Resize(n.getBlobRef(), getBlobBytes(nameBytes, len(data)), start+nameBytes))
	code := len(data) + 1
	if data == nil {
		code = 0
	}
	copy(putLength(t.getBlob(n)[start+nameBytes:], code), data)
}

// clearData makes the data null, and keeps its room for a create that may follow.
func (t *tree) clearData(n *node) {
	blob := t.getBlob(n)
	nameBytes, start := readLength(blob, 0)
	putLength(blob[start+nameBytes:], 0)
}
