package e2e

import (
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

func TestElectionsKeepConnectionsWatchesAndWritesInFlight(t *testing.T) {
	t.Parallel()
	for name, unseat := range map[string]func(*cluster.Cluster, *cluster.Member) error{
		"killed":  func(_ *cluster.Cluster, leader *cluster.Member) error { leader.Kill(); return nil },
		"frozen":  func(_ *cluster.Cluster, leader *cluster.Member) error { return leader.Pause() },
		"cut off": func(c *cluster.Cluster, leader *cluster.Member) error { c.Network.Isolate(leader); return nil },
		"deaf": func(c *cluster.Cluster, leader *cluster.Member) error {
			c.Network.CutOneWay(c.Except(leader), []*cluster.Member{leader})
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, leader, survivors := startRoles(t, cluster.Options{Voters: 3, Proxied: true})
			watcher := openSession(t, survivors[0])
			wantCode(t, watcher, client.Exists("/after", true), wire.NoNode)
			load := startWriters(t, survivors...)

			noError(t, unseat(c, leader))
			// This handshake arrives during the election, and must wait for it.
			mustCall(t, openSession(t, survivors[1]), persistent("/after", nil))
			if event, err := watcher.NextEvent(testenv.Patience); err != nil || event.Path != "/after" {
				t.Errorf("the watch gave %+v, %v", event, err)
			}
			load.finishUndisturbed(survivors...)
		})
	}
}

func TestAReturningMemberDoesNotUnseatTheLeader(t *testing.T) {
	t.Parallel()
	c, leader, followers := startRoles(t, cluster.Options{Voters: 3, Proxied: true})
	load := startWriters(t, leader, followers[0])
	epoch := epochOf(t, leader)

	c.Network.Cut(followers[1:], []*cluster.Member{leader})
	awaitNotServing(t, followers[1])
	c.Network.Heal()
	load.finishUndisturbed(c.Members...)
	if now := epochOf(t, leader); now != epoch {
		t.Errorf("the epoch went from %d to %d", epoch, now)
	}
}

func TestACutOffMemberDropsItsClientsBeforeTheirSessionsExpire(t *testing.T) {
	t.Parallel()
	for _, role := range []string{cluster.ModeLeader, cluster.ModeFollower} {
		t.Run(role, func(t *testing.T) {
			c, victim, followers := startRoles(t, cluster.Options{Voters: 3, Proxied: true, Config: []string{"tickTime=200"}})
			if role == cluster.ModeFollower {
				victim = followers[0]
			}
			holder := openSessionWith(t, victim, client.Options{Timeout: 3 * time.Second})
			mustCall(t, holder, ephemeral("/lock"))

			c.Network.Isolate(victim)
			wantClosed(t, holder)
			witness := syncedSession(t, followers[1])
			mustCall(t, witness, client.Exists("/lock", true))
			if event, err := witness.NextEvent(testenv.Patience); err != nil || event.Type != wire.EventDeleted {
				t.Errorf("in place of the expiry came %+v, %v", event, err)
			}
		})
	}
}

func TestALeaderHandsOverOnSIGTERM(t *testing.T) {
	t.Parallel()
	c, leader, survivors := startRoles(t, cluster.Options{Voters: 3})
	load := startWriters(t, survivors...)
	noError(t, leader.Stop(testenv.Context(t)))
	if !strings.Contains(leader.Log(), `because="it is stopping"`) {
		t.Error("the leader exited without giving up its role")
	}
	load.awaitProgress()
	testenv.Start(t, leader)
	load.finishUndisturbed(c.Members...)
}

func TestARollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, cluster.Options{Voters: 3})
	load := startWriters(t, c.Members...)
	for _, m := range c.Members {
		noError(t, m.Stop(testenv.Context(t)))
		load.awaitProgress()
		testenv.Start(t, m)
	}
	load.finish(c.Members...)
}

func TestClientsDoNotNoticeTheZxidCounterRunningOut(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cluster.Options{"standalone": {Standalone: true}, "3 members": {Voters: 3}} {
		t.Run(name, func(t *testing.T) {
			options.Config = []string{"zabd.epochTransactions=500"}
			c := testenv.StartCluster(t, options)
			goal := epochOf(t, c.Members[0]) + 5
			load := startWriters(t, c.Members...)
			testenv.Eventually(t, func() error {
				if epoch := epochOf(t, c.Members[0]); epoch < goal {
					return fmt.Errorf("still in epoch %d", epoch)
				}
				return nil
			})
			load.finishUndisturbed(c.Members...)
		})
	}
}

func TestAnObserverServesButNeverCounts(t *testing.T) {
	t.Parallel()
	c, leader, others := startRoles(t, cluster.Options{Voters: 3, Observers: 2})
	observers := c.Members[3:]
	if status, err := observers[0].Status(); status.Mode != cluster.ModeObserver {
		t.Fatalf("the observer says %+v, %v", status, err)
	}
	watcher := openSession(t, observers[0])
	wantCode(t, watcher, client.Exists("/seen", true), wire.NoNode)
	mustCall(t, openSession(t, observers[1]), persistent("/seen", nil))
	if event, err := watcher.NextEvent(testenv.Patience); err != nil || event.Type != wire.EventCreated {
		t.Fatalf("the watch gave %+v, %v", event, err)
	}

	load := startWriters(t, observers...)
	leader.Kill()
	load.finishUndisturbed(others...)

	// Three of five members remain, but only one of three voters.
	leader = testenv.Leader(t, others...)
	conn := openSession(t, leader)
	for _, voter := range others[:2] {
		if voter != leader {
			noError(t, voter.Pause())
		}
	}
	if _, err := conn.Call(persistent("/unsafe", nil)); err == nil {
		t.Error("observers made up a quorum")
	}
	awaitNotServing(t, observers...)
}

func awaitNotServing(t *testing.T, members ...*cluster.Member) {
	t.Helper()
	for _, m := range members {
		testenv.Eventually(t, func() error {
			if status, err := m.Status(); !errors.Is(err, cluster.ErrNotServing) {
				return fmt.Errorf("%v says %+v, %w", m, status, err)
			}
			return nil
		})
	}
}
