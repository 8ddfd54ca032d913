package backup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"zabd/fsm"
	"zabd/internal/migrate"
	"zabd/internal/storage"
	"zabd/snapshot"
	"zabd/wal"
)

// Founding says where and how a new ensemble's first state is stored.
type Founding struct {
	// Member names both directories.
	Member storage.Options
	// KeepSessions keeps sessions and ephemerals. Otherwise they go, because their
	// clients may have seen writes that the state lacks, and nothing else tells them.
	KeepSessions bool
	Now          time.Time
}

// epochZero is when the clock that epochs are taken from began.
var epochZero = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

// epochAbove gives an epoch that no earlier ensemble has used. One may have
// held any number of elections that left no trace here, or have been restored
// from the same backup, so a margin will not do. The clock outruns them all.
func epochAbove(seen uint32, now time.Time) (uint32, error) {
	const room = 1 << 20 // Clients take zxids as signed.
	seconds := now.Unix() - epochZero.Unix()
	if seconds < 0 || seconds > math.MaxInt32-room {
		return 0, fmt.Errorf("the clock says %s, and new zxids are derived from it: set it right", now.Format(time.DateOnly))
	}
	return max(uint32(seconds), seen) + 1, nil
}

// prepare makes a state, in place, the first of a new ensemble, given the highest epoch seen.
func (f Founding) prepare(state *fsm.State, seen uint32) (*storage.Imported, error) {
	epoch, err := epochAbove(max(seen, state.Zxid().Epoch()), f.Now)
	if err != nil {
		return nil, err
	}
	importer := fsm.NewImporterFrom(state)
	if !f.KeepSessions {
		for _, id := range state.SessionIDs() {
			importer.RemoveSession(id)
		}
	}
	first, err := importer.Finish(state.Zxid())
	return &storage.Imported{State: first, AcceptedEpoch: epoch, ImportedEpoch: epoch}, err
}

// Restore stores the state of a backup, rolled forward if roll names a log, as
// that of a member that has no data. It returns that state.
func Restore(path string, roll Roll, f Founding) (*fsm.State, error) {
	if err := migrate.CheckOneHistory(f.Member); err != nil {
		return nil, err
	}
	store, log := filepath.Join(f.Member.DataDir, snapshot.DirName), filepath.Join(f.Member.LogDir, wal.DirName)
	occupied := fmt.Errorf("this member has data, and restore overwrites nothing: stop it, and move %s and %s away", store, log)
	// Opening would repair what it finds there, or set it aside.
	for _, dir := range []string{store, log} {
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			return nil, occupied
		}
	}
	isRestored := false
	f.Member.Import = func() (*storage.Imported, error) {
		state, marks, err := Load(path)
		if err != nil {
			return nil, err
		}
		seen, err := roll.apply(state, marks)
		if err != nil {
			return nil, err
		}
		isRestored = true
		return f.prepare(state, seen)
	}
	s, stored, err := storage.Open(f.Member)
	if err != nil {
		return nil, err
	}
	if !isRestored {
		return nil, errors.Join(occupied, s.Close())
	}
	return stored.State, s.Close()
}

// Rebuild makes a stopped member's own data the first state of a new ensemble,
// and sets the old files aside. Unless confirmed it changes nothing. Either way
// it returns that state.
func Rebuild(f Founding, confirmed bool) (*fsm.State, error) {
	state, promise, err := migrate.LastState(f.Member)
	if err != nil {
		return nil, err
	}
	first, err := f.prepare(state, promise.AcceptedEpoch)
	if err != nil {
		return nil, err
	}
	if confirmed {
		err = storage.Replace(f.Member, first)
	}
	return first.State, err
}
