// Package shell is the small client behind zabd's ls, get, set, create, rm, stat
// and watch. It works with any server that speaks ZooKeeper's protocol.
package shell

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"zabd/internal/certs"
	"zabd/internal/config"
)

const (
	defaultPort    = "2181"
	sessionTimeout = 15 * time.Second
	// requestBytesMax leaves room for a path and an ACL beside the largest data.
	requestBytesMax = config.RequestBytesCap + 1<<20
)

// Options says where and how to connect.
type Options struct {
	// Servers is a connect string: host[:port],...[/chroot].
	Servers string
	// Timeout bounds the wait for each server.
	Timeout time.Duration
	// Digest is user:password, or empty.
	Digest string
	// TLS is implied by either store. Without a trust store the system's is used.
	TLS                                 bool
	KeyStore, TrustStore, StorePassword string
}

// A Session is a connection to an ensemble. Its paths are relative to the chroot.
type Session struct {
	conn   *zk.Conn
	chroot string
}

// ParseServers splits a connect string into host:port addresses and a chroot.
func ParseServers(connect string) (addresses []string, chroot string, err error) {
	hosts, rest, _ := strings.Cut(connect, "/")
	if rest = strings.TrimSuffix(strings.TrimSpace(rest), "/"); rest != "" {
		chroot = "/" + rest
	}
	for entry := range strings.SplitSeq(hosts, ",") {
		address := strings.TrimSpace(entry)
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":" + defaultPort
		}
		host, port, splitErr := net.SplitHostPort(address)
		if _, portErr := strconv.ParseUint(port, 10, 16); splitErr != nil || portErr != nil || host == "" {
			return nil, "", fmt.Errorf("%q is not a list of servers; write host:port,host:port", connect)
		}
		addresses = append(addresses, address)
	}
	return addresses, chroot, nil
}

// Open tries each server once, in order, and fails if none gives it a session.
// From then on the session moves between the servers by itself.
func Open(ctx context.Context, options Options) (*Session, error) {
	addresses, chroot, err := ParseServers(options.Servers)
	if err != nil {
		return nil, err
	}
	d := &dialer{addresses: addresses, timeout: options.Timeout, outcome: make(chan error, 1), current: -1}
	if d.certs, err = options.openStores(); err != nil {
		return nil, err
	}
	conn, _, err := zk.Connect(addresses, sessionTimeout, zk.WithHostProvider(d), zk.WithDialer(d.dial),
		zk.WithLogger(d), zk.WithLogInfo(false), zk.WithMaxConnBufferSize(requestBytesMax))
	if err != nil {
		return nil, err
	}
	select {
	case err = <-d.outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil && options.Digest != "" {
		err = explain("log in", "", conn.AddAuth("digest", []byte(options.Digest)))
	}
	if err != nil {
		go conn.Close() // With no session it waits a second for nothing.
		return nil, err
	}
	return &Session{conn: conn, chroot: chroot}, nil
}

func (o Options) openStores() (*certs.Source, error) {
	if !o.TLS && o.KeyStore == "" && o.TrustStore == "" {
		return nil, nil
	}
	return certs.Open(config.TLS{
		KeyStore:       config.Store{Key: "the key store", Location: o.KeyStore, Password: o.StorePassword},
		TrustStore:     config.Store{Key: "the trust store", Location: o.TrustStore, Password: o.StorePassword},
		VerifyHostname: true,
	}, slog.New(slog.DiscardHandler))
}

// Close ends the session, and with it its ephemeral nodes.
func (s *Session) Close() { s.conn.Close() }

// A dialer is the client library's list of hosts, its way of connecting and its
// logger, all in one, because only thus does it learn why no session came about.
// It keeps names unresolved, so that one bad name does not spoil the list.
type dialer struct {
	addresses []string
	timeout   time.Duration
	certs     *certs.Source
	// outcome gets the result of the first round.
	outcome chan error

	mu sync.Mutex
	// current indexes addresses; tries counts attempts since the last session.
	current, tries int
	settled        bool
	failures       []string
	// patience closes a connection whose server does not answer the handshake.
	patience *time.Timer
}

func (d *dialer) Init([]string) error { return nil }
func (d *dialer) Len() int            { return len(d.addresses) }

func (d *dialer) Next() (address string, roundOver bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	roundOver = d.tries > 0 && d.tries%len(d.addresses) == 0
	if roundOver {
		d.settle(fmt.Errorf("no server gave a session (start one with `zabd dev`, or name one with --servers):\n  %s",
			strings.Join(d.failures, "\n  ")))
	}
	d.tries++
	d.current = (d.current + 1) % len(d.addresses)
	return d.addresses[d.current], roundOver
}

func (d *dialer) Connected() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.patience.Stop()
	d.tries = 0
	d.settle(nil)
}

func (d *dialer) settle(err error) {
	if !d.settled {
		d.settled = true
		d.outcome <- err
	}
}

func (d *dialer) dial(network, address string, _ time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, d.timeout)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.patience = time.AfterFunc(d.timeout, func() { conn.Close() })
	if d.certs == nil {
		return conn, nil
	}
	host, _, _ := net.SplitHostPort(address) // ParseServers has checked its form.
	return tls.Client(conn, d.certs.ClientConfig(host)), nil
}

// Printf receives each failed attempt, with its error last.
func (d *dialer) Printf(_ string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.settled || len(args) == 0 {
		return
	}
	if err, ok := args[len(args)-1].(error); ok {
		d.failures = append(d.failures, d.addresses[d.current]+": "+d.diagnose(err))
	}
}

func (d *dialer) diagnose(err error) string {
	var failed *net.OpError
	switch {
	case errors.Is(err, net.ErrClosed):
		return "no answer within " + d.timeout.String()
	case isHangUp(err):
		return "it closed the connection: it has no quorum, has too many clients, or differs on whether to use TLS"
	case errors.As(err, &failed):
		return Escape(failed.Err.Error())
	default:
		return Escape(err.Error())
	}
}
