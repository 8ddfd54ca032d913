package migrate

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"zabd/fsm"
	"zabd/fsm/txn"
	"zabd/internal/config"
	"zabd/internal/storage"
	"zabd/internal/testenv"
	"zabd/netio/wire"
	"zabd/snapshot"
	"zabd/snapshot/zkfile"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

const lastZxid = 3<<32 | 9

// A session of server 255 that looks like the owner of a TTL node.
var oddSession = zkfile.Session{ID: int64(zkfile.TTLOwner(77)), TimeoutMs: 4000}

var nodes = []zkfile.Node{
	{Path: "/", Data: []byte{}, ACL: wire.OpenACL(), Creates: 5},
	{Path: "/container", ACL: wire.OpenACL(), Owner: zkfile.Container, Creates: 2},
	{Path: "/ephemeral", ACL: wire.OpenACL(), Owner: zkfile.Owner(oddSession.ID)},
	{Path: "/orphan", ACL: wire.OpenACL(), Owner: 42},
	{
		Path: "/plain", Data: []byte("x"), ACL: []wire.ACL{{Perms: wire.PermRead, Scheme: "ip", ID: "::1"}},
		Czxid: 1, Mzxid: 2, Pzxid: 3, Ctime: 4, Mtime: 5, Version: 6, Creates: 7, Aversion: 8,
	},
	{Path: "/ttl", ACL: wire.OpenACL(), Owner: zkfile.TTLOwner(5000)},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folderOf(o storage.Options) disk.Dir { return disk.Dir{Path: o.DataDir}.Sub(zkfile.Folder) }

func writeSnapshot(t *testing.T, o storage.Options, zxid batch.Zxid) {
	must(t, folderOf(o).Replace(zkfile.SnapshotName(zxid), func(w io.Writer) error {
		return zkfile.WriteSnapshot(w, []zkfile.Session{oddSession}, slices.Values(nodes))
	}))
}

// appendEpoch founds an ensemble in epoch 6, and commits one more batch for each payload.
func appendEpoch(t *testing.T, o storage.Options, payloads ...[]byte) {
	s, found, err := Open(o)
	must(t, err)
	first, promise := batch.NewZxid(6, 0), found.Stored.Promise
	promise.Standing, promise.AcceptedEpoch = zab.Sound, first.Epoch()
	membership := zab.Membership{Ensemble: 1, Founded: first, Version: first, Members: []zab.Member{{ID: 1}}}
	last := first
	batches := []batch.Batch{new(batch.Sealer).Seal(batch.Contents{Prev: found.Stored.Committed, First: first, Count: 1, Membership: membership.Encode()})}
	for _, payload := range payloads {
		batches = append(batches, new(batch.Sealer).Seal(batch.Contents{Prev: last, First: last + 1, Count: 1, Payload: payload}))
		last++
	}
	must(t, errors.Join(s.SavePromise(promise), s.Append(batches, last), s.Close()))
}

func encodeOpenSession() []byte {
	var w txn.Writer
	w.Reset()
	if err := w.Append(&txn.Txn{Kind: txn.OpenSession, Session: 99, TimeoutMs: 4000, Password: make([]byte, wire.PasswordBytes)}); err != nil {
		panic(err)
	}
	return w.Payload()
}

// formerZooKeeper gives a member whose directory ZooKeeper has left.
func formerZooKeeper(t *testing.T) storage.Options {
	o := storage.Options{DataDir: t.TempDir(), Member: 1}
	folder := folderOf(o)
	must(t, folder.Make())
	writeSnapshot(t, o, lastZxid)
	must(t, writeFile(folder, "log.30000000a", make([]byte, 100)))
	must(t, writeFile(folder, zkfile.CurrentEpochFile, []byte("4")))
	must(t, writeFile(folder, zkfile.AcceptedEpochFile, []byte("5")))
	return o
}

func start(t *testing.T, o storage.Options) storage.Recovered {
	t.Helper()
	s, recovered, err := Open(o)
	must(t, err)
	must(t, s.Close())
	return recovered
}

func wantRefusal(t *testing.T, o storage.Options, text string) {
	t.Helper()
	if _, _, err := Open(o); err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func remove(t *testing.T, o storage.Options, names ...string) {
	for _, name := range names {
		must(t, os.RemoveAll(filepath.Join(o.DataDir, name)))
	}
}

func wantStart(t *testing.T, o storage.Options, standing zab.Standing, zxid batch.Zxid) {
	t.Helper()
	if got := start(t, o); got.Stored.Promise.Standing != standing || got.State.Zxid() != zxid {
		t.Fatalf("the member starts %v at %v, want %v at %v", got.Stored.Promise.Standing, got.State.Zxid(), standing, zxid)
	}
}

func TestImportAndExport(t *testing.T) {
	o := formerZooKeeper(t)
	imported := start(t, o)
	if want := (zab.Promise{Member: 1, AcceptedEpoch: 5, ImportedEpoch: 4, Standing: zab.Imported}); imported.Stored.Promise != want {
		t.Errorf("the promise is %+v, want %+v", imported.Stored.Promise, want)
	}
	if counts := imported.State.Counts(); counts.Ephemerals != 2 || counts.Sessions != 2 {
		t.Errorf("%+v: want both ephemerals, each with a session", counts)
	}

	to := storage.Options{DataDir: filepath.Join(t.TempDir(), "new")}
	_, err := Export(o, Addresses{}, to.DataDir)
	must(t, err)
	folder := folderOf(to)
	tree, err := zkfile.Load(folder.Path, folder.Path, fsm.Options{}, slog.New(slog.DiscardHandler))
	must(t, err)
	got := slices.SortedFunc(zkfile.ConvertNodes(tree.Importer.Walk()), func(a, b zkfile.Node) int { return strings.Compare(a.Path, b.Path) })
	if !reflect.DeepEqual(got[:len(nodes)], nodes) || tree.Zxid != lastZxid {
		t.Errorf("exported at %v:\n%+v\nwant:\n%+v", tree.Zxid, got, nodes)
	}
	if current, accepted, err := (source{snapshotFolder: folder.Path}).readEpochs(); current != 4 || accepted != 5 {
		t.Errorf("the epochs are %d and %d, %v", current, accepted, err)
	}
	if _, err := Export(o, Addresses{}, o.DataDir); err == nil {
		t.Error("an export overwrote ZooKeeper's files")
	}
}

func TestInterruptedImportStartsOver(t *testing.T) {
	o := formerZooKeeper(t)
	_, err := newMember(o).importIfDue()
	must(t, err)
	wantStart(t, o, zab.Imported, lastZxid)

	// Now the stop comes just after zabd's files were complete.
	remove(t, o, importedName)
	wantStart(t, o, zab.Imported, lastZxid)
	must(t, CheckOneHistory(o))
}

func TestZooKeeperHasRunAgain(t *testing.T) {
	for name, contents := range map[string]string{
		"log.30000000a": strings.Repeat("x", 100), "log.400000001": "", "snapshot.400000000": "", zkfile.AcceptedEpochFile: "6",
	} {
		o := formerZooKeeper(t)
		appendEpoch(t, o, encodeOpenSession())
		must(t, writeFile(folderOf(o), name, []byte(contents)))
		wantRefusal(t, o, name+" is new or has changed")
		remove(t, o, zkfile.Folder)
		wantStart(t, o, zab.Sound, batch.NewZxid(6, 1))
	}
}

func TestOpen_RedoesImportThatNeverServed(t *testing.T) {
	for name, prepare := range map[string]func(storage.Options){
		"no leader":      func(o storage.Options) { start(t, o) },
		"no transaction": func(o storage.Options) { appendEpoch(t, o) },
		// A leader logs these to admit a member, or to raise the feature level.
		"empty batches": func(o storage.Options) { appendEpoch(t, o, nil, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			o := formerZooKeeper(t)
			prepare(o)
			acceptedEpoch := start(t, o).Stored.Promise.AcceptedEpoch
			writeSnapshot(t, o, lastZxid+5)
			wantStart(t, o, zab.Imported, lastZxid+5)
			must(t, CheckOneHistory(o))
			if got := start(t, o).Stored.Promise.AcceptedEpoch; got != acceptedEpoch {
				t.Errorf("the accepted epoch is %d, expected %d", got, acceptedEpoch)
			}
		})
	}
}

func TestOpen_KeepsRebuiltDataThatNeverServed(t *testing.T) {
	o := formerZooKeeper(t)
	start(t, o)
	rebuilt, err := newMember(o).readSource(findTestSource(t, o))
	must(t, err)
	rebuilt.AcceptedEpoch, rebuilt.ImportedEpoch = 1000, 1000
	must(t, storage.Replace(o, rebuilt))
	writeSnapshot(t, o, lastZxid+5)
	wantRefusal(t, o, "two different histories")
}

func findTestSource(t *testing.T, o storage.Options) source {
	from, err := findSource(o.DataDir, o.DataDir)
	must(t, err)
	return from
}

// writerFunc lets a test act when the import logs a message.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestOpen_RefusesFilesThatChangeDuringImport(t *testing.T) {
	o := formerZooKeeper(t)
	o.Logger = slog.New(slog.NewTextHandler(writerFunc(func() { must(t, writeFile(folderOf(o), "log.30000000b", nil)) }), nil))
	wantRefusal(t, o, "ZooKeeper appears to be running")
	if _, err := os.Stat(filepath.Join(o.DataDir, snapshot.DirName)); err == nil {
		t.Error("the import was stored")
	}
}

func TestCheckZooKeeperStopped_DetectsListenerAndOpenLog(t *testing.T) {
	o := formerZooKeeper(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	address := listener.Addr().(*net.TCPAddr)
	check := func(cfg config.Config) error {
		cfg.DataDir, cfg.LogDir = o.DataDir, o.DataDir
		return CheckZooKeeperStopped(&cfg)
	}
	for _, cfg := range []config.Config{
		{Standalone: true, ClientAddress: address.String()},
		{ID: 1, Servers: []config.Server{{ID: 1, Host: "127.0.0.1", ElectionPort: address.Port}}},
	} {
		if err := check(cfg); err == nil || !strings.Contains(err.Error(), address.String()) {
			t.Errorf("got %v, expected an error that names %v", err, address)
		}
	}

	testenv.NeedFile(t, "/proc/self/fd")
	for _, mode := range []int{os.O_RDONLY, os.O_WRONLY} {
		file, err := os.OpenFile(folderOf(o).Join("log.30000000a"), mode, 0)
		must(t, err)
		if err := check(config.Config{Standalone: true}); (err != nil) != (mode == os.O_WRONLY) {
			t.Errorf("a log that is open in mode %d gave %v", mode, err)
		}
		must(t, file.Close())
	}
}

func TestOpen_RefusesSnapshotWithoutItsLog(t *testing.T) {
	o := formerZooKeeper(t)
	logs, oldLogs := storage.Options{DataDir: t.TempDir()}, storage.Options{DataDir: t.TempDir()}
	must(t, errors.Join(folderOf(logs).Make(), folderOf(oldLogs).Make()))
	must(t, os.Rename(folderOf(o).Join("log.30000000a"), folderOf(logs).Join("log.30000000a")))
	must(t, writeFile(folderOf(oldLogs), "log.1", nil))
	for logDirectory, text := range map[string]string{
		"": "has no transaction log", filepath.Join(t.TempDir(), "unmounted"): "has no transaction log", oldLogs.DataDir: "the snapshot has a change by 0x3",
	} {
		o.LogDir = logDirectory
		wantRefusal(t, o, text)
	}
	o.LogDir = logs.DataDir
	wantStart(t, o, zab.Imported, lastZxid)

	o = formerZooKeeper(t)
	must(t, folderOf(o).Remove("log.30000000a"))
	wantRefusal(t, o, withoutLogName)
	must(t, writeFile(disk.Dir{Path: o.DataDir}, withoutLogName, nil))
	wantStart(t, o, zab.Imported, lastZxid)
}

func TestAddresses_Resolve(t *testing.T) {
	parse := func(lines string) []config.Server {
		servers, err := config.ParseServerLines(lines)
		must(t, err)
		return servers
	}
	file, override := parse("server.1=file1:1:2,server.2=file2:1:2,server.9=file9:1:2"), parse("server.1=flag1:1:2")
	static, dynamic := &config.Config{Servers: file}, &config.Config{Servers: file, ReconfigEnabled: true}
	for name, test := range map[string]struct {
		addresses Addresses
		logged    []string
		expected  string
	}{
		"log alone":           {Addresses{}, []string{"log1:1:2", "log2:1:2"}, "log1 log2 version=7"},
		"reconfig off":        {Addresses{Config: static}, []string{"log1:1:2", "log2:1:2", "log3:1:2"}, "file1 file2 log3 version=0"},
		"reconfig used":       {Addresses{Config: dynamic}, []string{"0.0.0.0:1:2", "log2:1:2"}, "file1 log2 version=7"},
		"empty address":       {Addresses{Config: dynamic}, []string{"", "log2:1:2"}, "file1 log2 version=7"},
		"override":            {Addresses{Config: static, Overrides: override}, []string{"", ""}, "flag1 file2 version=0"},
		"unspecified host":    {Addresses{}, []string{"[::]:1:2", "log2:1:2"}, "no host is known for member 1"},
		"unknown address":     {Addresses{}, []string{"log1:1:2", ""}, "--server server.2="},
		"override of a stray": {Addresses{Overrides: file}, []string{"", ""}, "has no member 9"},
		"never served":        {Addresses{Config: static}, nil, "file1 file2 file9 version=0"},
		"own loopback line":   {Addresses{Config: &config.Config{ID: 1, Servers: parse("server.1=localhost:1:2,server.2=file2:1:2")}}, []string{"log1:1:2", ""}, "log1 file2 version=0"},
		"standalone":          {Addresses{}, []string{""}, "version=0"},
	} {
		membership := zab.Membership{Founded: 1, Version: 7}
		for i, address := range test.logged {
			membership.Members = append(membership.Members, zab.Member{ID: zab.ID(i + 1), Address: address})
		}
		resolved, err := test.addresses.resolve(membership)
		got := ""
		for _, server := range resolved.servers {
			got += server.Host + " "
		}
		got += fmt.Sprintf("version=%x", uint64(resolved.version))
		if err == nil && got != test.expected || err != nil && !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s: got %q and %v, expected %q", name, got, err, test.expected)
		}
	}
}

func TestZooKeepersFilesMayBeCleanedUp(t *testing.T) {
	o := formerZooKeeper(t)
	start(t, o)
	must(t, folderOf(o).Remove("log.30000000a"))
	wantStart(t, o, zab.Imported, lastZxid)
}

func TestZooKeepersDataArrivesLate(t *testing.T) {
	o := storage.Options{DataDir: t.TempDir(), Member: 1}
	wantStart(t, o, zab.Empty, 0)
	must(t, os.Rename(folderOf(formerZooKeeper(t)).Path, folderOf(o).Path))
	wantStart(t, o, zab.Imported, lastZxid)

	o = storage.Options{DataDir: t.TempDir(), Member: 1}
	appendEpoch(t, o, encodeOpenSession())
	must(t, os.Rename(folderOf(formerZooKeeper(t)).Path, folderOf(o).Path))
	wantRefusal(t, o, "never been imported")
	remove(t, o, snapshot.DirName, wal.DirName)
	wantStart(t, o, zab.Imported, lastZxid)
}

func TestMemberThatLostItsDataDoesNotImportAgain(t *testing.T) {
	o := formerZooKeeper(t)
	start(t, o)
	remove(t, o, filepath.Join(wal.DirName, "promise"))
	wantStart(t, o, zab.Damaged, 0)
	remove(t, o, snapshot.DirName, wal.DirName)
	wantStart(t, o, zab.Empty, 0)

	o.Standalone = true
	remove(t, o, snapshot.DirName, wal.DirName)
	wantRefusal(t, o, "was imported before")
	remove(t, o, importedName)
	wantStart(t, o, zab.Imported, lastZxid)

	remove(t, o, snapshot.DirName, wal.DirName, zkfile.Folder)
	wantRefusal(t, o, "was imported before")
}

func TestBadInputIsRefused(t *testing.T) {
	o := formerZooKeeper(t)
	o.LogDir = t.TempDir()
	wantRefusal(t, o, "by dataLogDir that belongs in")

	o.LogDir = ""
	must(t, folderOf(o).Truncate(zkfile.SnapshotName(lastZxid), 20))
	wantRefusal(t, o, "snapshot.300000009: offset 20: the snapshot is cut short")
	must(t, writeFile(folderOf(o), zkfile.CurrentEpochFile, nil))
	wantRefusal(t, o, "currentEpoch: offset 0")
}
