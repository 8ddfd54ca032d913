package client_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

func dial(t *testing.T, address string, o client.Options) *client.Conn {
	t.Helper()
	c, err := client.Dial(testenv.Context(t), address, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func call(t *testing.T, c *client.Conn, r client.Request) client.Reply {
	t.Helper()
	reply, err := c.Call(r)
	if err != nil {
		t.Fatalf("%v: %v", r.Op, err)
	}
	return reply
}

// The client judges other servers, so it is itself checked against the original.
func TestAgainstZooKeeper(t *testing.T) {
	address := testenv.StartCluster(t, cluster.Options{Server: testenv.ZooKeeper(t), Standalone: true}).Members[0].Addr
	c := dial(t, address, client.Options{Digest: "ann:secret"})
	if ids := call(t, c, client.WhoAmI()).Identities; !slices.Contains(ids, client.Identity{Scheme: "digest", User: "ann"}) {
		t.Errorf("identities: %v", ids)
	}
	large := bytes.Repeat([]byte("0123456789"), 100_000)
	call(t, c, client.Create("/a", large, client.OpenACL, wire.ModeEphemeral))
	if reply := call(t, c, client.GetData("/a", true)); !bytes.Equal(reply.Data, large) || reply.Stat.EphemeralOwner != c.Session().ID {
		t.Errorf("got %d bytes and %+v", len(reply.Data), reply.Stat)
	}
	call(t, c, client.SetData("/a", nil, 0))
	if events := c.Events(); len(events) != 1 || events[0].Type != wire.EventDataChanged || events[0].Path != "/a" {
		t.Errorf("events: %v", events)
	}
	if _, err := c.NextEvent(time.Millisecond); !errors.Is(err, client.ErrNoEvent) {
		t.Errorf("waiting for no event: %v", err)
	}
	if reply, err := c.Call(client.Multi(client.Check("/a", 1), client.Delete("/a", 7))); !errors.Is(err, wire.BadVersion) || len(reply.Items) != 2 {
		t.Errorf("a failed multi gave %v, %+v", err, reply)
	}

	resumed := dial(t, address, client.Options{Resume: c.Session()})
	if paths := call(t, resumed, client.GetEphemerals("/")).Children; !slices.Equal(paths, []string{"/a"}) {
		t.Errorf("the resumed session owns %v", paths)
	}
	if err := resumed.CloseSession(); err != nil {
		t.Fatal(err)
	}
	if _, err := client.Dial(testenv.Context(t), address, client.Options{Resume: c.Session()}); !errors.Is(err, wire.SessionExpired) {
		t.Errorf("resuming a closed session: %v", err)
	}
}

// serve sends its one client the given bytes, and ignores what that says.
func serve(t *testing.T, answer []byte) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(answer)
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return listener.Addr().String()
}

func TestFramesComeInOrderWithoutPings(t *testing.T) {
	answer := wire.ConnectResponse{TimeoutMs: 30_000, Session: 1}.AppendFrame(nil)
	var want []int32
	for xid := range int32(5000) {
		answer = wire.AppendReply(answer, xid, int64(xid), wire.OK)
		answer = wire.AppendEvent(answer, 1<<40, wire.EventCreated, strings.Repeat("p", int(xid%50)))
		answer = wire.AppendReply(answer, wire.XidPing, 0, wire.OK)
		want = append(want, xid, wire.XidEvent)
	}
	c := dial(t, serve(t, answer), client.Options{})
	for i, xid := range want {
		if f, err := c.Next(); err != nil || f.Xid != xid {
			t.Fatalf("frame %d has xid %d (%v), want %d", i, f.Xid, err, xid)
		}
	}
	if c.Buffered() || c.Session().LastZxid != 4999 {
		t.Errorf("buffered: %v, last zxid: %d", c.Buffered(), c.Session().LastZxid)
	}
}

func TestAnotherProtocolIsNamedAsSuch(t *testing.T) {
	_, err := client.Dial(testenv.Context(t), serve(t, []byte("HTTP/1.1 400 Bad Request\r\n\r\n")), client.Options{})
	if err == nil || !strings.Contains(err.Error(), "client port") {
		t.Fatalf("got %v", err)
	}
}
