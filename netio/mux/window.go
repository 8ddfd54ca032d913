package mux

import (
	"fmt"
	"time"

	"zabd/netio/wire"
)

// Limits configures flow control.
type Limits struct {
	// FragmentBytes is the smallest size at which a message is split, and the
	// least distance between two probes.
	FragmentBytes int
	// WindowBytesMax bounds the bytes in flight.
	WindowBytesMax int
	// QueueDelay is how long bytes in flight may wait in buffers, and so how much
	// they delay an urgent message. It is raised to an eighth of the round trip.
	QueueDelay time.Duration
	// BurstTime is how far a sender may run ahead of its pacing rate. A path with
	// a shorter round trip is in effect not paced.
	BurstTime time.Duration
}

// DefaultLimits suit links from about 1 Mbit/s up.
var DefaultLimits = Limits{
	FragmentBytes: 16 << 10, WindowBytesMax: 16 << 20, QueueDelay: 25 * time.Millisecond, BurstTime: 5 * time.Millisecond,
}

const (
	// In units of Limits.FragmentBytes.
	windowFragmentsMin     = 2
	windowFragmentsInitial = 8
	// Fragments grow with the window, to this fraction of it.
	fragmentsPerWindow  = 16
	probesPerFastWindow = 3
	// calibrationPeriod is the time between measurements of the base delay, which
	// follow route changes and clock drift. They start at its multiples, so that
	// connections that share a bottleneck and a clock empty its queue together.
	calibrationPeriod = 2 * time.Second
	// drainGain is the share of the path's capacity that a calibration uses.
	drainGain = 0.75
	// pacingGain times a window in each round trip is the highest sending rate.
	pacingGain = 1.2
)

// Receipt says that the first Offset bytes had arrived at ReceivedAt, which is
// on the receiver's monotonic clock.
type Receipt struct {
	Offset     int64
	ReceivedAt time.Duration
}

// ReceiptBytes is the size of an encoded Receipt.
const ReceiptBytes = 16

// Append encodes r.
func (r Receipt) Append(out []byte) []byte {
	return wire.AppendInt64(wire.AppendInt64(out, r.Offset), int64(r.ReceivedAt))
}

// DecodeReceipt reverses Append.
func DecodeReceipt(encoded [ReceiptBytes]byte) Receipt {
	d := wire.NewDecoder(encoded[:])
	return Receipt{Offset: d.Int64(), ReceivedAt: time.Duration(d.Int64())}
}

// Window limits the bytes in flight to what the path delivers in one round trip
// plus Limits.QueueDelay. That bounds every queue on the path, the kernel's
// send buffer and a router's included. It measures the one-way delay, so that
// a queue in the opposite direction does not shrink it.
type Window struct {
	limits    Limits
	sizeBytes int

	sentOffset, probedOffset, ackedOffset int64
	probes                                []probe

	// baseDelay is the one-way delay with empty queues, plus the clocks' offset.
	baseDelay time.Duration
	// period is the number of the current calibrationPeriod, and calibrated is set
	// once a probe that was sent in it has been answered.
	period     int64
	calibrated bool

	smoothedRoundTrip, minRoundTrip time.Duration
	// pacedUntil is when the bytes sent so far would have left at the pacing rate.
	pacedUntil time.Duration
}

type probe struct {
	offset        int64
	sentAt        time.Duration
	inFlightBytes int
	period        int64
}

// NewWindow returns the window of a new connection.
func NewWindow(limits Limits) *Window {
	return &Window{limits: limits, sizeBytes: windowFragmentsInitial * limits.FragmentBytes}
}

// InFlightBytes is how much is sent and not yet covered by a receipt.
func (w *Window) InFlightBytes() int { return int(w.sentOffset - w.ackedOffset) }

// GetSendLimit returns the size of the next fragment, or 0 if the sender must
// wait for a receipt or for GetPacingDelay.
func (w *Window) GetSendLimit(now time.Duration) int {
	if period := int64(now / calibrationPeriod); period != w.period {
		w.startCalibration(period)
	}
	// Without a probe in flight no receipt will come. The window may have shrunk
	// below the bytes sent since the last one.
	if w.InFlightBytes() >= w.sizeBytes && len(w.probes) > 0 || w.GetPacingDelay(now) > 0 {
		return 0
	}
	// A fast path takes whole messages, which need no reassembly.
	if w.isFast() {
		return max(w.limits.FragmentBytes, w.sizeBytes-w.InFlightBytes())
	}
	return max(w.limits.FragmentBytes, w.sizeBytes/fragmentsPerWindow)
}

// isFast reports whether a round trip is so short that the path is not paced.
func (w *Window) isFast() bool { return w.calibrated && w.smoothedRoundTrip < w.limits.BurstTime }

// GetPacingDelay returns how long the next fragment must wait. Without pacing,
// receipts that queue behind the opposite direction's data would release bursts.
func (w *Window) GetPacingDelay(now time.Duration) time.Duration {
	return max(0, w.pacedUntil-now-w.limits.BurstTime)
}

// RecordSent counts byteCount more bytes, and reports whether the receiver must
// answer them with a Receipt.
func (w *Window) RecordSent(byteCount int, now time.Duration) (needsReceipt bool) {
	w.sentOffset += int64(byteCount)
	w.pacedUntil = max(w.pacedUntil, now) + time.Duration(float64(w.smoothedRoundTrip)*float64(byteCount)/(pacingGain*float64(w.sizeBytes)))
	// Each receipt costs both ends a system call.
	probeDistance := w.limits.FragmentBytes
	if w.isFast() {
		probeDistance = max(probeDistance, w.sizeBytes/probesPerFastWindow)
	}
	if w.sentOffset-w.probedOffset < int64(probeDistance) {
		return false
	}
	w.probedOffset = w.sentOffset
	w.probes = append(w.probes, probe{w.sentOffset, now, w.InFlightBytes(), w.period})
	return true
}

// HandleReceipt frees the bytes that r covers, and resizes the window.
func (w *Window) HandleReceipt(r Receipt, now time.Duration) error {
	if r.Offset < w.ackedOffset || r.Offset > w.sentOffset {
		return fmt.Errorf("receipt for offset %d is outside [acknowledged %d, sent %d]", r.Offset, w.ackedOffset, w.sentOffset)
	}
	ackedBytes := int(r.Offset - w.ackedOffset)
	w.ackedOffset = r.Offset
	count := 0
	for count < len(w.probes) && w.probes[count].offset <= r.Offset {
		count++
	}
	if count > 0 {
		w.resize(w.probes[count-1], ackedBytes, r.ReceivedAt, now)
		w.probes = w.probes[count:]
	}
	return nil
}

// startCalibration shrinks a window that causes queueing, so that the next probe meets no queue.
func (w *Window) startCalibration(period int64) {
	switch {
	case len(w.probes) > 0 && w.smoothedRoundTrip-w.minRoundTrip > w.limits.QueueDelay/2:
		w.setSize(int(drainGain * float64(w.sizeBytes) * float64(w.minRoundTrip) / float64(w.smoothedRoundTrip)))
	case period != w.period+1: // The path may have changed while it was unused.
		w.setSize(windowFragmentsInitial * w.limits.FragmentBytes)
	}
	w.period, w.calibrated = period, false
}

func (w *Window) resize(p probe, ackedBytes int, receivedAt, now time.Duration) {
	if p.period != w.period {
		return
	}
	delay, roundTrip := receivedAt-p.sentAt, max(now-p.sentAt, time.Microsecond)
	if !w.calibrated {
		w.baseDelay, w.minRoundTrip, w.calibrated = delay, roundTrip, true
	}
	w.baseDelay, w.minRoundTrip = min(w.baseDelay, delay), min(w.minRoundTrip, roundTrip)
	// The bounds keep one stall of the receiver from slowing the pacing for long.
	smoothed := w.smoothedRoundTrip + min(roundTrip-w.smoothedRoundTrip, 8*w.limits.QueueDelay)/8
	w.smoothedRoundTrip = min(smoothed, 2*roundTrip)
	queueDelay := min(delay-w.baseDelay, roundTrip)
	targetDelay := max(w.limits.QueueDelay, roundTrip/8)
	rate := float64(p.inFlightBytes) / float64(roundTrip)
	// The bound keeps a token bucket's burst from passing for the rate.
	size := min(int(rate*float64(roundTrip-queueDelay+targetDelay)), 2*p.inFlightBytes)
	if roundTrip-w.minRoundTrip < targetDelay/2 {
		size = max(size, p.inFlightBytes*3/2) // The path is not full, however long its round trip.
	}
	if queueDelay <= targetDelay {
		// The additive term makes connections that share a bottleneck converge.
		size = max(w.sizeBytes, size+w.limits.FragmentBytes/4)
	}
	// Small steps avoid bursts, which would be measured as a queue.
	w.setSize(min(max(size, w.sizeBytes-ackedBytes/2), w.sizeBytes+ackedBytes))
}

func (w *Window) setSize(sizeBytes int) {
	w.sizeBytes = min(max(sizeBytes, windowFragmentsMin*w.limits.FragmentBytes), w.limits.WindowBytesMax)
}
