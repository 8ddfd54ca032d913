// Command zab-bench loads any cluster that speaks ZooKeeper's protocol, compares
// zabd with ZooKeeper, and tests an ensemble under faults.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal starts the clean-up; a second one ends the process.
	root := loadCommand()
	root.SilenceUsage, root.SilenceErrors = true, true
	root.AddCommand(compareCommand(), chaosCommand(), listCommand(), reportCommand())
	err := root.ExecuteContext(ctx)
	switch {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "zab-bench: interrupted:", err)
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "zab-bench:", err)
		os.Exit(1)
	}
}
