package shell

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/go-zookeeper/zk"

	"zabd/netio/wire"
)

const pathRule = "a path starts with /, and has no trailing /, no empty, . or .. part, and no control character or emoji"

var reasons = map[error]string{
	zk.ErrNoNode:                  "no such node",
	zk.ErrNodeExists:              "the node exists already",
	zk.ErrNotEmpty:                "the node has children; rm -r deletes them too",
	zk.ErrBadVersion:              "the node is not at that version",
	zk.ErrNoAuth:                  "the ACL does not allow it; log in with --auth",
	zk.ErrInvalidACL:              "the server does not accept that ACL",
	zk.ErrNoChildrenForEphemerals: "an ephemeral node cannot have children",
	zk.ErrInvalidPath:             pathRule,
	zk.ErrBadArguments:            "the server refuses the request: the node is built in, or the path is too deep or malformed (" + pathRule + ")",
	zk.ErrAuthFailed:              "the server refuses the credential",
	zk.ErrSessionExpired:          "the session has expired",
	zk.ErrNoServer:                "no server can be reached",
	zk.ErrConnectionClosed: "the connection was lost, so a change may or may not have been made " +
		"(a server also hangs up on a request over its jute.maxbuffer, 1 MiB by default)",
	wire.SessionClosedRequireAuth: "the server requires authentication; use --auth or --key-store",
	wire.QuotaExceeded:            "it would exceed a quota",
	wire.NotReadOnly:              "the server is read-only",
	wire.Unimplemented:            "the server does not offer that",
}

// explain words the client library's error for a person.
func explain(action, path string, err error) error {
	if err == nil {
		return nil
	}
	// The library has no names for the newer codes.
	var code wire.Code
	if _, unnamed := fmt.Sscanf(err.Error(), "unknown error: %d", &code); unnamed == nil {
		err = code
	} else if isHangUp(err) {
		err = zk.ErrConnectionClosed
	}
	if path != "" {
		action += " " + Escape(path)
	}
	for known, reason := range reasons {
		if errors.Is(err, known) {
			return fmt.Errorf("cannot %s: %s", action, reason)
		}
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
