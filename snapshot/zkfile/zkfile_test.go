package zkfile

import (
	"bytes"
	"errors"
	"fmt"
	"hash/adler32"
	"io"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"

	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

var (
	ignore = Visitor{Session: func(Session) error { return nil }, Node: func(Node) error { return nil }}
	quiet  = slog.New(slog.DiscardHandler)
	root   = Node{Path: "/", ACL: wire.OpenACL()}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustLoad(t *testing.T, folder string) *Tree {
	t.Helper()
	tree, err := Load(folder, folder, fsm.Options{}, quiet)
	must(t, err)
	return tree
}

func writeSnapshot(t *testing.T, folder string, zxid batch.Zxid, sessions []Session, nodes iter.Seq[Node]) {
	t.Helper()
	var out bytes.Buffer
	must(t, WriteSnapshot(&out, sessions, nodes))
	must(t, os.MkdirAll(folder, 0o700))
	must(t, os.WriteFile(filepath.Join(folder, SnapshotName(zxid)), out.Bytes(), 0o600))
}

func snapshotOf(t testing.TB, nodes ...Node) []byte {
	var out bytes.Buffer
	must(t, WriteSnapshot(&out, []Session{{ID: 7, TimeoutMs: 4000}}, slices.Values(nodes)))
	return out.Bytes()
}

func frame(payload []byte) []byte {
	return append(wire.AppendBuffer(wire.AppendInt64(nil, int64(adler32.Checksum(payload))), payload), recordEnd)
}

// createTxn creates /n<zxid>, in the form of release 3.3.
func createTxn(zxid batch.Zxid) []byte {
	out := wire.AppendInt32(wire.AppendInt64(nil, 7), 1)
	out = wire.AppendInt32(wire.AppendInt64(wire.AppendInt64(out, int64(zxid)), 1000), int32(wire.OpCreate))
	out = wire.AppendText(wire.AppendText(out, fmt.Sprintf("/n%x", uint64(zxid))), "data")
	return wire.AppendBool(wire.AppendACLs(out, wire.OpenACL()), false)
}

func logOf(zxids ...batch.Zxid) []byte {
	out := wire.AppendInt64(wire.AppendInt32([]byte(logMagic), formatVersion), 0)
	for _, zxid := range zxids {
		out = append(out, frame(createTxn(zxid))...)
	}
	return out
}

func padded(log []byte) []byte { return slices.Concat(log, make([]byte, 200)) }

func flipped(content []byte, offset int) []byte {
	content = bytes.Clone(content)
	content[offset] ^= 0x10
	return content
}

func TestLoad(t *testing.T) {
	type files map[string][]byte
	empty, log := snapshotOf(t, root), logOf(1, 2, 3)
	second := len(logOf(1))
	for name, test := range map[string]struct {
		files files
		zxid  batch.Zxid
		err   string
	}{
		"a torn last record":        {files: files{"snapshot.0": empty, "log.1": padded(log[:len(log)-9])}, zxid: 2},
		"a log without its header":  {files: files{"snapshot.0": empty, "log.1": log, "log.4": padded(nil)}, zxid: 3},
		"a new epoch":               {files: files{"snapshot.0": empty, "log.1": logOf(1, 2<<32|1)}, zxid: 2<<32 | 1},
		"a whole log alone":         {files: files{"log.1": log}, zxid: 3},
		"a bad snapshot in the log": {files: files{"snapshot.0": empty, "snapshot.2": empty[:30], "log.1": log}, zxid: 3},
		"damage that is not needed": {files: files{"snapshot.3": empty, "log.1": flipped(log, 40), "log.4": logOf(4)}, zxid: 4},
		"part of a log alone":       {files: files{"log.2": logOf(2)}, err: "has no snapshot"},
		"a missing log":             {files: files{"snapshot.0": empty, "log.1": log, "log.6": logOf(6)}, err: "log.6: offset 16: the transactions between 0x3 and 0x6"},
		"a missing start of epoch":  {files: files{"snapshot.0": empty, "log.1": logOf(1, 2<<32|2)}, err: "are missing"},
		"a flipped payload":         {files: files{"snapshot.0": empty, "log.1": flipped(log, second+30)}, err: fmt.Sprintf("log.1: offset %d: the record's checksum", second)},
		"a flipped length":          {files: files{"snapshot.0": empty, "log.1": flipped(log, second+9)}, err: fmt.Sprintf("log.1: offset %d: the record is unreadable", second)},
		"a bad snapshot past it":    {files: files{"snapshot.0": empty, "snapshot.9": empty[:30], "log.1": log}, err: "snapshot.9: offset"},
		"an orphan":                 {files: files{"snapshot.5": snapshotOf(t, root, Node{Path: "/a/b"})}, err: `"/a/b" comes without its parent`},
		"a bad snapshot that covers a gap before a new epoch": {
			files: files{"snapshot.0": empty, "snapshot.9": empty[:30], "log.1": logOf(1, 2<<32|1)}, err: "the log lacks [0x9]",
		},
		"a snapshot ahead of its log": {
			files: files{"snapshot.1": snapshotOf(t, Node{Path: "/", ACL: root.ACL, Mzxid: 5}), "log.1": log}, err: "changed by 0x5, but the log ends at 0x3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			for name, content := range test.files {
				must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
			}
			if test.err == "" {
				if tree := mustLoad(t, folder); tree.Zxid != test.zxid {
					t.Errorf("loaded up to %v, want %v", tree.Zxid, test.zxid)
				}
			} else if _, err := Load(folder, folder, fsm.Options{}, quiet); err == nil || !strings.Contains(err.Error(), test.err) {
				t.Errorf("got %v, want an error with %q", err, test.err)
			}
		})
	}
}

func sealed(content []byte) []byte {
	return wire.AppendText(wire.AppendInt64(content, int64(adler32.Checksum(content))), endMark)
}

// snapshotWithTrailers is as release 3.9 writes it.
func snapshotWithTrailers(t testing.TB) []byte {
	content := snapshotOf(t, root, Node{Path: "/a", Data: []byte("data"), ACL: root.ACL})
	content = sealed(wire.AppendInt64(wire.AppendInt32(wire.AppendInt64(content, 5), 2), 12345))
	return sealed(wire.AppendInt64(content, 5))
}

func TestReadSnapshot_DetectsEveryFlippedByte(t *testing.T) {
	plain := snapshotOf(t, root)
	for name, content := range map[string][]byte{
		"no trailer":    plain,
		"digest":        sealed(wire.AppendInt64(wire.AppendInt32(wire.AppendInt64(bytes.Clone(plain), 5), 2), 12345)),
		"text digest":   sealed(wire.AppendText(wire.AppendInt32(wire.AppendInt64(bytes.Clone(plain), 5), 1), "3039")),
		"last zxid":     sealed(wire.AppendInt64(bytes.Clone(plain), 5)),
		"both trailers": snapshotWithTrailers(t),
	} {
		t.Run(name, func(t *testing.T) { expectFlipsDetected(t, content) })
	}
}

func expectFlipsDetected(t *testing.T, content []byte) {
	must(t, readSnapshot("s", bytes.NewReader(content), ignore))
	for offset := range content {
		if _, ok := errors.AsType[*Damage](readSnapshot("s", bytes.NewReader(flipped(content, offset)), ignore)); !ok {
			t.Errorf("a flip at %d went unnoticed", offset)
		}
	}
}

func TestEveryDamagedByteBeforeTheLastRecordIsNoticed(t *testing.T) {
	content := padded(logOf(1, 2, 3))
	for offset := fileHeaderBytes; offset < len(logOf(1, 2)); offset++ {
		err := NewLogReader("log", bytes.NewReader(flipped(content, offset))).Each(func(*Txn) error { return nil })
		if _, ok := errors.AsType[*Damage](err); !ok {
			t.Errorf("a flip at %d went unnoticed", offset)
		}
	}
}

func TestLogReaderSeesLaterWrites(t *testing.T) {
	whole := logOf(1, 2)
	file := make([]byte, len(whole)+100)
	r := NewLogReader("log", bytes.NewReader(file))
	var seen []batch.Zxid
	for written := range whole {
		file[written] = whole[written]
		if written < fileHeaderBytes {
			continue
		}
		if txn, err := r.Next(); err == nil {
			seen = append(seen, txn.Zxid)
		} else if !errors.Is(err, io.EOF) {
			t.Fatalf("after %d bytes: %v", written, err)
		}
	}
	if !slices.Equal(seen, []batch.Zxid{1, 2}) {
		t.Errorf("saw %v", seen)
	}
}

func FuzzSnapshot(f *testing.F) {
	plain := snapshotWithTrailers(f)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(plain)
	must(f, errors.Join(err, w.Close()))
	f.Add(plain)
	f.Add(zipped.Bytes())
	f.Add(wire.AppendBuffer([]byte(snappyMagic+"\x00\x00\x00\x01\x00\x00\x00\x01"), snappy.Encode(nil, plain)))
	f.Fuzz(func(t *testing.T, content []byte) {
		tree := newTree(0, fsm.Options{})
		err := readSnapshot("s", bytes.NewReader(content), Visitor{Session: tree.addSession, Node: tree.addNode})
		if _, ok := errors.AsType[*Damage](err); err != nil && !ok {
			t.Fatalf("the error names no offset: %v", err)
		}
		checkRewrites(t, tree)
	})
}

// FuzzLog reads its input both as a file and, behind a right checksum, as a transaction.
func FuzzLog(f *testing.F) {
	f.Add(padded(logOf(1, 2)))
	f.Add(createTxn(2))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, file := range [][]byte{content, append(logOf(1), frame(content)...)} {
			tree := newTree(0, fsm.Options{})
			err := NewLogReader("log", bytes.NewReader(file)).Each(func(txn *Txn) error {
				_ = tree.apply(txn) // It refuses an invalid path, and must leave a valid tree.
				return nil
			})
			if _, ok := errors.AsType[*Damage](err); err != nil && !ok {
				t.Fatalf("the error names no offset: %v", err)
			}
			checkRewrites(t, tree)
		}
	})
}

// checkRewrites demands that whatever was read makes a snapshot that can be read again.
func checkRewrites(t *testing.T, tree *Tree) {
	nodes, again := slices.Collect(ConvertNodes(tree.Importer.Walk())), newTree(0, fsm.Options{})
	must(t, readSnapshot("s", bytes.NewReader(snapshotOf(t, nodes...)), Visitor{Session: again.addSession, Node: again.addNode}))
	if got := len(slices.Collect(ConvertNodes(again.Importer.Walk()))); got != len(nodes) {
		t.Fatalf("%d nodes came back as %d", len(nodes), got)
	}
}
