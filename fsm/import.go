package fsm

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"zabd/wal/batch"
)

// Importer builds a State from another source, such as ZooKeeper's files, and
// lets the caller edit it in place. All that it is given is marked, so the first
// Capture is a whole snapshot.
type Importer struct {
	state     *State
	path, acl []byte // scratch space
}

// NewImporter starts from the built-in nodes, which AddNode may replace.
func NewImporter(options Options) *Importer { return &Importer{state: New(options)} }

// NewImporterFrom takes over a State that has never served clients.
func NewImporterFrom(s *State) *Importer {
	s.marks = marks{sessions: s.SessionIDs()}
	for id := root; id != 0; id = s.following(id) {
		s.marks.changed.Add(id)
	}
	return &Importer{state: s}
}

// Prefetch makes AddNode quicker for up to Lookahead paths that are about to be added.
func (i *Importer) Prefetch(paths []string) {
	for _, path := range paths {
		i.path = append(i.path[:0], path...)
		dir, name, _ := splitPath(i.path)
		i.state.expect(dir, name)
	}
	i.state.Warm()
}

// AddNode copies in a znode, in place of any at its path. Its ACL is not checked,
// and an empty one lets anyone do anything, as in ZooKeeper. A negative Creates
// is taken for a 32-bit counter that has overflowed.
func (i *Importer) AddNode(n Node) error {
	c := n.contents(&i.acl)
	i.path = append(i.path[:0], n.Path...)
	if err := c.check(i.path); err != nil {
		return err
	}
	id, err := i.state.load(i.path, &c)
	if err == nil {
		i.state.marks.changed.Add(id)
	}
	return err
}

// findNode returns 0 unless a znode exists at path.
func (i *Importer) findNode(path string) nodeID {
	i.path = append(i.path[:0], path...)
	if id := i.state.lookup(i.path); path != "" && i.state.node(id).exists() {
		return id
	}
	return 0
}

// GetNode returns a copy of a znode.
func (i *Importer) GetNode(path string) (n Node, found bool) {
	id := i.findNode(path)
	if id == 0 {
		return Node{}, false
	}
	c := i.state.contents(i.state.node(id))
	c.data = bytes.Clone(c.data)
	return c.export(path), true
}

// GetChildCounters returns a znode's Creates and Pzxid, without copying its data.
func (i *Importer) GetChildCounters(path string) (creates int64, pzxid batch.Zxid, found bool) {
	id := i.findNode(path)
	return i.state.extraOf(id).creates, i.state.pzxid(i.state.node(id)), id != 0
}

// SetChildCounters sets a znode's Creates and Pzxid, if it exists.
func (i *Importer) SetChildCounters(path string, creates int64, pzxid batch.Zxid) {
	if id := i.findNode(path); id != 0 {
		i.state.setChildCounters(id, creates, pzxid, 0)
		i.state.marks.changed.Add(id)
	}
}

// RemoveSubtree removes a znode and all below it, unless it is built in. The
// parent's counters do not change.
func (i *Importer) RemoveSubtree(path string) {
	if id := i.findNode(path); id != 0 && !i.state.builtIn(id) {
		i.removeSubtree(id)
	}
}

func (i *Importer) removeSubtree(top nodeID) {
	s := i.state
	for id := top; ; {
		if child := s.extraOf(id).firstChild; child != 0 {
			id = child
			continue
		}
		parent := s.node(id).parent
		s.vacate(id)
		if s.release(id); id == top {
			return
		}
		id = parent
	}
}

// GetOwners lists, in ascending order, the owners that have an ephemeral.
func (i *Importer) GetOwners() []int64 { return slices.Sorted(maps.Keys(i.state.owned)) }

// GetFirstOwned returns the path of one of an owner's ephemerals.
func (i *Importer) GetFirstOwned(owner int64) (path string, found bool) {
	for path := range i.state.Ephemerals(owner) {
		return path, true
	}
	return "", false
}

// FindLastChange returns the highest Mzxid or Pzxid, and the path that has it.
// The config node is left out, since no transaction need have set it.
func (i *Importer) FindLastChange() (last batch.Zxid, path string) {
	s, lastID := i.state, root
	for id := root; id != 0; id = s.following(id) {
		if n := s.node(id); id != s.config && max(n.mzxid, s.pzxid(n)) > last {
			last, lastID = max(n.mzxid, s.pzxid(n)), id
		}
	}
	return last, s.pathOf(lastID)
}

// Walk is State.Walk.
func (i *Importer) Walk() iter.Seq[Node] { return i.state.Walk() }

// AddSession copies in a session.
func (i *Importer) AddSession(session Session) {
	session.Password = bytes.Clone(session.Password)
	i.state.putSession(session)
	i.state.marks.sessions = append(i.state.marks.sessions, session.ID)
}

// RemoveSession removes a session, if it is there, and the ephemerals of its id.
// Their parents' counters do not change.
func (i *Importer) RemoveSession(id int64) {
	for i.state.owned[id] != 0 {
		i.removeSubtree(i.state.owned[id])
	}
	i.state.dropSession(id)
}

// Finish returns the State, at the zxid last. It fails if a znode lacks its
// parent, or an ephemeral its session.
func (i *Importer) Finish(last batch.Zxid) (*State, error) { return i.state.finishLoading(last) }
