package migrate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"zabd/snapshot/zkfile"
	"zabd/wal/disk"
)

// inventory describes ZooKeeper's files by name, well enough to tell later
// whether it has run on them. Times are left out, since copying changes them.
type inventory map[string]fileState

type fileState struct {
	Bytes int64
	// Hash is taken only of the files that ZooKeeper changes in place.
	Hash *uint64 `json:",omitempty"`
}

// source is the files of ZooKeeper's that a member's directories hold.
type source struct {
	snapshotFolder, logFolder string
	snapshots, logs           []zkfile.File
}

func findSource(dataDir, logDir string) (s source, err error) {
	s.snapshotFolder, s.logFolder = filepath.Join(dataDir, zkfile.Folder), filepath.Join(logDir, zkfile.Folder)
	if s.snapshots, err = zkfile.Snapshots(s.snapshotFolder); err != nil {
		return s, err
	}
	s.logs, err = zkfile.Logs(s.logFolder)
	return s, err
}

func (s source) empty() bool { return len(s.snapshots) == 0 && len(s.logs) == 0 }

func (s source) String() string {
	if s.snapshotFolder == s.logFolder {
		return s.snapshotFolder
	}
	return s.snapshotFolder + " and " + s.logFolder
}

func (s source) epochFiles() []string {
	return []string{filepath.Join(s.snapshotFolder, zkfile.CurrentEpochFile), filepath.Join(s.snapshotFolder, zkfile.AcceptedEpochFile)}
}

func (s source) paths() []string {
	paths := s.epochFiles()
	for _, file := range slices.Concat(s.snapshots, s.logs) {
		paths = append(paths, file.Path)
	}
	return paths
}

func (s source) takeInventory() (inventory, error) {
	changeable := s.epochFiles()
	if len(s.logs) > 0 {
		changeable = append(changeable, s.logs[len(s.logs)-1].Path)
	}
	taken := inventory{}
	for _, path := range s.paths() {
		state, err := describe(path, slices.Contains(changeable, path))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		taken[filepath.Base(path)] = state
	}
	return taken, nil
}

// firstChange names a file that is new or different, if there is one. Files
// may go: operators clean up.
func (s source) firstChange(since inventory) (string, error) {
	for _, path := range s.paths() {
		then, known := since[filepath.Base(path)]
		now, err := describe(path, then.Hash != nil)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return "", err
		case !known || now.Bytes != then.Bytes || then.Hash != nil && *now.Hash != *then.Hash:
			return path, nil
		}
	}
	return "", nil
}

func describe(path string, withHash bool) (fileState, error) {
	if !withHash {
		info, err := os.Stat(path)
		if err != nil {
			return fileState{}, err
		}
		return fileState{Bytes: info.Size()}, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return fileState{}, err
	}
	defer file.Close()
	hash := xxh3.New()
	size, err := io.Copy(hash, file)
	return fileState{Bytes: size, Hash: new(hash.Sum64())}, err
}

func (i inventory) save(dir disk.Dir, name string) error {
	encoded, err := json.Marshal(i)
	if err != nil {
		return err
	}
	return dir.WriteRecord(name, encoded)
}

// loadInventory gives nil if none was saved.
func loadInventory(dir disk.Dir, name string) (i inventory, err error) {
	encoded, found, err := dir.ReadRecord(name)
	if found {
		err = json.Unmarshal(encoded, &i)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether ZooKeeper has run since the import: %w. If it has not, move %s away",
			err, dir.Join(zkfile.Folder))
	}
	return i, nil
}
