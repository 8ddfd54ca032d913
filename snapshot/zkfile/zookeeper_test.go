package zkfile

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/internal/testenv/sample"
	"zabd/netio/wire"
)

// visible is the tree as a client would see it.
func visible(tree *Tree) sample.Tree {
	children := map[string]int32{}
	for n := range ConvertNodes(tree.Importer.Walk()) {
		if n.Path != "/" {
			children[path.Dir(n.Path)]++
		}
	}
	seen := sample.Tree{}
	for n := range ConvertNodes(tree.Importer.Walk()) {
		stat := wire.Stat{
			Czxid: n.Czxid, Mzxid: n.Mzxid, Pzxid: n.Pzxid, Ctime: n.Ctime, Mtime: n.Mtime,
			Version: n.Version, Cversion: 2*n.Creates - children[n.Path], Aversion: n.Aversion,
			DataLength: int32(len(n.Data)), NumChildren: children[n.Path],
		}
		stat.EphemeralOwner, _, _ = n.Owner.Explain(nil)
		seen[n.Path] = sample.Node{Data: n.Data, ACL: n.ACL, Stat: stat}
	}
	delete(seen, sample.ConfigPath)
	return seen
}

func TestFilesOfRealZooKeeper(t *testing.T) {
	for suffix, flags := range map[string][]string{
		"":        nil,
		".gz":     {"-Dzookeeper.snapshot.compression.method=gz", "-Dzookeeper.closeSessionTxn.enabled=false"},
		".snappy": {"-Dzookeeper.snapshot.compression.method=snappy", "-Dzookeeper.digest.enabled=false"},
	} {
		t.Run("snapshot"+suffix, func(t *testing.T) {
			server := testenv.ZooKeeper(t, append(flags, sample.TTLFlag)...)
			c := testenv.StartCluster(t, cluster.Options{Server: server, Standalone: true, Config: []string{"snapCount=200"}})
			member := c.Members[0]
			conn := sample.Dial(t, member.Addr)
			sample.Fill(t, conn, member.Addr)
			sample.Churn(t, conn, 1, 1000)
			want, session := sample.Read(t, conn), conn.Session()
			c.Kill()

			folder := filepath.Join(member.DataDir, Folder)
			tree := mustLoad(t, folder)
			sample.Compare(t, visible(tree), want)
			sessions := tree.Sessions()
			if password := sessions[0].Password(); len(sessions) != 1 || sessions[0].ID != session.ID || !bytes.Equal(password[:], session.Password) {
				t.Errorf("the sessions are %v, want only %#x, with the password that its client has", sessions, session.ID)
			}
			if ttl, _ := tree.Importer.GetNode("/kinds/ttl"); Owner(ttl.Owner).TTLMs() != sample.TTLMs {
				t.Errorf("the TTL node has the owner %#x", ttl.Owner)
			}

			snapshots, err := Snapshots(folder)
			if err != nil || len(snapshots) < 2 || !strings.HasSuffix(snapshots[0].Path, "snapshot.0"+suffix) {
				t.Fatalf("the snapshots are %v, %v", snapshots, err)
			}
			for i, file := range slices.Backward(snapshots) {
				// The kill may have cut the newest short.
				if err := ReadSnapshot(file.Path, ignore); err != nil && i < len(snapshots)-1 {
					t.Error(err)
				}
				sample.Compare(t, visible(mustLoad(t, folder)), want)
				must(t, os.Remove(file.Path))
			}

			// The fuzziest snapshot there can be already holds the whole log.
			writeSnapshot(t, folder, 0, sessions, ConvertNodes(tree.Importer.Walk()))
			sample.Compare(t, visible(mustLoad(t, folder)), want)

			if suffix == "" {
				must(t, os.RemoveAll(folder))
				writeSnapshot(t, folder, tree.Zxid, sessions, ConvertNodes(tree.Importer.Walk()))
				testenv.Start(t, member)
				sample.Compare(t, sample.Read(t, sample.Resume(t, member.Addr, session)), want)
			}
		})
	}
}

func TestLoad_EachCombinationOfTrailers(t *testing.T) {
	// Each trailer ends in a checksum and the end mark.
	const digestBytes, lastZxidBytes = 20 + 13, 8 + 13
	for _, test := range []struct {
		digest, lastZxid bool
		trailerBytes     int
	}{{false, false, 0}, {true, false, digestBytes}, {false, true, lastZxidBytes}, {true, true, digestBytes + lastZxidBytes}} {
		t.Run(fmt.Sprintf("digest=%t,lastZxid=%t", test.digest, test.lastZxid), func(t *testing.T) {
			server := testenv.ZooKeeper(t, sample.TTLFlag,
				fmt.Sprint("-Dzookeeper.digest.enabled=", test.digest), fmt.Sprint("-Dzookeeper.serializeLastProcessedZxid.enabled=", test.lastZxid))
			member := testenv.StartCluster(t, cluster.Options{Server: server, Standalone: true}).Members[0]
			conn := sample.Dial(t, member.Addr)
			sample.Fill(t, conn, member.Addr)
			expected := sample.Read(t, conn)
			member.Kill()
			testenv.Start(t, member) // A start writes a snapshot.
			member.Kill()

			directory := filepath.Join(member.DataDir, Folder)
			snapshots, err := Snapshots(directory)
			must(t, err)
			if len(snapshots) != 2 {
				t.Fatalf("the snapshots are %v, expected one from each start", snapshots)
			}
			for _, file := range snapshots {
				must(t, ReadSnapshot(file.Path, ignore))
				content, err := os.ReadFile(file.Path)
				must(t, err)
				if body := content[:len(content)-test.trailerBytes]; !bytes.HasSuffix(body[:len(body)-13], wire.AppendText(nil, endMark)) {
					t.Errorf("%s does not have %d bytes of trailers", file.Path, test.trailerBytes)
				}
			}
			sample.Compare(t, visible(mustLoad(t, directory)), expected)
		})
	}
}
