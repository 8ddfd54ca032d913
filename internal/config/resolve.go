package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// resolve applies the rules that tie keys together.
func (l *loader) resolve() {
	c := &l.config
	if c.DataDir == "" {
		l.refuse(l.line("dataDir"), "it is missing; add a line such as dataDir=/var/lib/zabd")
		return
	}
	c.LogDir = cmp.Or(c.LogDir, c.DataDir)
	if !l.resolveMembers() {
		return
	}
	l.resolveClientPorts()
	l.resolveSessions()
	l.resolveAuth()
	l.resolveTLS()
	l.resolveAdmin()
	l.resolveMemory()
	l.checkPorts()
}

// resolveMembers reports whether this member's place is known.
func (l *loader) resolveMembers() bool {
	c, s := &l.config, &l.stated
	SortServers(c.Servers)
	c.ServersFile = cmp.Or(s.dynamicFile, c.File)
	c.Standalone = len(c.Servers) == 0 || len(c.Servers) == 1 && c.StandaloneEnabled
	if len(c.Servers) == 0 && !c.StandaloneEnabled {
		l.refuse(l.line("standaloneEnabled"), "it is false, but no server is listed; add server.N lines or remove this one")
		return false
	}
	if err := CheckServers(c.Servers); err != nil && len(c.Servers) > 0 {
		l.mistakes = append(l.mistakes, fmt.Errorf("%s: %w", c.ServersFile, err))
		return false
	}
	if err := l.readID(); err != nil {
		l.mistakes = append(l.mistakes, err)
		return false
	}
	self, _ := c.Self()
	l.resolveMembershipFile()
	if c.Standalone {
		return true
	}
	c.PeerAddress = self.PeerAddress()
	if s.listenOnAll {
		c.PeerAddress = address("", self.QuorumPort)
	}
	if s.peerType != "" && self.Observer != (s.peerType == "observer") {
		l.warn(l.line("peerType"), "the line %s says otherwise, and it decides", self)
	}
	return true
}

func (l *loader) readID() error {
	c := &l.config
	file := filepath.Join(c.DataDir, "myid")
	text, err := ReadText(file)
	switch {
	case errors.Is(err, fs.ErrNotExist) && c.Standalone:
		if len(c.Servers) == 1 {
			c.ID = c.Servers[0].ID
		}
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing; write into it the N of this member's server.N line (one of %s)", file, l.ids())
	case err != nil:
		return fmt.Errorf("cannot read this member's id: %w", err)
	}
	firstLine := strings.TrimSpace(string(text))
	if end := strings.IndexAny(firstLine, "\r\n"); end >= 0 {
		firstLine = firstLine[:end]
	}
	if c.ID, err = ParseID(firstLine); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if _, listed := c.Self(); !listed && len(c.Servers) > 0 {
		return fmt.Errorf("%s says %d, but %s has no server.%d line (it lists %s); correct the id or add the line",
			file, c.ID, c.ServersFile, c.ID, l.ids())
	}
	return nil
}

func (l *loader) ids() string {
	var ids []string
	for _, server := range l.config.Servers {
		ids = append(ids, decimal(int64(server.ID)))
	}
	return strings.Join(ids, ", ")
}

func (l *loader) resolveClientPorts() {
	c, s := &l.config, &l.stated
	if self, _ := c.Self(); self.ClientPort != 0 {
		l.adoptClientAddress(self)
	}
	c.ClientAddress = l.listener("clientPort", s.clientHost, s.clientPort)
	c.SecureClientAddress = l.listener("secureClientPort", s.secureHost, s.securePort)
	if s.clientPort != 0 || s.securePort != 0 || s.clientHost != "" || s.secureHost != "" {
		return
	}
	complain := l.warn // A member of an ensemble is of use even if it only votes.
	if c.Standalone {
		complain = l.refuse
	}
	complain(l.line("clientPort"), "it is missing, so no client can connect; add a line such as clientPort=2181")
}

func (l *loader) adoptClientAddress(self Server) {
	s := &l.stated
	if s.clientPort != 0 && s.clientPort != self.ClientPort {
		l.refuse(l.line("clientPort"), "it is %d, but %s says %d; remove one of the two", s.clientPort, self.key(), self.ClientPort)
	}
	s.clientPort = self.ClientPort
	if isAnyHost(self.ClientHost) {
		return
	}
	if !isAnyHost(s.clientHost) && s.clientHost != self.ClientHost {
		l.warn(l.line("clientPortAddress"), "%s says %s, and it decides", self.key(), self.ClientHost)
	}
	s.clientHost = self.ClientHost
}

func (l *loader) listener(portKey, host string, port int) string {
	if port != 0 {
		return address(host, port)
	}
	if host != "" {
		l.refuse(l.line(portKey+"Address"), "there is no port to go with it; add %s", portKey)
	}
	return ""
}

func (l *loader) resolveSessions() {
	const timeoutMax = math.MaxInt32 * time.Millisecond
	c := &l.config
	if c.SessionTimeoutMin <= 0 {
		c.SessionTimeoutMin = min(2*c.TickTime, timeoutMax)
	}
	if c.SessionTimeoutMax <= 0 {
		c.SessionTimeoutMax = min(20*c.TickTime, timeoutMax)
	}
	if c.SessionTimeoutMin > c.SessionTimeoutMax {
		l.refuse(l.line("minSessionTimeout"), "%d is above maxSessionTimeout, %d (by default they are 2 and 20 times tickTime); change one of them",
			c.SessionTimeoutMin.Milliseconds(), c.SessionTimeoutMax.Milliseconds())
	}
	if c.Limits.RequestBytes > RequestBytesCap {
		l.warn(l.line("jute.maxbuffer"), "zabd takes requests of at most %d bytes (64 MiB), and uses that limit", RequestBytesCap)
		c.Limits.RequestBytes = RequestBytesCap
	}
	c.Tree.TTLDisabled = !l.stated.ttlEnabled
}

func (l *loader) resolveAuth() {
	c, s, auth := &l.config, &l.stated, &l.config.Auth
	c.Tree.X509Scheme = c.Tree.X509Scheme || c.SecureClientAddress != ""
	if s.superSASL != "" {
		auth.SuperSASL = append(auth.SuperSASL, s.superSASL)
	}
	demand := l.line("enforce.auth.schemes")
	switch {
	case s.requireSASL:
		auth.RequiredSchemes, demand = []string{"sasl"}, l.line("sessionRequireClientSASLAuth")
	case s.enforceAuth && len(s.enforcedSchemes) == 0:
		l.refuse(demand, "it is missing, though enforce.auth.enabled is true; list the schemes that clients may use")
	case s.enforceAuth:
		auth.RequiredSchemes = s.enforcedSchemes
	case len(s.enforcedSchemes) > 0:
		l.warn(demand, "it has no effect without enforce.auth.enabled=true")
	}
	if slices.Contains(auth.RequiredSchemes, "sasl") && auth.JAASFile == "" {
		l.refuse(demand, "SASL has no users; name their JAAS file in java.security.auth.login.config")
	}
}

func (l *loader) resolveTLS() {
	c := &l.config
	need := func(store Store, reason string) {
		if store.Location == "" {
			l.refuse(l.line(store.Key+".location"), "it is missing, and %s needs it; name a PEM, PKCS12 or JKS file", reason)
		}
	}
	if c.SecureClientAddress != "" {
		need(c.ClientTLS.KeyStore, "secureClientPort")
		if c.ClientTLS.ClientAuth != "none" {
			need(c.ClientTLS.TrustStore, "ssl.clientAuth="+c.ClientTLS.ClientAuth)
		}
	}
	if c.SSLQuorum {
		need(c.QuorumTLS.KeyStore, "sslQuorum")
		need(c.QuorumTLS.TrustStore, "sslQuorum")
		if c.QuorumTLS.ClientAuth != "need" {
			l.warn(l.line("ssl.quorum.clientAuth"), "it has no effect: members always show each other their certificates")
			c.QuorumTLS.ClientAuth = "need"
		}
	}
}

func (l *loader) resolveAdmin() {
	const metricsPortDefault = 7000
	admin, s := &l.config.Admin, &l.stated
	// It is reachable from wherever clients are, so that their health checks work.
	if s.clientPort != 0 {
		s.adminHost = cmp.Or(s.adminHost, s.clientHost)
	} else {
		s.adminHost = cmp.Or(s.adminHost, s.secureHost)
	}
	if s.adminEnabled {
		_, chosen := l.given["admin.serverPort"]
		admin.Address, admin.Optional = address(s.adminHost, s.adminPort), !chosen
	}
	switch s.metricsProgram[strings.LastIndexByte(s.metricsProgram, '.')+1:] {
	case "PrometheusMetricsProvider":
		s.metricsPort = cmp.Or(s.metricsPort, metricsPortDefault)
	case "", "DefaultMetricsProvider", "NullMetricsProvider":
	default:
		l.warn(l.line("metricsProvider.className"), "it has no effect: zabd has Prometheus metrics only")
	}
	if s.metricsPort != 0 {
		admin.MetricsAddress = address(s.metricsHost, s.metricsPort)
	}
}

// checkPorts refuses two listeners of this member on one port.
func (l *loader) checkPorts() {
	type listener struct {
		key, host string
		port      int
	}
	c, s := &l.config, &l.stated
	var listeners []listener
	if self, _ := c.Self(); !c.Standalone {
		peerHost := self.Host
		if s.listenOnAll {
			peerHost = anyHost
		}
		listeners = append(listeners, listener{self.key(), peerHost, self.QuorumPort}, listener{self.key(), peerHost, self.ElectionPort})
	}
	listeners = append(listeners,
		listener{"clientPort", s.clientHost, s.clientPort},
		listener{"secureClientPort", s.secureHost, s.securePort},
		listener{"metricsProvider.httpPort", s.metricsHost, s.metricsPort})
	if s.adminEnabled {
		listeners = append(listeners, listener{"admin.serverPort", s.adminHost, s.adminPort})
	}
	for i, a := range listeners {
		clash := slices.IndexFunc(listeners[:i], func(b listener) bool {
			return a.port != 0 && a.port == b.port && (a.host == b.host || isAnyHost(a.host) || isAnyHost(b.host))
		})
		switch {
		case clash < 0:
		case a.key == "admin.serverPort" && c.Admin.Optional:
			l.warn(l.line(a.key), "%s uses its default, %d, so the AdminServer is off; choose another port", listeners[clash].key, a.port)
			c.Admin.Address, s.adminEnabled = "", false
		default:
			l.refuse(l.line(a.key), "port %d is also used by %s; give each its own port", a.port, listeners[clash].key)
		}
	}
}
