// Package sample fills a server with one of everything that its files must
// keep, and reads whole trees back, for tests that move data between servers.
package sample

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"testing"

	"zabd/bench/client"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

// Credential opens the nodes that Fill protects.
const Credential = "alice:secret"

// TTLFlag makes ZooKeeper accept the TTL node that Fill creates.
const TTLFlag = "-Dzookeeper.extendedTypesEnabled=true"

// TTLMs is how long /kinds/ttl lives.
const TTLMs = 3_600_000

// Dial opens a session that may read all that Fill writes.
func Dial(t testing.TB, addr string) *client.Conn {
	t.Helper()
	return Resume(t, addr, client.Session{})
}

// Resume is Dial for a session that exists.
func Resume(t testing.TB, addr string, session client.Session) *client.Conn {
	t.Helper()
	c, err := client.Dial(testenv.Context(t), addr, client.Options{Digest: Credential, Resume: session, Timeout: testenv.Patience})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Do sends a request that must succeed.
func Do(t testing.TB, c *client.Conn, request client.Request) client.Reply {
	t.Helper()
	reply, err := c.Call(request)
	if err != nil {
		t.Fatalf("%v %s: %v", request.Op, request.Path, err)
	}
	return reply
}

// Create is the request for a plain node that is open to all.
func Create(path, data string) client.Request {
	return client.Create(path, []byte(data), client.OpenACL, wire.ModePersistent)
}

// Fill writes every kind of node and of transaction. The session of c ends up
// owning /kinds/ephemeral; a second session at addr comes and goes.
func Fill(t testing.TB, c *client.Conn, addr string) {
	t.Helper()
	open := client.OpenACL
	private := []wire.ACL{{Perms: wire.PermAll, Scheme: "auth"}, {Perms: wire.PermRead, Scheme: "ip", ID: "10.0.0.0/8"}}
	for _, request := range []client.Request{
		Create("/kinds", "v0"),
		client.SetData("/kinds", []byte("v1"), 0),
		client.SetData("/", []byte("root"), wire.AnyVersion),
		Create("/zookeeper/extra", ""),
		client.Create("/kinds/null", nil, open, wire.ModePersistent),
		client.Create2("/kinds/large", make([]byte, 100_000), open, wire.ModePersistent),
		client.Create("/kinds/private", []byte("hidden"), private, wire.ModePersistent),
		client.Create("/kinds/ephemeral", []byte("mine"), open, wire.ModeEphemeral),
		client.Create("/kinds/container", nil, open, wire.ModeContainer),
		client.Create("/kinds/container/item-", nil, open, wire.ModeSequential),
		client.CreateTTL("/kinds/ttl", []byte("soon"), open, wire.ModeTTL, TTLMs),
		Create("/kinds/naïve name", "\x00\xff\n"),
		client.SetACL("/kinds/naïve name", private, 0),
		client.Multi(Create("/kinds/a", ""), client.Check("/kinds", 1), Create("/kinds/b", ""), client.Delete("/kinds/a", 0)),
	} {
		Do(t, c, request)
	}
	for _, request := range []client.Request{Create("/kinds", ""), client.Multi(Create("/never", ""), client.Delete("/absent", 0))} {
		if _, err := c.Call(request); err == nil {
			t.Fatalf("%v should have failed", request.Op)
		}
	}
	brief := Dial(t, addr)
	Do(t, brief, client.Create("/kinds/brief", nil, open, wire.ModeEphemeral))
	if err := brief.CloseSession(); err != nil {
		t.Fatal(err)
	}
}

// Churn pipelines seeded writes to a few paths, which so get deleted and
// created again while the server takes snapshots. Many of them fail.
func Churn(t testing.TB, c *client.Conn, seed uint64, writes int) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range writes {
		target := "/churn"
		for range random.IntN(4) {
			target += fmt.Sprint("/", random.IntN(2))
		}
		data, acl := fmt.Append(nil, i), []wire.ACL{{Perms: wire.PermAll, Scheme: "world", ID: "anyone"}, {Scheme: "ip", ID: fmt.Sprint("10.0.0.", i%200)}}
		remove := client.Delete(target, wire.AnyVersion)
		choices := []client.Request{
			client.Create(target, data, acl, wire.ModePersistent), client.Create(target, data, acl, wire.ModeEphemeral), remove, remove,
			client.SetData(target, data, wire.AnyVersion), client.SetACL(target, acl, wire.AnyVersion),
			client.Multi(remove, client.Create(target, data, acl, wire.ModePersistent)),
		}
		c.Send(choices[random.IntN(len(choices))])
	}
	if err := c.Flush(); err != nil {
		t.Fatal(err)
	}
	for range writes {
		if _, err := c.Next(); err != nil {
			t.Fatal(err)
		}
	}
}

// Node is all that a client can learn of a znode.
type Node struct {
	Data []byte
	ACL  []wire.ACL
	Stat wire.Stat
}

// Tree is every node by path. ConfigPath is left out: each server makes its own.
type Tree map[string]Node

// ConfigPath is the node that shows the membership.
const ConfigPath = "/zookeeper/config"

// Read syncs and then reads the whole tree.
func Read(t testing.TB, c *client.Conn) Tree {
	t.Helper()
	Do(t, c, client.Sync("/"))
	tree := Tree{}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		data := Do(t, c, client.GetData(at, false))
		tree[at] = Node{Data: data.Data, Stat: data.Stat, ACL: Do(t, c, client.GetACL(at)).ACL}
		if data.Stat.NumChildren == 0 {
			continue
		}
		for _, name := range Do(t, c, client.GetChildren(at, false)).Children {
			queue = append(queue, path.Join(at, name))
		}
	}
	delete(tree, ConfigPath)
	return tree
}

// Compare fails the test with the differences between two trees.
func Compare(t testing.TB, got, want Tree) {
	t.Helper()
	both := maps.Clone(got)
	maps.Copy(both, want)
	for _, at := range slices.Sorted(maps.Keys(both)) {
		if !reflect.DeepEqual(got[at], want[at]) {
			t.Errorf("%s:\n got %v\nwant %v", at, got[at], want[at])
		}
	}
}

func (n Node) String() string {
	return fmt.Sprintf("%.40q (null: %v) %v %+v", n.Data, n.Data == nil, n.ACL, n.Stat)
}
