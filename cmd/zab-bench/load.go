package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"zabd/bench/load"
	"zabd/bench/report"
	"zabd/internal/version"
)

const digestVariable = "ZAB_BENCH_DIGEST"

func loadCommand() *cobra.Command {
	var (
		target   load.Target
		plan     load.Plan
		security tlsFlags
		out      output
	)
	cmd := &cobra.Command{
		Use:   "zab-bench [WORKLOAD...]",
		Short: "Load a cluster that speaks ZooKeeper's protocol",
		Long: "Load a cluster that speaks ZooKeeper's protocol, with the workload \"set\" unless others are named.\n" +
			"It works under a new znode of its own, checks that every write took effect, and removes that znode.",
		Example: "  zab-bench --servers zk1:2181,zk2:2181,zk3:2181\n  zab-bench mixed --size 1024 --rate 5000 --html report.html",
		Args:    cobra.ArbitraryArgs,
		Version: version.Number,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&target.Servers, "servers", []string{"127.0.0.1:2181"}, "the `host:port` of each server")
	flags.StringVar(&target.Under, "under", "/", "the existing `znode` to work below")
	flags.StringVar(&target.Digest, "digest", "", "authenticate as `user:password` (or set "+digestVariable+")")
	flags.DurationVar(&plan.Duration, "duration", 10*time.Second, "how long each workload runs")
	flags.Float64Var(&plan.Rate, "rate", 0, "open loop: offer this many operations a second, and time each from when it was due")
	security.register(cmd)
	out.register(cmd)
	reshape := shapeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		if plan.Duration <= 0 || !(plan.Rate >= 0 && plan.Rate <= 1e9) {
			return errors.New("--duration must be above zero, and --rate from 0 to 1e9")
		}
		if target.TLS, err = security.config(); err != nil {
			return err
		}
		target.Digest = cmp.Or(target.Digest, os.Getenv(digestVariable))
		workloads, err := namedWorkloads(names, reshape)
		if err != nil {
			return err
		}
		if err := out.begin(cmd); err != nil {
			return err
		}
		for _, w := range workloads {
			if err = measure(cmd.Context(), target, w, plan, &out); err != nil {
				break
			}
		}
		return errors.Join(err, out.end())
	}
	return cmd
}

func namedWorkloads(names []string, reshape func(*load.Shape)) ([]load.Workload, error) {
	if len(names) == 0 {
		names = []string{"set"}
	}
	var workloads []load.Workload
	for _, name := range names {
		w, err := load.Named(name)
		if err != nil {
			return nil, err
		}
		reshape(&w.Shape)
		if err := w.Validate(); err != nil {
			return nil, err
		}
		workloads = append(workloads, w)
	}
	return workloads, nil
}

func measure(ctx context.Context, target load.Target, w load.Workload, plan load.Plan, out *output) (err error) {
	out.status(w.Name + ": setting up")
	run, err := load.Open(ctx, target, w)
	if err != nil {
		return err
	}
	defer func() {
		out.status(w.Name + ": removing " + run.Root)
		err = errors.Join(err, run.Close())
	}()
	plan.OnSample = func(s load.Sample) {
		out.status(fmt.Sprintf("%s: %.0f s, %s op/s", w.Name, s.At.Seconds(), report.Number(s.Rate)))
	}
	m, err := run.Turn(ctx, plan)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	out.status(w.Name + ": verifying")
	if err := run.Verify(ctx); err != nil {
		return err
	}
	const side = "measured"
	row := &report.Row{Name: w.Name, About: w.String(), Sides: []string{side}, Seconds: m.Elapsed.Seconds()}
	if plan.Rate > 0 {
		row.About += "; open loop at " + report.Number(plan.Rate) + " op/s"
	}
	row.About += "; on " + strings.Join(target.Servers, ",")
	row.Add(side, report.Throughput, m.Rate())
	row.Add(side, report.Metric{Name: "operations"}, float64(m.Operations))
	row.AddLoad(side, m, 0)
	out.row(row)
	return nil
}

// shapeFlags returns a function that applies those of its flags that were given.
func shapeFlags(cmd *cobra.Command) func(*load.Shape) {
	var given load.Shape
	fields := func(s *load.Shape) []*int {
		return []*int{&s.Sessions, &s.Depth, &s.Keys, &s.ValueBytes, &s.ReadPercent, &s.Watchers}
	}
	flags := [][2]string{
		{"sessions", "sessions, spread over the servers"},
		{"depth", "requests in flight on each session"},
		{"keys", "znodes that each session starts with"},
		{"size", "bytes in a value"},
		{"reads", "percentage of reads, in the getData and setData workloads"},
		{"watchers", "watching sessions, in fan-out"},
	}
	for i, flag := range flags {
		cmd.Flags().IntVar(fields(&given)[i], flag[0], 0, flag[1]+" (default: the workload's)")
	}
	return func(s *load.Shape) {
		for i, flag := range flags {
			if cmd.Flags().Changed(flag[0]) {
				*fields(s)[i] = *fields(&given)[i]
			}
		}
	}
}

type tlsFlags struct {
	enabled       bool
	ca, cert, key string
}

func (f *tlsFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.enabled, "tls", false, "connect with TLS; the flags below imply it")
	cmd.Flags().StringVar(&f.ca, "tls-ca", "", "trust the certificates in this PEM `file`, in place of the system's")
	cmd.Flags().StringVar(&f.cert, "tls-cert", "", "the client's certificate, a PEM `file`")
	cmd.Flags().StringVar(&f.key, "tls-key", "", "its key, a PEM `file`")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
}

func (f *tlsFlags) config() (*tls.Config, error) {
	if *f == (tlsFlags{}) {
		return nil, nil
	}
	config := &tls.Config{}
	if f.ca != "" {
		text, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", f.ca)
		}
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
