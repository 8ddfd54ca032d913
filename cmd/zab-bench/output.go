package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"zabd/bench/report"
)

// output shows progress and results, and saves the files that were asked for.
type output struct {
	json, html, svg string
	stdout          io.Writer
	report          report.Report
	err             error // the first from showing or saving a row
}

func (o *output) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.json, "json", "", "save the results, with every sample, in this `file`")
	cmd.Flags().StringVar(&o.html, "html", "", "save a report with charts in this `file`")
	if cmd.Name() != "zab-bench" {
		cmd.Flags().StringVar(&o.svg, "svg", "", "save a chart of the ratios in this `file`")
	}
}

// begin finds a mistyped directory before the time is spent.
func (o *output) begin(cmd *cobra.Command) error {
	words := append([]string{cmd.CommandPath()}, cmd.Flags().Args()...)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "digest" { // It holds a password.
			words = append(words, "--"+flag.Name+"="+strings.Trim(flag.Value.String(), "[]"))
		}
	})
	o.stdout = cmd.OutOrStdout()
	o.report = report.Report{Commands: []string{strings.Join(words, " ")}, Machine: report.Machine(), Started: time.Now()}
	for _, path := range []string{o.json, o.html, o.svg} {
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return fmt.Errorf("cannot save %s: %w", path, err)
		}
	}
	return nil
}

// status replaces the line of progress, which only a terminal gets.
func (o *output) status(text string) {
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil {
		fmt.Fprintf(os.Stderr, "\r\x1b[K%.*s", max(width-1, 40), report.Printable(text))
	}
}

// row saves as it goes, so that a long run that is cut short loses one row.
func (o *output) row(row *report.Row) {
	o.status("")
	o.report.Rows = append(o.report.Rows, row)
	o.err = cmp.Or(o.err, row.WriteTable(o.stdout), save(o.json, o.report.WriteJSON))
}

func (o *output) end() error {
	o.status("")
	if len(o.report.Rows) == 0 {
		return o.err
	}
	if len(o.report.Rows) > 1 && len(o.report.Summary()) > 0 {
		o.err = cmp.Or(o.err, o.report.WriteSummary(o.stdout))
	}
	return errors.Join(o.err, save(o.html, o.report.WriteHTML), save(o.svg, o.report.WriteSVG))
}

func save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var contents bytes.Buffer
	if err := write(&contents); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, contents.Bytes(), 0o644)
}

func reportCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "report FILE.json...",
		Short: "Show saved results, joined into one report",
		Long:  "Show saved results, joined into one report. A row in a later file replaces the same row in an earlier one.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var joined report.Report
			for _, path := range paths {
				text, err := os.ReadFile(path)
				if err != nil {
					return err
				}
				if err := joined.Merge(text); err != nil {
					return fmt.Errorf("%s is not a saved report: %w", path, err)
				}
			}
			out.stdout, out.report = cmd.OutOrStdout(), joined
			out.report.Rows = nil
			for _, row := range joined.Rows {
				out.row(row)
			}
			return out.end()
		},
	}
	out.register(cmd)
	return cmd
}
