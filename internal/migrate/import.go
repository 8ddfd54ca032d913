package migrate

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"zabd/fsm"
	"zabd/internal/storage"
	"zabd/snapshot/zkfile"
)

// lostSessionTimeoutMs is given to a session that is known only from its ephemerals.
const lostSessionTimeoutMs = 10_000

func (s source) load(options fsm.Options, logger *slog.Logger) (*storage.Imported, error) {
	if err := s.checkLayout(); err != nil {
		return nil, err
	}
	logger.Info("importing ZooKeeper's data", "from", s.String(), "snapshots", len(s.snapshots), "logs", len(s.logs))
	current, accepted, err := s.readEpochs()
	if err != nil {
		return nil, err
	}
	tree, err := zkfile.Load(s.snapshotFolder, s.logFolder, options, logger)
	if err != nil {
		return nil, err
	}
	if err := s.checkLogReaches(tree); err != nil {
		return nil, err
	}
	state, err := finishImport(tree, logger)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", s, err)
	}
	current = max(current, tree.Zxid.Epoch())
	counts := state.Counts()
	logger.Info("read ZooKeeper's data; storing it", "zxid", tree.Zxid.String(), "epoch", current, "znodes", counts.Nodes, "sessions", counts.Sessions)
	return &storage.Imported{State: state, ImportedEpoch: current, AcceptedEpoch: max(accepted, current)}, nil
}

// checkLayout catches a dataLogDir that was added for zabd, and hides ZooKeeper's logs.
func (s source) checkLayout() error {
	stray, err := zkfile.Logs(s.snapshotFolder)
	if err != nil || len(stray) == 0 || len(s.logs) > 0 && s.logs[len(s.logs)-1].Zxid >= stray[len(stray)-1].Zxid {
		return err
	}
	return fmt.Errorf("%s holds the newest log, but by dataLogDir that belongs in %s", s.snapshotFolder, s.logFolder)
}

// checkLogReaches detects a dataLogDir that is wrong, unset or not mounted. The
// snapshot alone would load, without all the writes that followed it.
func (s source) checkLogReaches(tree *zkfile.Tree) error {
	override := filepath.Join(filepath.Dir(s.snapshotFolder), withoutLogName)
	if _, err := os.Stat(override); err == nil {
		return nil
	}
	problem := fmt.Sprintf("%s has no transaction log", s.logFolder)
	if len(s.logs) > 0 {
		lastChange, _ := tree.Importer.FindLastChange()
		if tree.LogEnd >= lastChange {
			return nil
		}
		problem = fmt.Sprintf("the log in %s ends at %v, but the snapshot has a change by %v", s.logFolder, tree.LogEnd, lastChange)
	}
	return fmt.Errorf("%s, so any writes after the snapshot would be lost. dataLogDir must be the one that ZooKeeper used, and its volume mounted. "+
		"Only if the snapshot is all the data, as after an export, create the empty file %s", problem, override)
}

func (s source) readEpochs() (current, accepted uint32, err error) {
	files := s.epochFiles()
	current, currentErr := zkfile.ReadEpoch(files[0])
	accepted, acceptedErr := zkfile.ReadEpoch(files[1])
	return current, accepted, cmp.Or(currentErr, acceptedErr)
}

// finishImport adds the sessions, and gives each node with another owner its real kind.
func finishImport(tree *zkfile.Tree, logger *slog.Logger) (*fsm.State, error) {
	importer, open := tree.Importer, map[int64]bool{}
	addSession := func(s zkfile.Session) {
		password := s.Password()
		importer.AddSession(fsm.Session{ID: s.ID, TimeoutMs: s.TimeoutMs, Password: password[:]})
		open[s.ID] = true
	}
	for _, session := range tree.Sessions() {
		addSession(session)
	}
	for _, owner := range importer.GetOwners() {
		var err error
		switch session, isContainer, ttlMs := zkfile.Owner(owner).Explain(open); {
		case isContainer:
			err = setKindOfOwned(importer, owner, fsm.Container, 0)
		case ttlMs != 0:
			err = setKindOfOwned(importer, owner, fsm.TTL, ttlMs)
		case !open[session]:
			path, _ := importer.GetFirstOwned(session)
			logger.Warn("ZooKeeper's data has an ephemeral whose session is closed; it will be deleted", "session", fmt.Sprintf("%#x", uint64(session)), "path", path)
			addSession(zkfile.Session{ID: session, TimeoutMs: lostSessionTimeoutMs})
		}
		if err != nil {
			return nil, err
		}
	}
	return importer.Finish(tree.Zxid)
}

func setKindOfOwned(importer *fsm.Importer, owner int64, kind fsm.NodeKind, ttlMs int64) error {
	for path, found := importer.GetFirstOwned(owner); found; path, found = importer.GetFirstOwned(owner) {
		node, _ := importer.GetNode(path)
		node.Kind, node.Owner, node.TTLMs = kind, 0, ttlMs
		if err := importer.AddNode(node); err != nil {
			return err
		}
	}
	return nil
}
