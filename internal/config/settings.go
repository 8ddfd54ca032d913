package config

import (
	"math"
	"regexp"
	"slices"
	"strings"
)

// A setting is a key that zabd honours.
type setting struct {
	key string
	value
}

// stated holds the keys that only take effect in combination with others.
type stated struct {
	dynamicFile                            string
	listenOnAll                            bool
	peerType                               string
	clientHost, secureHost                 string
	clientPort, securePort                 int
	ttlEnabled, requireSASL, enforceAuth   bool
	enforcedSchemes                        []string
	superSASL                              string
	adminEnabled                           bool
	adminHost, metricsHost, metricsProgram string
	adminPort, metricsPort                 int
}

func statedDefaults() stated {
	return stated{ttlEnabled: true, adminEnabled: true, adminPort: 8080}
}

// settings binds every key that zabd honours to its field, in the order of the report.
func (l *loader) settings() []setting {
	c := &l.config
	return slices.Concat(
		l.memberSettings(), l.clientSettings(), l.authSettings(),
		tlsSettings("ssl.", &c.ClientTLS),
		[]setting{{"sslQuorum", flag(&c.SSLQuorum)}},
		tlsSettings("ssl.quorum.", &c.QuorumTLS),
		[]setting{{"ssl.quorum.hostnameVerification", flag(&c.QuorumTLS.VerifyHostname)}},
		l.adminSettings(),
	)
}

func (l *loader) memberSettings() []setting {
	c, s := &l.config, &l.stated
	return []setting{
		{"dataDir", path(&c.DataDir)},
		{"dataLogDir", path(&c.LogDir)},
		{"datadir.autocreate", flag(&c.AutocreateDirectories)},
		{"db.autocreate", flag(&c.AutocreateDatabase)},
		{"zabd.snapshotLogBytes", size(&c.SnapshotLogBytes, 1)},
		{"zabd.retainLogBytes", size(&c.RetainLogBytes, 0)},
		{"dynamicConfigFile", path(&s.dynamicFile)},
		{"standaloneEnabled", flag(&c.StandaloneEnabled)},
		{"reconfigEnabled", flag(&c.ReconfigEnabled)},
		{"peerType", choice(&s.peerType, "participant", "observer")},
		{"quorumListenOnAllIPs", flag(&s.listenOnAll)},
		{"zabd.silenceTimeoutMs", milliseconds(&c.SilenceTimeout, 50)},
		{"zabd.epochTransactions", number(&c.EpochTransactions, 100, int64(defaults().EpochTransactions))},
		{"initLimit", unreported(number(&c.InitLimit, 0, math.MaxInt32))},
		{"syncLimit", unreported(number(&c.SyncLimit, 0, math.MaxInt32))},
	}
}

func unreported(v value) value { return value{set: v.set, show: func() string { return "" }} }

func (l *loader) clientSettings() []setting {
	c, s, limits := &l.config, &l.stated, &l.config.Limits
	return []setting{
		{"clientPort", port(&s.clientPort)},
		{"clientPortAddress", host(&s.clientHost)},
		{"secureClientPort", port(&s.securePort)},
		{"secureClientPortAddress", host(&s.secureHost)},
		{"tickTime", milliseconds(&c.TickTime, 1)},
		{"minSessionTimeout", milliseconds(&c.SessionTimeoutMin, -1)},
		{"maxSessionTimeout", milliseconds(&c.SessionTimeoutMax, -1)},
		{"readonlymode.enabled", flag(&c.ReadOnlyMode)},
		{"extendedTypesEnabled", flag(&s.ttlEnabled)},
		{"enforceQuota", flag(&c.Tree.EnforceQuota)},
		{"znode.container.maxNeverUsedIntervalMs", number(&c.Tree.NeverUsedContainerMs, 0, math.MaxInt64)},
		{"jute.maxbuffer", javaInteger(&limits.RequestBytes, 128)},
		{"maxClientCnxns", number(&limits.ConnectionsPerAddress, 0, math.MaxInt32)},
		{"maxCnxns", number(&limits.Connections, 0, math.MaxInt32)},
		{"zabd.pendingHandshakes", number(&limits.PendingHandshakes, 1, math.MaxInt32)},
		{"zabd.connectionInFlightBytes", size(&limits.ConnectionInFlightBytes, 1<<10)},
		{"zabd.inFlightBytes", size(&limits.InFlightBytes, 1<<10)},
		{"zabd.unreadReplyBytes", size(&limits.UnreadReplyBytes, 1<<10)},
		{"zabd.treeBytes", size(&limits.TreeBytes, treeBytesMin)},
		{"zabd.watchesPerConnection", number(&c.Tree.WatchesPerClientMax, 1, math.MaxInt32)},
		{"zabd.pathDepth", number(&c.Tree.PathDepthMax, 2, math.MaxInt32)},
	}
}

var superDigestPattern = regexp.MustCompile(`^([^:]+:[A-Za-z0-9+/]{27,}=*)?$`)

func (l *loader) authSettings() []setting {
	c, s, auth := &l.config, &l.stated, &l.config.Auth
	return []setting{
		{"skipACL", checked(toggle(&c.Tree.SkipACL, "yes", "no"),
			func(text string) bool { return text == "yes" || !c.Tree.SkipACL },
			"ZooKeeper skips ACLs only for a lower-case yes; write yes or no")},
		{"java.security.auth.login.config", path(&auth.JAASFile)},
		{"sasl.serverconfig", word(&auth.JAASSection)},
		{"allowSaslFailedClients", flag(&auth.AllowFailedSASL)},
		{"sessionRequireClientSASLAuth", flag(&s.requireSASL)},
		{"enforce.auth.enabled", flag(&s.enforceAuth)},
		{"enforce.auth.schemes", list(&s.enforcedSchemes, "digest", "sasl", "x509", "ip")},
		{"superUser", word(&s.superSASL)},
		{"SASLAuthenticationProvider.superPassword", secret(&auth.SuperPassword)},
		{"X509AuthenticationProvider.superUser", word(&auth.SuperX509)},
		{"DigestAuthenticationProvider.superDigest", checked(secret(&auth.SuperDigest), superDigestPattern.MatchString,
			"the value is not a digest; write USER:HASH, where HASH is the base64 of the hash of USER:PASSWORD")},
		{"DigestAuthenticationProvider.digestAlg", choice(&auth.DigestAlgorithm, DigestAlgorithms...)},
	}
}

func tlsSettings(prefix string, t *TLS) []setting {
	settings := []setting{
		{prefix + "clientAuth", choice(&t.ClientAuth, "need", "want", "none")},
		{prefix + "enabledProtocols", list(&t.Protocols, "TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1")},
		{prefix + "ciphersuites", list(&t.CipherSuites)},
	}
	for _, store := range []*Store{&t.KeyStore, &t.TrustStore} {
		settings = append(settings,
			setting{store.Key + ".location", path(&store.Location)},
			// The type is only checked: each of the three is known by its content.
			setting{store.Key + ".type", choice(new(string), "PEM", "PKCS12", "JKS", "")},
			setting{store.Key + ".password", secret(&store.Password)},
			setting{store.Key + ".passwordPath", path(&store.PasswordFile)},
		)
	}
	return settings
}

var commandURLPattern = regexp.MustCompile(`^(/[\w~-][\w.~-]*)+/?$`)

func (l *loader) adminSettings() []setting {
	c, s := &l.config, &l.stated
	return []setting{
		{"4lw.commands.whitelist", list(&c.Admin.Words)},
		{"admin.enableServer", flag(&s.adminEnabled)},
		{"admin.serverAddress", host(&s.adminHost)},
		{"admin.serverPort", number(&s.adminPort, 0, math.MaxUint16)},
		{"admin.commandURL", checked(parsed(&c.Admin.CommandURL, trimSlash, verbatim), commandURLPattern.MatchString,
			"the value is not a URL path; write one such as /commands")},
		{"admin.snapshot.enabled", flag(&c.Admin.BackupEnabled)},
		{"zabd.adminTokenFile", path(&c.Admin.TokenFile)},
		{"metricsProvider.className", word(&s.metricsProgram)},
		{"metricsProvider.httpHost", host(&s.metricsHost)},
		{"metricsProvider.httpPort", port(&s.metricsPort)},
		{"zabd.logLevel", level(&c.LogLevel)},
		{"zabd.logFormat", choice(&c.LogFormat, "text", "json")},
	}
}

func trimSlash(text string) (string, error) { return strings.TrimSuffix(text, "/"), nil }
