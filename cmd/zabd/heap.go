package main

import (
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// limitHeapGrowth precedes a command that loads a whole tree. By default Go lets
// garbage double the heap, which a machine sized for the server has no memory for.
func limitHeapGrowth(*cobra.Command, []string) {
	const growthPercent = 10
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(growthPercent)
	}
}
