// Package dump is the work behind wal-dump: it shows what logs, snapshots and
// backups hold, both zabd's and ZooKeeper's. It only ever reads.
//
// A log of either kind is turned into records (record.go), which pass a Filter
// and are then printed or counted. All that came from clients leaves through
// escape.go. Session passwords are never copied out of a transaction.
package dump

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"zabd/snapshot"
	"zabd/snapshot/zkfile"
	"zabd/wal"
)

// Options says what to read and how to show it.
type Options struct {
	// Path is a directory or one file.
	Path   string
	Filter Filter
	// Snapshot asks for a directory's snapshot instead of its log.
	Snapshot bool
	// Follow waits for more at the end of a log, until the context ends.
	Follow bool
	// Verify and Stats each print a summary instead of the contents.
	Verify, Stats bool
	JSON          bool
	Data          DataFormat
}

// DataFormat says how the data of znodes is shown, if at all.
type DataFormat string

// The formats of data.
const (
	NoData   DataFormat = ""
	TextData DataFormat = "text"
	HexData  DataFormat = "hex"
)

const (
	outputBufferBytes = 256 << 10
	followInterval    = 50 * time.Millisecond
)

// dumper is one run.
type dumper struct {
	Options
	out     *bufio.Writer
	notices io.Writer
	line    line

	coverage coverage
}

// Run writes what options ask for to out, and remarks to notices. On damage it
// writes all that comes before, and returns an error that names file and offset.
func Run(ctx context.Context, options Options, out, notices io.Writer) error {
	d := &dumper{
		Options: options, out: bufio.NewWriterSize(out, outputBufferBytes), notices: notices,
		line: line{json: options.JSON, dataFormat: options.Data},
	}
	err := d.run(ctx)
	if flushErr := d.out.Flush(); err == nil {
		err = flushErr
	}
	return err
}

func (d *dumper) run(ctx context.Context) error {
	if err := d.Filter.check(); err != nil {
		return err
	}
	info, err := os.Stat(d.Path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return d.directory(ctx)
	}
	head, err := readHead(d.Path)
	switch {
	case err != nil:
		return err
	case bytes.HasPrefix(head, []byte(snapshot.StreamMagic)):
		if d.Verify && !d.Follow && d.Filter.isEmpty() {
			return d.verifyBackup()
		}
		return d.contents(d.zabdSnapshot(d.loadBackup))
	case zkfile.IsSnapshot(head):
		return d.contents(zooKeeperSnapshot(d.Path))
	case d.Snapshot:
		return fmt.Errorf("%s is not a snapshot or a backup", d.Path)
	case zkfile.IsLog(head):
		return d.log(ctx, d.zooKeeperLog(func() ([]zkfile.File, error) { return []zkfile.File{{Path: d.Path}}, nil }), false)
	}
	return d.log(ctx, d.zabdLog, false)
}

// directory prefers zabd's files where an import has left both kinds.
func (d *dumper) directory(ctx context.Context) error {
	folder := d.Path
	if inner := filepath.Join(d.Path, zkfile.Folder); exists(inner) {
		folder = inner
	}
	if d.Snapshot && exists(filepath.Join(d.Path, snapshot.DirName)) {
		return d.contents(d.zabdSnapshot(d.loadStore))
	}
	if d.Snapshot {
		snapshots, err := zkfile.Snapshots(folder)
		if err != nil {
			return err
		}
		if len(snapshots) == 0 {
			return fmt.Errorf("%s holds no snapshot: name a member's dataDir, or a file", d.Path)
		}
		return d.contents(zooKeeperSnapshot(snapshots[len(snapshots)-1].Path))
	}
	list := func() ([]zkfile.File, error) { return zkfile.Logs(folder) }
	if logs, err := list(); err != nil {
		return err
	} else if len(logs) > 0 && !exists(filepath.Join(d.Path, wal.DirName)) {
		return d.log(ctx, d.zooKeeperLog(list), false)
	}
	return d.log(ctx, d.zabdLog, true)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func readHead(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 64))
}

// logSource shows every transaction of a log to visit, in order.
type logSource func(ctx context.Context, visit func(*record) error) error

// errEnough ends the reading of a log early, and is no failure.
var errEnough = errors.New("enough has been read")

func (d *dumper) log(ctx context.Context, source logSource, mayBeEmpty bool) error {
	take, finish := d.printRecord, func() error { return nil }
	if d.Stats {
		tally := newStats()
		take, finish = tally.add, func() error { return d.printStats(tally) }
	} else if d.Verify {
		var tally span
		take, finish = tally.add, func() error { return d.printVerified(tally) }
	}
	err := source(ctx, func(r *record) error {
		d.coverage.include(r)
		if d.Filter.matches(r) {
			if err := take(r); err != nil {
				return err
			}
		}
		if d.Filter.To != nil && r.zxid >= *d.Filter.To {
			d.coverage.stoppedEarly = true
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	if d.Verify {
		if err := d.checkVerified(mayBeEmpty); err != nil {
			return err
		}
	}
	d.reportCoverage()
	return finish()
}

// await is called at the end of a log. It returns nil when it is time to look again.
func (d *dumper) await(ctx context.Context) error {
	if !d.Follow {
		return errEnough
	}
	d.reportCoverage()
	if err := d.out.Flush(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return errEnough
	case <-time.After(followInterval):
		return nil
	}
}

func (d *dumper) notice(format string, args ...any) {
	_ = d.out.Flush() // Keeps the order on a terminal. The writer remembers an error.
	fmt.Fprintf(d.notices, "wal-dump: "+format+"\n", args...)
}

func (d *dumper) endLine() error {
	_, err := d.out.Write(d.line.end())
	return err
}
