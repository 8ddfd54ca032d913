package e2e

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/internal/testenv"
	"zabd/internal/testenv/sample"
	"zabd/netio/wire"
)

func TestWalDumpBesideALiveServer(t *testing.T) {
	m := testenv.StartCluster(t, cluster.Options{Standalone: true}).Members[0]
	conn := sample.Dial(t, m.Addr)
	sample.Fill(t, conn, m.Addr)

	binary := testenv.Binary(t, "wal-dump")
	follow := exec.CommandContext(testenv.Context(t), binary, "--follow", "--json", "--op", "setData", "--path", "/kinds/b", m.DataDir)
	out, err := follow.StdoutPipe()
	noError(t, err)
	noError(t, follow.Start())
	lines := bufio.NewScanner(out)
	const writes, size = 24, 500_000 // They fill more than one segment.
	for range writes {
		reply := sample.Do(t, conn, client.SetData("/kinds/b", noise(size), wire.AnyVersion))
		var line struct {
			Zxid, Session string
			Size          int
		}
		lines.Scan()
		noError(t, json.Unmarshal(lines.Bytes(), &line))
		if line.Zxid != fmt.Sprintf("%#x", reply.Zxid) || line.Session != fmt.Sprintf("%#x", conn.Session().ID) || line.Size != size {
			t.Fatalf("the write at %#x is shown as %s", reply.Zxid, lines.Bytes())
		}
	}
	noError(t, follow.Process.Signal(os.Interrupt))
	noError(t, follow.Wait())

	if all := mustRunTool(t, "wal-dump", "--data", "hex", "--op", "createSession", m.DataDir); all == "" ||
		strings.Contains(all, hex.EncodeToString(conn.Session().Password)) {
		t.Errorf("the sessions are shown as:\n%s", all)
	}
	if listed := mustRunTool(t, "wal-dump", "--snapshot", m.DataDir); !strings.Contains(listed, "node /zookeeper ") {
		t.Errorf("the snapshot is shown as:\n%s", listed)
	}
	mustRunTool(t, "wal-dump", "--verify", m.DataDir)

	m.Kill()
	segment := segmentsOf(t, m)[0]
	flipMiddleByte(t, segment)
	wantToolFails(t, segment+" is damaged at offset ", "wal-dump", "--verify", m.DataDir)
}
