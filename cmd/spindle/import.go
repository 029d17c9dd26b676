package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"spindle/plugins/thread"
	"spindle/plugins/thread/codex"
)

func newImportCommand(global *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "import",
		Short: "Copy Codex's threads into Spindle's store now",
		Long: "Copy Codex's threads into Spindle's store now. " +
			"A running host does the same in the background. Codex's files are only read.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, hostSettings, err := global.loadSettings()
			if err != nil {
				return err
			}
			pluginSettings, err := getThreadSettings(hostSettings)
			if err != nil {
				return err
			}
			report, err := thread.Import(cmd.Context(), home, pluginSettings, newImportProgressPrinter(cmd.ErrOrStderr()))
			if err != nil {
				return err
			}
			printImportReport(cmd.OutOrStdout(), report)
			if count := len(report.Problems); count > 0 {
				return fmt.Errorf("%d of Codex's files could not be read", count)
			}
			return nil
		},
	}
}

func newImportProgressPrinter(out io.Writer) func(doneCount, total int) {
	printedAt := time.Now()
	return func(doneCount, total int) {
		if doneCount == total || time.Since(printedAt) >= time.Second {
			fmt.Fprintf(out, "%d of %d threads\n", doneCount, total)
			printedAt = time.Now()
		}
	}
}

func printImportReport(out io.Writer, report codex.Report) {
	outcomes := []codex.Outcome{codex.Added, codex.Updated, codex.Forked, codex.Unchanged, codex.InUse, codex.OtherHome, codex.Unreadable}
	for _, outcome := range outcomes {
		fmt.Fprintf(out, "%s: %d\n", outcome, report.Threads[outcome])
	}
	fmt.Fprintf(out, "records skipped: %d\n", report.SkippedRecords)
	for _, problem := range report.Problems {
		fmt.Fprintf(out, "%s: %s\n", problem.Path, problem.Cause)
	}
}
