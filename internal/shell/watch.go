package shell

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

// The kinds of Change. The first of a watch is Present or Absent.
const (
	Present      = "present"
	Absent       = "absent"
	Created      = "created"
	Changed      = "changed"
	Deleted      = "deleted"
	ChildAdded   = "child-added"
	ChildRemoved = "child-removed"
)

// A Change is one thing that Watch saw.
type Change struct {
	Kind, Path string
	// Data is the node's own, and nil unless Kind is Present, Created or Changed.
	Data []byte
}

// retryPause spaces out the reads that fail while the session has no server.
const retryPause = 100 * time.Millisecond

// Watch reports on a node and its children until ctx ends or report gives false.
// It reads again after each event, so changes in quick succession may show as one.
func (s *Session) Watch(ctx context.Context, path string, report func(Change) bool) error {
	w := watcher{session: s, path: path}
	for {
		err := w.refresh()
		for _, change := range w.changes {
			if !report(change) {
				return nil
			}
		}
		w.changes = nil
		var retry <-chan time.Time
		switch {
		case isHangUp(err), errors.Is(err, zk.ErrConnectionClosed), errors.Is(err, zk.ErrNoServer), errors.Is(err, zk.ErrSessionExpired):
			retry = time.After(retryPause)
		case err != nil:
			return explain("watch", path, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-retry:
		case <-w.nodeEvent:
			w.nodeEvent = nil
		case <-w.childEvent:
			w.childEvent = nil
		}
	}
}

// A watcher holds what was last reported.
type watcher struct {
	session *Session
	path    string
	// The two are nil while their watch is not set.
	nodeEvent, childEvent <-chan zk.Event

	started bool
	// stat is nil while the node is absent.
	stat     *zk.Stat
	children []string
	changes  []Change
}

// refresh sets the watches that have fired, and notes what differs.
func (w *watcher) refresh() error {
	conn, path := w.session.conn, w.session.absolute(w.path)
	for w.nodeEvent == nil {
		data, stat, event, err := conn.GetW(path)
		if errors.Is(err, zk.ErrNoNode) {
			var exists bool
			if exists, _, event, err = conn.ExistsW(path); exists && err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		w.nodeEvent = event
		w.noteNode(stat, append([]byte{}, data...))
	}
	if w.stat == nil || w.childEvent != nil {
		return nil
	}
	names, _, event, err := conn.ChildrenW(path)
	if errors.Is(err, zk.ErrNoNode) {
		return nil // The node's own watch has fired.
	}
	if err == nil {
		w.childEvent = event
		w.noteChildren(names)
	}
	return err
}

func (w *watcher) noteNode(stat *zk.Stat, data []byte) {
	note := func(kind string, data []byte) { w.changes = append(w.changes, Change{kind, w.path, data}) }
	if w.stat != nil && (stat == nil || stat.Czxid != w.stat.Czxid) {
		w.noteChildren(nil)
		note(Deleted, nil)
		w.stat = nil
	}
	switch {
	case !w.started && stat == nil:
		note(Absent, nil)
	case !w.started:
		note(Present, data)
	case stat == nil:
	case w.stat == nil:
		note(Created, data)
	case stat.Mzxid != w.stat.Mzxid:
		note(Changed, data)
	}
	w.started, w.stat = true, stat
}

func (w *watcher) noteChildren(names []string) {
	slices.Sort(names)
	noteMissing := func(kind string, from, in []string) {
		for _, name := range from {
			if _, found := slices.BinarySearch(in, name); !found {
				w.changes = append(w.changes, Change{Kind: kind, Path: child(w.path, name)})
			}
		}
	}
	noteMissing(ChildRemoved, w.children, names)
	noteMissing(ChildAdded, names, w.children)
	w.children = names
}

// Hold keeps the session, and so an ephemeral node, alive until ctx ends. It
// fails if the node goes first.
func (s *Session) Hold(ctx context.Context, path string) error {
	gone := false
	err := s.Watch(ctx, path, func(change Change) bool {
		gone = change.Kind == Absent || change.Kind == Deleted
		return !gone
	})
	if gone {
		return fmt.Errorf("%s is gone: someone deleted it, or the session expired", Escape(path))
	}
	return err
}
