package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"zabd/fsm"
	"zabd/internal/metrics"
	"zabd/internal/storage"
	"zabd/netio/link"
	"zabd/snapshot"
	"zabd/zab"
)

// transferSilences is how many silence timeouts a snapshot's stream may stand
// still. The sender's store keeps its files for as long as the stream lives.
const transferSilences = 10

// keptStateBytesMax is the largest state, by fsm.State.GetRecordBytes, that stays in
// memory while SNAP builds the next. A larger one costs a pass through a file.
const keptStateBytesMax = 8 << 20

// errStateReleased stops a member that must load its state from disk again.
var errStateReleased = errors.New("the snapshot was rejected after the old state had been released")

// transfer is the connection of one SNAP.
type transfer struct {
	conn    net.Conn
	timeout time.Duration
	bytes   int
}

func (m *Member) beginTransfer(conn net.Conn) (t *transfer, end func()) {
	ctx, end := context.WithCancel(m.ctx)
	context.AfterFunc(ctx, func() { conn.Close() })
	return &transfer{conn: conn, timeout: transferSilences * m.config.SilenceTimeout}, end
}

func (t *transfer) Read(p []byte) (int, error)  { return t.move(t.conn.Read, p) }
func (t *transfer) Write(p []byte) (int, error) { return t.move(t.conn.Write, p) }

func (t *transfer) move(readOrWrite func([]byte) (int, error), p []byte) (int, error) {
	_ = t.conn.SetDeadline(time.Now().Add(t.timeout)) // If this fails, so does readOrWrite.
	n, err := readOrWrite(p)
	t.bytes += n
	return n, err
}

// sendSnapshot streams the store to a member that was told to fetch it.
func (m *Member) sendSnapshot(peer uint64, conn net.Conn) {
	t, end := m.beginTransfer(conn)
	defer end()
	marks, err := m.storage.WriteSnapshot(t, snapshot.S2)
	switch {
	case err == nil:
		link.Drain(conn)
		m.logger.Info("sent a snapshot", "to", peer, "zxid", marks.End, "bytes", t.bytes)
	case errors.Is(err, storage.ErrTransfer):
		m.logger.Warn("a member stopped taking its snapshot", "to", peer, "error", err)
	default:
		m.fail(fmt.Errorf("stopping, since the snapshot cannot be read back: %w", err))
	}
}

// install replaces the member's history with the leader's snapshot. It runs on
// the log writer, and returns only errors of the disk.
func (d *disk) install(op zab.DiskOp) error {
	m := d.m
	d.committing.Wait()
	m.logger.Info("fetching a snapshot", "from", op.Source)
	recovered, bytes, err := m.fetchSnapshot(op)
	if errors.Is(err, errStateReleased) {
		m.end(err)
		return nil
	}
	if errors.Is(err, storage.ErrTransfer) {
		m.logger.Warn("fetching a snapshot failed", "from", op.Source, "error", err)
		// The cause may last, and the next try follows at once.
		time.AfterFunc(m.config.SilenceTimeout, func() { m.post(func() { m.replica.InstallFailed() }) })
		return nil
	}
	if err != nil {
		return err
	}
	m.metrics.SyncBytes[metrics.SyncSnap].Add(float64(bytes))
	m.logger.Info("installed a snapshot", "from", op.Source, "zxid", recovered.Marks.End, "bytes", bytes)
	m.post(func() {
		d.discardDelta()
		d.snapshotEnd, d.snapshotAt = recovered.Marks.End, time.Now()
		m.watch.refusals, m.watch.overQuota = recovered.State.Refusals(), 0
		m.clients.layer.Install(forReplica(recovered))
	})
	return nil
}

func (m *Member) fetchSnapshot(op zab.DiskOp) (storage.Recovered, int, error) {
	l := m.peers.getLinks()[op.Source]
	conn, err := m.peers.mesh.OpenStream(m.ctx, uint64(op.Source), l != nil && l.codec.IsMultiplexed())
	if err != nil {
		return storage.Recovered{}, 0, fmt.Errorf("%w: %w", storage.ErrTransfer, err)
	}
	t, end := m.beginTransfer(conn)
	defer end()
	recovered, err := m.installStream(t, func(marks snapshot.Marks) error {
		if marks.End < op.Zxid {
			return fmt.Errorf("it ends at %v, short of %v", marks.End, op.Zxid)
		}
		return nil
	})
	return recovered, t.bytes, err
}

// installStream never holds two large states.
func (m *Member) installStream(stream io.Reader, accept func(snapshot.Marks) error) (storage.Recovered, error) {
	stateBytes, err := ask(m.ctx, m, func() int64 { return m.replica.State().GetRecordBytes() })
	if err != nil {
		return storage.Recovered{}, err
	}
	if stateBytes <= keptStateBytesMax {
		return m.storage.Install(stream, accept)
	}
	spool, err := m.storage.Spool(stream, accept)
	if err != nil {
		return storage.Recovered{}, err
	}
	defer spool.Close()
	if err := m.await(m.ctx, func() bool {
		m.disk.discardDelta()
		m.clients.layer.ReleaseState()
		m.watch.refusals, m.watch.overQuota = fsm.Refusals{}, 0
		return true
	}); err != nil {
		return storage.Recovered{}, err
	}
	releaseMemoryToOS(stateBytes)
	recovered, err := m.storage.Install(spool, accept)
	if errors.Is(err, storage.ErrTransfer) {
		err = fmt.Errorf("%w: %w", errStateReleased, err)
	}
	return recovered, err
}
