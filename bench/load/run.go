// Package load puts a workload on any server that speaks ZooKeeper's protocol.
//
// A Workload is a script, which says what a session's i-th request is, and a
// Shape. Open makes a Run of it under a fresh path; each Turn applies load for a
// while; Verify reads back, on another server, what the replies promised; Close
// removes the path. No script expects a refusal, so any refusal fails the Run.
package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"zabd/bench/client"
	"zabd/netio/wire"
)

const (
	dialersMax    = 100 // sessions that are opened or closed at once
	inspectorsMax = 30  // connections that verify, or clean up
)

// Target is a cluster and the way into it.
type Target struct {
	Servers []string // sessions are dealt out to these in turn
	Under   string   // the existing znode that a Run works below; "/" if empty
	Digest  string   // "user:password"
	TLS     *tls.Config
}

// Dial opens a session on the i-th server, counting round and round.
func (t Target) Dial(ctx context.Context, i int, o client.Options) (*client.Conn, error) {
	o.Digest, o.TLS = t.Digest, t.TLS
	return client.Dial(ctx, t.Servers[i%len(t.Servers)], o)
}

// Run is a workload that is set up on a cluster, with its sessions open.
type Run struct {
	Workload
	Root string // the fresh znode that holds all of the Run's own

	target   Target
	acl      []wire.ACL
	order    []int // a shuffle of the keys, so that no cache or prefetcher is favoured
	sessions []*session
	holder   atomic.Pointer[string] // the ticket that last held the lock, in that workload
}

// Open connects the sessions and creates the znodes that w starts with. If it
// fails, it removes what it made.
func Open(ctx context.Context, target Target, w Workload) (*Run, error) {
	if err := w.Validate(); err != nil {
		return nil, err
	}
	if len(target.Servers) == 0 {
		return nil, errors.New("no servers to connect to")
	}
	r := &Run{Workload: w, target: target, acl: client.OpenACL, order: rand.Perm(w.Keys)}
	if target.Digest != "" {
		r.acl = []wire.ACL{{Perms: wire.PermAll, Scheme: "auth"}}
	}
	if err := r.createRoot(ctx); err != nil {
		return nil, err
	}
	for i := range w.Sessions {
		r.sessions = append(r.sessions, newSession(r, i, r.Root+"/s"+strconv.Itoa(i)))
	}
	err := inParallel(ctx, w.Sessions, dialersMax, func(ctx context.Context, i int) error { return r.sessions[i].open(ctx) })
	if err != nil {
		return nil, errors.Join(fmt.Errorf("setting up %s: %w", w.Name, err), r.Close())
	}
	return r, nil
}

// Path is the path of the n-th of all the znodes that the Run started with.
func (r *Run) Path(n int) string {
	return fmt.Sprintf("%s/n%0*d", r.sessions[n/r.Keys].dir, len(digits), n%r.Keys)
}

// createRoot has the server pick the name, which is then sure to be unused.
func (r *Run) createRoot(ctx context.Context) error {
	return r.withConn(ctx, 0, func(c *client.Conn) error {
		prefix := path.Join(cmp.Or(r.target.Under, "/"), "zab-bench-")
		reply, err := c.Call(client.Create(prefix, nil, r.acl, wire.ModeSequential))
		if err != nil {
			return fmt.Errorf("creating a znode to work in, below %q: %w", path.Dir(prefix), err)
		}
		r.Root = reply.Path
		return nil
	})
}

// withConn lends a short session on a server that has caught up with the leader.
func (r *Run) withConn(ctx context.Context, server int, use func(*client.Conn) error) error {
	c, err := r.target.Dial(ctx, server, client.Options{})
	if err != nil {
		return err
	}
	defer c.CloseSession() //nolint:errcheck // It owns nothing, and would expire anyway.
	if _, err := c.Call(client.Sync("/")); err != nil {
		return err
	}
	return use(c)
}

// Verify checks that every acknowledged request took effect exactly once. It
// asks another server than the one that gave the acknowledgement.
func (r *Run) Verify(ctx context.Context) error {
	if r.script.verify == nil {
		return nil
	}
	step := min(inspectorsMax, len(r.sessions))
	return inParallel(ctx, step, step, func(ctx context.Context, first int) error {
		return r.withConn(ctx, first+1, func(c *client.Conn) error {
			for i := first; i < len(r.sessions); i += step {
				if err := r.script.verify(ctx, r.sessions[i], c); err != nil {
					return fmt.Errorf("checking %s: %w", r.sessions[i].dir, err)
				}
			}
			return nil
		})
	})
}

// Abandon ends the sessions and leaves the znodes where they are.
func (r *Run) Abandon() {
	var conns []*client.Conn
	for _, s := range r.sessions {
		if s.conn != nil {
			conns = append(append(conns, s.conn), s.watchers...)
		}
		s.conn, s.watchers = nil, nil
	}
	CloseSessions(conns)
}

// CloseSessions ends many sessions at once. One that cannot be closed expires.
func CloseSessions(conns []*client.Conn) {
	_ = inParallel(context.Background(), len(conns), dialersMax, func(_ context.Context, i int) error {
		if conns[i] != nil {
			_ = conns[i].CloseSession()
		}
		return nil
	})
}

// Close ends the sessions and removes Root. It takes no context, since it is
// what has to happen after one is cancelled.
func (r *Run) Close() error {
	r.Abandon()
	var err error
	// The servers are tried in turn: a Run may have failed because one is down.
	for server := range max(2, len(r.target.Servers)) {
		if err = r.removeRoot(context.Background(), server); err == nil {
			return nil
		}
	}
	return fmt.Errorf("could not remove %q, which is safe to delete by hand: %w", r.Root, err)
}

func (r *Run) removeRoot(ctx context.Context, server int) error {
	step := min(inspectorsMax, len(r.sessions))
	err := inParallel(ctx, step, step, func(ctx context.Context, first int) error {
		return r.withConn(ctx, server, func(c *client.Conn) error {
			for i := first; i < len(r.sessions); i += step {
				r.sessions[i].removeKnown(ctx, c)
				if err := removeChildren(ctx, c, r.sessions[i].dir); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return r.withConn(ctx, server, func(c *client.Conn) error {
		if err := removeChildren(ctx, c, r.Root); err != nil {
			return err
		}
		_, err := c.Call(client.Delete(r.Root, wire.AnyVersion))
		return err
	})
}

// removeKnown spares the server a listing of what may be millions of znodes. If
// it fails, the listing that follows finds what is left.
func (s *session) removeKnown(ctx context.Context, c *client.Conn) {
	if s.script.grows {
		_ = inBulk(ctx, c, s.Keys+s.done, bulkItemsMax, func(i int) client.Request {
			return client.Delete(strings.Clone(s.path(i)), wire.AnyVersion)
		})
	}
}

func removeChildren(ctx context.Context, c *client.Conn, dir string) error {
	reply, err := c.Call(client.GetChildren(dir, false))
	if errors.Is(err, wire.NoNode) {
		return nil // Set-up stopped before it got here.
	} else if err != nil {
		return err
	}
	return inBulk(ctx, c, len(reply.Children), bulkItemsMax, func(i int) client.Request {
		return client.Delete(dir+"/"+reply.Children[i], wire.AnyVersion)
	})
}

// inParallel runs do for 0 to n-1, and stops at the first error.
func inParallel(ctx context.Context, n, limit int, do func(ctx context.Context, i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := 0; i < n && running.Err() == nil; i++ {
		group.Go(func() error { return do(running, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// DialMany opens n sessions, spread over the servers, and runs prepare on each.
// It returns those that it opened even if it fails.
func (t Target) DialMany(ctx context.Context, n int, timeout time.Duration, prepare func(i int, c *client.Conn) error) ([]*client.Conn, error) {
	conns := make([]*client.Conn, n)
	return conns, inParallel(ctx, n, dialersMax, func(ctx context.Context, i int) (err error) {
		if conns[i], err = t.Dial(ctx, i, client.Options{Timeout: timeout, Patience: time.Minute}); err != nil {
			return err
		}
		return prepare(i, conns[i])
	})
}
