package storage

import (
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"zabd/fsm"
	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk/disktest"
	"zabd/zab"
)

// Every later version must open these files. When a format changes, keep them,
// and add a directory with -write-data.
const formatOne = "testdata/format-1"

var writeData = flag.String("write-data", "", "write a sample data directory and backup to this new directory")

func TestWriteSampleData(t *testing.T) {
	h, root := sampleHistory(t), t.TempDir()
	m := open(t, Options{DataDir: root, Member: 1})
	must(t, m.SavePromise(zab.Promise{Member: 1, AcceptedEpoch: 2, Standing: zab.Sound}))
	m.write(h[:3])
	m.snapshot(h[:4])
	m.write(h[4:])
	backup, err := os.Create(root + "/backup")
	must(t, err)
	_, err = m.WriteSnapshot(backup, snapshot.Zstd)
	must(t, errors.Join(err, backup.Close(), m.Close()))
	checkSample(t, disktest.Restore(t, disktest.Contents(t, root)))
	if *writeData != "" {
		must(t, os.CopyFS(*writeData, os.DirFS(root)))
	}
}

func TestDataOfFormatOneStillOpens(t *testing.T) {
	checkSample(t, disktest.Restore(t, disktest.Contents(t, formatOne)))
}

// sampleHistory has every kind of znode before its fourth batch, and every kind
// of transaction after it.
func sampleHistory(t *testing.T) history {
	l := newLeader(t)
	everyKindOfZnode := func(parent string) {
		l.request(wire.OpCreate, createBody(parent, "parent", wire.ModePersistent))
		l.request(wire.OpCreate2, createBody(parent+"/ephemeral-", "", wire.ModeEphemeralSequential))
		l.request(wire.OpCreateContainer, createBody(parent+"/container", "", wire.ModeContainer))
		l.request(wire.OpCreateTTL, wire.AppendInt64(createBody(parent+"/ttl", "timed", wire.ModeTTL), 3_600_000))
		guarded := []wire.ACL{{Perms: wire.PermRead, Scheme: "ip", ID: "10.0.0.0/8"}}
		l.request(wire.OpSetACL, wire.AppendInt32(wire.AppendACLs(wire.AppendText(nil, parent+"/ttl"), guarded), 0))
	}
	l.seal(func() {}, 1, 2, 3)
	l.openSession()
	l.seal(func() { everyKindOfZnode("/stored") })
	l.seal(func() { l.request(wire.OpSetData, setBody("/stored", "repaired")) })

	l.epoch++
	l.seal(func() {})
	l.seal(func() {
		everyKindOfZnode("/logged")
		l.request(wire.OpCreate, createBody("/logged", "exists already", wire.ModePersistent))
		multi := append(wire.AppendMultiHeader(nil, wire.OpCheck, -1), deleteBody("/logged")...)
		multi = append(wire.AppendMultiHeader(multi, wire.OpSetData, -1), setBody("/logged", "multi")...)
		multi = append(wire.AppendMultiHeader(multi, wire.OpDelete, -1), deleteBody("/stored/container")...)
		l.request(wire.OpMulti, wire.AppendMultiEnd(multi))
		l.request(wire.OpCreateTTL, wire.AppendInt64(createBody("/reaped", "", wire.ModeTTL), 1))
		l.request(wire.OpResumeSession, handshake(20_000))
	})
	l.seal(func() { l.preparer.Reconfig(fsm.Origin{}, nil, []byte("server.4=zk4:2888")) }, 1, 2, 4)
	l.openSession()
	l.seal(func() {
		for range 3 { // too much for one close, and a batch that is compressed
			l.request(wire.OpCreate, createBody("/"+strings.Repeat("x", 600<<10), "", wire.ModeEphemeralSequential))
		}
		l.request(wire.OpCloseSession, nil)
	})
	l.seal(func() { l.preparer.Sweep() })
	l.seal(func() {})
	return l.batches
}

func transactionsIn(t *testing.T, root string) []string {
	r, err := wal.NewReader(root)
	must(t, err)
	defer r.Close()
	names := map[string]bool{}
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return slices.Sorted(maps.Keys(names))
		}
		must(t, err)
		payload, err := e.Batch.Payload(new([]byte))
		must(t, err)
		var txns txn.Reader
		for txns.Reset(payload, e.Batch.First()); txns.Next(); {
			names[txns.Txn().Name()] = true
		}
		must(t, txns.Err())
	}
}

func wantLines(t *testing.T, what string, got []string, want string) {
	t.Helper()
	wantEqual(t, what, "\n"+strings.Join(got, "\n")+"\n", want)
}

func checkSample(t *testing.T, root string) {
	wantEqual(t, "the kinds of transaction", strings.Join(transactionsIn(t, root), " "),
		"closeSession closingSession create create2 createContainer createSession createTTL deleteContainer error multi reconfig resumeSession setACL setData")

	found := open(t, Options{DataDir: root, Member: 1, Standalone: true}).found
	wantLines(t, "the state", describe(found.State), sampleState)
	wantEqual(t, "the length of the tail", len(found.Stored.Tail), 1)
	found.Stored.Tail = nil
	want := zab.Stored{
		Promise:   zab.Promise{Member: 1, AcceptedEpoch: 2, Standing: zab.Sound},
		EpochEnds: []batch.Zxid{0x100000007, 0x200000012},
		Committed: 0x200000011,
		Membership: zab.Membership{Ensemble: 77, Founded: 0x100000000, Version: 0x20000000a, Members: []zab.Member{
			{ID: 1, Address: "zk1:2888"}, {ID: 2, Address: "zk2:2888"}, {ID: 4, Address: "zk4:2888"},
		}},
	}
	if !reflect.DeepEqual(found.Stored, want) {
		t.Errorf("found %+v, want %+v", found.Stored, want)
	}

	file, err := os.Open(root + "/backup")
	must(t, err)
	defer file.Close()
	backup, err := snapshot.NewReader(file)
	must(t, err)
	defer backup.Close()
	state, err := Load(backup, fsm.Options{})
	must(t, err)
	wantLines(t, "the backup", describe(state), sampleBackup)
}

// As describe prints them.
const (
	sampleState = `
/ ""/0 [{31 world anyone}] c0x0 m0x0 p0x200000011 t0,0 v0,0 n6 k0 o0x0 ttl0
/logged "multi"/5 [{31 world anyone}] c0x200000001 m0x200000007 p0x200000004 t1005000,1005000 v1,0 n3 k0 o0x0 ttl0
/logged/container ""/0 [{31 world anyone}] c0x200000003 m0x200000003 p0x200000003 t1005000,1005000 v0,0 n0 k2 o0x0 ttl0
/logged/ephemeral-0000000000 ""/0 [{31 world anyone}] c0x200000002 m0x200000002 p0x200000002 t1005000,1005000 v0,0 n0 k1 o0x100000100000001 ttl0
/logged/ttl "timed"/5 [{1 ip 10.0.0.0/8}] c0x200000004 m0x200000004 p0x200000004 t1005000,1005000 v0,1 n0 k3 o0x0 ttl3600000
/stored "repaired"/8 [{31 world anyone}] c0x100000002 m0x100000007 p0x200000007 t1002000,1003000 v1,0 n3 k0 o0x0 ttl0
/stored/ephemeral-0000000000 ""/0 [{31 world anyone}] c0x100000003 m0x100000003 p0x100000003 t1002000,1002000 v0,0 n0 k1 o0x100000100000001 ttl0
/stored/ttl "timed"/5 [{1 ip 10.0.0.0/8}] c0x100000005 m0x100000005 p0x100000005 t1002000,1002000 v0,1 n0 k3 o0x0 ttl3600000
/zookeeper ""/0 [{31 world anyone}] c0x0 m0x0 p0x0 t0,0 v0,0 n0 k0 o0x0 ttl0
/zookeeper/config "server.4=zk4:2888"/17 [{1 world anyone}] c0x0 m0x20000000a p0x0 t0,1006000 v-1,-1 n0 k0 o0x0 ttl0
/zookeeper/quota ""/0 [{31 world anyone}] c0x0 m0x0 p0x0 t0,0 v0,0 n0 k0 o0x0 ttl0
session 0x100000100000001 20000ms "0123456789abcdef" at 0x200000009 closing=false
`
	sampleBackup = `
/ ""/0 [{31 world anyone}] c0x0 m0x0 p0x100000002 t0,0 v0,0 n1 k0 o0x0 ttl0
/stored "repaired"/8 [{31 world anyone}] c0x100000002 m0x100000007 p0x100000005 t1002000,1003000 v1,0 n3 k0 o0x0 ttl0
/stored/container ""/0 [{31 world anyone}] c0x100000004 m0x100000004 p0x100000004 t1002000,1002000 v0,0 n0 k2 o0x0 ttl0
/stored/ephemeral-0000000000 ""/0 [{31 world anyone}] c0x100000003 m0x100000003 p0x100000003 t1002000,1002000 v0,0 n0 k1 o0x100000100000001 ttl0
/stored/ttl "timed"/5 [{1 ip 10.0.0.0/8}] c0x100000005 m0x100000005 p0x100000005 t1002000,1002000 v0,1 n0 k3 o0x0 ttl3600000
/zookeeper ""/0 [{31 world anyone}] c0x0 m0x0 p0x0 t0,0 v0,0 n0 k0 o0x0 ttl0
/zookeeper/config ""/0 [{1 world anyone}] c0x0 m0x0 p0x0 t0,0 v0,-1 n0 k0 o0x0 ttl0
/zookeeper/quota ""/0 [{31 world anyone}] c0x0 m0x0 p0x0 t0,0 v0,0 n0 k0 o0x0 ttl0
session 0x100000100000001 10000ms "0123456789abcdef" at 0x100000001 closing=false
`
)
