package main

import (
	"cmp"
	"os"
	"time"

	"github.com/spf13/cobra"

	"zabd/internal/shell"
)

// serversFlag adds --servers, a connect string that shell.ParseServers reads.
func serversFlag(command *cobra.Command, servers *string) {
	command.Flags().StringVar(servers, "servers", cmp.Or(os.Getenv("ZABD_SERVERS"), "127.0.0.1:2181"),
		"connect string: `host:port,...`[/chroot] (also $ZABD_SERVERS)")
}

// withSession completes a client command: it adds the flags that say how to
// connect, and calls run with an open session.
func withSession(command *cobra.Command, run func(session *shell.Session, args []string) error) *cobra.Command {
	var options shell.Options
	flags := command.Flags()
	flags.SortFlags = false
	serversFlag(command, &options.Servers)
	flags.DurationVar(&options.Timeout, "timeout", 5*time.Second, "how long to wait for each server to give a session")
	flags.StringVar(&options.Digest, "auth", "", "log in with the digest scheme as `user:password` (also $ZABD_AUTH, which ps does not show)")
	flags.BoolVar(&options.TLS, "tls", false, "use TLS; either store implies it")
	flags.StringVar(&options.TrustStore, "trust-store", "", "`file` of the authorities to trust: PEM, PKCS12 or JKS (default: the system's)")
	flags.StringVar(&options.KeyStore, "key-store", "", "`file` with the client's key and certificate (stores' password: $ZABD_STORE_PASSWORD)")
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = func(_ *cobra.Command, args []string) error {
		options.Digest = cmp.Or(options.Digest, os.Getenv("ZABD_AUTH"))
		options.StorePassword = os.Getenv("ZABD_STORE_PASSWORD")
		session, err := shell.Open(command.Context(), options)
		if err != nil {
			return err
		}
		defer session.Close()
		return run(session, args)
	}
	return command
}
