package isolation

import (
	"slices"
	"strings"
	"sync"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

func runManyChildren(t *trial) {
	c := t.dial()
	c.createChildren("/p", t.scaleCount(5_000_000))
	t.startMeasurement()
	c.call(client.GetChildren("/p", false))
}

func runLongListing(t *trial) {
	c, suffix := t.dial(), strings.Repeat("n", 10_000)
	c.call(create("/p"))
	c.writeInBulk(t.scaleCount(28_000), func(i int) client.Request { return create(formatChildPath("/p", i) + suffix) })
	t.startMeasurement()
	c.call(client.GetChildren2("/p", false))
}

func runDeepEphemerals(t *trial) {
	c := t.dial()
	parent := c.createDeepPath("/p", 999)
	c.writeInBulk(t.scaleCount(100_000), func(i int) client.Request { return createWithMode(formatChildPath(parent, i), wire.ModeEphemeral) })
	t.startMeasurement()
	c.call(client.GetEphemerals("/"))
}

func runListingHerd(t *trial) {
	owner := t.dial()
	owner.createEphemeralChildren("/e", t.scaleCount(20_000))
	listers := t.dialMany(t.scaleCount(1000), 40*time.Second, nil)
	t.startMeasurement()
	var closeOnce sync.Once
	runConcurrently(len(listers), func(i int) {
		listers[i].call(client.GetChildren("/e", false))
		closeOnce.Do(func() { owner.call(client.CloseSession()) })
	})
}

func runLargeValueHerd(t *trial) {
	t.dial().call(create("/large"), set("/large", newRandomData(t.scaleCount(requestBytesMax))))
	readers := t.dialMany(t.scaleCount(500), 40*time.Second, nil)
	t.startMeasurement()
	t.flood(readers, 1, floodDuration, client.GetData("/large", false))
}

func runReadsBetweenWrites(t *trial) {
	c := t.dial()
	c.call(create("/large"))
	requests := slices.Concat(
		[]client.Request{set("/large", newRandomData(t.scaleCount(requestBytesMax)))},
		slices.Repeat([]client.Request{client.GetData("/large", false)}, 300),
		[]client.Request{set("/large", nil)},
	)
	t.startMeasurement()
	t.flood([]connection{c}, len(requests), floodDuration, requests...)
}

func runLargestMultiRead(t *trial) {
	c := t.dial()
	c.createChildren("/p", 100)
	c.call(set("/p", newRandomData(t.scaleCount(requestBytesMax))))
	listings := t.newLargestMulti(wire.OpMultiRead, func(int) client.Request { return client.GetChildren("/p", true) })
	values := t.newLargestMulti(wire.OpMultiRead, func(int) client.Request { return client.GetData("/p", true) })
	// Its reply is just below zabd's limit of 64 MiB.
	withinLimit := client.MultiRead(slices.Repeat([]client.Request{client.GetData("/p", true)}, 60)...)
	t.startMeasurement()
	c.call(withinLimit, listings, values)
}

func runCountDescendants(t *trial) {
	c := t.dial()
	c.createChildren("/p", t.scaleCount(200_000))
	t.startMeasurement()
	t.flood([]connection{c}, 200, floodDuration, client.GetAllChildrenNumber("/p"))
}

func runSyncFlood(t *trial) {
	connections := t.dialMany(40, 40*time.Second, nil)
	t.startMeasurement()
	t.flood(connections, t.scaleCount(2000), floodDuration, client.Sync("/"))
}

func runUnreadReplies(t *trial) {
	connections := t.dialMany(20, 40*time.Second, nil)
	connections[0].call(create("/large"), set("/large", newRandomData(requestBytesMax)))
	t.startMeasurement()
	for _, c := range connections {
		if t.ctx.Err() != nil {
			return
		}
		for range t.scaleCount(100) {
			c.Send(client.GetData("/large", false))
		}
		if c.flush() {
			c.receiveReply(wire.OpGetData)
		}
	}
	t.observeBackgroundWork()
}
