// Package certs turns ZooKeeper's ssl settings and its PEM, PKCS12 or JKS stores
// into TLS configurations, and picks up renewed stores without a restart.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"zabd/internal/config"
)

// recheckInterval is the least time between two looks at the files.
const recheckInterval = time.Second

// A Source gives the TLS settings for new connections. A handshake makes it look
// at the files again; stores that cannot be used leave the last good ones in force.
type Source struct {
	settings config.TLS
	logger   *slog.Logger
	current  atomic.Pointer[tls.Config]

	// checking guards the rest. Other handshakes do not wait for it.
	checking  sync.Mutex
	nextCheck time.Time
	seen      stores
	complaint string
}

// Open loads the stores.
func Open(settings config.TLS, logger *slog.Logger) (*Source, error) {
	s := &Source{settings: settings, logger: logger}
	if _, err := s.reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// ServerConfig is for tls.Server or tls.NewListener, and follows renewals.
func (s *Source) ServerConfig() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.latest(), nil }}
}

// ClientConfig is for one connection to host.
func (s *Source) ClientConfig(host string) *tls.Config {
	c := s.latest().Clone()
	c.ServerName = host
	// The standard check is replaced, not dropped: it can neither leave the name
	// out nor find it in the common name, where keytool puts it.
	c.InsecureSkipVerify = true
	c.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, options := state.PeerCertificates[0], x509.VerifyOptions{Roots: c.RootCAs, Intermediates: poolOf(state.PeerCertificates[1:])}
		if _, err := leaf.Verify(options); err != nil || !s.settings.VerifyHostname {
			return err
		}
		if len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 && strings.EqualFold(leaf.Subject.CommonName, host) {
			return nil
		}
		return leaf.VerifyHostname(host)
	}
	return c
}

func (s *Source) latest() *tls.Config {
	if s.checking.TryLock() {
		defer s.checking.Unlock()
		if now := time.Now(); !now.Before(s.nextCheck) {
			s.nextCheck = now.Add(recheckInterval)
			s.recheck()
		}
	}
	return s.current.Load()
}

func (s *Source) recheck() {
	changed, err := s.reload()
	switch {
	case changed:
		s.complaint = ""
		s.logger.Info("loaded renewed certificates", "keyStore", s.settings.KeyStore.Location, "trustStore", s.settings.TrustStore.Location)
	case err != nil && err.Error() != s.complaint:
		s.complaint = err.Error()
		s.logger.Warn("cannot load the changed certificates; the old ones stay in use", "cause", err)
	}
}

// stores is what the files held at one time. Comparing content, and not times,
// also notices a swapped symbolic link, which is how Kubernetes renews a secret.
type stores struct{ key, trust store }

func (s stores) equal(other stores) bool {
	same := func(a, b store) bool { return a.password == b.password && bytes.Equal(a.data, b.data) }
	return same(s.key, other.key) && same(s.trust, other.trust)
}

func (s *Source) reload() (changed bool, err error) {
	var found stores
	if found.key, err = readStore(s.settings.KeyStore); err != nil {
		return false, err
	}
	if found.trust, err = readStore(s.settings.TrustStore); err != nil {
		return false, err
	}
	if s.current.Load() != nil && found.equal(s.seen) {
		return false, nil
	}
	s.seen = found
	c, err := s.build(found)
	if err != nil {
		return false, err
	}
	s.current.Store(c)
	return true, nil
}

var clientAuths = map[string]tls.ClientAuthType{
	"need": tls.RequireAndVerifyClientCert, "want": tls.VerifyClientCertIfGiven, "none": tls.NoClientCert,
}

func (s *Source) build(found stores) (*tls.Config, error) {
	// Without tickets every connection is checked against today's trust store.
	c := &tls.Config{ClientAuth: clientAuths[s.settings.ClientAuth], SessionTicketsDisabled: true}
	if err := restrict(c, s.settings); err != nil {
		return nil, err
	}
	if found.key.Location != "" {
		identity, err := found.key.identity()
		if err != nil {
			return nil, found.key.blame(err)
		}
		if time.Now().After(identity.Leaf.NotAfter) {
			s.logger.Warn("the certificate has expired", "keyStore", found.key.Location, "notAfter", identity.Leaf.NotAfter)
		}
		c.Certificates = []tls.Certificate{identity}
	}
	if found.trust.Location != "" {
		trusted, err := found.trust.trusted()
		if err != nil {
			return nil, found.trust.blame(err)
		}
		c.RootCAs = poolOf(trusted)
		c.ClientCAs = c.RootCAs
	}
	return c, nil
}

// restrict applies enabledProtocols and ciphersuites. As in Java, a version is
// offered only if a listed suite belongs to it.
func restrict(c *tls.Config, settings config.TLS) error {
	var versions []uint16
	for version, name := range map[uint16]string{tls.VersionTLS12: "TLSv1.2", tls.VersionTLS13: "TLSv1.3"} {
		usable := len(settings.CipherSuites) == 0
		for _, suite := range tls.CipherSuites() {
			if slices.Contains(settings.CipherSuites, suite.Name) && slices.Contains(suite.SupportedVersions, version) {
				usable, c.CipherSuites = true, append(c.CipherSuites, suite.ID)
			}
		}
		if usable && (len(settings.Protocols) == 0 || slices.Contains(settings.Protocols, name)) {
			versions = append(versions, version)
		}
	}
	if len(versions) == 0 {
		prefix := strings.TrimSuffix(settings.KeyStore.Key, "keyStore")
		return fmt.Errorf("%senabledProtocols and %sciphersuites: %w", prefix, prefix, errNothingOffered)
	}
	c.MinVersion, c.MaxVersion = slices.Min(versions), slices.Max(versions)
	return nil
}

var errNothingOffered = errors.New("they leave nothing that zabd offers; allow TLSv1.3, or TLSv1.2 with an ECDHE suite that uses GCM or ChaCha20")

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
