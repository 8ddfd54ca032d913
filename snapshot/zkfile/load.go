package zkfile

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"zabd/fsm"
	"zabd/wal/batch"
)

// Load rebuilds the state from the snapshots in one folder and the logs in
// another, or the same. It tells the logger of each file that it reads.
func Load(snapshotFolder, logFolder string, options fsm.Options, logger *slog.Logger) (*Tree, error) {
	snapshots, err := Snapshots(snapshotFolder)
	if err != nil {
		return nil, err
	}
	logs, err := Logs(logFolder)
	if err != nil {
		return nil, err
	}
	// Release 3.4 wrote no snapshot at first. Then the log must be whole.
	if len(snapshots) == 0 && len(logs) > 0 && !IsFirstZxid(logs[0].Zxid) {
		return nil, fmt.Errorf("%s has no snapshot, and the log only begins at %s", snapshotFolder, logs[0].Path)
	}
	start, err := loadSnapshot(snapshots, options, logger)
	if err != nil {
		return nil, err
	}
	tree := start.tree
	if len(logs) > 0 {
		tree.LogEnd = max(logs[len(logs)-1].Zxid, 1) - 1
	}
	// A snapshot from a leader covers transactions that are in no log, and a change of
	// epoch can hide that gap. So the log must hold the zxid of each skipped snapshot.
	unreached := map[batch.Zxid]bool{}
	for _, snapshot := range snapshots {
		if snapshot.Zxid > tree.Zxid {
			unreached[snapshot.Zxid] = true
		}
	}
	for _, log := range LogsFrom(logs, tree.Zxid+1) {
		logger.Info("replaying a ZooKeeper log", "file", log.Path)
		if err := tree.replay(log.Path, unreached); err != nil {
			return nil, errors.Join(start.skipped, err)
		}
	}
	if len(unreached) > 0 {
		return nil, fmt.Errorf("%w; the older files do not replace it, because the log lacks %v", start.skipped, slices.Sorted(maps.Keys(unreached)))
	}
	if err := tree.checkComplete(); err != nil {
		return nil, fmt.Errorf("%s and the logs in %s: %w", start.path, logFolder, err)
	}
	return tree, nil
}

// startingPoint is the newest sound snapshot.
type startingPoint struct {
	tree *Tree
	path string
	// skipped is what was wrong with newer ones.
	skipped error
}

func loadSnapshot(snapshots []File, options fsm.Options, logger *slog.Logger) (startingPoint, error) {
	var skipped error
	for _, file := range slices.Backward(snapshots) {
		logger.Info("reading a ZooKeeper snapshot", "file", file.Path)
		tree := newTree(file.Zxid, options)
		err := tree.readSnapshot(file.Path)
		if err == nil {
			return startingPoint{tree: tree, path: file.Path, skipped: skipped}, nil
		}
		logger.Warn("skipping a ZooKeeper snapshot", "error", err)
		skipped = errors.Join(skipped, err)
	}
	return startingPoint{tree: newTree(0, options), path: "an empty tree"}, skipped
}

// readSnapshot parses on another goroutine, since that takes as long as building the tree.
func (t *Tree) readSnapshot(path string) error {
	const groupBytes, nodeBytes, queuedGroupsMax = 256 << 10, 128, 8
	groups := make(chan []Node, queuedGroupsMax)
	var readErr, addErr error
	go func() {
		defer close(groups)
		var group []Node
		byteCount := 0
		readErr = ReadSnapshot(path, Visitor{Session: t.addSession, Node: func(n Node) error {
			if group, byteCount = append(group, n), byteCount+nodeBytes+len(n.Path)+len(n.Data); byteCount >= groupBytes {
				groups <- group
				group, byteCount = make([]Node, 0, len(group)), 0
			}
			return nil
		}})
		groups <- group
	}()
	for group := range groups {
		if addErr == nil {
			addErr = t.addNodes(group)
		}
	}
	if readErr == nil && addErr != nil {
		return fmt.Errorf("%s: %w", path, addErr)
	}
	return readErr
}

// replay applies a log, and deletes the zxids that it holds from unreached.
func (t *Tree) replay(path string, unreached map[batch.Zxid]bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r := NewLogReader(path, file)
	return r.Each(func(txn *Txn) error {
		if err := r.CheckFollows(t.Zxid); err != nil {
			return err
		}
		t.LogEnd = max(t.LogEnd, txn.Zxid)
		delete(unreached, txn.Zxid)
		if txn.Zxid <= t.Zxid {
			return nil
		}
		if err := t.apply(txn); err != nil {
			return &Damage{File: path, Offset: r.offset, Cause: err}
		}
		return nil
	})
}

// checkComplete looks for fuzziness that the log did not reach far enough to repair.
func (t *Tree) checkComplete() error {
	if last, path := t.Importer.FindLastChange(); last > t.Zxid {
		return fmt.Errorf("the node %.200q was changed by %v, but the log ends at %v", path, last, t.Zxid)
	}
	for path := range t.missingACLs {
		if t.hasNode(path) {
			return fmt.Errorf("the ACL of the node %.200q is missing", path)
		}
	}
	return nil
}
