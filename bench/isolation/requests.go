package isolation

import (
	"crypto/rand"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

func create(path string) client.Request { return createWithMode(path, wire.ModePersistent) }

func createWithMode(path string, mode wire.CreateMode) client.Request {
	return client.Create(path, nil, client.OpenACL, mode)
}

func set(path string, data []byte) client.Request { return client.SetData(path, data, wire.AnyVersion) }

func formatChildPath(parent string, index int) string { return fmt.Sprintf("%s/%07d", parent, index) }

// formatDeepPath returns a path of depth names, the first of which is root.
func formatDeepPath(root string, depth int) string { return root + strings.Repeat("/a", depth-1) }

// newRandomData returns bytes that do not compress.
func newRandomData(byteCount int) []byte {
	data := make([]byte, byteCount)
	rand.Read(data)
	return data
}

// newAddressACL grants everything to entryCount addresses, of which loopback is the last.
func newAddressACL(entryCount int) (acl []wire.ACL) {
	for i := range entryCount - 1 {
		acl = append(acl, wire.ACL{Perms: wire.PermAll, Scheme: "ip", ID: fmt.Sprintf("10.0.%d.%d", i>>8, i&0xff)})
	}
	return append(acl, wire.ACL{Perms: wire.PermAll, Scheme: "ip", ID: "127.0.0.1"})
}

// getItemCount returns how many items like sample fit in a multi of byteCount bytes.
func getItemCount(byteCount int, sample client.Request) int {
	return max(1, byteCount/len(sample.AppendBody(wire.AppendMultiHeader(nil, sample.Op, -1))))
}

// newMulti encodes the multi at once, so that its items can be collected.
func newMulti(itemCount int, getItem func(index int) client.Request) client.Request {
	var body []byte
	for item := range generate(itemCount, getItem) {
		body = item.AppendBody(wire.AppendMultiHeader(body, item.Op, -1))
	}
	return client.Raw(wire.OpMulti, wire.AppendMultiEnd(body))
}

// newLargestMulti has as many items as fit in one request, times Options.Scale.
func (t *trial) newLargestMulti(op wire.Op, getItem func(index int) client.Request) client.Request {
	request := newMulti(t.scaleCount(getItemCount(requestBytesMax, getItem(0))), getItem)
	request.Op = op
	return request
}

// newSetWatches splits the watches on count children of parent into requests of
// about 128 KiB, as the Java client does.
func newSetWatches(parent string, count int, newRequest func(paths []string) client.Request) (requests []client.Request) {
	paths := slices.Collect(generate(count, func(i int) string { return formatChildPath(parent, i) }))
	for chunk := range slices.Chunk(paths, (128<<10)/len(paths[0])) {
		requests = append(requests, newRequest(chunk))
	}
	return requests
}

func generate[T any](count int, getElement func(index int) T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for i := 0; i < count && yield(getElement(i)); {
			i++
		}
	}
}

// repeatFor yields all of requests at least once, and again until duration has passed.
func repeatFor(duration time.Duration, requests ...client.Request) iter.Seq[client.Request] {
	return func(yield func(client.Request) bool) {
		for start, isFirst := time.Now(), true; isFirst || time.Since(start) < duration; isFirst = false {
			for _, request := range requests {
				if !yield(request) {
					return
				}
			}
		}
	}
}

func (c connection) createChildren(parent string, count int) {
	c.call(create(parent))
	c.writeInBulk(count, func(i int) client.Request { return create(formatChildPath(parent, i)) })
}

func (c connection) createEphemeralChildren(parent string, count int) {
	c.call(create(parent))
	c.writeInBulk(count, func(i int) client.Request { return createWithMode(formatChildPath(parent, i), wire.ModeEphemeral) })
}

// createDeepPath returns the path that it created.
func (c connection) createDeepPath(root string, depth int) string {
	c.pipeline(depth, generate(depth, func(i int) client.Request { return create(formatDeepPath(root, i+1)) }))
	return formatDeepPath(root, depth)
}
