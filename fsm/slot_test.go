package fsm

import (
	"bytes"
	"math"
	"testing"
	"unsafe"
)

func TestNode_IsOneCacheLine(t *testing.T) {
	if size := unsafe.Sizeof(node{}); size != 64 {
		t.Errorf("a node takes %d bytes", size)
	}
}

func TestSlot_KeepsEveryTimeAndLength(t *testing.T) {
	times := []int64{0, 1_800_000_000_000, 1<<timeBits - 1, 1 << timeBits, -1, math.MinInt64, math.MaxInt64}
	lengths := []int{0, 1, longLengthTag - 2, longLengthTag - 1, longLengthTag, 70_000}
	tree := newTree()
	for _, nameBytes := range lengths {
		name := bytes.Repeat([]byte{longLengthTag}, nameBytes)
		n := tree.node(tree.claimChild(root, name, 0))
		for i := range len(times) * len(times) {
			ctime, mtime := times[i/len(times)], times[i%len(times)]
			var data []byte
			if i%5 != 0 {
				data = bytes.Repeat([]byte{byte(i)}, lengths[i%len(lengths)])
			}
			tree.setTimes(n, ctime, mtime)
			tree.writeData(n, data)
			if x := tree.extras.At(n.extra); n.getCtime(x) != ctime || n.getMtime(x) != mtime {
				t.Fatalf("the times %d and %d read as %d and %d", ctime, mtime, n.getCtime(x), n.getMtime(x))
			}
			if stored := tree.storedData(n); !bytes.Equal(tree.name(n), name) || !bytes.Equal(stored, data) || (stored == nil) != (data == nil) {
				t.Fatalf("a name of %d bytes and data of %d read as %d and %d", nameBytes, len(data), len(tree.name(n)), len(stored))
			}
		}
	}
}
