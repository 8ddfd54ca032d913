package isolation

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// runSlowReader counts the lock holder as a well-behaved client. It reads slowly
// for two session timeouts, and then at full speed.
func runSlowReader(t *trial) {
	const path, eventsPerSecond, sessionTimeout = "/events/service-instance-registration", 15_000, 6 * time.Second
	writeCount, writer, holder := t.scaleCount(300_000), t.dial(), t.dialWithTimeout(sessionTimeout)
	writer.call(create("/events"), create(path))
	holder.call(createWithMode("/lock", wire.ModeEphemeral), client.AddWatch("/events", true))
	t.startMeasurement()
	var holderError error
	runConcurrently(2, func(role int) {
		if role == 0 {
			writer.pipeline(1000, generate(writeCount, func(int) client.Request { return set(path, nil) }))
			return
		}
		for i, start := 0, time.Now(); i < writeCount && holderError == nil && t.ctx.Err() == nil; i++ {
			if i%100 == 0 {
				t.sleep(time.Until(start.Add(min(time.Duration(i)*time.Second/eventsPerSecond, 2*sessionTimeout))))
			}
			_, holderError = holder.Next()
		}
	})
	if t.ctx.Err() != nil {
		return
	}
	if holderError != nil {
		t.result.DropCount++
	}
	if _, err := writer.Call(client.Exists("/lock", false)); errors.Is(err, wire.NoNode) {
		t.result.ExpiryCount++
	} else {
		t.check(err)
	}
}

func (c connection) receiveEvents(count int) {
	for i := 0; i < count && c.trial.ctx.Err() == nil; i++ {
		if _, err := c.Next(); err != nil {
			c.trial.abort(fmt.Errorf("watcher: %w", describeLoss(err)))
		}
	}
}

func runEventFanOut(t *trial) {
	c, createCount := t.dial(), t.scaleCount(15_000)
	c.call(create("/w"))
	watchers := t.dialMany(t.scaleCount(1000), 40*time.Second, func(_ int, watcher connection) { watcher.call(client.AddWatch("/w", true)) })
	multi := newMulti(createCount, func(i int) client.Request { return create(formatChildPath("/w", i)) })
	t.startMeasurement()
	runConcurrently(len(watchers)+1, func(i int) {
		if i == len(watchers) {
			c.call(multi)
		} else {
			watchers[i].receiveEvents(createCount)
		}
	})
}

func runDeniedWatchers(t *trial) {
	c := t.dial()
	c.call(create("/w"))
	watchers := t.dialMany(t.scaleCount(2000), 40*time.Second, func(_ int, watcher connection) { watcher.call(client.AddWatch("/w", true)) })
	acl := []wire.ACL{{Perms: wire.PermAll, Scheme: "digest", ID: "a:b"}}
	multi := newMulti(t.scaleCount(15_000), func(i int) client.Request {
		return client.Create(formatChildPath("/w", i), nil, acl, wire.ModePersistent)
	})
	t.startMeasurement()
	c.call(multi)
	runConcurrently(len(watchers), func(i int) { watchers[i].call(client.Exists("/w", false)) })
}

func runWatchedEphemerals(t *trial) {
	owner, nodeCount := t.dial(), t.scaleCount(20_000)
	owner.createEphemeralChildren("/e", nodeCount)
	requests := newSetWatches("/e", nodeCount, func(paths []string) client.Request { return client.SetWatches(math.MaxInt64, paths, nil, nil) })
	watchers := t.dialMany(t.scaleCount(250), 40*time.Second, func(_ int, watcher connection) { watcher.call(requests...) })
	t.startMeasurement()
	owner.call(client.CloseSession())
	runConcurrently(len(watchers), func(i int) { watchers[i].receiveEvents(nodeCount) })
}

func runCloseWatches(t *trial) {
	c := t.dial()
	c.call(newSetWatches("/absent", t.scaleCount(2_000_000), func(paths []string) client.Request { return client.SetWatches(0, nil, paths, nil) })...)
	t.startMeasurement()
	c.call(client.CloseSession())
	t.observeBackgroundWork()
}

func runDeepWatches(t *trial) {
	c := t.dial()
	t.startMeasurement()
	c.pipeline(100, generate(t.scaleCount(10_000), func(i int) client.Request {
		return client.Exists(formatDeepPath(formatChildPath("", i), 1023), true)
	}))
	c.disconnect()
	t.observeBackgroundWork()
}

func runRestoreWatches(t *trial) {
	nodeCount := t.scaleCount(25_000)
	t.dial().createChildren("/w", nodeCount)
	t.restoreWatches(200, newSetWatches("/w", nodeCount, func(paths []string) client.Request { return client.SetWatches(math.MaxInt64, paths, nil, nil) }))
}

// runStaleWatches restores data watches on absent znodes, each of which fires NodeDeleted.
func runStaleWatches(t *trial) {
	t.restoreWatches(20, newSetWatches("/absent", t.scaleCount(100_000), func(paths []string) client.Request {
		return client.SetWatches2(0, paths, nil, nil, nil, nil)
	}))
}

func (t *trial) restoreWatches(connectionCount int, requests []client.Request) {
	connections := t.dialMany(connectionCount, 40*time.Second, nil)
	t.startMeasurement()
	runConcurrently(connectionCount, func(i int) { connections[i].pipeline(len(requests), slices.Values(requests)) })
}

func runNestedWatches(t *trial) {
	const depth = 1000
	writer := t.dial()
	leaf := writer.createDeepPath("/w", depth)
	watchers := t.dialMany(t.scaleCount(100), 40*time.Second, nil)
	sendOnEachLevel := func(newRequest func(path string) client.Request) {
		runConcurrently(len(watchers), func(i int) {
			watchers[i].pipeline(100, generate(depth, func(level int) client.Request { return newRequest(leaf[:len("/w")+2*level]) }))
		})
	}
	t.startMeasurement()
	sendOnEachLevel(func(path string) client.Request { return client.AddWatch(path, true) })
	writer.call(newMulti(t.scaleCount(100), func(int) client.Request { return set(leaf, nil) }))
	sendOnEachLevel(func(path string) client.Request { return client.CheckWatches(path, client.WatchAny) })
	sendOnEachLevel(func(path string) client.Request { return client.RemoveWatches(path, client.WatchAny) })
}
