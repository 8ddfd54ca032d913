package fsm

import (
	"bytes"
	"fmt"

	"zabd/wal/batch"
)

// Loader rebuilds a State from the records of a fuzzy snapshot and the batches
// that it overlaps. What those batches change is marked for the next Capture;
// the records are not.
type Loader struct{ state *State }

// NewLoader starts from the built-in nodes.
func NewLoader(options Options) *Loader { return &Loader{New(options)} }

// Expect announces the keys of the next records, which only makes them quicker to add.
func (l *Loader) Expect(keys [][]byte) {
	for _, key := range keys {
		dir, name, _ := splitPath(key)
		l.state.expect(dir, name)
	}
	l.state.Warm()
}

// Add copies in one record. It is fastest with keys in ascending order.
func (l *Loader) Add(key, value []byte) error {
	if isSessionKey(key) {
		session, err := decodeSession(key, value)
		if err == nil {
			l.state.putSession(session)
		}
		return err
	}
	var c contents
	if err := c.decode(key, value); err != nil {
		return err
	}
	_, err := l.state.load(key, &c)
	return err
}

func (s *State) load(path []byte, c *contents) (nodeID, error) {
	dir, name, _ := splitPath(path)
	// Only a directory that has been loaded, and so checked, can be the recent one.
	if len(dir) == 0 || !bytes.Equal(dir, s.recentDir) || !validName(name) {
		if err := checkRecordPath(path); err != nil {
			return 0, err
		}
	}
	id := s.claim(dir, name, len(c.data))
	if s.builtIn(id) && c.kind != Persistent {
		return 0, fmt.Errorf("the built-in znode %q is not persistent", path)
	}
	s.put(id, c)
	return id, nil
}

// Repair applies the next batch after the snapshot's start, once all records are in.
func (l *Loader) Repair(b batch.Batch) error { return l.state.Replay(b) }

// Finish gives the State at end, the zxid at which the snapshot ended. It fails
// if the records and batches do not add up to a whole tree.
func (l *Loader) Finish(end batch.Zxid) (*State, error) { return l.state.finishLoading(end) }

func (s *State) finishLoading(end batch.Zxid) (*State, error) {
	// Nothing but a child can be holding a vacant slot, limbo apart.
	if s.nodes.Len() != s.counts.Nodes+1 {
		for id := limbo + 1; id <= s.nodes.Top(); id++ {
			if n := s.node(id); n.exists() && !s.node(n.parent).exists() {
				return nil, fmt.Errorf("znode %.200q has no parent at zxid %v", s.appendPath(nil, id), end)
			}
		}
	}
	for owner, id := range s.owned {
		if s.sessions[owner] == nil {
			return nil, fmt.Errorf("ephemeral znode %.200q belongs to session %#x, which is not open at zxid %v",
				s.appendPath(nil, id), uint64(owner), end)
		}
	}
	s.Advance(end)
	return s, nil
}
