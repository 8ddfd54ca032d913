package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/netio/wire"
)

func wantExpired(t *testing.T, m *cluster.Member, session client.Session) {
	t.Helper()
	if _, err := client.Dial(t.Context(), m.Addr, client.Options{Resume: session}); !errors.Is(err, wire.SessionExpired) {
		t.Errorf("resuming on %v: got %v, want %v", m, err, wire.SessionExpired)
	}
}

func TestASessionResumesOnAnotherMemberAndFencesItsOldConnection(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, cluster.Options{Voters: 3})
	old := openSession(t, c.Members[0])
	mustCall(t, old, ephemeral("/mine"))

	wantExpired(t, c.Members[0], client.Session{ID: old.Session().ID, Password: bytes.Repeat([]byte{1}, wire.PasswordBytes)})
	mustCall(t, old, persistent("/undisturbed", nil))

	wantSameState(t, c.Members...)
	moved := openSessionWith(t, c.Members[1], client.Options{Resume: old.Session()})
	if owner := mustCall(t, moved, client.Exists("/mine", false)).Stat.EphemeralOwner; owner != moved.Session().ID {
		t.Errorf("the ephemeral belongs to %#x, and the session is %#x", owner, moved.Session().ID)
	}
	if _, err := old.Call(persistent("/stale", nil)); err == nil {
		t.Error("the old connection can still write")
	}
	noError(t, moved.CloseSession())
	witness := syncedSession(t, c.Members[2])
	wantCode(t, witness, client.Exists("/stale", false), wire.NoNode)
	wantCode(t, witness, client.Exists("/mine", false), wire.NoNode)
	wantExpired(t, c.Members[2], moved.Session())
}

func TestASilentSessionExpiresAndOneThatPingsDoesNot(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	_, leader, followers := startRoles(t, cluster.Options{Voters: 3, Config: []string{"tickTime=200"}})
	pinging := openSessionWith(t, followers[0], client.Options{Timeout: timeout})
	mustCall(t, pinging, ephemeral("/pinging"))
	silent := openSessionWith(t, followers[1], client.Options{Timeout: timeout, NoPings: true})
	lastHeard := time.Now()
	mustCall(t, silent, ephemeral("/silent"))

	witness := syncedSession(t, leader)
	mustCall(t, witness, client.Exists("/silent", true))
	if event, err := witness.NextEvent(testenv.Patience); err != nil || event.Type != wire.EventDeleted {
		t.Fatalf("in place of the expiry came %+v, %v", event, err)
	}
	if lived := time.Since(lastHeard); lived < timeout {
		t.Errorf("the session expired after %v", lived)
	}
	wantClosed(t, silent)
	wantExpired(t, leader, silent.Session())
	mustCall(t, pinging, client.Delete("/pinging", wire.AnyVersion))
}

func TestTheCloseOfAHugeSessionCanBeReadBack(t *testing.T) {
	t.Parallel()
	const ephemerals = 100_000
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, Config: []string{"zabd.silenceTimeoutMs=20000"}})
	owner := openSession(t, leader)
	mustCall(t, owner, persistent("/many", nil))
	padding := fmt.Sprintf("%x", noise(100))
	mustPipeline(t, owner, ephemerals, func(i int) client.Request { return ephemeral(fmt.Sprintf("/many/%d-%s", i, padding)) })
	wantSameState(t, c.Members...)

	followers[0].Kill()
	noError(t, owner.CloseSession())
	wantGone := func(m *cluster.Member) {
		t.Helper()
		if stat := mustCall(t, syncedSession(t, m), client.Exists("/many", false)).Stat; stat.NumChildren != 0 || stat.Cversion != 2*ephemerals {
			t.Errorf("%v has %+v", m, stat)
		}
	}
	testenv.Start(t, followers[0])
	wantGone(followers[0])

	c.Kill()
	if named := strings.Count(dumpLog(t, leader), padding); named != 2*ephemerals {
		t.Errorf("wal-dump shows %d creates and deletes, want %d", named, 2*ephemerals)
	}
	testenv.Start(t, c.Members...)
	wantGone(leader)
	wantSameState(t, c.Members...)
}
