package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/disk"
	"zabd/zab"
)

const (
	// asideKept is how many quarantined sets remain after pruneQuarantine.
	asideKept = 2
	// asideLayout names a set by when it was made, so that names sort by age.
	asideLayout = "20060102T150405.000000000Z"
)

// renewal is the record that a member is getting a new store and a new log. They
// are in two directories, perhaps on two disks, and without it a crash between
// them would look like damage or, worse, like a member that never had data.
type renewal struct {
	// aside names where the old files go. It is empty once they are there.
	aside string
	// promise is what the member starts over with.
	promise zab.Promise
}

func (d *directories) saveRenewal(r renewal) error {
	return d.data.WriteRecord(renewingName, append([]byte(r.aside+"\n"), r.promise.Encode()...))
}

func (d *directories) readRenewal() (*renewal, error) {
	encoded, found, err := d.data.ReadRecord(renewingName)
	if !found {
		return nil, err
	}
	aside, encoded, _ := bytes.Cut(encoded, []byte("\n"))
	promise, err := zab.DecodePromise(encoded)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.data.Join(renewingName), err)
	}
	return &renewal{aside: string(aside), promise: promise}, nil
}

// recoverOrRenew gives findings that the member can start from.
func (d *directories) recoverOrRenew() (*findings, error) {
	previous, err := d.readPromise()
	if err == nil && previous.Member != d.Member {
		return nil, fmt.Errorf("%s belongs to member %d, but this is member %d: correct myid or dataLogDir, or give this member directories of its own",
			d.wal.Path, previous.Member, d.Member)
	}
	found, err := d.recover(previous)
	if disk.IsDamage(err) {
		found, err = d.handleCorruption(err)
	}
	if err == nil && d.Reimport != nil {
		found, err = d.reimport(found)
	}
	// Only a member that has been resynchronized since its last quarantine is Sound.
	// Until then a quarantined set may be the only copy of the data.
	if err == nil && previous.Standing == zab.Sound {
		err = errors.Join(pruneQuarantine(d.data), pruneQuarantine(d.logs))
	}
	return found, err
}

// handleCorruption quarantines the files, if cause is not a configuration error
// and the member has peers to resynchronize from.
func (d *directories) handleCorruption(cause error) (*findings, error) {
	if errors.Is(cause, errMismatch) {
		data, log, err := d.readGenerations()
		if err != nil {
			return nil, err
		}
		// Equal generations prove that the two directories were last used together.
		if data.count == 0 || data != log {
			return nil, d.explainMismatch(cause)
		}
	}
	if d.Standalone {
		return nil, d.refusal(cause)
	}
	r := d.distrust()
	d.Logger.Error("data corruption detected: quarantining the log and the snapshot store; this member will not vote until it has resynchronized from a leader",
		"error", cause.Error(), "store_quarantine_path", d.data.Sub(asideName).Join(r.aside), "log_quarantine_path", d.logs.Sub(asideName).Join(r.aside))
	if err := d.renew(r, nil); err != nil {
		return nil, err
	}
	return d.examine(nil)
}

func (d *directories) reimport(found *findings) (*findings, error) {
	load, err := d.Reimport(found.Recovered)
	if load == nil || err != nil {
		return found, err
	}
	runtime.GC() // The import reuses the memory of found.
	imported, err := load()
	if err != nil {
		return nil, err
	}
	if err := d.renew(renewal{aside: newQuarantineName(), promise: zab.Promise{Member: d.Member}}, imported); err != nil {
		return nil, err
	}
	return d.examine(imported)
}

// recover finishes an interrupted renewal and reads the files. previous is the
// promise in the log's directory, or zero if that is unreadable.
func (d *directories) recover(previous zab.Promise) (*findings, error) {
	if err := d.checkBothPresent(); err != nil {
		return nil, err
	}
	r, err := d.readRenewal()
	if err != nil {
		return nil, err
	}
	var imported *Imported
	unused, err := d.unused()
	switch {
	case err != nil:
	case r != nil && r.aside == "" && previous.Standing == zab.Sound:
		// A renewal never writes this standing, and finishing it would delete the log.
		err = d.explainMismatch(fmt.Errorf("%s records an unfinished initialization, but the log in %s has been in use", d.data.Join(renewingName), d.wal.Path))
	case r != nil && r.promise.Standing == zab.Damaged:
		if d.Standalone {
			return nil, d.refusal(d.unrepaired())
		}
		err = d.renew(*r, nil)
	case r != nil:
		imported, err = d.begin(*r)
	case unused:
		imported, err = d.begin(renewal{})
	}
	if err != nil {
		return nil, err
	}
	found, err := d.examine(imported)
	if err == nil && d.Standalone && found.Stored.Promise.Standing == zab.Damaged {
		return nil, d.refusal(d.unrepaired())
	}
	return found, err
}

func (d *directories) unrepaired() error {
	return fmt.Errorf("the data in %s was set aside, in %s, and nothing has replaced it yet", d.data.Path, d.data.Join(asideName))
}

func (d *directories) refusal(cause error) error {
	return fmt.Errorf("%w. A standalone server has no peer to repair it from, and will not serve a tree that may lack writes. "+
		"Put the right files back; or move %s and %s away, and restore a backup with `zabd restore`", cause, d.store.Path, d.wal.Path)
}

// begin makes a member's first files, and returns what it has imported, if anything.
func (d *directories) begin(r renewal) (imported *Imported, err error) {
	if d.Import != nil {
		if imported, err = d.Import(); err != nil {
			return nil, err
		}
	}
	if imported == nil && d.Standalone {
		if err := d.checkNeverHadData(); err != nil {
			return nil, err
		}
	}
	r.promise.Member = d.Member
	return imported, d.renew(r, imported)
}

func newQuarantineName() string { return time.Now().UTC().Format(asideLayout) }

// distrust gives the renewal of a member that loses its data. It keeps the epoch
// that the member accepted, if that can still be read.
func (d *directories) distrust() renewal {
	old, _ := d.readPromise()
	return renewal{
		aside:   newQuarantineName(),
		promise: zab.Promise{Member: d.Member, AcceptedEpoch: old.AcceptedEpoch, Standing: zab.Damaged},
	}
}

// Replace sets a stopped member's files aside, and makes imported its state. If
// it is interrupted, the member is left as it was or as zab.Damaged.
func Replace(o Options, imported *Imported) error {
	d := newDirectories(o)
	if err := d.lock(); err != nil {
		return err
	}
	return errors.Join(d.renew(d.distrust(), imported), d.unlock())
}

// renew may be repeated after a crash at any of its steps.
func (d *directories) renew(r renewal, imported *Imported) error {
	if r.aside != "" {
		if err := d.saveRenewal(r); err != nil {
			return err
		}
		if err := errors.Join(setAside(d.data, snapshot.DirName, r.aside), setAside(d.logs, wal.DirName, r.aside)); err != nil {
			return err
		}
		r.aside = ""
	}
	if err := d.saveRenewal(r); err != nil {
		return err
	}
	if err := d.create(r.promise, imported); err != nil {
		return err
	}
	return d.data.Remove(renewingName)
}

// create makes a store and a log, over whatever an interrupted try has left.
func (d *directories) create(promise zab.Promise, imported *Imported) error {
	delta, marks := snapshot.NewDelta(d.data.Path, func() {}), snapshot.Marks{}
	if imported != nil {
		delta, marks = Capture(imported.State, d.data.Path)
		promise.Standing, promise.AcceptedEpoch, promise.ImportedEpoch = zab.Imported, imported.AcceptedEpoch, imported.ImportedEpoch
	}
	defer delta.Close()
	if err := d.data.Remove(snapshot.DirName); err != nil {
		return err
	}
	id := newLogID()
	if err := snapshot.Create(d.store, uint64(id), delta, marks, snapshot.Options{Logger: d.Logger}); err != nil {
		return err
	}
	if _, err := wal.Create(d.wal, id, marks.End); err != nil {
		return err
	}
	return d.wal.WriteRecord(promiseName, promise.Encode())
}

// setAside moves a subdirectory into the quarantine, if it is still there.
func setAside(parent disk.Dir, name, label string) error {
	if exists, err := parent.Has(name); !exists {
		return err
	}
	aside := parent.Sub(asideName)
	if err := aside.Sub(label).Make(); err != nil {
		return err
	}
	if err := parent.Rename(name, filepath.Join(asideName, label, name)); err != nil {
		return err
	}
	return errors.Join(aside.Sub(label).Sync(), parent.Sync())
}

// pruneQuarantine deletes all but the newest asideKept sets below parent.
func pruneQuarantine(parent disk.Dir) error {
	aside := parent.Sub(asideName)
	sets, err := os.ReadDir(aside.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var older []string
	for _, set := range sets {
		if _, err := time.Parse(asideLayout, set.Name()); err == nil {
			older = append(older, set.Name())
		}
	}
	for ; len(older) > asideKept; older = older[1:] {
		if err := aside.Remove(older[0]); err != nil {
			return err
		}
	}
	return nil
}
