package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"zabd/fsm"
	"zabd/internal/config"
	"zabd/internal/migrate"
	"zabd/internal/storage"
)

func exportCommand() *cobra.Command {
	var from storage.Options
	var addresses migrate.Addresses
	var to, configFile string
	command := &cobra.Command{
		Use:   "export --to DIR DATADIR",
		Short: "Write a stopped member's data as files that ZooKeeper starts from",
		Long: `Export reads the data directory of a stopped member, and writes DIR/version-2 for
Apache ZooKeeper, and for an ensemble DIR/zoo.cfg.dynamic.VERSION with its members.
Export the member with the highest zxid, and give every ZooKeeper member a copy of
both. Sessions that zabd opened cannot resume there.`,
		Args:   cobra.ExactArgs(1),
		PreRun: limitHeapGrowth,
		RunE: func(command *cobra.Command, args []string) (err error) {
			from.DataDir = args[0]
			if configFile != "" {
				if addresses.Config, err = config.Load(configFile); err != nil {
					return err
				}
				from.LogDir = cmp.Or(from.LogDir, addresses.Config.LogDir)
			}
			exported, err := migrate.Export(from, addresses, to)
			if err != nil {
				return err
			}
			report := fmt.Appendf(nil, "exported %s to %s\n", describeState(exported.State), to)
			if exported.DynamicConfigFile != "" {
				report = fmt.Appendf(report, "Check these members, and set ZooKeeper's dynamicConfigFile to a copy of %s:\n", exported.DynamicConfigFile)
			}
			for _, server := range exported.Servers {
				report = fmt.Appendln(report, server)
			}
			_, err = command.OutOrStdout().Write(report)
			return err
		},
	}
	command.Flags().StringVar(&configFile, "config", "", "the member's zoo.cfg `file`, for its dataLogDir and the current addresses of the members")
	command.Flags().Func("server", "use this `server.N=...` line for member N; may be repeated", func(line string) error {
		server, err := config.ParseServerLine(line)
		addresses.Overrides = append(addresses.Overrides, server)
		return err
	})
	command.Flags().StringVar(&to, "to", "", "the `directory` that becomes ZooKeeper's dataDir")
	command.Flags().StringVar(&from.LogDir, "log-dir", "", "the member's dataLogDir, if that is another `directory`")
	cobra.CheckErr(command.MarkFlagRequired("to"))
	return command
}

func describeState(state *fsm.State) string { return describeSummary(state.GetSummary()) }

func describeSummary(s fsm.Summary) string {
	return fmt.Sprintf("the state at %v (znodes: %d, sessions: %d)", s.Zxid, s.Nodes, s.Sessions)
}
