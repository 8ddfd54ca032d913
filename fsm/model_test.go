package fsm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// model is ZooKeeper's rules written the plain way: one request at a time, on
// a map of whole paths. It knows valid requests, world and digest ACLs.
type model struct {
	nodes    map[string]modelNode
	attached map[int64]int64 // by open session
	watches  map[modelWatch]bool
	events   map[*Client][]string

	zxid, timeMs int64
	fired        []modelEvent // held back until the transaction succeeds
}

type modelNode struct {
	data      []byte
	acl       []wire.ACL
	stat      wire.Stat // but for what follows from the data and children
	creates   int32
	container bool
	ttlMs     int64
}

type modelWatch struct {
	client *Client
	path   string
	kind   client.WatchType
}

type modelEvent struct {
	event wire.EventType
	path  string
	acl   []wire.ACL
}

func newModel() *model {
	open := modelNode{data: []byte{}, acl: client.OpenACL}
	return &model{
		nodes:    map[string]modelNode{"/": open, "/zookeeper": open},
		attached: map[int64]int64{}, watches: map[modelWatch]bool{}, events: map[*Client][]string{},
	}
}

func parentOf(path string) string {
	return "/" + strings.TrimPrefix(path[:strings.LastIndex(path, "/")], "/")
}

func (m *model) children(path string) []string {
	names := []string{}
	for other := range m.nodes {
		if other != "/" && parentOf(other) == path {
			names = append(names, other[strings.LastIndex(other, "/")+1:])
		}
	}
	slices.Sort(names)
	return names
}

func (m *model) stat(path string) wire.Stat {
	n := m.nodes[path]
	n.stat.DataLength, n.stat.NumChildren = int32(len(n.data)), int32(len(m.children(path)))
	n.stat.Cversion = 2*n.creates - n.stat.NumChildren
	return n.stat
}

func allowed(acl []wire.ACL, perms int32, c *Client) bool {
	return slices.ContainsFunc(acl, func(entry wire.ACL) bool {
		return entry.Perms&perms != 0 && (entry.Scheme == "world" || slices.Contains(c.Identities, Identity{entry.Scheme, entry.ID}))
	})
}

func (m *model) access(path string, perms int32, c *Client) wire.Code {
	switch n, exists := m.nodes[path]; {
	case !exists:
		return wire.NoNode
	case !allowed(n.acl, perms, c):
		return wire.NoAuth
	}
	return wire.OK
}

func (m *model) fire(event wire.EventType, path string) {
	m.fired = append(m.fired, modelEvent{event, path, m.nodes[path].acl})
}

func (m *model) deliver() {
	for _, e := range m.fired {
		told := map[*Client]bool{}
		for w := range m.watches {
			ofChildren := e.event == wire.EventChildrenChanged
			matches := map[client.WatchType]bool{
				client.WatchData:       w.path == e.path && !ofChildren,
				client.WatchChildren:   w.path == e.path && (ofChildren || e.event == wire.EventDeleted),
				client.WatchPersistent: w.path == e.path,
				client.WatchRecursive:  !ofChildren && (w.path == "/" || strings.HasPrefix(e.path+"/", w.path+"/")),
			}[w.kind]
			if matches && w.kind <= client.WatchData {
				delete(m.watches, w)
			}
			if matches && !told[w.client] && allowed(e.acl, wire.PermRead, w.client) {
				told[w.client] = true
				m.events[w.client] = append(m.events[w.client], eventNames[e.event]+" "+e.path)
			}
		}
	}
	m.fired = nil
}

func (m *model) childChanged(path string, creates int32) {
	parent := m.nodes[parentOf(path)]
	parent.stat.Pzxid, parent.creates = m.zxid, parent.creates+creates
	m.nodes[parentOf(path)] = parent
	m.fire(wire.EventChildrenChanged, parentOf(path))
}

func (m *model) remove(path string) {
	m.fire(wire.EventDeleted, path)
	delete(m.nodes, path)
	m.childChanged(path, 0)
}

func (m *model) closeSession(session int64) {
	for path, n := range maps.Clone(m.nodes) {
		if n.stat.EphemeralOwner == session {
			m.remove(path)
		}
	}
	delete(m.attached, session)
}

func (m *model) create(c *Client, r client.Request) (client.Reply, wire.Code) {
	if code := m.access(parentOf(r.Path), wire.PermCreate, c); code != wire.OK {
		return client.Reply{}, code
	}
	parent, mode := m.nodes[parentOf(r.Path)], wire.CreateMode(r.Mode)
	if mode == wire.ModeSequential || mode == wire.ModeEphemeralSequential {
		r.Path += fmt.Sprintf("%010d", parent.creates)
	}
	if _, exists := m.nodes[r.Path]; exists {
		return client.Reply{}, wire.NodeExists
	}
	if parent.stat.EphemeralOwner != 0 {
		return client.Reply{}, wire.NoChildrenForEphemerals
	}
	n := modelNode{data: r.Data, acl: r.ACL, container: mode == wire.ModeContainer, ttlMs: r.TTLMs}
	n.stat = wire.Stat{Czxid: m.zxid, Mzxid: m.zxid, Pzxid: m.zxid, Ctime: m.timeMs, Mtime: m.timeMs}
	if mode == wire.ModeEphemeral || mode == wire.ModeEphemeralSequential {
		n.stat.EphemeralOwner = c.Session
	}
	m.nodes[r.Path] = n
	m.fire(wire.EventCreated, r.Path)
	m.childChanged(r.Path, 1)
	if r.Op == wire.OpCreate {
		return client.Reply{Op: r.Op, Path: r.Path}, wire.OK
	}
	return client.Reply{Op: wire.OpCreate2, Path: r.Path, Stat: m.stat(r.Path)}, wire.OK
}

func (m *model) change(c *Client, r client.Request) (client.Reply, wire.Code) {
	n, exists := m.nodes[r.Path]
	var code wire.Code
	version := n.stat.Version
	switch r.Op {
	case wire.OpDelete:
		if code = m.access(parentOf(r.Path), wire.PermDelete, c); code == wire.OK && !exists {
			code = wire.NoNode
		}
	case wire.OpSetData:
		code = m.access(r.Path, wire.PermWrite, c)
	case wire.OpSetACL:
		code, version = m.access(r.Path, wire.PermAdmin, c), n.stat.Aversion
	case wire.OpCheck:
		code = m.access(r.Path, wire.PermRead, c)
	default:
		return m.create(c, r)
	}
	switch {
	case code != wire.OK:
		return client.Reply{}, code
	case r.Version != -1 && r.Version != version:
		return client.Reply{}, wire.BadVersion
	case r.Op == wire.OpDelete && len(m.children(r.Path)) > 0:
		return client.Reply{}, wire.NotEmpty
	case r.Op == wire.OpDelete:
		m.remove(r.Path)
		fallthrough
	case r.Op == wire.OpCheck:
		return client.Reply{Op: r.Op}, wire.OK
	case r.Op == wire.OpSetData:
		n.data, n.stat.Version, n.stat.Mzxid, n.stat.Mtime = r.Data, version+1, m.zxid, m.timeMs
		m.fire(wire.EventDataChanged, r.Path)
	default:
		n.acl, n.stat.Aversion = r.ACL, version+1
	}
	m.nodes[r.Path] = n
	return client.Reply{Op: r.Op, Stat: m.stat(r.Path)}, wire.OK
}

func (m *model) multi(c *Client, items []client.Request) (results []client.Reply) {
	before := maps.Clone(m.nodes)
	for i, item := range items {
		result, code := m.change(c, item)
		if results = append(results, result); code == wire.OK {
			continue
		}
		m.nodes, m.fired = before, nil
		results = slices.Repeat([]client.Reply{{Op: wire.OpError}}, i)
		results = append(results, client.Reply{Op: wire.OpError, Code: code})
		skipped := client.Reply{Op: wire.OpError, Code: wire.RuntimeInconsistency}
		return append(results, slices.Repeat([]client.Reply{skipped}, len(items)-i-1)...)
	}
	return results
}

func (m *model) read(c *Client, r client.Request) (reply client.Reply, code wire.Code) {
	code, kind := m.access(r.Path, wire.PermRead, c), client.WatchData
	switch r.Op {
	case wire.OpAddWatch:
		m.watches[modelWatch{c, r.Path, client.WatchPersistent + client.WatchType(r.Mode)}] = true
		return reply, wire.OK
	case wire.OpRemoveWatches:
		before := len(m.watches)
		maps.DeleteFunc(m.watches, func(w modelWatch, _ bool) bool {
			return w.client == c && w.path == r.Path && (r.Mode == int32(w.kind) || r.Mode == int32(client.WatchAny))
		})
		if len(m.watches) == before {
			return reply, wire.NoWatcher
		}
		return reply, wire.OK
	case wire.OpGetAllChildrenNumber:
		for path := range m.nodes {
			if strings.HasPrefix(path, r.Path+"/") {
				reply.Count++
			}
		}
		return reply, code
	case wire.OpGetData:
		reply.Data = m.nodes[r.Path].data
	case wire.OpGetChildren2:
		reply.Children, kind = m.children(r.Path), client.WatchChildren
	}
	if r.Watch && (code == wire.OK || code == wire.NoNode && r.Op == wire.OpExists) {
		m.watches[modelWatch{c, r.Path, kind}] = true
	}
	reply.Stat = m.stat(r.Path)
	return reply, code
}

// due reports whether a znode may be reaped.
func (m *model) due(path string) bool {
	n := m.nodes[path]
	return len(m.children(path)) == 0 && (n.container && n.creates > 0 || n.ttlMs > 0 && m.timeMs-n.stat.Mtime > n.ttlMs)
}
