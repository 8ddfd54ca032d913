package member

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/fsm"
	"zabd/internal/config"
	"zabd/internal/storage"
	"zabd/internal/testenv"
	"zabd/netio/wire"
	"zabd/snapshot"
	"zabd/wal/disk/disktest"
)

func TestInstallStream_KeepsTheDataOfALargeStateOnFailure(t *testing.T) {
	const valueBytes, valueCount = 1 << 19, keptStateBytesMax>>19 + 1
	must, options := disktest.Must, Options{Logger: slog.New(slog.DiscardHandler)}
	files := testenv.NewCluster(t, cluster.Options{Server: cluster.Zabd("not started"), Standalone: true}).Members[0]
	cfg, err := config.Load(files.ConfigFile)
	must(t, err)
	m, err := startMember(cfg, options)
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- supervise(ctx, m, options) }()
	defer func() {
		stop()
		must(t, <-stopped)
	}()
	callForEachValue := func(getRequest func(path string) client.Request) {
		var conn *client.Conn
		testenv.Eventually(t, func() (err error) {
			conn, err = client.Dial(t.Context(), files.Addr, client.Options{})
			return err
		})
		defer conn.Close()
		must(t, conn.CallAll(valueCount, func(i int) client.Request { return getRequest(fmt.Sprint("/", i)) }))
		must(t, conn.CloseSession())
	}
	read := func(path string) client.Request { return client.GetData(path, false) }
	callForEachValue(func(path string) client.Request {
		return client.Create(path, make([]byte, valueBytes), client.OpenACL, wire.ModePersistent)
	})

	delta, marks := storage.Capture(fsm.New(fsm.Options{}), t.TempDir())
	marks.Digest++
	var stream bytes.Buffer
	must(t, snapshot.WriteStream(&stream, snapshot.S2, delta.Source(marks)))
	acceptAny := func(snapshot.Marks) error { return nil }

	_, err = m.installStream(bytes.NewReader(stream.Bytes()[:stream.Len()-1]), acceptAny)
	if !errors.Is(err, storage.ErrTransfer) || errors.Is(err, errStateReleased) {
		t.Fatalf("a truncated stream returned %v, expected a failed transfer that keeps the state", err)
	}
	callForEachValue(read)

	if _, err = m.installStream(&stream, acceptAny); !errors.Is(err, errStateReleased) {
		t.Fatalf("a stream with the wrong digest returned %v, expected %v", err, errStateReleased)
	}
	m.end(err)
	<-m.done
	callForEachValue(read)
}
