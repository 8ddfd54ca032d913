package admin

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"zabd/netio/wire"
)

// watchIndex holds a member's watches both ways round, in sorted lists.
type watchIndex struct {
	bySession map[int64][]string
	byPath    map[string][]int64
	total     int
}

func (s *Server) watchIndex(ctx context.Context) (watchIndex, error) {
	watches, err := s.source.Watches(ctx)
	slices.SortFunc(watches, func(a, b Watch) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Session, b.Session))
	})
	watches = slices.Compact(watches) // A session may watch one path in several ways.
	index := watchIndex{map[int64][]string{}, map[string][]int64{}, len(watches)}
	for _, w := range watches {
		index.bySession[w.Session] = append(index.bySession[w.Session], w.Path)
		index.byPath[w.Path] = append(index.byPath[w.Path], w.Session)
	}
	return index, err
}

// sessionIndex groups sessions as dump shows them.
type sessionIndex struct {
	// byExpiry is keyed by whole seconds, in Unix ms. Only a leader has it.
	byExpiry   map[int64][]int64
	ephemerals map[int64][]string
}

func (s *Server) sessionIndex(ctx context.Context) (sessionIndex, error) {
	sessions, err := s.source.Sessions(ctx)
	slices.SortFunc(sessions, func(a, b Session) int { return cmp.Compare(a.ID, b.ID) })
	index := sessionIndex{map[int64][]int64{}, map[int64][]string{}}
	for _, session := range sessions {
		if !session.Expires.IsZero() {
			second := session.Expires.Unix() * 1000
			index.byExpiry[second] = append(index.byExpiry[second], session.ID)
		}
		if len(session.Ephemerals) > 0 {
			slices.Sort(session.Ephemerals)
			index.ephemerals[session.ID] = session.Ephemerals
		}
	}
	return index, err
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func hexID(session int64) string { return "0x" + strconv.FormatUint(uint64(session), 16) }

// interest is the NIO interest set that ZooKeeper shows: 1 while it reads.
func (c *Connection) interest() int { return int(oneIf(!c.Paused)) }

// lastOperation gives ZooKeeper's abbreviation for the last request.
func (c *Connection) lastOperation() string {
	if name, ok := operationNames[c.LastOp]; ok {
		return name
	}
	return "NA"
}

func (c *Connection) lastReplyMs() int64 {
	if c.LastReply.IsZero() {
		return 0
	}
	return c.LastReply.UnixMilli()
}

var operationNames = map[wire.Op]string{
	wire.OpCreateSession: "SESS", wire.OpResumeSession: "SESS", wire.OpCloseSession: "CLOS", wire.OpPing: "PING",
	wire.OpCreate: "CREA", wire.OpCreate2: "CREA", wire.OpCreateContainer: "CREA", wire.OpCreateTTL: "CREA",
	wire.OpDelete: "DELE", wire.OpSetData: "SETD", wire.OpSetACL: "SETA", wire.OpReconfig: "RECO",
	wire.OpMulti: "MULT", wire.OpCheck: "CHEC", wire.OpSync: "SYNC", wire.OpMultiRead: "MLTR",
	wire.OpExists: "EXIS", wire.OpGetData: "GETD", wire.OpGetACL: "GETA", wire.OpGetChildren: "GETC",
	wire.OpGetChildren2: "GETC", wire.OpGetAllChildrenNumber: "GETACN", wire.OpGetEphemerals: "GETE",
	wire.OpSetWatches: "SETW", wire.OpSetWatches2: "SETW", wire.OpAddWatch: "ADDW",
	wire.OpCheckWatches: "CHKW", wire.OpRemoveWatches: "REMW", wire.OpWhoAmI: "HOMI",
}

// address shows an IPv4 client of a dual-stack listener as IPv4.
func (c *Connection) address() string {
	return netip.AddrPortFrom(c.Remote.Addr().Unmap(), c.Remote.Port()).String()
}
