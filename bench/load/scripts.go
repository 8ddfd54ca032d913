package load

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

const multiItems = 10

// script is what each session of a workload does. It has either request, whose
// operations are single requests that can be pipelined, or act.
type script struct {
	keyless  bool            // it can do without znodes to start with
	keyMode  wire.CreateMode // of those znodes
	consumes bool            // each operation uses one of them up
	grows    bool            // each operation adds one

	setup   func(ctx context.Context, s *session) error
	request func(s *session, i int) client.Request
	accept  func(s *session, i int, body []byte) bool // a quick look at a reply whose code is OK
	act     func(s *session) error
	verify  func(ctx context.Context, s *session, c *client.Conn) error
}

// writes is how many of the first n requests of readWrite are writes.
func (s *session) writes(n int) int { return n * (100 - s.ReadPercent) / 100 }

func (s *session) write(i int) client.Request {
	return client.SetData(s.path(s.key(i)), s.value(i), wire.AnyVersion)
}

var readWrite = script{
	request: func(s *session, i int) client.Request {
		if w := s.writes(i); s.writes(i+1) > w {
			return s.write(w)
		}
		return client.GetData(s.path(s.key(i)), false)
	},
	accept: func(s *session, i int, body []byte) bool {
		if s.writes(i+1) > s.writes(i) {
			return len(body) == wire.StatBytes
		}
		return len(body) == 4+s.ValueBytes+wire.StatBytes
	},
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		return s.verifyWrites(ctx, c, s.writes(s.done))
	},
}

// accesses is how many of the first n accesses went to the i-th key.
func (s *session) accesses(n, i int) int { return (n - i + s.Keys - 1) / s.Keys }

// verifyWrites checks the version and the data of every znode after n writes.
func (s *session) verifyWrites(ctx context.Context, c *client.Conn, n int) error {
	read := func(i int) client.Request { return client.GetData(s.path(s.key(i)), false) }
	return Pipeline(ctx, c, s.Keys, 1+bulkBytesMax/(s.ValueBytes+1024), read, func(i int, r client.Reply) error {
		version, last := s.accesses(n, i), -1-s.key(i)
		if version > 0 {
			last = i + (version-1)*s.Keys
		}
		if !bytes.Equal(r.Data, s.value(last)) {
			return fmt.Errorf("%s does not hold the last value written to it", s.path(s.key(i)))
		}
		return expect("the version of "+s.path(s.key(i)), int(r.Stat.Version), version)
	})
}

func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%s is %d, but the replies add up to %d", what, got, want)
	}
	return nil
}

// verifyChildren checks how many children dir has had created and deleted.
func verifyChildren(c *client.Conn, dir string, creates, deletes int) error {
	reply, err := c.Call(client.Exists(dir, false))
	if err != nil {
		return err
	}
	if err := expect("the number of children", int(reply.Stat.NumChildren), creates-deletes); err != nil {
		return err
	}
	return expect("cversion", int(reply.Stat.Cversion), creates+deletes)
}

// leadsWith tells whether the body starts with this int: a count, or the opcode
// of a multi's first item, which is -1 if the multi failed.
func leadsWith(body []byte, want int) bool {
	d := wire.NewDecoder(body)
	return int(d.Int32()) == want
}

func listsAllKeys(s *session, _ int, body []byte) bool { return leadsWith(body, s.Keys) }

var create = script{
	grows:   true,
	keyless: true,
	request: func(s *session, i int) client.Request {
		return client.Create(s.path(s.Keys+i), s.value(i), s.acl, wire.ModePersistent)
	},
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		if err := verifyChildren(c, s.dir, s.Keys+s.done, 0); err != nil {
			return err
		}
		// The count is exact; the data is read back from a hundred or so.
		step := 1 + s.done/100
		read := func(i int) client.Request { return client.GetData(s.path(s.Keys+i*step), false) }
		return Pipeline(ctx, c, s.done/step, 16, read, func(i int, r client.Reply) error {
			if !bytes.Equal(r.Data, s.value(i*step)) {
				return fmt.Errorf("%s does not hold the value that it was created with", s.path(s.Keys+i*step))
			}
			return nil
		})
	},
}

var remove = script{
	consumes: true,
	request:  func(s *session, i int) client.Request { return client.Delete(s.path(i), wire.AnyVersion) },
	verify: func(_ context.Context, s *session, c *client.Conn) error {
		return verifyChildren(c, s.dir, s.created, s.done)
	},
}

// queue creates and deletes by turns, first in, first out. A sequential znode
// must get the name that a plain one is given, or its delete fails.
func queue(mode wire.CreateMode) script {
	return script{
		keyless: true,
		request: func(s *session, i int) client.Request {
			if i%2 == 1 {
				return client.Delete(s.path(i/2), wire.AnyVersion)
			}
			path := s.path(s.Keys + i/2)
			switch mode {
			case wire.ModeTTL:
				return client.CreateTTL(path, s.value(i), s.acl, mode, time.Hour.Milliseconds())
			case wire.ModeSequential:
				path = path[:len(path)-len(digits)]
			}
			return client.Create(path, s.value(i), s.acl, mode)
		},
		verify: func(_ context.Context, s *session, c *client.Conn) error {
			return verifyChildren(c, s.dir, s.Keys+(s.done+1)/2, s.done/2)
		},
	}
}

var (
	exists = script{request: func(s *session, i int) client.Request { return client.Exists(s.path(s.key(i)), false) }}
	getACL = script{request: func(s *session, i int) client.Request { return client.GetACL(s.path(s.key(i))) }}
	whoAmI = script{keyless: true, request: func(*session, int) client.Request { return client.WhoAmI() }}
	syncs  = script{keyless: true, request: func(s *session, _ int) client.Request { return client.Sync(s.dir) }}

	children = script{
		request: func(s *session, _ int) client.Request { return client.GetChildren(s.dir, false) },
		accept:  listsAllKeys,
	}
	count = script{
		request: func(s *session, _ int) client.Request { return client.GetAllChildrenNumber(s.dir) },
		accept:  listsAllKeys,
	}
	getEphemerals = script{
		keyMode: wire.ModeEphemeral,
		request: func(s *session, _ int) client.Request { return client.GetEphemerals(s.dir) },
		accept:  listsAllKeys,
	}
)

var setACL = script{
	request: func(s *session, i int) client.Request { return client.SetACL(s.path(s.key(i)), s.acl, wire.AnyVersion) },
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		read := func(i int) client.Request { return exists.request(s, i) }
		return Pipeline(ctx, c, s.Keys, 256, read, func(i int, r client.Reply) error {
			return expect("the aversion of "+s.path(s.key(i)), int(r.Stat.Aversion), s.accesses(s.done, i))
		})
	},
}

var multi = script{
	request: func(s *session, i int) client.Request {
		for item := range s.items {
			w := i*multiItems + item
			s.items[item] = client.SetData(s.itemPath(item, s.key(w)), s.value(w), wire.AnyVersion)
		}
		return client.Multi(s.items[:]...)
	},
	accept: func(_ *session, _ int, body []byte) bool { return leadsWith(body, int(wire.OpSetData)) },
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		return s.verifyWrites(ctx, c, s.done*multiItems)
	},
}

var multiRead = script{
	request: func(s *session, i int) client.Request {
		for item := range s.items {
			s.items[item] = client.GetData(s.itemPath(item, s.key(i*multiItems+item)), false)
		}
		return client.MultiRead(s.items[:]...)
	},
	accept: func(s *session, _ int, body []byte) bool {
		const headerBytes = 9
		return len(body) == multiItems*(headerBytes+4+s.ValueBytes+wire.StatBytes)+headerBytes
	},
}

// verifyWatchedWrites checks n writes, each of which had to fire one event.
func (s *session) verifyWatchedWrites(ctx context.Context, c *client.Conn, n int) error {
	if err := expect("the number of events", s.events, n); err != nil {
		return err
	}
	return s.verifyWrites(ctx, c, n)
}

var oneShotWatch = script{
	request: func(s *session, i int) client.Request {
		if i%2 == 0 {
			return client.GetData(s.path(s.key(i/2)), true)
		}
		return s.write(i / 2)
	},
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		return s.verifyWatchedWrites(ctx, c, s.done/2)
	},
}

var recursiveWatch = script{
	setup: func(_ context.Context, s *session) error {
		_, err := s.conn.Call(client.AddWatch(s.dir, true))
		return err
	},
	request: (*session).write,
	verify: func(ctx context.Context, s *session, c *client.Conn) error {
		return s.verifyWatchedWrites(ctx, c, s.done)
	},
}

// watchAdmin checks itself: checkWatches and removeWatches fail unless the
// request before them set a watch.
var watchAdmin = script{
	request: func(s *session, i int) client.Request {
		switch path := s.path(s.key(i / 5)); i % 5 {
		case 0:
			return client.AddWatch(path, false)
		case 1:
			return client.CheckWatches(path, client.WatchAny)
		case 3:
			const afterEveryChange = 1 << 62
			return client.SetWatches(afterEveryChange, []string{path}, nil, nil)
		default:
			return client.RemoveWatches(path, client.WatchAny)
		}
	},
}
