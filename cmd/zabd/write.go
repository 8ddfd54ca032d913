package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"zabd/internal/shell"
)

// dataFlag adds --file, and gives the function that finds a command's data:
// there, or in the argument after the path.
func dataFlag(command *cobra.Command, required bool) func(args []string) ([]byte, error) {
	file := command.Flags().StringP("file", "f", "", "take the data from this `file` (-: standard input)")
	command.Args = cobra.MatchAll(cobra.RangeArgs(1, 2), func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 2 && *file != "":
			return errors.New("give the data either as an argument or with --file")
		case len(args) == 1 && *file == "" && required:
			return errors.New(`give the data as an argument ("" for none) or with --file`)
		}
		return nil
	})
	return func(args []string) ([]byte, error) {
		switch *file {
		case "":
			return []byte(append(args, "")[1]), nil
		case "-":
			return shell.ReadData(os.Stdin)
		}
		f, err := os.Open(*file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return shell.ReadData(f)
	}
}

func versionFlag(command *cobra.Command, version *int32) {
	command.Flags().Int32VarP(version, "version", "v", -1, "only if the znode's dataVersion is `N` (-1: any)")
}

func setCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "set PATH [DATA]",
		Short:   "Replace a znode's data",
		Example: "  zabd set /a goodbye\n  zabd set /a --file config.json --version 3",
	}
	readData := dataFlag(command, true)
	var version int32
	versionFlag(command, &version)
	return withSession(command, func(session *shell.Session, args []string) error {
		data, err := readData(args)
		if err != nil {
			return err
		}
		return session.Set(args[0], data, version)
	})
}

func createCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "create PATH [DATA]",
		Short:   "Create a znode and print its path",
		Example: "  zabd create /a hello\n  zabd create -p -s /queue/job- payload\n  zabd create --auth ann:secret --acl auth::cdrwa /private",
	}
	readData := dataFlag(command, false)
	var how shell.Creation
	flags := command.Flags()
	flags.BoolVarP(&how.Parents, "parents", "p", false, "create missing parents too")
	flags.BoolVarP(&how.Sequential, "sequential", "s", false, "add a rising number to the name")
	flags.BoolVarP(&how.Ephemeral, "ephemeral", "e", false, "keep running, and hold the znode until Ctrl-C")
	flags.BoolVarP(&how.Container, "container", "c", false, "delete the znode once its last child has gone")
	flags.DurationVarP(&how.TTL, "ttl", "t", 0, "delete the znode once it is childless and unchanged for this long, such as 30s")
	flags.StringArrayVar(&how.ACL, "acl", nil, "one `scheme:id:permissions` entry; repeat for more (default world:anyone:cdrwa)")
	command.MarkFlagsMutuallyExclusive("ephemeral", "container", "ttl")
	command.MarkFlagsMutuallyExclusive("sequential", "container")
	return withSession(command, func(session *shell.Session, args []string) error {
		data, err := readData(args)
		if err != nil {
			return err
		}
		ctx, stop := untilStopped(command)
		defer stop()
		path, err := session.Create(args[0], data, how)
		if err != nil {
			return err
		}
		fmt.Println(shell.Escape(path))
		if !how.Ephemeral {
			return nil
		}
		command.PrintErrln("The znode lives as long as this command; Ctrl-C ends both.")
		return session.Hold(ctx, path)
	})
}

func rmCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "rm PATH...",
		Aliases: []string{"delete"},
		Short:   "Delete znodes",
		Example: "  zabd rm /a\n  zabd rm -r /queue",
		Args:    cobra.MinimumNArgs(1),
	}
	var how shell.Removal
	command.Flags().BoolVarP(&how.Recursive, "recursive", "r", false, "delete all below the znode too")
	command.Flags().BoolVarP(&how.MissingOK, "force", "f", false, "do not mind a znode that does not exist")
	versionFlag(command, &how.Version)
	command.MarkFlagsMutuallyExclusive("recursive", "version")
	return withSession(command, func(session *shell.Session, args []string) error {
		var failures []error
		for _, path := range args {
			failures = append(failures, session.Remove(path, how))
		}
		return errors.Join(failures...)
	})
}
