package snapshot

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"zabd/wal/disk"
)

// freezeAttemptsMax bounds the retries. One attempt takes about a millisecond,
// and a server changes the directory a few times for each snapshot.
const freezeAttemptsMax = 1000

var errDirectoryChanged = errors.New("a server changed the directory while it was being opened")

// frozenFS is a store's directory at one moment, whatever its owner does later.
// Tables are immutable, so open descriptors preserve them; the small files are
// copied into memory, where the lock is taken too.
type frozenFS struct {
	*vfs.MemFS
	tables map[string]vfs.File
}

func freezeDirectory(files vfs.FS, directory string) (*frozenFS, error) {
	for range freezeAttemptsMax {
		frozen := &frozenFS{MemFS: vfs.NewMem(), tables: map[string]vfs.File{}}
		err := frozen.load(files, directory)
		if err == nil {
			return frozen, nil
		}
		frozen.closeTables()
		if !errors.Is(err, errDirectoryChanged) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("cannot open %s in %d attempts: %w", directory, freezeAttemptsMax, errDirectoryChanged)
}

// load relies on Pebble creating a table before the manifest names it, deleting
// it only after the manifest has dropped it, and never reusing a name.
func (f *frozenFS) load(files vfs.FS, directory string) error {
	before, err := listSorted(files, directory)
	if err != nil {
		return err
	}
	loadErr := f.MkdirAll(directory, disk.DirMode)
	for _, name := range before {
		// Closing any descriptor of LOCK would release a lock that this process holds on it.
		if loadErr == nil && name != stagingName && name != "LOCK" {
			loadErr = f.addFile(files, files.PathJoin(directory, name))
		}
	}
	after, err := listSorted(files, directory)
	if err == nil && !slices.Equal(before, after) {
		return errDirectoryChanged
	}
	return errors.Join(loadErr, err)
}

func listSorted(files vfs.FS, directory string) ([]string, error) {
	names, err := files.List(directory)
	slices.Sort(names)
	return names, err
}

func (f *frozenFS) addFile(files vfs.FS, path string) error {
	copied, err := f.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer copied.Close()
	original, err := files.Open(path)
	if err != nil {
		return err
	}
	if strings.HasSuffix(path, ".sst") {
		f.tables[path] = original
		return nil
	}
	defer original.Close()
	_, err = io.Copy(copied, original)
	return err
}

func (f *frozenFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if table, found := f.tables[path]; found {
		return sharedFile{table}, nil
	}
	return f.MemFS.Open(path, options...)
}

func (f *frozenFS) Stat(path string) (vfs.FileInfo, error) {
	if table, found := f.tables[path]; found {
		return table.Stat()
	}
	return f.MemFS.Stat(path)
}

func (f *frozenFS) closeTables() {
	for _, table := range f.tables {
		_ = table.Close() // It was only read.
	}
}

// sharedFile stays open until closeTables. Pebble reads tables only with ReadAt.
type sharedFile struct{ vfs.File }

func (sharedFile) Close() error { return nil }
