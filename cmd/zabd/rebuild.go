package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"zabd/internal/backup"
)

func rebuildCommand() *cobra.Command {
	var founding backup.Founding
	var confirmed bool
	command := &cobra.Command{
		Use:   "rebuild --accept-data-loss ZOO.CFG",
		Short: "Found a new ensemble from one surviving member's data",
		Long: `Rebuild is for when a majority of the members has lost its data for good. It makes
the data of one stopped member the start of a new ensemble. Writes that only the
other members held are lost. The old files move to zabd-aside.

Stop this member first. The others must start with empty data directories; one that
is already empty may keep running.`,
		Args:   cobra.ExactArgs(1),
		PreRun: limitHeapGrowth,
		RunE: func(command *cobra.Command, args []string) error {
			cfg, err := locateMember(&founding, args)
			if err != nil {
				return err
			}
			state, err := backup.Rebuild(founding, confirmed)
			if err != nil {
				return err
			}
			if !confirmed {
				return fmt.Errorf("nothing was changed. A rebuild would keep %s, and lose any later write: "+
					"if no other member has more, run it again with --accept-data-loss", describeState(state))
			}
			return printFounded(command, "rebuilt", state, cfg)
		},
	}
	command.Flags().BoolVar(&confirmed, "accept-data-loss", false, "go ahead, though writes that this member lacks are lost")
	keepSessionsFlag(command, &founding)
	return command
}
