package compat

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
)

// goProviderVariable holds a server's address when the test binary is to be a provider.
const goProviderVariable = "COMPAT_PROVIDER_SERVER"

var goOpenACL = zk.WorldACL(zk.PermAll)

func provideWithGo(address, node string) {
	conn, _, err := zk.Connect([]string{address}, 4*time.Second)
	if err == nil {
		node, err = conn.Create(node, nil, zk.FlagEphemeral, goOpenACL)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Created", node)
	_, _ = io.Copy(io.Discard, os.Stdin) // However the input ends, so does the provider.
}

func connectWithGo(t *testing.T, addresses ...string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect(addresses, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	succeeds(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func awaitGoEvent(t *testing.T, watch <-chan zk.Event, want zk.EventType) {
	t.Helper()
	select {
	case event := <-watch:
		equal(t, "event", event.Type, want)
	case <-testenv.Context(t).Done():
		t.Fatalf("no %v", want)
	}
}

func testGoRegistry(t *testing.T, c *cluster.Cluster) {
	const service = "/go-service"
	self, err := os.Executable()
	succeeds(t, err)
	registry{
		service: service,
		provide: func(address, name string) *program {
			cmd := exec.Command(self, service+"/"+name)
			cmd.Env = append(os.Environ(), goProviderVariable+"="+address)
			return startProgram(t, cmd)
		},
		consume: func(address string) func(string) {
			conn := connectWithGo(t, address)
			var watch <-chan zk.Event
			return func(list string) {
				if watch != nil {
					awaitGoEvent(t, watch, zk.EventNodeChildrenChanged)
				}
				var names []string
				names, _, watch, err = conn.ChildrenW(service)
				succeeds(t, err)
				slices.Sort(names)
				equal(t, "providers", "["+strings.Join(names, ", ")+"]", list)
			}
		},
	}.check(t, c)
}

func testGoAPI(t *testing.T, c *cluster.Cluster) {
	conn := connectWithGo(t, c.Members[0].Addr)
	succeeds(t, conn.AddAuth("digest", []byte(ann)))
	_, err := conn.Create("/go", []byte("one"), zk.FlagPersistent, goOpenACL)
	succeeds(t, err)
	_, err = conn.CreateContainer("/go/box", nil, zk.FlagContainer, goOpenACL)
	succeeds(t, err)
	_, err = conn.CreateTTL("/go/ttl", nil, zk.FlagTTL, goOpenACL, time.Hour)
	succeeds(t, err)
	name, err := conn.CreateProtectedEphemeralSequential("/go/p-", nil, zk.AuthACL(zk.PermAll))
	succeeds(t, err)
	acl, stat, err := conn.GetACL(name)
	succeeds(t, err)
	equal(t, "ACL", acl, zk.DigestACL(zk.PermAll, "ann", "secret"))
	equal(t, "owner", stat.EphemeralOwner, conn.SessionID())

	_, err = conn.Multi(&zk.DeleteRequest{Path: "/go/ttl"}, &zk.CheckVersionRequest{Path: "/go", Version: 9})
	equal(t, "a multi with a wrong version", err, zk.ErrBadVersion)
	results, err := conn.Multi(&zk.DeleteRequest{Path: "/go/ttl"}, &zk.SetDataRequest{Path: "/go", Data: []byte("two")})
	succeeds(t, err)
	equal(t, "children after the multi", results[1].Stat.NumChildren, 2)

	var group errgroup.Group
	for _, address := range c.Addrs() {
		contender := connectWithGo(t, address)
		group.Go(func() error { return writeUnderLock(contender, "/go", 10) })
	}
	succeeds(t, group.Wait())
	_, err = conn.Sync("/go")
	succeeds(t, err)
	data, stat, err := conn.Get("/go")
	succeeds(t, err)
	equal(t, "data", string(data), "two")
	equal(t, "version", stat.Version, 31)
}

// writeUnderLock fails with a bad version if two hold the lock at once.
func writeUnderLock(conn *zk.Conn, node string, times int) error {
	lock := zk.NewLock(conn, node+"/lock", goOpenACL)
	for range times {
		if err := lock.Lock(); err != nil {
			return err
		}
		data, stat, err := conn.Get(node)
		if err == nil {
			_, err = conn.Set(node, data, stat.Version)
		}
		if err := errors.Join(err, lock.Unlock()); err != nil {
			return err
		}
	}
	return nil
}

func testGoWords(t *testing.T, c *cluster.Cluster) {
	equal(t, "ruok", zk.FLWRuok(c.Addrs(), testenv.Patience), []bool{true, true, true})

	stats, _ := zk.FLWSrvr(c.Addrs(), testenv.Patience)
	modes := map[zk.Mode]int{}
	for _, s := range stats {
		succeeds(t, s.Error)
		modes[s.Mode]++
		if !strings.HasPrefix(s.Version, "3.9.") || s.Epoch < 1 || s.NodeCount < 5 {
			t.Errorf("srvr was read as %+v", s)
		}
	}
	equal(t, "modes", modes, map[zk.Mode]int{zk.ModeLeader: 1, zk.ModeFollower: 2})

	s := connect(t, c.Members[0], client.Options{})
	s.do(client.Sync("/"))
	servers, _ := zk.FLWCons(c.Addrs()[:1], testenv.Patience)
	succeeds(t, servers[0].Error)
	at := slices.IndexFunc(servers[0].Clients, func(c *zk.ServerClient) bool { return c.SessionID == s.Session().ID })
	if at < 0 {
		t.Fatalf("cons does not show session %#x", s.Session().ID)
	}
	equal(t, "timeout in cons", int64(servers[0].Clients[at].Timeout), s.Timeout().Milliseconds())
}

// TestGoClientFailsOver kills the client's member, and changes a watched node
// while the client may still be looking for another.
func TestGoClientFailsOver(t *testing.T) {
	c := startEnsemble(t)
	conn := connectWithGo(t, c.Addrs()...)
	_, err := conn.Create("/mine", nil, zk.FlagEphemeral, goOpenACL)
	succeeds(t, err)
	_, _, watch, err := conn.GetW("/mine")
	succeeds(t, err)
	sessionID := conn.SessionID()

	victim := c.Members[slices.Index(c.Addrs(), conn.Server())]
	victim.Kill()
	testenv.Leader(t, c.Members...)
	succeeds(t, cluster.WaitServing(testenv.Context(t), c.Except(victim)...))
	connect(t, c.Except(victim)[0], client.Options{}).do(touch("/mine"))

	awaitGoEvent(t, watch, zk.EventNodeDataChanged)
	_, stat, err := conn.Get("/mine")
	succeeds(t, err)
	equal(t, "session and owner", [2]int64{conn.SessionID(), stat.EphemeralOwner}, [2]int64{sessionID, sessionID})
}
