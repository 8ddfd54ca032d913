package load

import (
	"context"
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
	"unsafe"

	"zabd/bench/client"
	"zabd/netio/wire"
)

const (
	// The pool is far larger than any compressor's window, so overlaps between
	// values do not make a log or a snapshot smaller.
	poolBytes     = 64 << 20
	valueBytesMax = 8 << 20
	bulkItemsMax  = 100
	bulkBytesMax  = 256 << 10
	// The digits in a znode's name: those of a sequence suffix.
	digits = "0000000000"
)

var randomPool = sync.OnceValue(func() []byte {
	pool := make([]byte, poolBytes+valueBytesMax)
	crand.Read(pool)
	return pool
})

// session is one client. It works in a directory of its own, on znodes that are
// known by their number.
type session struct {
	*Run
	index    int
	dir      string
	conn     *client.Conn
	watchers []*client.Conn // further sessions that this one conducts

	// Requests are numbered from 0 for the life of the Run. In an open loop, sent
	// and payloadBytes belong to the sender, done and events to the receiver.
	sent, done   int
	events       int
	payloadBytes int
	created      int // znodes that set-up has made

	pool       []byte
	poolOffset int
	paths      [multiItems][]byte
	items      [multiItems]client.Request
}

func newSession(r *Run, index int, dir string) *session {
	s := &session{Run: r, index: index, dir: dir, pool: randomPool(), poolOffset: rand.IntN(poolBytes)}
	for i := range s.paths {
		s.paths[i] = []byte(dir + "/n" + digits)
	}
	return s
}

func (s *session) open(ctx context.Context) (err error) {
	if s.conn, err = s.target.Dial(ctx, s.index, client.Options{Patience: time.Minute}); err != nil {
		return err
	}
	if _, err := s.conn.Call(client.Create(s.dir, nil, s.acl, wire.ModePersistent)); err != nil {
		return err
	}
	if err := s.createUpTo(ctx, s.Keys); err != nil || s.script.setup == nil {
		return err
	}
	return s.script.setup(ctx, s)
}

// createUpTo makes the znodes below number n that set-up has not made yet.
func (s *session) createUpTo(ctx context.Context, n int) error {
	first := s.created
	s.created = n
	return inBulk(ctx, s.conn, n-first, bulkBytesMax/(s.ValueBytes+1), func(i int) client.Request {
		return client.Create(strings.Clone(s.path(first+i)), s.value(-1-first-i), s.acl, s.script.keyMode)
	})
}

// path is the path of znode n. It is valid until the next call.
func (s *session) path(n int) string { return s.itemPath(0, n) }

// itemPath is path for one item of a multi. It rewrites a buffer in place, as a
// string for each request would cost the generator more than all else it does.
func (s *session) itemPath(item, n int) string {
	path := s.paths[item]
	for i := len(path) - 1; i >= len(path)-len(digits); i-- {
		path[i], n = '0'+byte(uint(n)%10), int(uint(n)/10)
	}
	return unsafe.String(&path[0], len(path))
}

// key is the znode that the i-th access goes to: each in turn, shuffled.
func (s *session) key(i int) int { return s.order[i%len(s.order)] }

// value is the data of the i-th write; set-up gives znode n the value -1-n. The
// step is odd, so no value comes again before the pool has been used up.
func (s *session) value(i int) []byte {
	start := (s.poolOffset + i*(s.ValueBytes|1)) & (poolBytes - 1)
	return s.pool[start : start+s.ValueBytes]
}

// Pipeline sends n requests, window at a time, and hands each reply to check,
// which may be nil. A refusal is an error.
func Pipeline(ctx context.Context, c *client.Conn, n, window int, request func(i int) client.Request, check func(i int, r client.Reply) error) error {
	ops := make([]wire.Op, window)
	for first := 0; first < n && ctx.Err() == nil; first += window {
		ops = ops[:min(window, n-first)]
		for i := range ops {
			r := request(first + i)
			ops[i] = r.Op
			c.Send(r)
		}
		if err := c.Flush(); err != nil {
			return err
		}
		// The whole window is read even after a failure, so that c stays usable.
		var failure error
		for i, op := range ops {
			reply, err := nextReply(c, op)
			if err == nil && check != nil {
				err = check(first+i, reply)
			}
			if err != nil && failure == nil {
				failure = fmt.Errorf("%v: %w", op, err)
			}
		}
		if failure != nil {
			return failure
		}
	}
	return ctx.Err()
}

func nextReply(c *client.Conn, op wire.Op) (client.Reply, error) {
	f, err := c.Next()
	if err != nil {
		c.Close() // Or each reply still pending would be waited for in turn.
		return client.Reply{}, err
	}
	reply, err := f.Reply(op)
	if err != nil {
		return reply, err
	}
	return reply, reply.Err()
}

// inBulk makes n writes the quick way, as multis.
func inBulk(ctx context.Context, c *client.Conn, n, perMulti int, write func(i int) client.Request) error {
	perMulti = max(1, min(perMulti, bulkItemsMax))
	var items []client.Request
	return Pipeline(ctx, c, (n+perMulti-1)/perMulti, 4, func(multi int) client.Request {
		items = items[:0]
		for i := multi * perMulti; i < min(n, (multi+1)*perMulti); i++ {
			items = append(items, write(i))
		}
		return client.Multi(items...)
	}, nil)
}
