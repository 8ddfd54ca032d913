package admin

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"zabd/bench/cluster"
	"zabd/internal/metrics"
	"zabd/wal/batch"
)

func answer(s *Server, word string) string {
	var out strings.Builder
	s.writeWord(word, &out)
	return out.String()
}

func TestWordsInFull(t *testing.T) {
	s := start(t, testConfig(t), newLeader())
	heading := "Zookeeper version: " + versionLine() + "\n"
	stats := "Latency min/avg/max: 1/8/22\nReceived: 30000000\nSent: 168\nConnections: 2\nOutstanding: 0\n" +
		"Zxid: 0x20000007c\nMode: leader\nNode count: 42\nProposal sizes last/min/max: 87/40/900\n"
	clients := func(detail string) string {
		return " /192.0.2.7:4000[1](queued=0,recved=30000000,sent=168" + detail + ")\n /192.0.2.8:4001[0](queued=0,recved=0,sent=0)\n\n"
	}
	for word, want := range map[string]string{
		"ruok": "imok",
		"isro": "rw",
		"srvr": heading + stats,
		"stat": heading + "Clients:\n" + clients("") + stats,
		"cons": clients(",sid=0xf000000000000000,lop=GETD,est=1800000000000,to=30000,lcxid=0x5,lzxid=0x20000007c," +
			"lresp=1800000000000,llat=1,minlat=1,avglat=8,maxlat=22"),
		"dirs": "datadir_size: 10\nlogdir_size: 20\n",
		"hash": "20000007c: 9223372036854775809\n",
		"wchs": "2 connections watching 2 paths\nTotal watches:3\n",
		"wchc": "0x1\n\t/a\n\t/secret\n0x2\n\t/secret\n\n",
		"wchp": "/a\n\t0x1\n/secret\n\t0x1\n\t0x2\n\n",
		"dump": "SessionTracker dump:\nSession Sets (1)/(2):\n2 expire at Fri Jan 15 08:00:00 UTC 2027:\n\t0x1\n\t0x2\n" +
			"ephemeral nodes dump:\nSessions with Ephemerals (1):\n0x1:\n\t/secret\n" +
			"Connections dump:\n\tip: /192.0.2.7:4000 sessionId: 0xf000000000000000\n\tip: /192.0.2.8:4001 sessionId: 0x0\n",
		"srst": "Server stats reset.\n",
		"crst": "Connection stats reset.\n",
	} {
		if got := answer(s, word); got != want {
			t.Errorf("%s gave\n%s\nwant\n%s", word, got, want)
		}
	}
}

func TestMntr(t *testing.T) {
	s := start(t, testConfig(t), newLeader())
	s.metrics.Syncs[metrics.SyncSnap].Inc()
	s.metrics.FsyncSeconds.Observe(0.002)
	s.metrics.FsyncSeconds.Observe(0.003)
	got := answer(s, "mntr")
	if !strings.HasPrefix(got, "zk_version\t3.9.5-zabd-") {
		t.Errorf("the version is not first:\n%s", got)
	}
	wantAll(t, got, "zk_server_state\tleader\n", "zk_peer_state\tleading - broadcast\n", "zk_packets_received\t30000000\n",
		"zk_quorum_size\t3\n", "zk_learners\t3\n", "zk_synced_followers\t1\n", "zk_synced_observers\t1\n",
		"zk_avg_fsynctime\t2.5\n", "zk_cnt_fsynctime\t2\n", "zk_digest\t9223372036854775809\n", "zk_last_zxid\t8589934716\n",
		"zk_elections_total\t0\n", "zk_syncs_diff_total\t0\n", "zk_syncs_trunc_total\t0\n", "zk_syncs_snap_total\t1\n")
}

func wantAll(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}

func TestGoZooKeeperParsesTheWords(t *testing.T) {
	member := newLeader()
	member.connections = member.connections[:1]
	member.connections[0].Session = 0x200000f8e9f0000
	servers := []string{clientPort(t, start(t, testConfig(t), member))}
	if stats, ok := zk.FLWSrvr(servers, time.Minute); !ok || stats[0].Mode != zk.ModeLeader || stats[0].Epoch != 2 || stats[0].NodeCount != 42 {
		t.Errorf("srvr was read as %+v", stats[0])
	}
	if cons, ok := zk.FLWCons(servers, time.Minute); !ok || cons[0].Clients[0].SessionID != 0x200000f8e9f0000 {
		t.Errorf("cons was read as %+v", cons[0])
	}
}

func TestAnswerSurvivesUnreadInput(t *testing.T) {
	got, err := cluster.Word(clientPort(t, start(t, testConfig(t), newLeader())), "ruok\n")
	if got != "imok" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDefaultWordsRevealAndChangeNothing(t *testing.T) {
	cfg, member := loadConfig(t, ""), newLeader()
	s := start(t, cfg, member)
	var answered []string
	for _, word := range sortedKeys(words) {
		got := answer(s, word)
		if got != word+" is not executed because it is not in the whitelist.\n" {
			answered = append(answered, word)
		}
		if strings.Contains(got, secretPath) || strings.Contains(got, "192.0.2.") || strings.Contains(got, cfg.DataDir) {
			t.Errorf("%s reveals:\n%s", word, got)
		}
	}
	if got := strings.Join(answered, " "); got != "envi isro mntr ruok srvr" || member.changes.Load() != 0 {
		t.Errorf("%s answered, and made %d changes", got, member.changes.Load())
	}
}

func TestWordsWhileNotServing(t *testing.T) {
	for _, member := range []*fakeMember{{status: Status{Mode: Looking}}, {err: errors.New("stopped")}} {
		s := start(t, testConfig(t), member)
		always := map[string]string{"ruok": "imok", "isro": "null", "gtmk": "0", "stmk": "0", "envi": "Environment:\nzookeeper.version=3.9"}
		for word := range words {
			want, ok := always[word]
			if !ok {
				want = notServing + "\n"
			}
			if got := answer(s, word); !strings.HasPrefix(got, want) {
				t.Errorf("%s gave %q, want %q", word, got, want)
			}
		}
	}
}

func TestReadOnlyMember(t *testing.T) {
	s := start(t, testConfig(t), &fakeMember{status: Status{Mode: ReadOnly, Phase: Election, Serving: true}})
	wantAll(t, answer(s, "isro")+answer(s, "srvr"), "roZookeeper", "\nREAD-ONLY mode; serving only read-only clients\nLatency", "Mode: read-only\n")
}

func TestPathsCannotForgeLines(t *testing.T) {
	for _, path := range []string{"/a\n0x666", "/\x1b[2J", "/\x9b", "/\u202e"} {
		member := newLeader()
		member.watches, member.sessions = []Watch{{1, path}}, []Session{{ID: 1, Ephemerals: []string{path}}}
		s := start(t, testConfig(t), member)
		for _, word := range []string{"wchc", "wchp", "dump"} {
			wantAll(t, answer(s, word), strings.Trim(strconv.Quote(path), `"`)+"\n")
		}
	}
}

func TestLag(t *testing.T) {
	for _, c := range []struct {
		behind batch.Zxid
		want   uint64
	}{{batch.NewZxid(2, 11), 0}, {batch.NewZxid(2, 10), 0}, {batch.NewZxid(2, 3), 7}, {batch.NewZxid(1, 500), 11}} {
		if got := lag(batch.NewZxid(2, 10), c.behind); got != c.want {
			t.Errorf("the lag of %v is %d, want %d", c.behind, got, c.want)
		}
	}
}

func TestSurvey(t *testing.T) {
	follower := newLeader()
	follower.status.Mode, follower.status.Zxid = Follower, follower.status.Zxid-7
	strict := loadConfig(t, "4lw.commands.whitelist=ruok")
	closed := listen(t)
	addresses := []string{
		clientPort(t, start(t, testConfig(t), newLeader())),
		clientPort(t, start(t, strict, follower)),
		clientPort(t, start(t, testConfig(t), &fakeMember{})),
		closed.Addr().String(),
	}
	closed.Close()

	table := func(survey Survey) string {
		var out strings.Builder
		if err := survey.Print(&out); err != nil {
			t.Fatal(err)
		}
		return strings.Join(strings.Fields(out.String()), " ")
	}
	survey := TakeSurvey(t.Context(), addresses)
	wantAll(t, table(survey), addresses[0]+" 2 leader 2 0x20000007c 0 2 2 42 1.5 MiB", addresses[1]+" - follower 2 0x200000075 7 - - 42 -",
		addresses[2]+" - looking -", addresses[3]+" - unreachable -")
	if survey[:2].Err() != nil || survey[2:3].Err() == nil || survey[3:].Err() == nil {
		t.Errorf("the last two should fail, and only they: %v", survey.Err())
	}
	wantAll(t, table(survey[:1]), "The ensemble has 3 voters")
}
