// Command wal-dump prints the contents of zabd's and ZooKeeper's logs and snapshots.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"zabd/internal/dump"
	"zabd/internal/moment"
	"zabd/internal/version"
)

func main() {
	if err := newCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "wal-dump:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var options dump.Options
	command := &cobra.Command{
		Use:   "wal-dump [flags] PATH",
		Short: "Print the transactions in a log, or the contents of a snapshot",
		Long: `Print one line for each transaction in a log: zxid, time, session, operation,
path and data size.

PATH is a data directory, a log directory, one segment or a backup, or one of
ZooKeeper's own directories, logs or snapshots. wal-dump never writes, and may
run beside a live server. On damage it names the file and offset, and exits with 1.`,
		Example: `  wal-dump ./zabd-data
  wal-dump --op delete --path /services --since 1h /var/lib/zabd
  wal-dump --follow --since 0s --data text /var/lib/zabd
  wal-dump --stats --since 5m /var/lib/zabd`,
		Version: version.Number,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one directory or file to read; see wal-dump --help")
			}
			return nil
		},
		SilenceUsage: true, SilenceErrors: true,
		RunE: func(command *cobra.Command, args []string) error {
			options.Path = args[0]
			ctx := command.Context()
			if options.Follow {
				var stop func()
				ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
				defer stop()
				context.AfterFunc(ctx, stop) // A second signal does not wait for the end of the log.
			}
			return dump.Run(ctx, options, command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	addOutputFlags(flags, &options)
	addFilterFlags(flags, &options.Filter)
	command.MarkFlagsMutuallyExclusive("verify", "stats")
	return command
}

func addOutputFlags(flags *pflag.FlagSet, options *dump.Options) {
	flags.BoolVar(&options.JSON, "json", false, "print one JSON object on each line")
	flags.Func("data", "also print the data of znodes, in the `format` text or hex", func(text string) error {
		if options.Data = dump.DataFormat(text); options.Data != dump.TextData && options.Data != dump.HexData {
			return errors.New("expected text or hex")
		}
		return nil
	})
	flags.BoolVarP(&options.Follow, "follow", "f", false, "wait for more at the end of the log")
	flags.BoolVar(&options.Verify, "verify", false, "check everything, and print only a summary")
	flags.BoolVar(&options.Stats, "stats", false, "print batch sizes and the busiest operations, sessions and paths")
	flags.BoolVar(&options.Snapshot, "snapshot", false, "read a data directory's snapshot instead of its log")
}

func addFilterFlags(flags *pflag.FlagSet, filter *dump.Filter) {
	flags.Func("from", "start at this `zxid`", func(text string) (err error) {
		filter.From, err = moment.ParseZxid(text)
		return err
	})
	flags.Func("to", "stop after this `zxid`", moment.Into(&filter.To, moment.ParseZxid))
	flags.Func("since", "only from this `time` on: 2026-01-31T12:00:00Z, or 10m for ten minutes ago", moment.Into(&filter.SinceMs, moment.ParseTime))
	flags.Func("until", "only up to this `time`", moment.Into(&filter.UntilMs, moment.ParseTime))
	flags.Func("session", "only these sessions: `ids` separated by commas", eachOf(func(text string) error {
		id, err := moment.ParseZxid(text)
		filter.Sessions = append(filter.Sessions, int64(id))
		return err
	}))
	flags.Func("op", "only these operations: `names` separated by commas", eachOf(func(text string) error {
		at := slices.IndexFunc(dump.Ops, func(op string) bool { return strings.EqualFold(op, text) })
		if at < 0 {
			return errors.New("expected some of " + strings.Join(dump.Ops, ", "))
		}
		filter.Ops = append(filter.Ops, dump.Ops[at])
		return nil
	}))
	flags.Func("path", "only paths that begin with this `prefix`", func(text string) error {
		if filter.PathPrefix = text; !strings.HasPrefix(text, "/") {
			return errors.New("a path begins with a slash")
		}
		return nil
	})
}

func eachOf(take func(string) error) func(string) error {
	return func(list string) error {
		for item := range strings.SplitSeq(list, ",") {
			if err := take(item); err != nil {
				return err
			}
		}
		return nil
	}
}
