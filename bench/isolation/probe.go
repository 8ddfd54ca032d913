package isolation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"zabd/bench/client"
	"zabd/bench/cluster"
	"zabd/netio/wire"
)

const probeInterval = time.Millisecond

// probe is a well-behaved client: it has one request in flight, and a watch on a
// znode of its own.
type probe struct {
	name     string // empty for an idle client, whose latency is not reported
	address  string
	path     string
	request  client.Request
	interval time.Duration
	timeout  time.Duration

	conn    *client.Conn // nil while disconnected
	session client.Session

	waits                  []time.Duration
	dropCount, expiryCount int
	failed                 bool
}

func newProbes(config probeConfig) (probes []*probe) {
	timeout := config.SessionTimeout
	for i, address := range []string{config.LoadedAddress, config.OtherAddress} {
		location := []string{"the loaded member", "another member"}[i]
		readPath, writePath, idlePath := fmt.Sprint("/reader", i), fmt.Sprint("/writer", i), fmt.Sprint("/idle", i)
		for _, p := range []*probe{
			{name: "reads on " + location, path: readPath, request: client.GetData(readPath, true), interval: probeInterval},
			{name: "writes on " + location, path: writePath, request: client.SetData(writePath, []byte("x"), wire.AnyVersion), interval: probeInterval},
			{path: idlePath, request: client.Ping(), interval: timeout / 3},
		} {
			p.address, p.timeout = address, timeout
			probes = append(probes, p)
		}
	}
	return probes
}

// connect opens or resumes the session. Like ZooKeeper's clients, the probe
// abandons a connection that is silent for two thirds of the session timeout.
func (p *probe) connect(ctx context.Context) error {
	conn, err := client.Dial(ctx, p.address, client.Options{
		Timeout: p.timeout, Patience: 2 * p.timeout / 3, Resume: p.session, NoPings: p.request.Op == wire.OpPing,
	})
	if errors.Is(err, wire.SessionExpired) {
		p.expiryCount++
		p.session = client.Session{LastZxid: p.session.LastZxid}
	}
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, conn.Close)
	if p.session.ID == 0 {
		p.session = conn.Session()
	}
	if _, err = conn.Call(create(p.path)); err == nil || errors.Is(err, wire.NodeExists) {
		_, err = conn.Call(client.AddWatch(p.path, false))
	}
	if err != nil {
		conn.Close()
		return err
	}
	p.conn = conn
	return nil
}

// run ends with one request that starts after loadEnded is closed.
func (p *probe) run(ctx context.Context, loadEnded <-chan struct{}) {
	for isLast := false; !isLast; {
		select {
		case <-loadEnded:
			isLast = true
		case <-time.After(p.interval):
		}
		start := time.Now()
		err := cluster.Poll(ctx, func() error { return p.call(ctx) })
		p.waits = append(p.waits, time.Since(start))
		if err != nil {
			p.failed = true
			return
		}
	}
}

// call returns an error if the request must be sent again on a new connection.
func (p *probe) call(ctx context.Context) error {
	if p.conn == nil {
		if err := p.connect(ctx); err != nil {
			return err
		}
	}
	_, err := p.conn.Call(p.request)
	p.session = p.conn.Session()
	if _, isRefusal := errors.AsType[wire.Code](err); err != nil && (!isRefusal || errors.Is(err, wire.SessionExpired)) {
		if ctx.Err() == nil {
			p.dropCount++
		}
		p.conn.Close()
		p.conn = nil
		return err
	}
	// The event of a client's own write precedes the reply.
	if events := p.conn.Events(); err != nil || p.request.Op == wire.OpSetData && len(events) == 0 {
		p.failed = true
	}
	return nil
}

func (p *probe) addTo(result *probeReport) {
	result.Epoch = max(result.Epoch, int(p.session.LastZxid>>32))
	result.DropCount += p.dropCount
	result.ExpiryCount += p.expiryCount
	if p.failed {
		result.FailedProbeCount++
	}
	if p.name != "" {
		result.Latencies = append(result.Latencies, summarizeWaits(p.name, p.waits))
	}
}

// summarizeWaits sorts waits, which must not be empty.
func summarizeWaits(probeName string, waits []time.Duration) Latency {
	slices.Sort(waits)
	latency := Latency{Probe: probeName, P99: waits[len(waits)*99/100], Max: waits[len(waits)-1]}
	var total, tail time.Duration
	for _, wait := range waits {
		total += wait
	}
	for _, wait := range slices.Backward(waits) {
		if tail += wait; tail >= total/100 {
			latency.TimeWeightedP99 = wait
			break
		}
	}
	return latency
}
