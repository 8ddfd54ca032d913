package snapshot

import (
	"iter"

	"zabd/wal/batch"
)

const (
	sortBufferBytes = 16 << 20
	// DeltaMemoryBytes is the memory of a Delta, whatever it holds: one buffer that
	// is being filled, and one that is being spilled. Merging takes less.
	DeltaMemoryBytes = 2 * sortBufferBytes
)

// Delta collects the records of one snapshot, and sorts them in bounded memory:
// a full buffer is spilled to disk as a sorted run, and Store.Commit merges the
// runs. One goroutine uses it at a time.
type Delta struct {
	// Batches yields the batches after the snapshot's start through its end. It
	// may be nil if the two are equal.
	Batches iter.Seq2[batch.Batch, error]

	buffer      sortBuffer
	bufferBytes int // at which it is spilled
	totalBytes  int
	onCapacity  func()

	// The spilling goroutine owns spill and spillErr until spillDone is closed.
	spill     spillFile
	spillErr  error
	spillDone chan struct{}
}

// NewDelta makes a Delta that spills into directory. Another goroutine calls
// onCapacity whenever HasCapacity may have become true. The caller must Close it.
func NewDelta(directory string, onCapacity func()) *Delta {
	d := &Delta{
		bufferBytes: sortBufferBytes, onCapacity: onCapacity,
		spill: spillFile{directory: directory, mergeWidth: mergeWidthMax}, spillDone: make(chan struct{}),
	}
	close(d.spillDone)
	return d
}

// Emit copies a record; a nil value deletes the key. A later one replaces an earlier.
func (d *Delta) Emit(key, value []byte) {
	d.buffer.add(key, value)
	d.totalBytes += len(key) + len(value)
}

// Bytes is the size of all that has been emitted.
func (d *Delta) Bytes() int { return d.totalBytes }

// HasCapacity reports whether the caller may emit more records, and must be
// called between small groups of them. It starts to spill a full buffer, and
// never blocks.
func (d *Delta) HasCapacity() bool {
	if d.buffer.getMemoryBytes() < d.bufferBytes {
		return true
	}
	select {
	case <-d.spillDone:
	default:
		return false
	}
	full, done := d.buffer, make(chan struct{})
	d.buffer, d.spillDone = sortBuffer{}, done
	go func() {
		d.spillBuffer(&full)
		close(done)
		d.onCapacity()
	}()
	return true
}

// WaitForCapacity blocks until HasCapacity is true.
func (d *Delta) WaitForCapacity() {
	for !d.HasCapacity() {
		<-d.spillDone
	}
}

// spillBuffer empties buffer. After an error it drops the records, since Commit will fail.
func (d *Delta) spillBuffer(buffer *sortBuffer) {
	if d.spillErr == nil {
		d.spillErr = d.spill.addRun(buffer.visitSorted)
	}
	*buffer = sortBuffer{}
}

// Close frees the memory and the disk space.
func (d *Delta) Close() {
	<-d.spillDone
	d.spill.close()
	d.buffer = sortBuffer{}
}

func (d *Delta) visitRecords(visit func(key, value []byte) error) error {
	<-d.spillDone
	if d.spillErr == nil && len(d.spill.runs) == 0 {
		return d.buffer.visitSorted(visit)
	}
	if d.spillBuffer(&d.buffer); d.spillErr != nil {
		return d.spillErr
	}
	return d.spill.visitMerged(visit)
}

// Source returns the Delta as the snapshot that m describes. Its Visitor gets a
// nil value for each deleted key.
func (d *Delta) Source(m Marks) Source { return deltaSource{d, m} }

type deltaSource struct {
	delta *Delta
	marks Marks
}

func (s deltaSource) Marks() Marks { return s.marks }

func (s deltaSource) Visit(v Visitor) error {
	check := newOrderCheck(v, s.marks)
	if err := s.delta.visitRecords(check.Add); err != nil {
		return err
	}
	if s.delta.Batches != nil {
		for b, err := range s.delta.Batches {
			if err == nil {
				err = check.Repair(b)
			}
			if err != nil {
				return err
			}
		}
	}
	return check.finish()
}
