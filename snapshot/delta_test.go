package snapshot

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const deletedValue = "(deleted)"

// newSpillingDelta fills a Delta with random records, and also returns the last value of each key.
func newSpillingDelta(t *testing.T, directory string, bufferBytes, mergeWidth int) (*Delta, map[string]string) {
	random, d, expected := newRandom(), NewDelta(directory, func() {}), map[string]string{}
	t.Cleanup(d.Close)
	d.bufferBytes, d.spill.mergeWidth = bufferBytes, mergeWidth
	for i := range 20000 {
		// Keys end on both sides of each piece, and differ in trailing zero bytes.
		key := []byte(strings.Repeat("/", 1+random.IntN(30)))
		for range random.IntN(9) {
			key = append(key, "\x00a\xff"[random.IntN(3)])
		}
		value := fmt.Append(nil, i)
		switch {
		case i%5000 == 0:
			value = make([]byte, chunkBytesMax+1)
		case i%7 == 0:
			value = nil
		case i%11 == 0:
			value = []byte{}
		}
		if d.WaitForCapacity(); d.buffer.getMemoryBytes() >= bufferBytes {
			t.Fatalf("the buffer holds %d bytes, and the limit is %d", d.buffer.getMemoryBytes(), bufferBytes)
		}
		d.Emit(key, value)
		expected[string(key)] = formatValue(value)
	}
	return d, expected
}

func formatValue(value []byte) string {
	if value == nil {
		return deletedValue
	}
	return string(value)
}

func TestDelta_VisitsTheLastRecordOfEachKeyInOrder(t *testing.T) {
	for name, c := range map[string]struct{ bufferBytes, mergeWidth int }{
		"in memory":            {sortBufferBytes, mergeWidthMax},
		"one merge pass":       {64 << 10, mergeWidthMax},
		"several merge passes": {16 << 10, 3},
	} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			d, expected := newSpillingDelta(t, directory, c.bufferBytes, c.mergeWidth)
			keys := slices.Sorted(maps.Keys(expected))
			must(t, d.visitRecords(func(key, value []byte) error {
				if len(keys) == 0 || string(key) != keys[0] || formatValue(value) != expected[keys[0]] {
					return fmt.Errorf("unexpected record %q=%.20q, with %d keys left", key, value, len(keys))
				}
				keys = keys[1:]
				return nil
			}))
			if files, _ := os.ReadDir(directory); len(keys) > 0 || len(files) > 0 || len(d.spill.runs) > c.mergeWidth {
				t.Errorf("%d keys are missing, %d files are left and %d runs were merged at once", len(keys), len(files), len(d.spill.runs))
			}
		})
	}
}

func TestDelta_ReportsACorruptSpillFile(t *testing.T) {
	d, _ := newSpillingDelta(t, t.TempDir(), 64<<10, mergeWidthMax)
	<-d.spillDone
	_, err := d.spill.file.WriteAt([]byte{1}, chunkBytesMax/2) // inside the first value
	must(t, err)
	if err := d.Source(Marks{}).Visit(discard{}); err == nil || !strings.Contains(err.Error(), "corrupt") {
		t.Errorf("got %v, expected a corruption error", err)
	}
}

func TestDelta_ReportsAFailedSpill(t *testing.T) {
	d, _ := newSpillingDelta(t, filepath.Join(t.TempDir(), "missing"), 64<<10, mergeWidthMax)
	if err := d.Source(Marks{}).Visit(discard{}); !os.IsNotExist(err) {
		t.Errorf("got %v, expected the error from creating the file", err)
	}
}
