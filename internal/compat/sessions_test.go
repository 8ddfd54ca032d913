package compat

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

func isExpiry(err error) bool { return errors.Is(err, wire.SessionExpired) }

func refusedHandshake(t *testing.T, m *cluster.Member, options client.Options, isWanted func(error) bool) {
	t.Helper()
	conn, err := client.Dial(testenv.Context(t), m.Addr, options)
	if err == nil {
		conn.Close()
	}
	if !isWanted(err) {
		t.Fatalf("the handshake ended with the error %v", err)
	}
}

// converse sends bytes, and returns all that comes back until the server hangs up.
func converse(t *testing.T, m *cluster.Member, message []byte) []byte {
	t.Helper()
	conn, err := net.Dial("tcp", m.Addr)
	succeeds(t, err)
	defer conn.Close()
	succeeds(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err = conn.Write(message)
	succeeds(t, err)
	answer, err := io.ReadAll(conn)
	if !isHangUp(err) {
		succeeds(t, err)
	}
	return answer
}

// greet opens a session and closes it in the same write, as a client may that
// does not wait for the handshake. It returns the handshake's reply.
func greet(t *testing.T, m *cluster.Member, hello wire.ConnectRequest) wire.ConnectResponse {
	t.Helper()
	answer := converse(t, m, wire.EndFrame(wire.BeginRequest(hello.AppendFrame(nil), 1, wire.OpCloseSession)))
	frames := wire.NewDecoder(answer)
	greeting, closed := wire.NewDecoder(frames.Buffer()), wire.NewDecoder(frames.Buffer())
	response := greeting.ConnectResponse()
	if response.Session == 0 || len(response.Password) != wire.PasswordBytes || len(greeting.Rest()) > 0 || closed.Int32() != 1 {
		t.Fatalf("the answer to %+v is %q", hello, answer)
	}
	return response
}

func TestHandshake(t *testing.T) {
	t.Parallel() // It mostly waits.
	playScenes(t, startStandalone(t, "tickTime=1000"), map[string]func(scene){
		"ReadOnlyByte": func(s scene) {
			for _, flag := range []wire.ReadOnlyFlag{{}, {Present: true}, {Present: true, Set: true}} {
				got := greet(s.T, s.member, wire.ConnectRequest{ReadOnly: flag}).ReadOnly
				equal(s.T, "flag", got, wire.ReadOnlyFlag{Present: flag.Present})
			}
		},
		"AnyPasswordOpens": func(s scene) {
			for _, password := range [][]byte{nil, {}, []byte("short"), make([]byte, 100)} {
				greet(s.T, s.member, wire.ConnectRequest{Password: password})
			}
		},
		"TimeoutIsClamped": func(s scene) {
			for asked, want := range map[int32]int32{-1: 2000, 1999: 2000, 2001: 2001, 20_001: 20_000} {
				equal(s.T, "timeout", greet(s.T, s.member, wire.ConnectRequest{TimeoutMs: asked}).TimeoutMs, want)
			}
			resumed := connect(s.T, s.member, client.Options{Resume: s.a.Session(), Timeout: 7 * time.Second})
			equal(s.T, "timeout after resuming", resumed.Timeout(), 7*time.Second)
		},
		"ClientIsAhead": func(s scene) {
			ahead := s.a.Session()
			ahead.LastZxid += 1000
			refusedHandshake(s.T, s.member, client.Options{Resume: ahead}, isHangUp)
			s.a.do(touch(s.node))
		},
		"ClosedSession": func(s scene) {
			closed := s.a.Session()
			succeeds(s.T, s.a.CloseSession())
			for _, flag := range []wire.ReadOnlyFlag{{}, {Present: true}} {
				hello := wire.ConnectRequest{Session: closed.ID, Password: closed.Password, ReadOnly: flag}
				expired := wire.ConnectResponse{Password: make([]byte, wire.PasswordBytes), ReadOnly: flag}
				equal(s.T, "answer", converse(s.T, s.member, hello.AppendFrame(nil)), expired.AppendFrame(nil))
			}
		},
		"Malformed": func(s scene) {
			for _, message := range [][]byte{wire.AppendText(nil, "short"), wire.AppendInt32(nil, -2), wire.AppendInt32(nil, 1<<20)} {
				equal(s.T, "answer", converse(s.T, s.member, message), []byte{})
			}
			s.a.do(touch(s.node))
		},
		"FrameLimit": frameLimit,
		"Expiry":     expiry,
	})
}

func frameLimit(s scene) {
	const frameBytesMax, headerBytes = 1<<20 - 1, 8
	write := client.SetData(s.node, []byte{}, wire.AnyVersion)
	write.Data = make([]byte, frameBytesMax-headerBytes-len(write.AppendBody(nil)))
	s.a.do(write)
	write.Data = append(write.Data, 0)
	if _, err := s.a.Call(write); !isHangUp(err) {
		s.Fatalf("a frame over the limit gave %v", err)
	}
	equal(s.T, "bytes stored", len(s.b.do(client.GetData(s.node, false)).Data), len(write.Data)-1)
}

// expiry lets a session fall silent while its connection stays open.
func expiry(s scene) {
	const timeout = 2 * time.Second
	silent := connect(s.T, s.member, client.Options{Timeout: timeout, Patience: testenv.Patience, NoPings: true})
	s.a.do(client.AddWatch(s.node, true))
	start := time.Now()
	silent.do(create(s.node+"/e", wire.ModeEphemeral))
	s.a.awaitDeletion(s.node + "/e")
	if lived := time.Since(start); lived < timeout {
		s.Errorf("the session lived for only %v", lived)
	}
	silent.hungUp()
	refusedHandshake(s.T, s.member, client.Options{Resume: silent.Session()}, isExpiry)
}

func TestMovedSession(t *testing.T) {
	c := startEnsemble(t)
	for i, from := range c.Members {
		node := fmt.Sprint("/moved", i)
		old := connect(t, from, client.Options{NoPings: true})
		old.do(create(node, wire.ModeEphemeral))
		to := c.Members[(i+1)%len(c.Members)]
		connect(t, to, client.Options{}).do(client.Sync("/"))
		moved := connect(t, to, client.Options{Resume: old.Session()})

		if _, err := old.Call(touch(node)); !isHangUp(err) {
			t.Fatalf("a write on the old connection gave %v", err)
		}
		stat := moved.do(touch(node)).Stat
		equal(t, "version and owner", [2]int64{int64(stat.Version), stat.EphemeralOwner}, [2]int64{1, old.Session().ID})
	}
}

// TestLocalSessionSettings shows that every session is replicated whatever the settings say.
func TestLocalSessionSettings(t *testing.T) {
	for _, upgrading := range []string{"localSessionsUpgradingEnabled=true", "localSessionsUpgradingEnabled=false"} {
		t.Run(upgrading, func(t *testing.T) {
			c := startEnsemble(t, "localSessionsEnabled=true", upgrading)
			first := connect(t, c.Members[0], client.Options{})
			first.do(persistent("/p"), create("/e", wire.ModeEphemeral))
			connect(t, c.Members[1], client.Options{}).do(client.Sync("/"))
			second := connect(t, c.Members[1], client.Options{Resume: first.Session()})
			equal(t, "ephemerals", second.do(client.GetEphemerals("/")).Children, []string{"/e"})
		})
	}
}

func awaitWord(t *testing.T, m *cluster.Member, word, want string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if got, err := m.Word(word); got != want {
			return errors.Join(err, fmt.Errorf("%s says %q, want %q", word, got, want))
		}
		return nil
	})
}

func TestReadOnlyMode(t *testing.T) {
	t.Parallel() // It mostly waits.
	config := []string{"readonlymode.enabled=true"}
	if *againstZooKeeper {
		config = []string{"localSessionsEnabled=true", "localSessionsUpgradingEnabled=true"}
	}
	c := testenv.StartCluster(t, cluster.Options{Server: subject(t, "-Dreadonlymode.enabled=true"), Voters: 3, Config: config})
	alone := c.Members[0]
	writer := connect(t, alone, client.Options{})
	writer.do(client.Create("/n", []byte("kept"), client.OpenACL, wire.ModeEphemeral))
	awaitWord(t, alone, "isro", "rw")

	cluster.Kill(c.Except(alone)...)
	awaitWord(t, alone, "isro", "ro")
	writer.hungUp()
	refusedHandshake(t, alone, client.Options{}, isHangUp)

	reader := connect(t, alone, client.Options{ReadOnly: true})
	equal(t, "the read-only flag", reader.ReadOnly(), true)
	equal(t, "data", string(reader.do(client.GetData("/n", true)).Data), "kept")
	for _, write := range []client.Request{touch("/n"), persistent("/m"), client.Multi(remove("/n")), client.Sync("/")} {
		reader.refused(write, wire.NotReadOnly)
	}
	succeeds(t, connect(t, alone, client.Options{ReadOnly: true}).CloseSession())

	testenv.Start(t, c.Members[1])
	awaitWord(t, alone, "isro", "rw")
	reader.hungUp()
	back := connect(t, alone, client.Options{Resume: writer.Session(), ReadOnly: true})
	equal(t, "the read-only flag", back.ReadOnly(), false)
	equal(t, "version", back.do(touch("/n")).Stat.Version, 1)
}

func TestNoQuorumNoSessions(t *testing.T) {
	t.Parallel() // It mostly waits.
	c := startEnsemble(t)
	cluster.Kill(c.Members[1:]...)
	awaitWord(t, c.Members[0], "isro", "null")
	awaitWord(t, c.Members[0], "ruok", "imok")
	refusedHandshake(t, c.Members[0], client.Options{ReadOnly: true}, isHangUp)
}
