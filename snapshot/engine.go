package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"zabd/wal/disk"
)

const (
	// Tables are only ever scanned whole, so large blocks cost nothing.
	tableBlockBytes = 64 << 10
	tableBytes      = 64 << 20
	// openTablesMax bounds the descriptors of idle tables. Pebble's own minimum is 64.
	openTablesMax = 16
	// Pebble retries a failed compaction at once, and for ever.
	retryPause = 100 * time.Millisecond
)

// engine is Pebble, with its errors classified and sent to one Fault.
type engine struct {
	db      *pebble.DB
	options *pebble.Options
	dir     disk.Dir
	logger  *slog.Logger
	fault   *disk.Fault
	exit    func()
}

func (e *engine) open(files vfs.FS, create, readOnly bool) error {
	e.options = &pebble.Options{
		FS:               fatalDirSyncs{files, e},
		Logger:           e,
		ReadOnly:         readOnly,
		ErrorIfExists:    create,
		ErrorIfNotExists: !create,
		// By name: opening upgrades a store to this format for good.
		FormatMajorVersion: pebble.FormatValueSeparation,
		// All data enters as ingested tables, so there is nothing to log or buffer.
		DisableWAL:        true,
		MemTableSize:      256 << 10,
		CacheSize:         1 << 20,
		DisableTableStats: true,
		// Rewrite little: merge six snapshots at a time instead of two, and keep
		// to one level below them for as long as the store is under a gigabyte.
		L0CompactionThreshold: 12,
		L0StopWritesThreshold: 1000,
		LBaseMaxBytes:         16 * tableBytes,
		EventListener: &pebble.EventListener{
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				_ = e.fault.Keep(disk.Damagef(info.Path, "%w", info.Details))
			},
			BackgroundError: func(err error) {
				_ = e.keep(err)
				time.Sleep(retryPause)
			},
		},
	}
	e.options.Levels[0].BlockSize = tableBlockBytes
	for level := range e.options.TargetFileSizes {
		e.options.TargetFileSizes[level] = tableBytes
	}
	// Otherwise an ingest may return before it is durable.
	e.options.Experimental.DisableIngestAsFlushable = func() bool { return true }
	e.options.EnsureDefaults()

	e.options.FileCache = pebble.NewFileCache(1, openTablesMax)
	defer e.options.FileCache.Unref() // An open DB has its own reference.
	var err error
	e.db, err = pebble.Open(e.dir.Path, e.options)
	return e.keepRead(err)
}

// keep fails the store, and gives its first error, which may say more than err.
func (e *engine) keep(err error) error {
	if err == nil {
		return nil
	}
	_ = e.fault.Keep(fmt.Errorf("the snapshot store in %s failed: %w", e.dir.Path, err))
	return e.fault.Err()
}

// keepRead is keep for an error from reading, which is damage unless the system
// refused a call or the format is newer.
func (e *engine) keepRead(err error) error {
	_, refused := errors.AsType[syscall.Errno](err)
	if err != nil && (!refused || errors.Is(err, fs.ErrNotExist)) && !errors.Is(err, disk.ErrVersion) {
		_ = e.fault.Keep(disk.Damagef(e.dir.Path, "%w", err))
	}
	return e.keep(err)
}

func (e *engine) Infof(format string, args ...any) {
	e.logger.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (e *engine) Errorf(format string, args ...any) {
	e.logger.Warn("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf ends the process, as Pebble requires: it calls this with its locks held,
// when it no longer knows what its manifest contains.
func (e *engine) Fatalf(format string, args ...any) {
	_ = e.keep(fmt.Errorf(format, args...))
	e.exit()
}

func (e *engine) exitProcess() {
	// The logger may discard its input, and the process must not end without a message.
	fmt.Fprintf(os.Stderr, "stopping, since the disk failed: %v\n", e.fault.Err())
	os.Exit(1)
}

// fatalDirSyncs turns a failed sync of a directory, on which Pebble would panic,
// into Fatalf.
type fatalDirSyncs struct {
	vfs.FS
	engine *engine
}

func (f fatalDirSyncs) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return fatalSync{dir, f.engine}, nil
}

type fatalSync struct {
	vfs.File
	engine *engine
}

func (f fatalSync) Sync() error {
	if err := f.File.Sync(); err != nil {
		f.engine.Fatalf("%w", err)
	}
	return nil
}
