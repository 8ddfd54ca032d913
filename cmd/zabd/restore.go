package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"zabd/fsm"
	"zabd/internal/backup"
	"zabd/internal/config"
	"zabd/internal/moment"
	"zabd/internal/storage"
	"zabd/zab"
)

func restoreCommand() *cobra.Command {
	var roll backup.Roll
	var founding backup.Founding
	command := &cobra.Command{
		Use:   "restore BACKUP [ZOO.CFG]",
		Short: "Found an ensemble from a backup, and perhaps a log",
		Long: `Restore writes a backup into the data directory of the member that ZOO.CFG
describes, or with no file into ./zabd-data. That member must have no data. Start
it beside the other members, all empty, and they found a new ensemble.

With --log it first rolls forward through the log of a member of the old ensemble.`,
		Example: `  zabd restore monday.zabd zoo.cfg
  zabd restore --log /var/lib/zabd/old --before 0x300000a41 monday.zabd zoo.cfg`,
		Args:   cobra.RangeArgs(1, 2),
		PreRun: limitHeapGrowth,
		RunE: func(command *cobra.Command, args []string) error {
			cfg, err := locateMember(&founding, args[1:])
			if err != nil {
				return err
			}
			state, err := backup.Restore(args[0], roll, founding)
			if err != nil {
				return err
			}
			return printFounded(command, "restored", state, cfg)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&roll.Log, "log", "", "roll forward through the log in this `directory`")
	flags.Func("before", "stop just before this `zxid`", moment.Into(&roll.Before, moment.ParseZxid))
	flags.Func("to", "stop just after this `zxid`", moment.Into(&roll.To, moment.ParseZxid))
	flags.Func("until", "stop at this `time`: 2026-01-31T12:00:00Z, or 10m for ten minutes ago", moment.Into(&roll.UntilMs, moment.ParseTime))
	command.MarkFlagsMutuallyExclusive("before", "to", "until")
	keepSessionsFlag(command, &founding)
	return command
}

func keepSessionsFlag(command *cobra.Command, founding *backup.Founding) {
	command.Flags().BoolVar(&founding.KeepSessions, "keep-sessions", false,
		"keep sessions and ephemerals, though their clients may have seen writes that are gone")
}

// locateMember fills in the member that a zoo.cfg describes, or the default one.
func locateMember(founding *backup.Founding, configFile []string) (*config.Config, error) {
	load := config.Default
	if len(configFile) > 0 {
		load = func() (*config.Config, error) { return config.Load(configFile[0]) }
	}
	cfg, err := load()
	if err != nil {
		return nil, err
	}
	founding.Member = storage.Options{DataDir: cfg.DataDir, LogDir: cfg.LogDir, Member: zab.ID(cfg.ID), Standalone: cfg.Standalone}
	founding.Now = time.Now()
	return cfg, nil
}

func printFounded(command *cobra.Command, verb string, state *fsm.State, cfg *config.Config) error {
	next := `Start it with "zabd serve".`
	if !cfg.Standalone {
		// After a reconfig, ServersFile may not be the zoo.cfg that the operator expects.
		next = fmt.Sprintf("Start this member, and all the others with empty data directories. %s lists the members:", cfg.ServersFile)
		for _, server := range cfg.Servers {
			next += "\n" + server.String()
		}
	}
	_, err := fmt.Fprintf(command.OutOrStdout(), "%s %s in %s\n%s\n", verb, describeState(state), cfg.DataDir, next)
	return err
}
