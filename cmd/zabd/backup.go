package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"zabd/internal/admintoken"
	"zabd/internal/backup"
)

func backupCommand() *cobra.Command {
	var address, tokenFile string
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Take a verified copy of a running member's data",
		Long: `Backup has a member take a snapshot, and fetches it through the member's admin
server. FILE appears only once the copy has been verified. It holds all
data and session passwords, so only its owner may read it.

Run it as the member's user, which has the admin token in ~/.zabd-admin-token, or
pass --token-file. The token is sent only to a server that proves to have it.`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if _, _, err := net.SplitHostPort(address); err != nil {
				return fmt.Errorf("--admin takes host:port: %w", err)
			}
			tokens, err := readTokens(tokenFile)
			if err != nil {
				return err
			}
			ctx, stop := untilStopped(command)
			defer stop()
			summary, err := backup.Take(ctx, address, tokens, args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "saved and verified %s in %s\n", describeSummary(summary), args[0])
			return err
		},
	}
	command.Flags().StringVar(&address, "admin", "127.0.0.1:8080", "`host:port` of the member's admin server")
	command.Flags().StringVar(&tokenFile, "token-file", "", "`file` with the member's admin token (default: this user's ~/.zabd-admin-token)")
	return command
}

// readTokens returns the token in tokenFile or, if that is empty, this user's default tokens.
func readTokens(tokenFile string) ([]string, error) {
	if tokenFile != "" {
		token, err := admintoken.Read(tokenFile)
		return []string{token}, err
	}
	tokens, err := admintoken.ReadPrivate(admintoken.ListDefaultFiles())
	if err != nil {
		return nil, fmt.Errorf("this user has no admin token; run as the member's user, or pass its token with --token-file:\n%w", err)
	}
	return tokens, nil
}
