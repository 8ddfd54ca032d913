package dump

import (
	"errors"
	"slices"
	"strings"

	"zabd/wal/batch"
)

// Filter selects transactions. All that is set must hold, and bounds are
// inclusive. The zero value selects all.
type Filter struct {
	From             batch.Zxid
	To               *batch.Zxid
	SinceMs, UntilMs *int64
	// Sessions and Ops each match if any of their entries does. An operation
	// also matches the changes inside a multi or a closeSession.
	Sessions []int64
	Ops      []string
	// PathPrefix is a plain prefix: /a matches /ab too, and /a/ only what is below /a.
	PathPrefix string
}

func (f *Filter) check() error {
	if f.To != nil && *f.To < f.From || f.SinceMs != nil && f.UntilMs != nil && *f.UntilMs < *f.SinceMs {
		return errors.New("the range ends before it begins")
	}
	return nil
}

func (f *Filter) isEmpty() bool { return !f.needsLog() && len(f.Sessions) == 0 && f.PathPrefix == "" }

func (f *Filter) matches(r *record) bool {
	switch {
	case r.zxid < f.From, f.To != nil && r.zxid > *f.To,
		f.SinceMs != nil && r.timeMs < *f.SinceMs, f.UntilMs != nil && r.timeMs > *f.UntilMs,
		!f.matchesSession(r.session):
		return false
	}
	wholeMatches := len(f.Ops) == 0 || slices.Contains(f.Ops, r.op)
	if wholeMatches && f.PathPrefix == "" {
		return true
	}
	for i := range r.changes {
		c := &r.changes[i]
		if strings.HasPrefix(string(c.path), f.PathPrefix) && (wholeMatches || slices.Contains(f.Ops, opName(c.op))) {
			return true
		}
	}
	return false
}

func (f *Filter) matchesSession(id int64) bool {
	return len(f.Sessions) == 0 || slices.Contains(f.Sessions, id)
}

// needsLog reports whether the filter asks for what a snapshot does not know.
func (f *Filter) needsLog() bool {
	return f.From != 0 || f.To != nil || f.SinceMs != nil || f.UntilMs != nil || len(f.Ops) > 0
}
