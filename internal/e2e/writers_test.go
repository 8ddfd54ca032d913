package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

// writers keep pipelined writes in flight through some members while a test
// does its worst. Each has a session with an ephemeral, and resumes it on any
// of those members when its connection breaks.
type writers struct {
	t       *testing.T
	each    []*writer
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// A writer's creates are sequential, so one that takes effect twice leaves two nodes.
type writer struct {
	parent string
	conn   *client.Conn
	sent   int
	acked  []string // The names created, in order.
	bursts atomic.Int64
	drops  int
}

func startWriters(t *testing.T, members ...*cluster.Member) *writers {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	all := &writers{t: t, cancel: cancel}
	t.Cleanup(all.running.Wait)
	for _, m := range members {
		w := &writer{parent: fmt.Sprintf("/writer-%d", m.ID), conn: openSession(t, m)}
		mustCall(t, w.conn, client.Multi(persistent(w.parent, nil), ephemeral(w.parent+"-alive")))
		all.each = append(all.each, w)
		all.running.Go(func() {
			if err := w.run(ctx, members); err != nil {
				t.Errorf("%s: %v", w.parent, err)
			}
		})
	}
	all.awaitProgress()
	return all
}

func (w *writer) run(ctx context.Context, members []*cluster.Member) error {
	defer func() { w.conn.Close() }()
	for ctx.Err() == nil {
		err := w.burst()
		if _, refused := errors.AsType[wire.Code](err); refused {
			return err
		}
		if err != nil {
			w.drops++
			if err := w.resume(ctx, members); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) burst() error {
	const size = 16
	for range size {
		w.sent++
		w.conn.Send(client.Create(fmt.Sprintf("%s/%09d-", w.parent, w.sent), noise(100), client.OpenACL, wire.ModeSequential))
	}
	if err := w.conn.Flush(); err != nil {
		return err
	}
	time.Sleep(2 * time.Millisecond) // Leaves the servers some CPU.
	for range size {
		frame, err := w.conn.Next()
		if err != nil {
			return err
		}
		if frame.Code != wire.OK {
			return frame.Code
		}
		body := wire.NewDecoder(frame.Body)
		w.acked = append(w.acked, path.Base(body.Text()))
	}
	w.bursts.Add(1)
	return nil
}

func (w *writer) resume(ctx context.Context, members []*cluster.Member) error {
	w.conn.Close()
	for ctx.Err() == nil {
		conn, err := client.Dial(ctx, members[rand.IntN(len(members))].Addr, client.Options{Resume: w.conn.Session()})
		if err == nil {
			w.conn = conn
		}
		if err == nil || errors.Is(err, wire.SessionExpired) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// awaitProgress returns once every writer has had new writes acknowledged.
func (all *writers) awaitProgress() {
	all.t.Helper()
	for _, w := range all.each {
		goal := w.bursts.Load() + 5
		testenv.Eventually(all.t, func() error {
			if w.bursts.Load() < goal {
				return fmt.Errorf("%s makes no progress", w.parent)
			}
			return nil
		})
	}
}

// finish stops the writers after some more progress. Each of the members must
// then hold every acknowledged write, once and in order, and every ephemeral.
func (all *writers) finish(members ...*cluster.Member) {
	t := all.t
	t.Helper()
	all.awaitProgress()
	all.cancel()
	all.running.Wait()
	for _, m := range members {
		conn := syncedSession(t, m)
		for _, w := range all.each {
			if err := w.verify(mustCall(t, conn, client.GetChildren(w.parent, false)).Children); err != nil {
				t.Errorf("%s on %v: %v", w.parent, m, err)
			}
			if owner := mustCall(t, conn, client.Exists(w.parent+"-alive", false)).Stat.EphemeralOwner; owner != w.conn.Session().ID {
				t.Errorf("on %v the ephemeral of %s belongs to session %#x", m, w.parent, owner)
			}
		}
	}
	wantSameState(t, members...)
}

// finishUndisturbed is finish for writers that must never have lost a connection.
func (all *writers) finishUndisturbed(members ...*cluster.Member) {
	all.t.Helper()
	all.finish(members...)
	for _, w := range all.each {
		if w.drops > 0 {
			all.t.Errorf("%s lost its connection %d times", w.parent, w.drops)
		}
	}
}

func (w *writer) verify(names []string) error {
	slices.Sort(names)
	for i := 1; i < len(names); i++ {
		earlier, earlierSuffix, _ := strings.Cut(names[i-1], "-")
		later, laterSuffix, _ := strings.Cut(names[i], "-")
		if earlier == later || earlierSuffix >= laterSuffix {
			return fmt.Errorf("%s and %s are doubled or out of order", names[i-1], names[i])
		}
	}
	for _, name := range w.acked {
		if _, found := slices.BinarySearch(names, name); !found {
			return fmt.Errorf("%s was acknowledged, and is lost", name)
		}
	}
	return nil
}
