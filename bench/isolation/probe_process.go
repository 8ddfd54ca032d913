package isolation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// The probes run in a second process of this executable. In the load's process
// they would wait behind its thousands of goroutines, and report that as the
// server's latency. The child writes a line once its probes are connected, and a
// probeReport after its standard input has ended.

// probeConfigVariable holds the child's probeConfig, as JSON.
const probeConfigVariable = "ZAB_BENCH_PROBES"

type probeConfig struct {
	LoadedAddress, OtherAddress string
	SessionTimeout              time.Duration
}

type probeReport struct {
	Epoch                                    int
	DropCount, ExpiryCount, FailedProbeCount int
	Latencies                                []Latency
}

func init() {
	if encoded := os.Getenv(probeConfigVariable); encoded != "" {
		if err := runProbes(encoded); err != nil {
			fmt.Fprintln(os.Stderr, "the probes failed:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func runProbes(encodedConfig string) error {
	var config probeConfig
	if err := json.Unmarshal([]byte(encodedConfig), &config); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	probes, loadEnded := newProbes(config), make(chan struct{})
	var running sync.WaitGroup
	for _, p := range probes {
		if err := p.connect(ctx); err != nil {
			return err
		}
		running.Go(func() { p.run(ctx, loadEnded) })
	}
	fmt.Println()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	close(loadEnded)
	time.AfterFunc(recoveryTimeout, cancel)
	running.Wait()
	var report probeReport
	for _, p := range probes {
		p.addTo(&report)
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}

// probeProcess is the parent's side.
type probeProcess struct {
	command *exec.Cmd
	input   io.Closer
	output  io.Reader
}

// startProbeProcess returns once the probes are connected.
func startProbeProcess(ctx context.Context, config probeConfig) (_ *probeProcess, err error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	p := &probeProcess{command: exec.CommandContext(ctx, executable)}
	p.command.Env, p.command.Stderr = append(os.Environ(), probeConfigVariable+"="+string(encoded)), os.Stderr
	if p.input, err = p.command.StdinPipe(); err != nil {
		return nil, err
	}
	if p.output, err = p.command.StdoutPipe(); err != nil {
		return nil, err
	}
	if err = p.command.Start(); err != nil {
		return nil, err
	}
	if _, err = io.ReadFull(p.output, make([]byte, 1)); err != nil {
		return nil, fmt.Errorf("the probes did not connect: %w", cmp.Or(p.command.Wait(), err))
	}
	return p, nil
}

// finish waits for each probe's last request.
func (p *probeProcess) finish() (report probeReport, err error) {
	err = errors.Join(p.input.Close(), json.NewDecoder(p.output).Decode(&report))
	return report, errors.Join(err, p.command.Wait())
}
