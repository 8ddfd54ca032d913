package session

import (
	"slices"
	"testing"

	"zabd/bench/client"
	"zabd/netio/wire"
)

func setRoot(dataBytes int) client.Request {
	return client.SetData("/", make([]byte, dataBytes), wire.AnyVersion)
}

func TestWindow_SmallWriteOvertakesLargeOnesThatWait(t *testing.T) {
	const bulkCount = 20
	f := newFixture(t)
	small := f.connect()
	var bulk []*testClient
	for range bulkCount {
		bulk = append(bulk, f.connect())
	}
	for _, c := range bulk {
		f.send(c, slices.Repeat([]client.Request{setRoot(1_000_000)}, 4)...)
	}
	countBulkReplies := func() (count int) {
		for _, c := range bulk {
			count += len(c.takeFrames())
		}
		return count
	}
	for range 10 {
		f.runIteration()
		countBulkReplies()
		for f.send(small, setRoot(smallWriteBytes+1000)); len(small.takeFrames()) == 0; {
			f.runIteration()
		}
		if count := countBulkReplies(); count > bulkCount/3 {
			t.Fatalf("a small write waited for %d large ones", count)
		}
	}
	f.settle()
	if f.layer.CountInFlightWrites() > 0 || len(f.layer.writes.throttled) > 0 {
		t.Error("large writes are left unanswered")
	}
}

func TestReadsBetweenWrites_OfAValueInFlightAreAnsweredInSlices(t *testing.T) {
	const readCount = 100
	f := newFixture(t)
	c := f.connect()
	reads := slices.Repeat([]client.Request{client.GetData("/", false)}, readCount)
	f.send(c, slices.Concat([]client.Request{setRoot(500_000)}, reads, []client.Request{setRoot(1)})...)
	replyCount := 0
	for more := true; more; replyCount += len(c.takeFrames()) {
		if more = f.runIteration(); len(c.output) > 4*f.layer.config.BacklogBytes {
			t.Fatalf("one iteration produced %d bytes", len(c.output))
		}
	}
	if replyCount != readCount+2 || c.closeMode != KeepOpen {
		t.Errorf("got %d replies, expected %d; the close mode is %d", replyCount, readCount+2, c.closeMode)
	}
}

func TestReadsBetweenWrites_OfAValueThatAnotherClientEnlargesAreBounded(t *testing.T) {
	f := newFixture(t)
	other, c := f.connect(), f.connect()
	f.diskPaused = true
	f.send(other, setRoot(100_000))
	f.settle()
	reads := slices.Repeat([]client.Request{client.GetData("/", false)}, 400)
	f.send(c, slices.Concat([]client.Request{create("/a")}, reads, []client.Request{create("/b")})...)
	f.settle()
	f.diskPaused = false
	f.settle()
	if len(c.output) > (forcedReplyFactor+1)*f.layer.config.BacklogBytes || c.closeMode != CloseWithReset {
		t.Errorf("%d bytes were produced, and the close mode is %d", len(c.output), c.closeMode)
	}
}

func TestLargeReads_DoNotDelayASmallOne(t *testing.T) {
	f := newFixture(t)
	small := f.connect()
	f.call(small, setRoot(1_000_000))
	var herd []*testClient
	for range 50 {
		herd = append(herd, f.connect())
	}
	for _, c := range herd {
		f.send(c, client.GetData("/", false))
	}
	f.send(small, client.Exists("/", false))
	if f.runIteration(); len(small.takeFrames()) != 1 {
		t.Error("the small read was not answered in the first iteration")
	}
	f.settle()
	for _, c := range herd {
		if len(c.takeFrames()) != 1 {
			t.Fatal("a large read was not answered")
		}
	}
}

func TestDrained_DoesNotRenewTheSession(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.BacklogBytes = 100 })
	frozen, writer := f.connect(), f.connect()
	f.call(frozen, client.AddWatch("/", true))
	for range 8 {
		f.call(writer, setRoot(1))
		f.advance(testTimeout / 4)
	}
	if frozen.closeMode == KeepOpen {
		t.Error("the session of a silent client has outlived two timeouts")
	}
}
