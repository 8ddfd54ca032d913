package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"zabd/internal/dev"
)

func devCommand() *cobra.Command {
	var options dev.Options
	var verbose bool
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run a three-member ensemble on this machine, with no set-up",
		Long: `Dev runs three members in one process, for this host only. They replicate and sync
to disk as in production, and their data is kept from one run to the next.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			level := slog.LevelWarn
			if verbose {
				level = slog.LevelInfo
			}
			options.Logger = newLogger("text", level)
			ctx, stop := untilStopped(command)
			defer stop()
			return dev.Run(ctx, options, func(connect string) { printWelcome(options, connect) })
		},
	}
	command.Flags().Uint16Var(&options.Port, "port", dev.DefaultPort, "client port of the first member; the others take the next two")
	command.Flags().StringVar(&options.Dir, "data", "zabd-data/dev", "`directory` for the members' files")
	command.Flags().BoolVar(&verbose, "verbose", false, "show the members' whole log, not only warnings")
	return command
}

func printWelcome(options dev.Options, connect string) {
	export := ""
	if options.Port != dev.DefaultPort {
		export = "  export ZABD_SERVERS=" + connect + "\n"
	}
	fmt.Printf(`Three members are serving, with their data in %s.

Connect string: %s

Point any ZooKeeper client at it, or try this in another terminal
(in a checkout, "go run ./cmd/zabd" stands for "zabd"):

%s  zabd create /a hello
  zabd get /a
  zabd watch /a
  zabd status --servers %[2]s

Ctrl-C stops the ensemble.
`, options.Dir, connect, export)
}
