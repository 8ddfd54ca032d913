package cluster

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
)

// Linux and macOS both draw the ports of outgoing connections from above this
// range, so none can take a port while its member is down.
const (
	portMin = 10000
	portEnd = 32768
)

const loopback = "127.0.0.1"

// Ports reserves TCP ports on loopback against all other users of this
// package, in any process. The reservation is a UDP socket with the same
// number: it is in no server's way, and it goes when its process does. The zero
// value is ready to use.
type Ports struct{ held []net.PacketConn }

// Reserve returns a free address that stays reserved until Release.
func (p *Ports) Reserve() (string, error) {
	var lastErr error
	for range 1000 {
		addr := netip.AddrPortFrom(netip.MustParseAddr(loopback), uint16(portMin+rand.IntN(portEnd-portMin)))
		if lastErr = p.hold(addr); lastErr == nil {
			return addr.String(), nil
		}
	}
	return "", errors.Join(errors.New("no free port on loopback"), lastErr)
}

func (p *Ports) hold(addr netip.AddrPort) error {
	reservation, err := net.ListenPacket("udp", addr.String())
	if err != nil {
		return err
	}
	if err := checkBindable(addr); err != nil {
		return errors.Join(err, reservation.Close())
	}
	p.held = append(p.held, reservation)
	return nil
}

// checkBindable holds ForkLock, since a child process that started meanwhile would
// have a copy of the socket, and could keep the port in use.
func checkBindable(addr netip.AddrPort) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()}),
		syscall.Close(fd),
	)
}

// Release ends every reservation.
func (p *Ports) Release() {
	for _, reservation := range p.held {
		reservation.Close()
	}
	p.held = nil
}

func portOf(addr string) string { return addr[len(loopback)+1:] }
