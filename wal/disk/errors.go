package disk

import (
	"errors"
	"fmt"
	"sync"
)

// DamageError says that something which was durable is wrong or gone. A full
// disk, a missing permission and a newer format are not damage.
type DamageError struct {
	File string
	// Offset is where in the file the damage begins, or -1.
	Offset int64
	Err    error
}

// Damagef reports damage to a file or a directory as a whole.
func Damagef(file, format string, args ...any) error {
	return &DamageError{File: file, Offset: -1, Err: fmt.Errorf(format, args...)}
}

func (e *DamageError) Error() string {
	if e.Offset < 0 {
		return fmt.Sprintf("%s is damaged: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s is damaged at offset %d: %v", e.File, e.Offset, e.Err)
}

func (e *DamageError) Unwrap() error { return e.Err }

// IsDamage reports whether err holds a DamageError.
func IsDamage(err error) bool {
	_, is := errors.AsType[*DamageError](err)
	return is
}

// ErrVersion marks data that is intact, but in a format this build cannot read.
var ErrVersion = errors.New("written by another version of zabd")

// WrongVersion gives an ErrVersion that names both formats.
func WrongVersion(found, known byte) error {
	return fmt.Errorf("%w: the format is version %d, and this build reads version %d", ErrVersion, found, known)
}

// Fault keeps the first error that it is given. After a failed write or fsync
// nobody knows what the disk holds, so a retry that succeeds proves nothing.
type Fault struct {
	once   sync.Once
	err    error
	failed chan struct{}
}

// NewFault gives a Fault that has no error yet.
func NewFault() *Fault { return &Fault{failed: make(chan struct{})} }

// Keep records err unless it is nil or comes second, and returns it.
func (f *Fault) Keep(err error) error {
	if err != nil {
		f.once.Do(func() {
			f.err = err
			close(f.failed)
		})
	}
	return err
}

// Failed is closed once there is an error.
func (f *Fault) Failed() <-chan struct{} { return f.failed }

// Err gives the first error, or nil.
func (f *Fault) Err() error {
	select {
	case <-f.failed:
		return f.err
	default:
		return nil
	}
}
