package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"zabd/internal/shell"
)

func lsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "ls [PATH]",
		Short:   "List a znode's children",
		Example: "  zabd ls\n  zabd ls -R /services",
		Args:    cobra.MaximumNArgs(1),
	}
	recursive := command.Flags().BoolP("recursive", "R", false, "list the whole subtree, as full paths")
	return withSession(command, func(session *shell.Session, args []string) error {
		list := session.Children
		if *recursive {
			list = session.Subtree
		}
		lines, err := list(append(args, "/")[0])
		if err != nil {
			return err
		}
		out := bufio.NewWriter(os.Stdout)
		for _, line := range lines {
			fmt.Fprintln(out, shell.Escape(line))
		}
		return out.Flush()
	})
}

func getCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "get PATH",
		Short: "Print a znode's data",
		Long: `Get prints a znode's data. A pipe or file receives the exact bytes. On a terminal,
control characters are escaped and the last line is ended.`,
		Example: "  zabd get /a\n  zabd get /a > copy.bin",
		Args:    cobra.ExactArgs(1),
	}
	return withSession(command, func(session *shell.Session, args []string) error {
		data, err := session.Get(args[0])
		if err != nil {
			return err
		}
		if term.IsTerminal(int(os.Stdout.Fd())) {
			data = []byte(shell.ForTerminal(data))
		}
		_, err = os.Stdout.Write(data)
		return err
	})
}

func statCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stat PATH",
		Short: "Print a znode's versions, times, owner and ACL",
		Args:  cobra.ExactArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print one JSON object")
	return withSession(command, func(session *shell.Session, args []string) error {
		stat, err := session.Stat(args[0])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return json.NewEncoder(os.Stdout).Encode(stat)
		default:
			return printStat(os.Stdout, stat)
		}
	})
}

func printStat(out io.Writer, s shell.Stat) error {
	_, err := fmt.Fprintf(out, `cZxid = %s
ctime = %s
mZxid = %s
mtime = %s
pZxid = %s
cversion = %d
dataVersion = %d
aclVersion = %d
ephemeralOwner = %s
dataLength = %d
numChildren = %d
acl = %s
`, s.Czxid, s.Ctime.Format(time.RFC3339Nano), s.Mzxid, s.Mtime.Format(time.RFC3339Nano), s.Pzxid,
		s.Cversion, s.DataVersion, s.ACLVersion, s.EphemeralOwner, s.DataLength, s.NumChildren, shell.Escape(strings.Join(s.ACL, " ")))
	return err
}

func watchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "watch PATH",
		Short: "Print changes to a znode and its children as they happen",
		Long: `Watch prints a znode's state ("present" or "absent", then "child-added" for each
child), and then a line for each change until Ctrl-C: "created", "changed",
"deleted", "child-added" or "child-removed". The node need not exist yet. Changes
in quick succession may show as one.`,
		Args: cobra.ExactArgs(1),
	}
	count := command.Flags().UintP("count", "n", 0, "exit after this many `lines` (0: never)")
	return withSession(command, func(session *shell.Session, args []string) error {
		ctx, stop := untilStopped(command)
		defer stop()
		var printed uint
		return session.Watch(ctx, args[0], func(change shell.Change) bool {
			line := change.Kind + " " + shell.Escape(change.Path)
			if change.Data != nil {
				line += fmt.Sprintf(" %q", change.Data)
			}
			fmt.Println(line)
			printed++
			return printed != *count
		})
	})
}
