package dump

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"zabd/netio/wire"
	"zabd/snapshot/zkfile"
)

// contentSource shows a snapshot in ZooKeeper's terms, which have no place
// for a password: the sessions first, then the nodes.
type contentSource func(visit zkfile.Visitor) error

func zooKeeperSnapshot(path string) contentSource {
	return func(visit zkfile.Visitor) error { return zkfile.ReadSnapshot(path, visit) }
}

// contentPrinter prints or counts what passes the filter.
type contentPrinter struct {
	*dumper
	known                  map[int64]bool
	sessions, nodes, bytes int64
	parents                loads[string]
}

func (d *dumper) contents(source contentSource) error {
	if d.Follow || d.Filter.needsLog() {
		return errors.New("a snapshot cannot be followed, and can only be filtered by path and session")
	}
	p := contentPrinter{dumper: d, known: map[int64]bool{}, parents: loads[string]{}}
	if err := source(zkfile.Visitor{Session: p.session, Node: p.node}); err != nil || !d.summarizes() {
		return err
	}
	return p.printSummary()
}

func (p *contentPrinter) printSummary() error {
	d, l := p.dumper, &p.line
	l.begin()
	if d.Verify {
		l.column("result").word("ok")
	} else {
		l.column("stat").word("total")
	}
	l.field("sessions").number(p.sessions)
	l.field("nodes").number(p.nodes)
	l.field("bytes").number(p.bytes)
	if err := d.endLine(); err != nil || d.Verify {
		return err
	}
	d.printHeading()
	d.printBusiestPaths("parent", p.parents)
	return nil
}

func (d *dumper) summarizes() bool { return d.Verify || d.Stats }

func (p *contentPrinter) session(s zkfile.Session) error {
	p.known[s.ID] = true
	if p.Filter.PathPrefix != "" || !p.Filter.matchesSession(s.ID) {
		return nil
	}
	if p.sessions++; p.summarizes() {
		return nil
	}
	l := &p.line
	l.begin()
	l.column("kind").word("session")
	l.column("session").hex(s.ID)
	l.field("timeout_ms").number(int64(s.TimeoutMs))
	return p.endLine()
}

func (p *contentPrinter) node(n zkfile.Node) error {
	if !strings.HasPrefix(n.Path, p.Filter.PathPrefix) || !p.Filter.matchesSession(int64(n.Owner)) {
		return nil
	}
	p.nodes, p.bytes = p.nodes+1, p.bytes+int64(len(n.Data))
	if p.Stats && n.Path != "/" {
		p.parents.of(parentOf(n.Path)).add(len(n.Data))
	}
	if p.summarizes() {
		return nil
	}
	l := &p.line
	l.begin()
	l.column("kind").word("node")
	l.column("path").path([]byte(n.Path))
	l.field("size").number(int64(len(n.Data)))
	l.field("version").number(int64(n.Version))
	l.field("aversion").number(int64(n.Aversion))
	l.field("czxid").hex(n.Czxid)
	l.field("mzxid").hex(n.Mzxid)
	l.field("pzxid").hex(n.Pzxid)
	l.field("ctime").time(n.Ctime)
	l.field("mtime").time(n.Mtime)
	switch session, container, ttlMs := n.Owner.Explain(p.known); {
	case container:
		l.flag("container")
	case ttlMs != 0:
		l.field("ttl_ms").number(ttlMs)
	case session != 0:
		l.field("owner").hex(session)
	}
	if !slices.Equal(n.ACL, wire.OpenACL()) {
		l.field("acl").text(describeACL(n.ACL))
	}
	l.data(n.Data)
	return p.endLine()
}

// describeACL hides the hashes of passwords, as getACL does from most callers.
func describeACL(list []wire.ACL) (out []byte) {
	for i, entry := range list {
		if i > 0 {
			out = append(out, ',')
		}
		if entry.Scheme == "digest" {
			user, _, _ := strings.Cut(entry.ID, ":")
			entry.ID = user + ":x"
		}
		out = fmt.Appendf(out, "%s:%s:", entry.Scheme, entry.ID)
		for bit, letter := range []byte("rwcda") {
			if entry.Perms&(1<<bit) != 0 {
				out = append(out, letter)
			}
		}
	}
	return out
}
