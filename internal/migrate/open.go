// Package migrate moves a member's data from ZooKeeper's files to zabd's, and back.
//
// The import leaves ZooKeeper's files as they are, and keeps an inventory of
// them. That record does two jobs. It shows if ZooKeeper has run there again,
// so that the import is stale. And it keeps a member that has lost zabd's
// files from importing the old data again, and voting with it.
package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"zabd/internal/storage"
	"zabd/snapshot"
	"zabd/wal"
	"zabd/wal/batch"
	"zabd/wal/disk"
	"zabd/zab"
)

// Names in the data directory.
const (
	// importedName is the inventory, which is written once the import is stored.
	importedName = "zookeeper-import"
	// withoutLogName is created by the operator, to import a snapshot that no log reaches.
	withoutLogName = importedName + ".without-log"
)

// Open is storage.Open, but for a member that may have been ZooKeeper: if the
// directories hold ZooKeeper's data, and no transaction of zabd's, it imports that.
func Open(o storage.Options) (*storage.Storage, storage.Recovered, error) {
	m := newMember(o)
	o.Import, o.Reimport = m.importIfDue, m.reimportIfStale
	s, recovered, err := storage.Open(o)
	if err != nil || m.newInventory == nil {
		return s, recovered, err
	}
	// After a crash before this point, reimportIfStale repeats the import.
	if err := m.newInventory.save(m.data, importedName); err != nil {
		return nil, storage.Recovered{}, errors.Join(err, s.Close())
	}
	return s, recovered, nil
}

// CheckOneHistory fails if the directories hold data of ZooKeeper's that has
// not been imported, which would make Open refuse any data of zabd's beside it.
func CheckOneHistory(o storage.Options) error {
	m := newMember(o)
	from, change, err := m.findChange()
	if change == "" {
		return err
	}
	return m.explainConflict(from, change)
}

type member struct {
	storage.Options
	data disk.Dir
	// newInventory describes the files that this start has imported, if any.
	newInventory inventory
}

func newMember(o storage.Options) *member {
	o.LogDir, o.Logger = cmp.Or(o.LogDir, o.DataDir), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &member{Options: o, data: disk.Dir{Path: o.DataDir}}
}

// importIfDue runs when the directories hold nothing of zabd's.
func (m *member) importIfDue() (*storage.Imported, error) {
	if importedBefore, err := m.data.Has(importedName); err != nil {
		return nil, err
	} else if importedBefore {
		return nil, m.startWithoutImport()
	}
	from, err := findSource(m.DataDir, m.LogDir)
	if err != nil || from.empty() {
		return nil, err
	}
	return m.readSource(from)
}

func (m *member) startWithoutImport() error {
	if m.Standalone {
		return fmt.Errorf("ZooKeeper's data in %s was imported before, and zabd's own files, with all writes since, are gone. "+
			"Check dataDir and dataLogDir, put the files back, or run `zabd restore`; or, to discard those writes, remove %s", m.DataDir, m.data.Join(importedName))
	}
	if err := CheckOneHistory(m.Options); err != nil {
		return err
	}
	m.Logger.Warn("the snapshot store and the log are missing, and ZooKeeper's files were imported before: this member starts empty and resynchronizes from the leader",
		"import_record", m.data.Join(importedName))
	return nil
}

// readSource loads ZooKeeper's files, and sets m.newInventory.
func (m *member) readSource(from source) (*storage.Imported, error) {
	files, err := from.takeInventory()
	if err != nil {
		return nil, err
	}
	imported, loadErr := from.load(m.FSM, m.Logger)
	// This detects a ZooKeeper that CheckZooKeeperStopped cannot see, as in another container.
	current, err := findSource(m.DataDir, m.LogDir)
	if err != nil {
		return nil, err
	}
	if changed, err := current.firstChange(files); err != nil {
		return nil, err
	} else if changed != "" {
		return nil, explainRunning(changed + " changed during the import")
	}
	if loadErr != nil {
		return nil, fmt.Errorf("cannot import ZooKeeper's data: %w. Its files are unchanged. Correct that; or, "+
			"if a majority of the members have imported theirs, move %v away, and this member will get the data from them", loadErr, from)
	}
	m.newInventory = files
	return imported, nil
}

// reimportIfStale returns a new import if ZooKeeper's files have changed and that
// loses nothing of found. If it would, the result is an error.
func (m *member) reimportIfStale(found storage.Recovered) (storage.ImportFunc, error) {
	if m.newInventory != nil {
		return nil, nil
	}
	from, change, err := m.findChange()
	if change == "" {
		return nil, err
	}
	importedBefore, err := m.data.Has(importedName)
	if err != nil {
		return nil, err
	}
	promise := found.Stored.Promise
	hasLostData := promise.Standing == zab.Damaged || promise.Standing == zab.Empty && importedBefore
	// A member that never imported may have a peer's snapshot of a restore.
	hasPeerData := !m.Standalone && promise.ImportedEpoch == 0 && promise.Standing == zab.Sound && found.Stored.Base > 0
	if hasLostData || hasPeerData || mayHaveTransactions(found) {
		return nil, m.explainConflict(from, change)
	}
	base := found.Stored.Base
	return func() (*storage.Imported, error) { return m.reimport(from, change, promise, base) }, nil
}

func (m *member) reimport(from source, change string, promise zab.Promise, base batch.Zxid) (*storage.Imported, error) {
	imported, err := m.readSource(from)
	if err != nil {
		return nil, err
	}
	// The data may be from a restore or a rebuild, or ZooKeeper's files may be older ones.
	stored := zab.Position{Epoch: promise.ImportedEpoch, Zxid: base}
	if stored.After(zab.Position{Epoch: imported.ImportedEpoch, Zxid: imported.State.Zxid()}) {
		return nil, m.explainConflict(from, change)
	}
	m.Logger.Info("replacing zabd's data, which has no transaction of its own, with a new import", "reason", change)
	imported.AcceptedEpoch = max(imported.AcceptedEpoch, promise.AcceptedEpoch)
	return imported, m.data.Remove(importedName)
}

// mayHaveTransactions is false only if the log reaches back to before the
// ensemble's first batch, and holds no transaction.
func mayHaveTransactions(found storage.Recovered) bool {
	membership := found.Stored.Membership
	return found.LogHasTransactions || membership.Ensemble != 0 && found.Stored.Base >= membership.Founded
}

// findChange describes how ZooKeeper's files differ from the imported ones.
// change is empty if they do not.
func (m *member) findChange() (from source, change string, err error) {
	if from, err = findSource(m.DataDir, m.LogDir); err != nil || from.empty() {
		return from, "", err
	}
	imported, err := loadInventory(m.data, importedName)
	if err != nil {
		return from, "", err
	}
	if imported == nil {
		return from, fmt.Sprintf("ZooKeeper's data in %v has never been imported", from), nil
	}
	path, err := from.firstChange(imported)
	if path == "" {
		return from, "", err
	}
	return from, fmt.Sprintf("ZooKeeper has run here since its data was imported (%s is new or has changed)", path), nil
}

func (m *member) explainConflict(from source, change string) error {
	return fmt.Errorf("%s, so it and zabd's are two different histories, and each may have writes that the other lacks. "+
		"Compare the last transactions that `wal-dump %s` and `wal-dump %s` print, and choose one history, the same on every member. "+
		"If clients last used ZooKeeper, move away whichever exist of %s, %s and %s. If they last used zabd, move %v away",
		change, from.logFolder, filepath.Join(m.LogDir, wal.DirName),
		m.data.Join(snapshot.DirName), filepath.Join(m.LogDir, wal.DirName), m.data.Join(importedName), from)
}
