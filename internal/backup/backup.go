// Package backup takes copies of a live member's state, and founds new
// ensembles: from a copy (Restore) or from one survivor's files (Rebuild).
//
// A backup is a snapshot in its stream form. Restore and Rebuild both leave a
// member as an import does: with a state, and with no ensemble yet.
package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"zabd/fsm"
	"zabd/internal/admintoken"
	"zabd/internal/storage"
	"zabd/snapshot"
	"zabd/wal/disk"
)

// silenceMax is how long a member may send nothing. It takes a snapshot first.
const silenceMax = 5 * time.Minute

// Take fetches a backup from the admin server at address into the file path,
// which appears only once it is durable and has been verified. It describes
// the state that the backup holds. The server must have one of tokens.
func Take(ctx context.Context, address string, tokens []string, path string) (fsm.Summary, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fsm.Summary{}, fmt.Errorf("%s exists and is not a regular file: name the file that the backup should become", path)
	}
	dir := disk.Dir{Path: filepath.Dir(path)}
	file, err := os.CreateTemp(dir.Path, filepath.Base(path)+".partial-")
	if err != nil {
		return fsm.Summary{}, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(download(ctx, address, tokens, file), file.Sync(), file.Close()); err != nil {
		return fsm.Summary{}, err
	}
	summary, err := Verify(file.Name())
	if err != nil {
		return fsm.Summary{}, fmt.Errorf("what %s sent is not a sound backup: %w", address, err)
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return fsm.Summary{}, err
	}
	return summary, dir.Sync()
}

func download(ctx context.Context, address string, tokens []string, to io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceMax, func() { cancel(fmt.Errorf("nothing came for %v", silenceMax)) })
	defer silence.Stop()

	conn, token, err := admintoken.Dial(ctx, address, tokens)
	if err != nil {
		return err
	}
	defer conn.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/backup", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	// A bare transport follows no redirect and uses no proxy, so the token goes nowhere else.
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the backup request to %s failed: %w", address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // The status says enough by itself.
		return fmt.Errorf("%s refused with status %d: %q", address, response.StatusCode, strings.TrimSpace(string(reason)))
	}
	for {
		const stepBytes = 64 << 10
		if _, err := io.CopyN(to, response.Body, stepBytes); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the transfer from %s failed: %w", address, err)
		}
		silence.Reset(silenceMax)
	}
}

// Load reads a backup, and checks the state against its count and digest.
func Load(path string) (state *fsm.State, marks snapshot.Marks, err error) {
	err = readFile(path, func(source snapshot.Source) (err error) {
		marks = source.Marks()
		state, err = storage.Load(source, fsm.Options{})
		return err
	})
	return state, marks, err
}

// Verify makes the same checks as Load, without holding the tree in memory.
func Verify(path string) (fsm.Summary, error) {
	return storage.Verify(func(visit func(snapshot.Source) error) error { return readFile(path, visit) })
}

func readFile(path string, visit func(snapshot.Source) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r, err := snapshot.NewReader(bufio.NewReader(file))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer r.Close()
	if err := visit(r); err != nil {
		reached, _ := file.Seek(0, io.SeekCurrent) // It only adds to the message.
		return fmt.Errorf("%s is damaged before offset %d: %w", path, reached, err)
	}
	return nil
}
