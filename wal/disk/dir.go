// Package disk holds the file operations that the log, the snapshot store and
// their recovery share. Each change to a directory is one named step, so that
// a test can fail it, or look at what a crash just before it would leave.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
)

// Modes of all that a member creates: its data is nobody else's to read.
const (
	DirMode  = 0o700
	FileMode = 0o600
)

// Dir is a directory. Changes to its names are durable only after Sync, unless
// a method says otherwise.
type Dir struct {
	Path string
	// Before, if set, runs ahead of each step; an error from it fails the step.
	Before func(operation, path string) error
	// StepCount, if set, counts the finished steps, of which each has one fsync at most.
	StepCount *atomic.Int64
}

// Join gives the path of a name in the directory.
func (d Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// Sub gives a subdirectory, which need not exist.
func (d Dir) Sub(name string) Dir { return Dir{Path: d.Join(name), Before: d.Before} }

// Step runs an operation that changes the named file, or with no name the
// directory itself.
func (d Dir) Step(operation, name string, run func() error) error {
	if d.Before != nil {
		if err := d.Before(operation, d.Join(name)); err != nil {
			return err
		}
	}
	if d.StepCount != nil {
		defer d.StepCount.Add(1)
	}
	return run()
}

// Has reports whether the name exists.
func (d Dir) Has(name string) (bool, error) {
	_, err := os.Stat(d.Join(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Make durably creates the directory, and any parents that it lacks.
func (d Dir) Make() error {
	if exists, err := d.Has(""); exists || err != nil {
		return err
	}
	parent := Dir{Path: filepath.Dir(filepath.Clean(d.Path)), Before: d.Before}
	if err := parent.Make(); err != nil {
		return err
	}
	if err := d.Step("mkdir", "", func() error { return os.MkdirAll(d.Path, DirMode) }); err != nil {
		return err
	}
	return parent.Sync()
}

// Sync makes the directory's names durable.
func (d Dir) Sync() error {
	return d.change("sync directory", "", os.O_RDONLY, func(*os.File) error { return nil })
}

// Create makes an empty file.
func (d Dir) Create(name string) error {
	return d.change("create", name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, func(*os.File) error { return nil })
}

// Replace atomically and durably makes a file hold what fill writes.
func (d Dir) Replace(name string, fill func(io.Writer) error) error {
	return d.replace(name, func(f *os.File) error { return fill(f) })
}

// ReplaceWithMode is Replace for a file that other users may need to read.
func (d Dir) ReplaceWithMode(name string, contents []byte, mode fs.FileMode) error {
	return d.replace(name, func(f *os.File) error {
		_, err := f.Write(contents)
		return errors.Join(err, f.Chmod(mode))
	})
}

func (d Dir) replace(name string, fill func(*os.File) error) error {
	temporary := name + ".partial"
	err := d.change("write", temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fill)
	if err == nil {
		err = d.Rename(temporary, name)
	}
	if err != nil {
		_ = os.Remove(d.Join(temporary)) // it may never have been made
		return err
	}
	return d.Sync()
}

// Truncate durably cuts a file to size.
func (d Dir) Truncate(name string, size int64) error {
	return d.change("truncate", name, os.O_WRONLY, func(f *os.File) error { return f.Truncate(size) })
}

// Rewrite durably writes a file's contents over themselves. After a failed fsync
// the kernel may show pages that it never wrote and will not try again.
func (d Dir) Rewrite(name string) error {
	return d.change("rewrite", name, os.O_RDWR, func(f *os.File) error {
		_, err := io.Copy(io.NewOffsetWriter(f, 0), f)
		return err
	})
}

// WriteAt writes into a file that exists, and leaves the sync to the caller.
func (d Dir) WriteAt(name string, data []byte, offset int64) error {
	return d.Step("write", name, func() error {
		f, err := os.OpenFile(d.Join(name), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = f.WriteAt(data, offset)
		return errors.Join(err, f.Close())
	})
}

func (d Dir) change(operation, name string, flag int, edit func(*os.File) error) error {
	return d.Step(operation, name, func() error {
		f, err := os.OpenFile(d.Join(name), flag, FileMode)
		if err != nil {
			return err
		}
		if err = edit(f); err == nil {
			err = f.Sync()
		}
		return errors.Join(err, f.Close())
	})
}

// Rename moves a file or a directory.
func (d Dir) Rename(from, to string) error {
	return d.Step("rename", from, func() error { return os.Rename(d.Join(from), d.Join(to)) })
}

// Remove durably removes a file or a whole subdirectory, if it exists.
func (d Dir) Remove(name string) error {
	if err := d.Step("remove", name, func() error { return os.RemoveAll(d.Join(name)) }); err != nil {
		return err
	}
	return d.Sync()
}

// ErrLocked says that another process has the directory.
var ErrLocked = errors.New("is in use by another zabd process")

// Lock takes the directory for this process, until the file is closed.
func (d Dir) Lock() (*os.File, error) {
	f, err := os.OpenFile(d.Join("zabd.lock"), os.O_RDWR|os.O_CREATE, FileMode)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("%s %w: stop that one, or give this one a directory of its own", d.Path, ErrLocked)
		}
		return nil, &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return f, nil
}

// CreateUnlinked returns an empty file that is freed when it is closed, or when
// the process ends. It has the name only for a moment.
func (d Dir) CreateUnlinked(name string) (*os.File, error) {
	f, err := os.OpenFile(d.Join(name), os.O_RDWR|os.O_CREATE|os.O_TRUNC, FileMode)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
