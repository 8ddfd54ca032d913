package mux

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"zabd/netio/wire"
)

const messageBytesMax = 1 << 20

// direction carries frames through a FIFO bottleneck with an unlimited queue.
type direction struct {
	from, to           *Endpoint
	fromClock, toClock time.Duration // the origins of the two clocks
	bytesPerSecond     int
	delay              time.Duration
	busyUntil          time.Duration
	frames             [][]byte
	arrivals           []time.Duration
}

func newPath(limits Limits, bitsPerSecond int, roundTrip time.Duration) [2]*direction {
	a, b := NewEndpoint(limits, messageBytesMax), NewEndpoint(limits, messageBytesMax)
	a.EnableMultiplexing()
	b.EnableMultiplexing()
	return [2]*direction{
		{from: a, to: b, fromClock: time.Hour, bytesPerSecond: bitsPerSecond / 8, delay: roundTrip / 2},
		{from: b, to: a, toClock: time.Hour, bytesPerSecond: bitsPerSecond / 8, delay: roundTrip / 2},
	}
}

// advance transmits what is ready, and returns the messages that have arrived by now.
func (d *direction) advance(t *testing.T, now time.Duration) (messages [][]byte) {
	buffers, _ := d.from.Pop(nil, now+d.fromClock)
	for stream := slices.Concat(buffers...); len(stream) > 0; {
		var frame []byte
		frame, stream = wire.CutFrame(stream)
		d.busyUntil = max(d.busyUntil, now) + time.Duration(len(frame))*time.Second/time.Duration(d.bytesPerSecond)
		d.frames, d.arrivals = append(d.frames, frame), append(d.arrivals, d.busyUntil+d.delay)
	}
	for ; len(d.frames) > 0 && d.arrivals[0] <= now; d.frames, d.arrivals = d.frames[1:], d.arrivals[1:] {
		message, _, err := d.to.Receive(d.frames[0], now+d.toClock)
		if err != nil {
			t.Fatal(err)
		}
		if message != nil {
			messages = append(messages, message)
		}
	}
	return messages
}

func pushMessage(e *Endpoint, class Class, sequence int, body []byte) {
	e.Push(class, wire.AppendInt32(append(wire.AppendInt32(nil, int32(5+len(body))), byte(class)), int32(sequence)), body)
}

func TestEndpoint_OnlyUrgentOvertakesOnlyBulk(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := newPath(Limits{FragmentBytes: 16, WindowBytesMax: 1 << 10, QueueDelay: time.Millisecond}, 1e6, 2*time.Millisecond)
	var classes []Class
	var bodies [][]byte
	var pending []int
	overtakeCount := 0
	for now := time.Duration(0); len(classes) < 3000 || len(pending) > 0; now += 200 * time.Microsecond {
		if now > time.Minute {
			t.Fatalf("%d messages never arrived", len(pending))
		}
		if sequence := len(classes); sequence < 3000 && random.IntN(4) == 0 {
			class := []Class{Ordered, Urgent, Urgent, Bulk, Bulk, Bulk}[random.IntN(6)]
			body := bytes.Repeat([]byte{byte(sequence)}, random.IntN(200))
			classes, bodies, pending = append(classes, class), append(bodies, body), append(pending, sequence)
			pushMessage(path[0].from, class, sequence, body)
		}
		path[1].advance(t, now)
		for _, message := range path[0].advance(t, now) {
			d := wire.NewDecoder(message[1:])
			sequence := int(d.Int32())
			index := slices.Index(pending, sequence)
			if index < 0 || !bytes.Equal(d.Rest(), bodies[sequence]) {
				t.Fatalf("message %d is repeated or corrupt", sequence)
			}
			for _, earlier := range pending[:index] {
				if classes[sequence] == Ordered || classes[earlier] != Bulk || classes[sequence] == Bulk {
					t.Fatalf("message %d of class %d overtook message %d of class %d", sequence, classes[sequence], earlier, classes[earlier])
				}
				overtakeCount++
			}
			pending = slices.Delete(pending, index, index+1)
		}
	}
	if overtakeCount == 0 {
		t.Error("no message overtook another")
	}
}

func TestEndpoint_SendsPlainFramesUntilEnabled(t *testing.T) {
	e, body := NewEndpoint(DefaultLimits, messageBytesMax), make([]byte, 500<<10)
	pushMessage(e, Bulk, 0, body)
	pushMessage(e, Urgent, 1, nil)
	buffers, _ := e.Pop(nil, 0)
	first, rest := wire.CutFrame(slices.Concat(buffers...))
	if len(first) != 5+len(body) || len(rest) != wire.LengthBytes+5 {
		t.Errorf("got a frame of %d bytes and %d more bytes, expected both messages whole and in order", len(first), len(rest))
	}
}

func TestEndpoint_RejectsInvalidFrames(t *testing.T) {
	for name, frame := range map[string][]byte{
		"empty":               {},
		"unknown type":        {0xff},
		"truncated probe":     {frameProbe, 1},
		"receipt beyond sent": Receipt{Offset: 1}.Append([]byte{frameReceipt}),
		"truncated length":    {frameFragment, 0},
		"message too long":    wire.AppendInt32([]byte{frameFragment}, messageBytesMax+1),
		"fragment too long":   {frameFragment, 0, 0, 0, 1, 7, 7},
	} {
		if _, _, err := NewEndpoint(DefaultLimits, messageBytesMax).Receive(frame, 0); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// The sender always has data, and the route changes after half a second.
func TestWindow_FillsThePathAndKeepsItsQueueShort(t *testing.T) {
	const warmUp, end = 5 * time.Second, 9 * time.Second
	body := make([]byte, 256<<10)
	for _, c := range []struct{ directionCount, megabits, roundTripMs, queueDelayMsMax int }{
		{1, 2, 50, 200}, {1, 20, 0, 75}, {1, 20, 50, 75}, {1, 100, 50, 75}, {1, 50, 200, 125},
		{2, 20, 0, 125}, {2, 20, 50, 125}, {2, 100, 50, 125}, {2, 50, 200, 125},
	} {
		t.Run(fmt.Sprintf("%d-way %d Mbit %d ms", c.directionCount, c.megabits, c.roundTripMs), func(t *testing.T) {
			path := newPath(DefaultLimits, c.megabits*1e6, 0)
			var queueDelayMax time.Duration
			var warmUpBytes [2]int64
			for now := time.Duration(0); now < end; now += time.Millisecond {
				for i, d := range path {
					if now == time.Second/2 {
						d.delay = time.Duration(c.roundTripMs) * time.Millisecond / 2
					}
					for i < c.directionCount && d.from.bulk.len() < 8 {
						pushMessage(d.from, Bulk, 0, body)
					}
					if d.advance(t, now); now <= warmUp {
						warmUpBytes[i] = d.from.GetDeliveredBytes()
					} else {
						queueDelayMax = max(queueDelayMax, d.busyUntil-now)
					}
				}
			}
			for i, d := range path[:c.directionCount] {
				utilization := float64(d.from.GetDeliveredBytes()-warmUpBytes[i]) / (end - warmUp).Seconds() / float64(d.bytesPerSecond)
				if utilization < 1-0.1*float64(c.directionCount) || queueDelayMax > time.Duration(c.queueDelayMsMax)*time.Millisecond {
					t.Errorf("utilization is %.2f, and the queue delay reaches %v (limit %d ms)", utilization, queueDelayMax, c.queueDelayMsMax)
				}
			}
		})
	}
}

func TestWindow_DeliversBurstsBetweenIdlePeriods(t *testing.T) {
	random, path := rand.New(rand.NewPCG(1, 1)), newPath(DefaultLimits, 10e9, 0)
	now := time.Duration(0)
	for range 200 {
		pendingCount := 1 + random.IntN(20)
		for range pendingCount {
			pushMessage(path[0].from, Bulk, 0, make([]byte, random.IntN(200<<10)))
		}
		for deadline := now + time.Second; pendingCount > 0 || len(path[0].from.window.probes) > 0; now += 100 * time.Microsecond {
			pendingCount -= len(path[0].advance(t, now))
			if path[1].advance(t, now); now > deadline {
				t.Fatalf("%d messages are stuck behind the window %+v", pendingCount, path[0].from.window)
			}
		}
		now += time.Duration(random.IntN(2)*random.IntN(4)) * calibrationPeriod
	}
}

func TestWindow_RecoversAtOnceFromAStalledReceiver(t *testing.T) {
	const stallStart, stallEnd, end = 300 * time.Millisecond, 1700 * time.Millisecond, 1900 * time.Millisecond
	path, body := newPath(DefaultLimits, 400e6, 0), make([]byte, 256<<10)
	d := path[0]
	var stallEndBytes int64
	for now := time.Duration(0); now < end; now += time.Millisecond {
		if now >= stallStart && now < stallEnd {
			stallEndBytes = d.from.window.sentOffset
			continue
		}
		for d.from.bulk.len() < 8 {
			pushMessage(d.from, Bulk, 0, body)
		}
		d.advance(t, now)
		path[1].advance(t, now)
	}
	if utilization := float64(d.from.GetDeliveredBytes()-stallEndBytes) / (end - stallEnd).Seconds() / float64(d.bytesPerSecond); utilization < 0.7 {
		t.Errorf("utilization after the stall is %.2f, expected at least 0.7", utilization)
	}
}
