package chaos

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"zabd/netio/wire"
)

// checkExactlyOnce: on every member, a log ends up with each acknowledged
// append once, each refused one never, and all in the order sent.
func checkExactlyOnce(h History, complain complain) {
	for _, log := range h.only(KindAppend, KindListLog).byPath() {
		appends := log.only(KindAppend)
		for _, listing := range log.only(KindListLog) {
			if listing.succeeded() {
				checkAppends(appends, listing, entriesOf(listing, complain), complain)
			}
		}
	}
}

// entriesOf returns the names in a log by the value appended.
func entriesOf(listing *Record, complain complain) map[int64]string {
	entries := map[int64]string{}
	var previous int64
	for _, name := range slices.SortedFunc(slices.Values(listing.Names), bySuffix) {
		value, _ := splitName(name)
		if other, doubled := entries[value]; doubled {
			complain(fmt.Sprintf("a write took effect twice, as %q and %q", other, name), listing)
			continue
		}
		if value < previous {
			complain(fmt.Sprintf("write %d took effect after write %d", value, previous), listing)
		}
		entries[value], previous = name, value
	}
	return entries
}

func checkAppends(appends History, listing *Record, entries map[int64]string, complain complain) {
	var dropped *Record // The latest append that got no reply and had no effect.
	for _, r := range appends {
		name, present := entries[r.Value]
		delete(entries, r.Value)
		switch {
		case r.succeeded() && name != r.Names[0]:
			complain("an acknowledged write is lost", r, listing)
		case r.Code != wire.OK && present:
			complain("a refused write took effect", r, listing)
		case present && dropped != nil && dropped.Conn == r.Conn:
			complain("a write took effect without the one sent ahead of it", dropped, r, listing)
		case r.Lost && !present:
			dropped = r
		}
	}
	for _, name := range entries {
		complain(fmt.Sprintf("nobody wrote %q", name), listing)
	}
}

// checkWatches: a watch reports each change once, in order, and ahead of any
// reply that reflects it.
func checkWatches(h History, complain complain) {
	logs := newLogIndex(h)
	for _, session := range h.bySession() {
		checkOneShotWatch(session, complain)
		for _, conn := range session.byConn() {
			if start := slices.IndexFunc(conn, func(r *Record) bool { return r.Kind == KindWatchLogs && r.succeeded() }); start >= 0 {
				logs.checkEvents(conn[start], conn[start+1:], complain)
			}
		}
	}
}

func checkOneShotWatch(session History, complain complain) {
	var armed *Record
	for _, r := range session {
		switch {
		case !strings.HasPrefix(r.Path, registersPath) || !r.succeeded() || r.Kind == KindRewatch:
		case r.Kind == KindWatch:
			armed = r
		case r.Kind == KindEvent:
			if armed == nil || armed.Path != r.Path {
				complain("an event came without a watch", r)
			}
			armed = nil
		case armed != nil && armed.Path == r.Path && r.Version > armed.Version:
			complain("a reply shows a change that the watch has not reported", armed, r)
			armed = nil
		}
	}
}

// logIndex is what is known of the appends to all logs.
type logIndex struct {
	acknowledged History            // By zxid.
	byNode       map[string]*Record // The same, by the path that each created.
	final        map[string]bool    // The paths that exist at the end; empty if nobody looked.
}

func newLogIndex(h History) logIndex {
	index := logIndex{byNode: map[string]*Record{}, final: map[string]bool{}}
	for _, r := range h.only(KindAppend, KindListLog) {
		for _, name := range r.Names {
			if node := r.Path + "/" + name; r.Kind == KindListLog {
				index.final[node] = true
			} else {
				index.acknowledged, index.byNode[node] = append(index.acknowledged, r), r
			}
		}
	}
	slices.SortStableFunc(index.acknowledged, func(a, b *Record) int { return cmp.Compare(a.Zxid, b.Zxid) })
	return index
}

// checkEvents follows one connection from the reply that set its recursive
// watch, up to its first fault.
func (index logIndex) checkEvents(watch *Record, later History, complain complain) {
	first, _ := slices.BinarySearchFunc(index.acknowledged, watch.Zxid+1, func(r *Record, zxid int64) int { return cmp.Compare(r.Zxid, zxid) })
	due := index.acknowledged[first:]
	latest := map[string]*Record{} // The last event of each log.
	for _, r := range later {
		if r.isReply() && len(due) > 0 && due[0].Zxid <= r.Zxid {
			complain("a reply overtook the event of a change that it reflects", watch, due[0], r)
			return
		}
		if r.Kind != KindEvent || !strings.HasPrefix(r.Path, logsPath) {
			continue
		}
		if len(index.final) > 0 && !index.final[r.Path] {
			complain("an event reports a change that did not last", r)
			return
		}
		if previous := latest[path.Dir(r.Path)]; previous != nil && !consecutive(previous.Path, r.Path) {
			complain("an event is missing, doubled or out of order", previous, r)
			return
		}
		latest[path.Dir(r.Path)] = r
		if cause := index.byNode[r.Path]; cause != nil {
			if len(due) == 0 || due[0] != cause {
				complain("events did not follow the order of the writes", watch, cause, r)
				return
			}
			due = due[1:]
		}
	}
}

func consecutive(a, b string) bool {
	_, suffixA := splitName(path.Base(a))
	_, suffixB := splitName(path.Base(b))
	return suffixB == suffixA+1
}
