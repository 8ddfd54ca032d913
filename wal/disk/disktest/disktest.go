// Package disktest damages and copies files for tests of recovery.
package disktest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Must ends the test if err is set.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contents gives every file under dir by its relative path, and every directory
// with a slash after it. It leaves out files that vanish meanwhile.
func Contents(t testing.TB, dir string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			contents[path+"/"] = ""
			return nil
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		contents[path] = string(data)
		return err
	}))
	return contents
}

// Restore puts what Contents gave into a new temporary directory.
func Restore(t testing.TB, contents map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for path, data := range contents {
		parent, name := filepath.Split(path)
		Must(t, os.MkdirAll(filepath.Join(dir, parent), 0o700))
		if name != "" {
			Must(t, os.WriteFile(filepath.Join(dir, path), []byte(data), 0o600))
		}
	}
	return dir
}

// Edit replaces a file's bytes with what edit makes of them.
func Edit(t testing.TB, path string, edit func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	Must(t, os.WriteFile(path, edit(data), 0o600))
}

// Flip inverts one byte of a file. A negative offset counts from the end.
func Flip(t testing.TB, path string, offset int) {
	t.Helper()
	Edit(t, path, func(data []byte) []byte {
		data[(offset+len(data))%len(data)] ^= 0xff
		return data
	})
}

// Glob gives the sorted paths under dir that match, of which there must be one at least.
func Glob(t testing.TB, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) == 0 {
		t.Fatalf("nothing in %s matches %s (%v)", dir, pattern, err)
	}
	return paths
}
