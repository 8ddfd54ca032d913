package storage

import (
	"bytes"
	"errors"
	"fmt"

	"zabd/fsm"
	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

// findings is what examine read from sound files.
type findings struct {
	Recovered
	// survey is nil if an install has replaced the store, and not yet the log.
	survey *wal.Survey

	log        wal.ID
	storePath  string
	membership []byte
	// spareBuffers are those of applied batches, so that a replay makes little garbage.
	spareBuffers [][]byte
}

const spareBuffersMax, spareBufferBytesMax = 16, 2 << 20

// examine checks every file and builds the state, without changing anything: even
// opening the store to write would delete the tables that a rollback has orphaned.
// justStored, unless nil, is what the store was made from, and is not loaded again.
func (d *directories) examine(justStored *Imported) (*findings, error) {
	promise, err := d.readPromise()
	if err != nil {
		return nil, err
	}
	f, err := d.loadStore(justStored)
	if err != nil {
		return nil, err
	}
	f.Stored.Promise = promise
	if err := d.checkLogIsCurrent(f.log); err != nil {
		return nil, err
	}
	installing, _, err := d.wal.ReadRecord(installingName)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(installing, encodeLogID(f.log)) {
		if err := f.replayLog(d.wal); err != nil {
			return nil, err
		}
	}
	if f.Stored.Membership, err = zab.DecodeMembership(f.membership); err != nil {
		return nil, disk.Damagef(d.data.Path, "%w", err)
	}
	return f, nil
}

func (d *directories) readPromise() (zab.Promise, error) {
	path := d.wal.Join(promiseName)
	encoded, found, err := d.wal.ReadRecord(promiseName)
	if err != nil {
		return zab.Promise{}, err
	}
	if !found {
		return zab.Promise{}, disk.Damagef(path, "the file is missing")
	}
	promise, err := zab.DecodePromise(encoded)
	if err != nil {
		return zab.Promise{}, fmt.Errorf("%s: %w", path, err)
	}
	return promise, nil
}

func (d *directories) loadStore(justStored *Imported) (*findings, error) {
	fault := disk.NewFault()
	store, err := snapshot.Open(d.store, snapshot.Options{ReadOnly: true, Logger: d.Logger, Fault: fault})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	view, err := store.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	var state *fsm.State
	if justStored != nil {
		state = justStored.State
	} else if state, err = Load(view, d.FSM); err != nil {
		if fault.Err() == nil {
			err = disk.Damagef(d.store.Path, "%w", err) // it reads well, but makes no sense
		}
		return nil, err
	}
	m := view.Marks()
	return &findings{
		Recovered: Recovered{State: state, Marks: m, Stored: zab.Stored{Base: m.End, Committed: m.End}},
		log:       wal.ID(store.Log()), storePath: d.store.Path, membership: m.Membership,
	}, nil
}

// replayLog applies what the log shows to be committed, and keeps the rest as the tail.
func (f *findings) replayLog(dir disk.Dir) (err error) {
	if f.survey, err = wal.Scan(dir, f.visit); err != nil {
		return err
	}
	f.Stored.Base = f.survey.Base
	switch {
	case f.survey.ID != f.log:
		return f.foreignLog(dir.Path)
	case f.survey.Base > f.Marks.End:
		return f.gap(dir.Path, f.survey.Base)
	case f.survey.Last < f.Marks.End:
		return disk.Damagef(dir.Path, "%w: the log ends at %v, before the snapshot in %s does at %v: its end is lost, or it is an old copy",
			errMismatch, f.survey.Last, f.storePath, f.Marks.End)
	}
	return nil
}

func (f *findings) visit(e wal.Entry) error {
	if e.Log != f.log {
		return f.foreignLog(e.File)
	}
	b, stored := e.Batch, &f.Stored
	if n := len(stored.EpochEnds); n > 0 && stored.EpochEnds[n-1].Epoch() == b.Last().Epoch() {
		stored.EpochEnds = stored.EpochEnds[:n-1]
	}
	stored.EpochEnds = append(stored.EpochEnds, b.Last())
	if !f.LogHasTransactions {
		payload, err := b.Payload(new([]byte))
		f.LogHasTransactions = len(payload) > 0 || err != nil
	}
	if b.Last() <= f.Marks.End {
		return nil
	}
	if f.BytesSinceSnapshot == 0 && b.Prev() != f.Marks.End {
		return f.gap(e.File, b.Prev())
	}
	f.BytesSinceSnapshot += int64(len(b))
	var buffer []byte
	if last := len(f.spareBuffers) - 1; last >= 0 {
		buffer, f.spareBuffers = f.spareBuffers[last], f.spareBuffers[:last]
	}
	stored.Tail = append(stored.Tail, append(buffer, b...))
	for len(stored.Tail) > 0 && stored.Tail[0].Last() <= e.Committed {
		if err := f.apply(stored.Tail[0]); err != nil {
			return e.Damage(err)
		}
		if len(f.spareBuffers) < spareBuffersMax && cap(stored.Tail[0]) <= spareBufferBytesMax {
			f.spareBuffers = append(f.spareBuffers, stored.Tail[0][:0])
		}
		stored.Tail[0], stored.Tail = nil, stored.Tail[1:]
	}
	return nil
}

func (f *findings) apply(b batch.Batch) error {
	if err := f.State.Replay(b); err != nil {
		return fmt.Errorf("batch %v cannot be applied: %w", b.First(), err)
	}
	if membership := b.Membership(); len(membership) > 0 {
		f.membership = bytes.Clone(membership)
	}
	f.Stored.Committed = b.Last()
	return nil
}

func (f *findings) gap(path string, logFrom batch.Zxid) error {
	return disk.Damagef(path, "%w: the log goes on from %v, but the snapshot in %s ends at %v: an earlier segment is missing, or the store has been rolled back",
		errMismatch, logFrom, f.storePath, f.Marks.End)
}

func (f *findings) foreignLog(path string) error {
	return disk.Damagef(path, "%w: this log does not belong with the snapshot store in %s: one of them is another member's, or an old copy", errMismatch, f.storePath)
}

// Inspect reads a stopped member's files, whichever member's they are, and
// repairs nothing. Of the options it uses the directories and FSM. To get the
// state at the very end of the log, replay Stored.Tail as well.
func Inspect(o Options) (_ Recovered, err error) {
	d := newDirectories(o)
	if unused, err := d.unused(); unused || err != nil {
		return Recovered{}, errors.Join(err, fmt.Errorf("%s holds no zabd data", d.data.Path))
	}
	if err := d.checkBothPresent(); err != nil {
		return Recovered{}, err
	}
	if err := d.lock(); err != nil {
		return Recovered{}, err
	}
	defer func() { err = errors.Join(err, d.unlock()) }()
	if renewing, err := d.data.Has(renewingName); renewing || err != nil {
		return Recovered{}, errors.Join(err, fmt.Errorf("%s holds no usable data: the server stopped while it was making new files", d.data.Path))
	}
	found, err := d.examine(nil)
	if err != nil {
		return Recovered{}, err
	}
	if found.Stored.Promise.Standing == zab.Damaged {
		return Recovered{}, d.unrepaired()
	}
	return found.Recovered, nil
}
