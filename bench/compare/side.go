package compare

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"zabd/bench/cluster"
	"zabd/bench/load"
)

// patience bounds every wait for an ensemble.
const patience = 5 * time.Minute

// side is one of the servers compared, and its ensemble once that is started.
type side struct {
	name   string
	server cluster.Server
	jvm    bool
	// version is what a ZooKeeper reported once it was started.
	version string

	cluster *cluster.Cluster
	dir     string
	target  load.Target
	run     *load.Run // the workload that is set up, if any
}

func (t *trial) newSides() []*side {
	sides := []*side{{name: "zabd", server: t.options.Zabd}}
	if t.memoryLimitBytes > 0 {
		sides[0].server = t.options.Zabd.WithMemoryLimit(t.getMemoryLimit())
		return sides
	}
	if t.options.Alone {
		return sides
	}
	servers := []cluster.Server{cluster.TunedZooKeeper(t.options.Classpath, t.layout.pipelined)}
	if t.stock {
		servers = append(servers, cluster.StockZooKeeper(t.options.Classpath, "-Xmx1000m")) // The heap that zkServer.sh gives it.
	}
	if t.isolation != nil {
		// The tuning removes ZooKeeper's own backpressure, which is what protects its other clients.
		servers = []cluster.Server{cluster.StockZooKeeper(t.options.Classpath, "-Xmx5g")}
	}
	for _, server := range servers {
		server.Config = append(server.Config, "extendedTypesEnabled=true") // For TTL nodes.
		if t.layout.tls {
			server.Config = append(server.Config, "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
		}
		sides = append(sides, &side{name: server.Name, server: server, jvm: true})
	}
	return sides
}

func (s *side) start(ctx context.Context, t *trial) (err error) {
	t.status(s, "starting")
	if s.dir, err = os.MkdirTemp(t.options.Dir, t.Name+"-"+filepath.Base(s.server.Command[0])+"-"); err != nil {
		return err
	}
	options := cluster.Options{
		Dir: s.dir, Server: s.server, Voters: t.layout.voters, Observers: t.layout.observers,
		Standalone: t.layout.voters == 0, SecurePort: t.layout.tls, AdminServer: t.layout.hasAdminServer,
		Config: []string{"maxClientCnxns=0"}, // All clients come from one address.
	}
	if t.isolation != nil {
		options.Proxied, options.InterceptFsync = t.isolation.Proxied, t.isolation.InterceptFsync
	}
	if t.layout.tls {
		certificate, err := cluster.WriteCertificate(s.dir)
		if err != nil {
			return err
		}
		s.target.TLS = certificate.ClientConfig
		options.Config = append(options.Config, "ssl.keyStore.location="+certificate.KeyStore, "ssl.keyStore.type=PEM", "ssl.clientAuth=none")
	}
	if s.cluster, err = cluster.New(options); err != nil {
		return err
	}
	for _, m := range s.cluster.Members {
		address := m.Addr
		if t.layout.tls {
			address = m.SecureAddr
		}
		s.target.Servers = append(s.target.Servers, address)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // With no data to load, it is quick or broken.
	defer cancel()
	if err = s.startMembers(ctx); err == nil && s.jvm {
		s.version, err = s.cluster.Members[0].GetVersion()
	}
	return err
}

// startMembers starts those that are down, and waits until all serve.
func (s *side) startMembers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.cluster.Start(ctx)
}

// stop ends the ensemble and removes its data. The logs stay.
func (s *side) stop() {
	if s.cluster == nil {
		return
	}
	s.cluster.Close()
	if s.run != nil {
		s.run.Abandon()
	}
	for _, m := range s.cluster.Members {
		os.RemoveAll(m.DataDir)
	}
	s.cluster, s.run = nil, nil
}

func (s *side) closeRun(ctx context.Context) error {
	run := s.run
	s.run = nil
	if err := run.Close(); err != nil {
		return err
	}
	return s.settle(ctx)
}

func (s *side) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

func (s *side) roles(ctx context.Context) (leader, follower *cluster.Member, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if leader, err = s.cluster.Leader(ctx); err != nil {
		return nil, nil, err
	}
	return leader, s.cluster.Except(leader)[0], nil
}

// epoch goes up by at least one with each election.
func (s *side) epoch(ctx context.Context) (int, error) {
	leader, _, err := s.roles(ctx)
	if err != nil {
		return 0, err
	}
	status, err := leader.Status()
	return int(status.Zxid >> 32), err
}

// total adds up one of mntr's counters over the members.
func (s *side) total(key string) (sum int, err error) {
	for _, m := range s.cluster.Members {
		metrics, err := m.Metrics()
		if err != nil {
			return 0, err
		}
		value, err := metrics.Int(key)
		if err != nil {
			return 0, err
		}
		sum += int(value)
	}
	return sum, nil
}
