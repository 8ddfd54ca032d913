package chaos

import (
	"slices"
	"sort"
	"time"

	"zabd/netio/wire"
)

// checkEphemerals: a session lasts until it is closed or has been silent for
// its timeout, and its ephemerals last exactly as long, unless it deletes them.
func checkEphemerals(h History, complain complain) {
	listings := slices.DeleteFunc(h.only(KindListQueue), func(r *Record) bool { return !r.succeeded() }).sortedByCall()
	lives := map[int64]*life{}
	for _, session := range h.bySession() {
		l := newLife(session)
		lives[session[0].Session] = l
		if l.ended != nil && l.ended.Code == wire.SessionExpired && l.aliveAt(l.ended.Return) {
			complain("a session expired before its time", l.ended)
		}
		for _, enqueue := range session.only(KindEnqueue) {
			if enqueue.succeeded() {
				l.checkNodeStays(enqueue, listings, complain)
			}
		}
	}
	for _, listing := range listings {
		for _, name := range listing.Names {
			if l := lives[ownerOf(name)]; l == nil {
				complain("an ephemeral belongs to no session", listing)
			} else if l.ended != nil && l.ended.Return < listing.Call {
				complain("an ephemeral outlived its session", l.ended, listing)
			} else if dequeue := l.lastDequeue[name]; dequeue != nil && dequeue.succeeded() && dequeue.Return < listing.Call {
				complain("a deleted ephemeral came back", dequeue, listing)
			}
		}
	}
}

// life is what a session's own client knows of it.
type life struct {
	answered                  History // Handshakes and requests that succeeded, in order.
	timeout                   time.Duration
	provedAt                  time.Duration // When it last began something that only a live session can do.
	closing, ended            *Record       // Nil if that never happened.
	firstDequeue, lastDequeue map[string]*Record
}

func newLife(session History) *life {
	l := &life{timeout: session[0].Timeout, firstDequeue: map[string]*Record{}, lastDequeue: map[string]*Record{}}
	for _, r := range session {
		if r.succeeded() && (r.isReply() || r.Kind == KindConnect) {
			l.answered = append(l.answered, r)
		}
		if r.succeeded() && (r.isWrite() || r.Kind == KindConnect) {
			l.provedAt = r.Call
		}
		if r.Kind == KindClose {
			l.closing = r
		}
		// A request that fails with SessionExpired shows only that the end has begun.
		if r.Kind == KindClose && r.succeeded() || r.Kind == KindConnect && r.Code == wire.SessionExpired {
			l.ended = r
		}
		if r.Kind == KindDequeue {
			if l.lastDequeue[r.Names[0]] = r; l.firstDequeue[r.Names[0]] == nil {
				l.firstDequeue[r.Names[0]] = r
			}
		}
	}
	return l
}

// aliveAt reports whether the session cannot have ended by then.
func (l *life) aliveAt(at time.Duration) bool {
	if l.closing != nil && l.closing.Call <= at {
		return false
	}
	return at < l.provedAt || at < l.heardBy(at)+l.timeout
}

// heardBy is the latest activity, up to then, that the leader must know of. A
// handshake goes through the leader. Other requests may not, but a member stops
// answering a third of the timeout after the last report that its leader confirmed.
func (l *life) heardBy(at time.Duration) time.Duration {
	last := sort.Search(len(l.answered), func(i int) bool { return l.answered[i].Call > at }) - 1
	for i := last; i >= 0; i-- {
		if r := l.answered[i]; r.Kind == KindConnect || r.Return <= l.answered[last].Call-l.timeout/3 {
			return r.Call
		}
	}
	return -l.timeout
}

func (l *life) checkNodeStays(enqueue *Record, listings History, complain complain) {
	name := enqueue.Names[0]
	dequeue := l.firstDequeue[name]
	first := sort.Search(len(listings), func(i int) bool { return listings[i].Call > enqueue.Return })
	for _, listing := range listings[first:] {
		if slices.Contains(listing.Names, name) {
			continue
		}
		if (dequeue == nil || listing.Return < dequeue.Call) && l.aliveAt(listing.Return) {
			complain("an ephemeral died before its session", enqueue, listing)
		}
		return
	}
}
