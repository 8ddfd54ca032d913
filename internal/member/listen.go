package member

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"zabd/internal/admin"
	"zabd/internal/certs"
	"zabd/internal/config"
	"zabd/internal/descriptors"
	"zabd/internal/metrics"
	"zabd/internal/session"
	"zabd/netio"
	"zabd/netio/wire"
)

const (
	handshakeTimeout = 10 * time.Second
	clientBurstBytes = 64 << 10
	// acceptPause follows a failed accept, such as for want of descriptors.
	acceptPause = 50 * time.Millisecond
)

// door admits clients, on goroutines of its own, so that a connection costs
// the loop nothing until it has sent a whole handshake.
type door struct {
	m     *Member
	words *admin.Server

	mu         sync.Mutex
	total      int
	handshakes int
	perAddress map[netip.Addr]int
	warnedAt   time.Time
}

func (m *Member) listenForClients(words *admin.Server) error {
	if err := m.reserveDescriptors(); err != nil {
		return err
	}
	d := &door{m: m, words: words, perAddress: map[netip.Addr]int{}}
	if address := m.config.ClientAddress; address != "" {
		if err := d.listen("clientPort", address, nil); err != nil {
			return err
		}
	}
	if address := m.config.SecureClientAddress; address != "" {
		secure, err := certs.Open(m.config.ClientTLS, m.logger)
		if err != nil {
			return err
		}
		return d.listen("secureClientPort", address, secure.ServerConfig())
	}
	return nil
}

func (d *door) listen(key, address string, secure *tls.Config) error {
	// Sessions have pings of their own, and keep-alive costs four calls a connection.
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(d.m.ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot listen for clients: %w; stop what holds the port, or change %s", err, key)
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	d.m.closers = append(d.m.closers, func() { listener.Close() })
	d.m.logger.Info("listening for clients", "address", listener.Addr(), "tls", secure != nil)
	go func() {
		for d.m.ctx.Err() == nil {
			if socket, err := listener.Accept(); err == nil {
				d.startServing(socket)
			} else if !errors.Is(err, net.ErrClosed) {
				d.warn("accepting a client failed", "error", err.Error())
				time.Sleep(acceptPause)
			}
		}
	}()
	return nil
}

// startServing runs on the accept loop, so that the sockets beyond the limit on
// open files are closed one at a time and cannot accumulate.
func (d *door) startServing(socket net.Conn) {
	if !descriptors.TryAcquire() {
		socket.Close()
		d.refuse(metrics.RefusedOpenFiles, getRemoteAddress(socket))
		return
	}
	go func() {
		d.serve(socket)
		releaseWhenClosed(socket)
	}()
}

func getRemoteAddress(socket net.Conn) netip.AddrPort {
	remote := socket.RemoteAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(remote.Addr().Unmap(), remote.Port())
}

// warn logs at most once a second, since anyone can cause what it reports.
func (d *door) warn(message, key, value string) {
	d.mu.Lock()
	due := time.Since(d.warnedAt) >= time.Second
	if due {
		d.warnedAt = time.Now()
	}
	d.mu.Unlock()
	if due {
		d.m.logger.Warn(message, key, value)
	}
}

func (d *door) refuse(reason metrics.Refusal, remote netip.AddrPort) {
	d.m.metrics.Refusals[reason].Inc()
	d.warn("refused a client: "+reason.String(), "client", remote.String())
}

// enter counts a new connection in, and says which limit it passes, if any.
func (d *door) enter(address netip.Addr, limits config.Limits) (reason metrics.Refusal, refused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total++
	d.handshakes++
	d.perAddress[address]++
	switch {
	case limits.ConnectionsPerAddress > 0 && d.perAddress[address] > limits.ConnectionsPerAddress:
		return metrics.RefusedConnectionsPerAddress, true
	case limits.Connections > 0 && d.total > limits.Connections:
		return metrics.RefusedConnectionsTotal, true
	}
	return metrics.RefusedPendingHandshakes, d.handshakes > limits.PendingHandshakes
}

func (d *door) endHandshake() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handshakes--
}

func (d *door) leave(address netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total--
	if d.perAddress[address]--; d.perAddress[address] == 0 {
		delete(d.perAddress, address)
	}
}

// serve is the goroutine of one client.
func (d *door) serve(socket net.Conn) {
	remote := getRemoteAddress(socket)
	defer d.leave(remote.Addr())

	reader, run, err := d.greet(socket, remote)
	if err != nil {
		d.countFailure(err, remote)
		socket.Close()
		return
	}
	cs := d.m.clients
	s := cs.newSocket(socket, remote)
	// The first run begins with the handshake, which is no request.
	for validated := false; err == nil; validated = err == nil && session.ValidateWrites(run.Frames) {
		if !cs.post(clientEvent{socket: s, input: session.Input{Run: run, Validated: validated}}) {
			socket.Close()
			return
		}
		d.m.runOrWake()
		run, err = reader.Next(s.writer.WasReset()) // A member that stops releases all runs.
	}
	d.countFailure(err, remote)
	cs.post(clientEvent{socket: s})
	d.m.runOrWake()
}

// greet reads as far as the handshake, or answers a four-letter word.
func (d *door) greet(socket net.Conn, remote netip.AddrPort) (*netio.Reader, netio.Run, error) {
	defer d.endHandshake()
	limits := d.m.config.Limits
	if reason, refused := d.enter(remote.Addr(), limits); refused {
		d.refuse(reason, remote)
		return nil, netio.Run{}, net.ErrClosed
	}
	// A deadline fails to be set only on a closed socket, as the read then does.
	_ = socket.SetDeadline(time.Now().Add(handshakeTimeout))
	defer func() { _ = socket.SetDeadline(time.Time{}) }()
	first := make([]byte, wire.LengthBytes)
	if _, err := io.ReadFull(socket, first); err != nil {
		return nil, netio.Run{}, err
	}
	if admin.IsWord(first) {
		d.words.AnswerWord(string(first), socket)
		return nil, netio.Run{}, io.EOF
	}
	reader := netio.NewReader(socket, netio.Limits{FrameBytes: limits.RequestBytes, BurstBytes: clientBurstBytes}, first)
	run, err := reader.Next(d.m.ctx.Done())
	return reader, run, err
}

func (d *door) countFailure(err error, remote netip.AddrPort) {
	if size, ok := errors.AsType[netio.FrameSizeError](err); ok {
		d.m.metrics.Refusals[metrics.RefusedOversizedRequest].Inc()
		d.warn("closed a client's connection: "+size.Error()+" (jute.maxbuffer)", "client", remote.String())
	} else if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		d.refuse(metrics.RefusedHandshakeTimeout, remote)
	}
}
