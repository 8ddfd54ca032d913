package admin

import (
	"net"
	"runtime"
	"strconv"
	"strings"

	"zabd/internal/config"
	"zabd/zab"
)

// environment is open to anyone, so it names no host, user or path.
func environment() fields {
	return fields{
		{"zookeeper.version", versionLine()},
		{"go.version", runtime.Version()},
		{"os.name", runtime.GOOS},
		{"os.arch", runtime.GOARCH},
	}
}

// settings gives the first lines of conf.
func (s *Server) settings(st *Status) fields {
	c := s.config
	return fields{
		{"clientPort", portOf(c.ClientAddress)},
		{"secureClientPort", portOf(c.SecureClientAddress)},
		{"dataDir", c.DataDir},
		{"dataDirSize", st.DataDirBytes},
		{"dataLogDir", c.LogDir},
		{"dataLogSize", st.LogDirBytes},
		{"tickTime", c.TickTime.Milliseconds()},
		{"maxClientCnxns", c.Limits.ConnectionsPerAddress},
		{"minSessionTimeout", c.SessionTimeoutMin.Milliseconds()},
		{"maxSessionTimeout", c.SessionTimeoutMax.Milliseconds()},
		{"clientPortListenBacklog", -1}, // The system's own.
		{"serverId", st.ID},
	}
}

// ensembleSettings gives the lines of conf that a standalone lacks.
func (s *Server) ensembleSettings(st *Status) fields {
	self, _ := s.config.Self()
	return fields{
		{"initLimit", s.config.InitLimit},
		{"syncLimit", s.config.SyncLimit},
		{"electionAlg", 3}, // The only value that ZooKeeper accepts.
		{"electionPort", self.ElectionPort},
		{"quorumPort", self.QuorumPort},
		{"peerType", oneIf(st.Mode == Observer)},
	}
}

// portOf is -1 for a port that is not open, as in ZooKeeper.
func portOf(address string) int {
	_, port, _ := net.SplitHostPort(address)
	number, err := strconv.Atoi(port)
	if err != nil {
		return -1
	}
	return number
}

// servers reads the server lines of /zookeeper/config.
func (s *Status) servers() map[zab.ID]config.Server {
	servers := map[zab.ID]config.Server{}
	for line := range strings.Lines(s.Config) {
		// The last line is the version, and no server.
		if server, err := config.ParseServerLine(strings.TrimSpace(line)); err == nil {
			servers[zab.ID(server.ID)] = server
		}
	}
	return servers
}
