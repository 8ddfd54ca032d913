package dump

import (
	"zabd/fsm"
	"zabd/internal/backup"
	"zabd/internal/migrate"
	"zabd/internal/storage"
	"zabd/snapshot"
	"zabd/snapshot/zkfile"
	"zabd/wal/disk"
)

// zabdSnapshot shows a loaded state, since the stored records are fuzzy.
func (d *dumper) zabdSnapshot(load func() (*fsm.State, error)) contentSource {
	return func(visit zkfile.Visitor) error {
		state, err := load()
		if err != nil {
			return err
		}
		d.notice("this is the state at %v", state.Zxid())
		for _, session := range migrate.Sessions(state) {
			if err := visit.Session(session); err != nil {
				return err
			}
		}
		for node := range zkfile.ConvertNodes(state.Walk()) {
			if err := visit.Node(node); err != nil {
				return err
			}
		}
		return nil
	}
}

func (d *dumper) loadBackup() (*fsm.State, error) {
	state, _, err := backup.Load(d.Path)
	return state, err
}

func (d *dumper) loadStore() (*fsm.State, error) {
	dir := disk.Dir{Path: d.Path}.Sub(snapshot.DirName)
	store, err := snapshot.Open(dir, snapshot.Options{Unlocked: true})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	view, err := store.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return storage.Load(view, fsm.Options{})
}

// verifyBackup needs no tree, unlike a listing.
func (d *dumper) verifyBackup() error {
	summary, err := backup.Verify(d.Path)
	if err != nil {
		return err
	}
	d.notice("this is the state at %v", summary.Zxid)
	p := contentPrinter{dumper: d, sessions: int64(summary.Sessions), nodes: int64(summary.Nodes), bytes: summary.ValueBytes}
	return p.printSummary()
}
