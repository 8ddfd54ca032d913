package migrate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"zabd/fsm"
	"zabd/internal/config"
	"zabd/internal/storage"
	"zabd/snapshot/zkfile"
	"zabd/wal/disk"
	"zabd/zab"
)

// LastState reads a stopped member's state at the very end of its log. The
// tail that it does not know to be committed counts: another member may have
// acknowledged it.
func LastState(o storage.Options) (*fsm.State, zab.Promise, error) {
	found, err := readLastState(o)
	return found.State, found.Stored.Promise, err
}

// readLastState advances State and Stored.Membership to the end of the log.
func readLastState(o storage.Options) (storage.Recovered, error) {
	found, err := storage.Inspect(o)
	if err != nil {
		return storage.Recovered{}, err
	}
	if found.Stored.Promise.Standing == zab.Empty {
		return storage.Recovered{}, fmt.Errorf("the member in %s has never been in step with an ensemble: take another", o.DataDir)
	}
	for _, b := range found.Stored.Tail {
		err := found.State.Replay(b)
		if err == nil && len(b.Membership()) > 0 {
			found.Stored.Membership, err = zab.DecodeMembership(b.Membership())
		}
		if err != nil {
			return storage.Recovered{}, err
		}
	}
	return found, nil
}

// Exported is what Export has written.
type Exported struct {
	State *fsm.State
	// Servers and DynamicConfigFile are empty for a standalone server.
	Servers           []config.Server
	DynamicConfigFile string
}

// Export writes a stopped member's state and membership into the directory to,
// for ZooKeeper to start from.
func Export(from storage.Options, addresses Addresses, to string) (*Exported, error) {
	target := disk.Dir{Path: to}
	if taken, err := target.Has(zkfile.Folder); err != nil {
		return nil, err
	} else if taken {
		return nil, fmt.Errorf("%s exists: move it away, or export to another directory", target.Join(zkfile.Folder))
	}
	found, err := readLastState(from)
	if err != nil {
		return nil, err
	}
	members, err := addresses.resolve(found.Stored.Membership)
	if err != nil {
		return nil, err
	}
	exported := &Exported{State: found.State, Servers: members.servers}
	// ZooKeeper must never find half a folder.
	const staging = zkfile.Folder + ".exporting"
	if err := target.Make(); err != nil {
		return nil, err
	}
	if err := errors.Join(target.Remove(staging), target.Sub(staging).Make()); err != nil {
		return nil, err
	}
	err = errors.Join(writeFolder(target.Sub(staging), found.State, found.Stored.Promise, members), copyMyid(disk.Dir{Path: from.DataDir}, target))
	if err == nil && len(members.servers) > 0 {
		name, contents := members.formatFile()
		exported.DynamicConfigFile, err = target.Join(name), writeFile(target, name, contents)
	}
	if err != nil {
		return nil, errors.Join(err, target.Remove(staging))
	}
	if err := target.Rename(staging, zkfile.Folder); err != nil {
		return nil, err
	}
	return exported, target.Sync()
}

func writeFolder(folder disk.Dir, state *fsm.State, promise zab.Promise, members dynamicConfig) error {
	current := max(state.Zxid().Epoch(), promise.ImportedEpoch)
	for name, epoch := range map[string]uint32{zkfile.CurrentEpochFile: current, zkfile.AcceptedEpochFile: max(current, promise.AcceptedEpoch)} {
		if err := writeFile(folder, name, fmt.Append(nil, epoch)); err != nil {
			return err
		}
	}
	return folder.Replace(zkfile.SnapshotName(state.Zxid()), func(w io.Writer) error {
		return zkfile.WriteSnapshot(w, Sessions(state), members.setConfigNode(zkfile.ConvertNodes(state.Walk())))
	})
}

func writeFile(dir disk.Dir, name string, contents []byte) error {
	return dir.Replace(name, func(w io.Writer) error {
		_, err := w.Write(contents)
		return err
	})
}

// copyMyid leaves one that is already there.
func copyMyid(from, to disk.Dir) error {
	const name = "myid"
	if taken, err := to.Has(name); taken || err != nil {
		return err
	}
	myid, err := os.ReadFile(from.Join(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return writeFile(to, name, myid)
}

// Sessions gives a state's sessions as ZooKeeper stores them.
func Sessions(state *fsm.State) (sessions []zkfile.Session) {
	for s := range state.Sessions() {
		sessions = append(sessions, zkfile.Session{ID: s.ID, TimeoutMs: s.TimeoutMs})
	}
	return sessions
}
