package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"zabd/internal/admin"
	"zabd/internal/shell"
)

func statusCommand() *cobra.Command {
	var servers string
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each member's role, zxid, lag, sessions and size",
		Long: `Show one line for each server in --servers. LAG counts transactions behind the
most advanced of them. The exit status is 1 unless all of them are serving.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			addresses, _, err := shell.ParseServers(servers)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), timeout)
			defer cancel()
			survey := admin.TakeSurvey(ctx, addresses)
			return errors.Join(survey.Print(command.OutOrStdout()), survey.Err())
		},
	}
	serversFlag(command, &servers)
	command.Flags().DurationVar(&timeout, "timeout", 3*time.Second, "how long to wait for the answers")
	return command
}
