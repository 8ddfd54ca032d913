package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"zabd/bench/cluster"
	"zabd/bench/compare"
	"zabd/bench/load"
)

func compareCommand() *cobra.Command {
	var (
		o        compare.Options
		binary   string
		settings []string
		out      output
	)
	cmd := &cobra.Command{
		Use:   "compare [ROW|GROUP...]",
		Short: "Measure zabd beside Apache ZooKeeper on this machine",
		Long: "Start zabd and a tuned ZooKeeper side by side, load them by turns, and print the ratio of medians.\n" +
			"The row is \"" + compare.Headline + "\" unless others are named; \"zab-bench list\" shows them. The machine should be otherwise idle.",
		Example: "  zab-bench compare\n  zab-bench compare all --html report.html\n  zab-bench compare footprint --alone --znodes 10000000",
	}
	flags := cmd.Flags()
	flags.StringVar(&binary, "zabd", "", "the zabd `binary` (default: beside this one, built from the checkout, or on the PATH)")
	flags.StringArrayVar(&settings, "zabd-config", nil, "one more `key=value` for zabd's zoo.cfg")
	flags.StringVar((*string)(&o.Classpath), "zookeeper-classpath", "",
		"the Java `classpath` of the ZooKeeper to measure, such as '/opt/zookeeper/lib/*' (default: $"+
			cluster.ClasspathVariable+", the 3.9.4 of .ci/install-zookeeper, or Debian's)")
	flags.BoolVar(&o.Alone, "alone", false, "measure only zabd")
	flags.StringVar(&o.Dir, "dir", os.TempDir(), "a `directory` on the disk to measure")
	flags.DurationVar(&o.WarmUp, "warm-up", 20*time.Second, "load that ZooKeeper gets before anything counts")
	flags.IntVar(&o.Turns, "turns", 0, "turns for each side (default: the row's)")
	flags.DurationVar(&o.Turn, "turn", 0, "length of a turn (default: the row's)")
	flags.DurationVar(&o.Duration, "duration", 0, "length of crowd (default 1m), overload and sustained (default 10m); timeout of an isolation case's load (default: the case's)")
	flags.IntVar(&o.Znodes, "znodes", 0, "size of the tree in footprint and latency (default 1000000)")
	flags.Float64Var(&o.Rate, "rate", 0, "load offered in latency (default: half of ZooKeeper's peak, or 10000 with --alone)")
	flags.Float64Var(&o.Scale, "scale", 1, "share of each row's sessions and znodes, and of an isolation case's sizes and durations, for a quick try")
	o.Reshape = shapeFlags(cmd)
	out.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if min(o.WarmUp, o.Turn, o.Duration) < 0 || min(o.Turns, o.Znodes) < 0 || !(o.Rate >= 0 && o.Scale > 0) {
			return errors.New("times, counts and --rate cannot be negative, and --scale must be above zero")
		}
		if len(names) == 0 {
			names = []string{compare.Headline}
		}
		rows, err := compare.Select(names)
		if err != nil {
			return err
		}
		if err := out.begin(cmd); err != nil {
			return err
		}
		if binary == "" {
			scratch, err := os.MkdirTemp("", "zab-bench-build-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(scratch)
			if binary, err = compare.FindZabd(cmd.Context(), scratch); err != nil {
				return err
			}
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Measuring %s on %s\n\n", binary, out.report.Machine)
		o.Zabd, o.OnStatus, o.OnRow = cluster.Zabd(binary), out.status, out.row
		o.Zabd.Config, o.Classpath = settings, cmp.Or(o.Classpath, compare.FindZooKeeper())
		return errors.Join(compare.Run(cmd.Context(), rows, o), out.end())
	}
	return cmd
}

func listCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the workloads, and the rows of compare",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "Workloads (sessions × requests in flight):")
			for _, w := range load.Workloads() {
				fmt.Fprintf(table, "  %s\t%s\n", w.Name, w)
			}
			fmt.Fprintln(table, "\nRows of compare, and their groups (\"all\" is every group but \"long\", \"isolation\" and \"memory\"):")
			for _, row := range compare.Rows() {
				fmt.Fprintf(table, "  %s\t%s\t%s\n", row.Name, strings.Join(row.Groups, " "), row.About())
			}
			return table.Flush()
		},
	}
}
