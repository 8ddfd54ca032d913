package zkfile

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Tree is the state that ZooKeeper's files describe. Its nodes are held in the
// form that a server uses, so that an import makes no second copy.
type Tree struct {
	// Zxid is the last transaction in it.
	Zxid batch.Zxid
	// LogEnd is the last zxid that the log files are known to have reached.
	LogEnd batch.Zxid
	// Importer has the nodes, and no sessions. Each node with an Owner is an
	// ephemeral of that value: only the final sessions tell what it means.
	Importer *fsm.Importer

	sessions map[int64]Session
	// missingACLs may also list nodes that have been deleted.
	missingACLs map[string]struct{}
	lastParent  string // of the last node from the snapshot
}

func newTree(zxid batch.Zxid, options fsm.Options) *Tree {
	return &Tree{
		Zxid: zxid, Importer: fsm.NewImporter(options),
		sessions: map[int64]Session{}, missingACLs: map[string]struct{}{}, lastParent: "/",
	}
}

// Sessions lists the open sessions in order of id.
func (t *Tree) Sessions() []Session {
	var sessions []Session
	for _, id := range slices.Sorted(maps.Keys(t.sessions)) {
		sessions = append(sessions, t.sessions[id])
	}
	return sessions
}

// ConvertNodes yields a state's znodes as ZooKeeper stores them.
func ConvertNodes(nodes iter.Seq[fsm.Node]) iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for n := range nodes {
			node := Node{
				Path: n.Path, Data: n.Data, ACL: n.ACL, Czxid: int64(n.Czxid), Mzxid: int64(n.Mzxid), Pzxid: int64(n.Pzxid),
				Ctime: n.Ctime, Mtime: n.Mtime, Version: n.Version, Aversion: n.Aversion, Creates: int32(n.Creates), Owner: Owner(n.Owner),
			}
			switch n.Kind {
			case fsm.Container:
				node.Owner = Container
			case fsm.TTL:
				node.Owner = TTLOwner(n.TTLMs)
			}
			if !yield(node) {
				return
			}
		}
	}
}

func getParentPath(path string) string {
	return cmp.Or(path[:max(strings.LastIndexByte(path, '/'), 0)], "/")
}

func (t *Tree) hasNode(path string) bool {
	_, _, found := t.Importer.GetChildCounters(path)
	return found
}

func (t *Tree) putNode(n Node) error {
	node := fsm.Node{
		Path: n.Path, Data: n.Data, ACL: n.ACL, Czxid: batch.Zxid(n.Czxid), Mzxid: batch.Zxid(n.Mzxid), Pzxid: batch.Zxid(n.Pzxid),
		Ctime: n.Ctime, Mtime: n.Mtime, Version: n.Version, Aversion: n.Aversion, Creates: int64(n.Creates),
	}
	if n.Owner != 0 {
		node.Kind, node.Owner = fsm.Ephemeral, int64(n.Owner)
	}
	return t.Importer.AddNode(node)
}

func (t *Tree) addSession(s Session) error {
	t.sessions[s.ID] = s
	return nil
}

func (t *Tree) addNodes(nodes []Node) error {
	var paths [fsm.Lookahead]string
	for group := range slices.Chunk(nodes, len(paths)) {
		for i := range group {
			paths[i] = group[i].Path
		}
		t.Importer.Prefetch(paths[:len(group)])
		for _, n := range group {
			if err := t.addNode(n); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Tree) addNode(n Node) error {
	if parent := getParentPath(n.Path); parent != t.lastParent {
		if !t.hasNode(parent) {
			return fmt.Errorf("the node %.200q comes without its parent", n.Path)
		}
		t.lastParent = parent
	}
	if n.ACL == nil && n.Path != ConfigPath {
		t.missingACLs[n.Path] = struct{}{}
	}
	return t.putNode(n)
}

// apply replays a transaction. The snapshot below it is fuzzy, so it may find
// its own effect, or a later one, already there.
func (t *Tree) apply(txn *Txn) error {
	t.Zxid = txn.Zxid
	for i := range txn.Changes {
		if err := t.applyChange(txn, &txn.Changes[i]); err != nil {
			return err
		}
	}
	switch txn.Op {
	case wire.OpCreateSession:
		t.sessions[txn.Session] = Session{ID: txn.Session, TimeoutMs: txn.TimeoutMs}
	case wire.OpCloseSession:
		for path, found := t.Importer.GetFirstOwned(txn.Session); found; path, found = t.Importer.GetFirstOwned(txn.Session) {
			t.removeNode(path)
		}
		delete(t.sessions, txn.Session)
	}
	return nil
}

func (t *Tree) applyChange(txn *Txn, c *Change) error {
	path := string(c.Path)
	switch c.Op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		return t.createNode(path, txn, c)
	case wire.OpDelete, wire.OpDeleteContainer:
		t.removeNode(path)
		return nil
	}
	node, found := t.Importer.GetNode(path)
	switch {
	case !found:
		return nil
	case c.Op == wire.OpSetACL:
		node.ACL, node.Aversion = c.ACL, c.Version
		delete(t.missingACLs, path)
	default: // setData or reconfig
		node.Data, node.Version, node.Mzxid, node.Mtime = c.Data, c.Version, txn.Zxid, txn.TimeMs
	}
	return t.Importer.AddNode(node)
}

func (t *Tree) createNode(path string, txn *Txn, c *Change) error {
	parent := getParentPath(path)
	parentCreates, _, found := t.Importer.GetChildCounters(parent)
	if !found || path == parent {
		return nil
	}
	creates := c.Version
	if creates == -1 {
		creates = int32(parentCreates) + 1
	}
	if creates > int32(parentCreates) {
		t.Importer.SetChildCounters(parent, int64(uint32(creates)), txn.Zxid)
	}
	delete(t.missingACLs, path)
	if node, found := t.Importer.GetNode(path); found {
		node.ACL = c.ACL
		return t.Importer.AddNode(node)
	}
	zxid := int64(txn.Zxid)
	return t.putNode(Node{
		Path: path, Data: c.Data, ACL: c.ACL, Owner: c.Owner,
		Czxid: zxid, Mzxid: zxid, Pzxid: zxid, Ctime: txn.TimeMs, Mtime: txn.TimeMs,
	})
}

// removeNode takes any children along: they belong to a later node of the same
// path, and the log will create them again.
func (t *Tree) removeNode(path string) {
	parent := getParentPath(path)
	if creates, pzxid, found := t.Importer.GetChildCounters(parent); found {
		t.Importer.SetChildCounters(parent, creates, max(pzxid, t.Zxid))
	}
	t.Importer.RemoveSubtree(path)
}
