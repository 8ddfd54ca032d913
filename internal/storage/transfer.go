package storage

import (
	"errors"
	"fmt"
	"io"

	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

const spoolName = "zabd-spool"

// WriteSnapshot streams one consistent view of the store. If it is w that
// fails, the error is an ErrTransfer.
func (s *Storage) WriteSnapshot(w io.Writer, codec snapshot.Codec) (snapshot.Marks, error) {
	view, err := s.store.View()
	if err != nil {
		return snapshot.Marks{}, err
	}
	if err := errors.Join(snapshot.WriteStream(w, codec, view), view.Close()); err != nil {
		return snapshot.Marks{}, s.blame(err)
	}
	return view.Marks(), nil
}

// blame puts an error down to the transfer, unless the disk has failed.
func (s *Storage) blame(err error) error {
	if fault := s.fault.Err(); fault != nil {
		return fault
	}
	return fmt.Errorf("%w: %w", ErrTransfer, err)
}

// Spool copies a snapshot stream into a temporary file, if accept agrees, and
// checks its checksums. With it the caller can free the old state before Install
// builds the new one, and still lose nothing to a broken connection.
func (s *Storage) Spool(r io.Reader, accept func(snapshot.Marks) error) (io.ReadCloser, error) {
	file, err := s.dirs.data.CreateUnlinked(spoolName)
	if err != nil {
		return nil, s.fault.Keep(err)
	}
	stream, _, err := openStream(io.TeeReader(r, faultWriter{file, s.fault}), accept)
	if err == nil {
		err = errors.Join(stream.Visit(batchVisitor(func(batch.Batch) error { return nil })), stream.Close())
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(s.blame(err), file.Close())
	}
	return file, nil
}

// faultWriter keeps a failed write from passing for a failed transfer.
type faultWriter struct {
	out   io.Writer
	fault *disk.Fault
}

func (w faultWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	return n, w.fault.Keep(err)
}

func openStream(r io.Reader, accept func(snapshot.Marks) error) (*snapshot.Reader, zab.Membership, error) {
	stream, err := snapshot.NewReader(r)
	if err != nil {
		return nil, zab.Membership{}, err
	}
	membership, err := zab.DecodeMembership(stream.Marks().Membership)
	if err == nil {
		err = accept(stream.Marks())
	}
	if err != nil {
		return nil, zab.Membership{}, errors.Join(err, stream.Close())
	}
	return stream, membership, nil
}

// Install replaces the store with the snapshot in a stream, if accept agrees, and
// the log with an empty one that follows it. Nothing changes until all of the
// stream has been written and has loaded to the state that its marks describe. A
// crash leaves the old files or the new.
func (s *Storage) Install(r io.Reader, accept func(snapshot.Marks) error) (Recovered, error) {
	s.storing.Lock()
	defer s.storing.Unlock()
	id := newLogID()
	staged, recovered, err := s.stage(r, accept, id)
	if err != nil {
		return Recovered{}, s.blame(err)
	}
	if err := s.switchTo(staged, id); err != nil {
		return Recovered{}, s.fault.Keep(fmt.Errorf("cannot install the snapshot: %w", err))
	}
	return recovered, nil
}

func (s *Storage) stage(r io.Reader, accept func(snapshot.Marks) error, id wal.ID) (*snapshot.Staged, Recovered, error) {
	stream, membership, err := openStream(r, accept)
	if err != nil {
		return nil, Recovered{}, err
	}
	defer stream.Close()
	m := stream.Marks()
	source := &loadingSource{Source: stream, options: s.dirs.FSM}
	staged, err := s.store.Stage(source, uint64(id))
	stored := zab.Stored{Promise: s.promise, Base: m.End, Committed: m.End, Membership: membership}
	return staged, Recovered{State: source.state, Stored: stored, Marks: m}, err
}

// switchTo takes effect with the ingest. The record before it lets recovery tell
// a log that has yet to be replaced from one that never belonged with the store.
func (s *Storage) switchTo(staged *snapshot.Staged, id wal.ID) error {
	if err := s.dirs.wal.WriteRecord(installingName, encodeLogID(id)); err != nil {
		return err
	}
	if err := s.store.Install(staged); err != nil {
		return err
	}
	if err := s.log.Restart(id, s.store.Marks().End); err != nil {
		return err
	}
	return s.dirs.wal.Remove(installingName)
}
