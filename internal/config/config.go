// Package config reads a member's settings from ZooKeeper's zoo.cfg and myid.
//
// Load gives a Config in which every default is filled in and every rule has
// been checked. Each key of the file belongs to one of three tables: keys that
// zabd honours (settings.go), and keys that only tune the JVM server or that
// promise something zabd lacks (foreign.go). The last kind stops the start.
// zoo.cfg is never written; dynamic.go keeps the server lines current.
package config

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"zabd/fsm"
	"zabd/internal/memlimit"
)

// RequestBytesCap is the most that jute.maxbuffer can allow.
const RequestBytesCap = 64 << 20

// Config is all that a member is told at its start. An address is host:port,
// ready for net.Listen, and empty when nothing is to listen.
type Config struct {
	// File is the zoo.cfg that was read; empty for Default.
	File string
	// ID comes from myid. Zero is a valid id.
	ID uint64
	// DataDir and LogDir are absolute, and may be the same.
	DataDir, LogDir string
	// AutocreateDirectories lets the member start on directories that nobody
	// initialized, and AutocreateDatabase lets it start without data.
	AutocreateDirectories, AutocreateDatabase bool

	// Standalone says that this server is alone and opens no peer port.
	Standalone bool
	// StandaloneEnabled lets a single server line mean Standalone, and so keeps
	// reconfig from going below two voters.
	StandaloneEnabled bool
	// Servers is in order of ID. It includes this member, except that a
	// standalone may have no line at all.
	Servers []Server
	// ServersFile is the file that Servers was read from.
	ServersFile string
	// PeerAddress is where this member listens for the others.
	PeerAddress     string
	ReconfigEnabled bool
	// MembershipFile is where the result of a reconfig is kept.
	MembershipFile string
	staticServers  []Server
	// SilenceTimeout is how long a peer may say nothing before it counts as gone.
	SilenceTimeout time.Duration
	// EpochTransactions is the zxid counter at which a leader hands over.
	EpochTransactions uint32
	// InitLimit and SyncLimit are only reported, by the word conf.
	InitLimit, SyncLimit int

	ClientAddress, SecureClientAddress   string
	TickTime                             time.Duration
	SessionTimeoutMin, SessionTimeoutMax time.Duration
	ReadOnlyMode                         bool

	// SnapshotLogBytes of new log trigger a snapshot; RetainLogBytes stay behind it.
	SnapshotLogBytes, RetainLogBytes int64

	// Memory is what the process may use. It is zero if that is unknown.
	Memory memlimit.Limit
	Limits Limits
	Tree   fsm.Options
	Auth   Auth
	// ClientTLS serves SecureClientAddress; QuorumTLS applies if SSLQuorum is set.
	ClientTLS, QuorumTLS TLS
	SSLQuorum            bool
	Admin                Admin

	LogLevel slog.Level
	// LogFormat is "text" or "json".
	LogFormat string

	// Warnings are doubts about the file that do not stop the start.
	Warnings []string
	// NoEffect lists the keys of the file that mean nothing to zabd.
	NoEffect []string

	// inEffect is what Settings reports.
	inEffect []Setting
}

// Limits bounds what clients can make a member hold.
type Limits struct {
	// RequestBytes is jute.maxbuffer: the longest frame that a client may send.
	RequestBytes int
	// ConnectionsPerAddress and Connections are unlimited when zero.
	ConnectionsPerAddress, Connections int
	PendingHandshakes                  int
	// ConnectionInFlightBytes and InFlightBytes bound unanswered requests, of
	// one connection and of all.
	ConnectionInFlightBytes, InFlightBytes int
	// UnreadReplyBytes bounds the replies that clients have not taken, all together.
	UnreadReplyBytes int
	// TreeBytes is the largest fsm.State.GetTreeBytes that this member can hold, or 0 if that is unknown.
	TreeBytes int64
}

// Auth says how clients prove who they are.
type Auth struct {
	// JAASFile holds the SASL users, in its section JAASSection.
	JAASFile, JAASSection string
	// SuperPassword, if set, replaces the password of user_super in JAASFile.
	SuperPassword string
	// DigestAlgorithm is one of DigestAlgorithms.
	DigestAlgorithm string
	// SuperDigest, SuperX509 and SuperSASL name who passes every ACL.
	SuperDigest, SuperX509 string
	SuperSASL              []string
	// RequiredSchemes, unless empty, admits only connections that have an
	// identity of one of these schemes.
	RequiredSchemes []string
	// AllowFailedSASL keeps a connection open after a failed SASL exchange.
	AllowFailedSASL bool
}

// DigestAlgorithms are the hashes that digest identities can be made with.
var DigestAlgorithms = []string{"SHA1", "SHA-1", "SHA-256", "SHA-384", "SHA-512", "SHA3-256", "SHA3-384", "SHA3-512"}

// TLS is one family of ssl keys.
type TLS struct {
	KeyStore, TrustStore Store
	// ClientAuth is "need", "want" or "none".
	ClientAuth string
	// Protocols and CipherSuites hold Java's names; empty means the defaults.
	Protocols, CipherSuites []string
	// VerifyHostname has a member check the certificate of the one it dials.
	VerifyHostname bool
}

// Store is a file of keys or certificates.
type Store struct {
	// Key is what its settings begin with, such as "ssl.keyStore", for messages.
	Key      string
	Location string
	// PasswordFile, if set, takes the place of Password.
	Password, PasswordFile string
}

// Admin says how the member is monitored and managed.
type Admin struct {
	// Address is empty when the AdminServer is off.
	Address string
	// Optional says that nobody chose the port, so the member runs on without
	// an AdminServer if it is taken.
	Optional   bool
	CommandURL string
	// TokenFile holds the credential for requests that reveal data or change
	// state. If it is empty, the member uses its user's default token.
	TokenFile string
	// BackupEnabled is admin.snapshot.enabled.
	BackupEnabled bool
	// MetricsAddress is a second listener, for /metrics alone.
	MetricsAddress string
	// Words is the whitelist of four-letter words; see AllowsWord.
	Words []string
}

// AllowsWord reports whether a four-letter word may be executed.
func (c *Config) AllowsWord(word string) bool {
	return word == "srvr" || word == "isro" && c.ReadOnlyMode ||
		slices.Contains(c.Admin.Words, "*") || slices.Contains(c.Admin.Words, word)
}

// Self gives this member's own server line, if it has one.
func (c *Config) Self() (Server, bool) { return c.FindServer(c.ID) }

// FindServer gives the server line of id, if there is one.
func (c *Config) FindServer(id uint64) (Server, bool) {
	i := slices.IndexFunc(c.Servers, func(s Server) bool { return s.ID == id })
	if i < 0 {
		return Server{}, false
	}
	return c.Servers[i], true
}

// Setting is a key with the value that is in effect.
type Setting struct{ Key, Value string }

// Settings lists what is in effect, defaults included and secrets masked.
func (c *Config) Settings() []Setting { return c.inEffect }

// defaults is the Config of a file that says nothing.
func defaults() Config {
	return Config{
		ID:                1,
		StandaloneEnabled: true,
		SilenceTimeout:    time.Second,
		EpochTransactions: math.MaxUint32 - 1<<24,
		TickTime:          3 * time.Second,
		SnapshotLogBytes:  128 << 20,
		RetainLogBytes:    256 << 20,
		Limits: Limits{
			RequestBytes:            0xfffff,
			ConnectionsPerAddress:   60,
			PendingHandshakes:       4096,
			ConnectionInFlightBytes: 4 << 20,
			InFlightBytes:           32 << 20,
			UnreadReplyBytes:        256 << 20,
		},
		Tree:      fsm.Options{PathDepthMax: fsm.DefaultPathDepthMax, WatchesPerClientMax: fsm.DefaultWatchesPerClientMax},
		Auth:      Auth{JAASSection: "Server", DigestAlgorithm: "SHA1"},
		ClientTLS: defaultTLS("ssl."),
		QuorumTLS: defaultTLS("ssl.quorum."),
		Admin:     Admin{BackupEnabled: true, CommandURL: "/commands", Words: []string{"srvr", "ruok", "isro", "envi", "mntr"}},
		LogFormat: "text",

		AutocreateDirectories: true,
		AutocreateDatabase:    true,
	}
}

func defaultTLS(prefix string) TLS {
	return TLS{
		KeyStore: Store{Key: prefix + "keyStore"}, TrustStore: Store{Key: prefix + "trustStore"},
		ClientAuth: "need", VerifyHostname: true,
	}
}
