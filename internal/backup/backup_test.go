package backup

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"zabd/fsm"
	"zabd/fsm/txn"
	"zabd/internal/admintoken"
	"zabd/internal/storage"
	"zabd/netio/wire"
	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

var now = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history has three batches. Transaction 1 opens a session, and each further
// one creates /<zxid> at second <zxid>. /2 is an ephemeral.
func history(ensemble uint64) []batch.Batch {
	return buildHistory(zab.Membership{Ensemble: ensemble}, 0)
}

func buildHistory(initial zab.Membership, timeOffsetMs int64) (batches []batch.Batch) {
	last, membership := batch.Zxid(0), initial.Encode()
	for range 3 {
		var w txn.Writer
		w.Reset()
		for zxid := last + 1; zxid <= last+3; zxid++ {
			t := txn.Txn{TimeMs: 1000*int64(zxid) + timeOffsetMs, Session: 7, Changes: []txn.Change{
				{Op: wire.OpCreate, Name: fmt.Append(nil, int(zxid)), ParentCreates: int64(zxid), Ephemeral: zxid == 2},
			}}
			if zxid == 1 {
				t = txn.Txn{Kind: txn.OpenSession, Session: 7, TimeoutMs: 4000, Password: make([]byte, wire.PasswordBytes)}
			}
			if err := w.Append(&t); err != nil {
				panic(err)
			}
		}
		batches = append(batches, new(batch.Sealer).Seal(batch.Contents{Prev: last, First: last + 1, Count: 3, Membership: membership, Payload: w.Payload()}))
		last, membership = last+3, nil
	}
	return batches
}

func backupOf(t *testing.T, batches []batch.Batch) []byte {
	state := fsm.New(fsm.Options{})
	for _, b := range batches {
		must(t, state.Replay(b))
	}
	delta, marks := storage.Capture(state, t.TempDir())
	marks.Membership = batches[0].Membership()
	var out bytes.Buffer
	must(t, snapshot.WriteStream(&out, snapshot.Zstd, delta.Source(marks)))
	return out.Bytes()
}

func backupFile(t *testing.T, batches []batch.Batch) string {
	path := filepath.Join(t.TempDir(), "backup")
	must(t, os.WriteFile(path, backupOf(t, batches), 0o600))
	return path
}

func logOf(t *testing.T, batches []batch.Batch) string {
	dir := disk.Dir{Path: t.TempDir()}
	survey, err := wal.Create(dir, 1, batches[0].Prev())
	must(t, err)
	log, err := wal.Open(dir, survey, wal.Options{})
	must(t, err)
	must(t, log.Append(batches, 0))
	must(t, log.Close())
	return dir.Path
}

func newFounding(t *testing.T) Founding {
	dir := t.TempDir()
	return Founding{Member: storage.Options{DataDir: dir, LogDir: dir, Member: 1}, Now: now}
}

// stored reads back the numbered znodes of a stopped member.
func stored(t *testing.T, f Founding) (string, zab.Promise) {
	found, err := storage.Inspect(f.Member)
	must(t, err)
	var names []string
	for node := range found.State.Walk() {
		if len(node.Path) == 2 {
			names = append(names, node.Path[1:])
		}
	}
	slices.Sort(names)
	return strings.Join(names, ""), found.Stored.Promise
}

func TestRollForward(t *testing.T) {
	all := history(1)
	early, late, log := backupFile(t, all[:1]), backupFile(t, all[:2]), logOf(t, all)
	zxid := func(z batch.Zxid) *batch.Zxid { return &z }
	for name, test := range map[string]struct {
		backup    string
		roll      Roll
		want, err string
	}{
		"no log":                  {backup: early, want: "3"},
		"to the end":              {backup: early, roll: Roll{Log: log}, want: "3456789"},
		"into a batch":            {backup: early, roll: Roll{Log: log, To: zxid(5)}, want: "345"},
		"to the backup's end":     {backup: early, roll: Roll{Log: log, To: zxid(3)}, want: "3"},
		"before a batch":          {backup: early, roll: Roll{Log: log, Before: zxid(7)}, want: "3456"},
		"before the next":         {backup: early, roll: Roll{Log: log, Before: zxid(4)}, want: "3"},
		"to a time":               {backup: early, roll: Roll{Log: log, UntilMs: new(int64(8000))}, want: "345678"},
		"a log that just joins":   {backup: late, roll: Roll{Log: logOf(t, all[2:])}, want: "3456789"},
		"a bound without a log":   {backup: early, roll: Roll{To: zxid(5)}, err: "add --log"},
		"past the log":            {backup: early, roll: Roll{Log: log, Before: zxid(10)}, err: "has no transaction 0xa"},
		"before the backup":       {backup: late, roll: Roll{Log: log, Before: zxid(6)}, err: "take an older backup"},
		"a time before it":        {backup: late, roll: Roll{Log: log, UntilMs: new(int64(4500))}, err: "already holds transaction 0x5"},
		"a time before the log":   {backup: late, roll: Roll{Log: logOf(t, all[2:]), UntilMs: new(int64(6500))}, err: "begins after 1970-01-01T00:00:06.500Z"},
		"a time past the log":     {backup: early, roll: Roll{Log: log, UntilMs: new(int64(9500))}, err: "covers 0x1 (1970-01-01T00:00:00.000Z) to 0x9 (1970-01-01T00:00:09.000Z)"},
		"to past the log":         {backup: early, roll: Roll{Log: log, To: zxid(10)}, err: "has no transaction 0xa; it covers 0x1 "},
		"a purged log":            {backup: early, roll: Roll{Log: logOf(t, all[2:])}, err: "does not join the backup"},
		"an old log":              {backup: late, roll: Roll{Log: logOf(t, all[:1])}, err: "ends before the backup"},
		"another ensemble's log":  {backup: early, roll: Roll{Log: logOf(t, history(2))}, err: "not from the ensemble"},
		"something else entirely": {backup: "backup_test.go", err: "not a zabd snapshot"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFounding(t)
			_, err := Restore(test.backup, test.roll, f)
			if test.err != "" {
				if err == nil || !strings.Contains(err.Error(), test.err) {
					t.Fatalf("got %v, want an error with %q", err, test.err)
				}
				return
			}
			must(t, err)
			if got, _ := stored(t, f); got != test.want {
				t.Errorf("restored the znodes %s, want %s", got, test.want)
			}
		})
	}
}

func TestRestoreOverwritesNothing(t *testing.T) {
	f := newFounding(t)
	f.KeepSessions = true
	_, err := Restore(backupFile(t, history(1)[:1]), Roll{}, f)
	must(t, err)
	if _, err := Restore(backupFile(t, history(1)), Roll{}, f); err == nil {
		t.Error("a second restore succeeded")
	}
	if got, promise := stored(t, f); got != "23" || promise.Standing != zab.Imported {
		t.Errorf("the member is %v with the znodes %s", promise.Standing, got)
	}
}

func TestEachRestoreOutrunsTheLast(t *testing.T) {
	const elections = 50
	path, used := backupFile(t, history(1)), uint32(0)
	for minute := range 2 {
		f := newFounding(t)
		f.Now = now.Add(time.Duration(minute) * time.Minute)
		_, err := Restore(path, Roll{}, f)
		must(t, err)
		_, promise := stored(t, f)
		if promise.AcceptedEpoch <= used {
			t.Errorf("the epoch %d is not above %d", promise.AcceptedEpoch, used)
		}
		used = promise.AcceptedEpoch + elections
	}
	if epoch, _ := epochAbove(1<<30, now); epoch <= 1<<30 {
		t.Errorf("the epoch %d is below one that was seen", epoch)
	}
	if _, err := epochAbove(0, time.Unix(0, 0)); err == nil {
		t.Error("a clock that was never set passed")
	}
}

func TestRebuildKeepsTheUncommittedTail(t *testing.T) {
	f := newFounding(t)
	s, _, err := storage.Open(f.Member)
	must(t, err)
	must(t, s.SavePromise(zab.Promise{Member: 1, AcceptedEpoch: 1 << 30, Standing: zab.Sound}))
	must(t, s.Append(history(1), 3))
	if _, err := Rebuild(f, true); err == nil {
		t.Error("a running member was rebuilt")
	}
	must(t, s.Close())

	for _, step := range []struct {
		confirmed bool
		znodes    string
		standing  zab.Standing
	}{{false, "23", zab.Sound}, {true, "3456789", zab.Imported}} {
		_, err = Rebuild(f, step.confirmed)
		must(t, err)
		if got, promise := stored(t, f); got != step.znodes || promise.Standing != step.standing || promise.AcceptedEpoch < 1<<30 {
			t.Errorf("%+v left %+v with the znodes %s", step, promise, got)
		}
	}
}

func TestOnlyASoundBackupReplacesTheFile(t *testing.T) {
	sound := backupOf(t, history(1))
	flipped := bytes.Clone(sound)
	flipped[len(flipped)/2] ^= 1
	path := filepath.Join(t.TempDir(), "backup")
	take := func(token string, body []byte) error {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer right" {
				http.Error(w, "no \x1b[2J", http.StatusUnauthorized)
				return
			}
			_, _ = w.Write(body)
		}))
		server.Listener = tls.NewListener(server.Listener, admintoken.NewServerConfig(token))
		server.Start()
		defer server.Close()
		_, err := Take(t.Context(), server.Listener.Addr().String(), []string{token}, path)
		return err
	}
	must(t, take("right", sound))
	for _, body := range [][]byte{nil, sound[:len(sound)/2], flipped, []byte("<html>")} {
		if take("right", body) == nil {
			t.Errorf("%d bad bytes passed for a backup", len(body))
		}
	}
	if err := take("wrong", sound); err == nil || !strings.Contains(err.Error(), `401: "no \x1b[2J"`) {
		t.Errorf("a refusal came as %q", err)
	}
	files, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	if kept, _ := os.ReadFile(path); len(files) != 1 || !bytes.Equal(kept, sound) || info.Mode() != 0o600 {
		t.Errorf("the directory holds %v, and the backup has the mode %v", files, info.Mode())
	}
}
