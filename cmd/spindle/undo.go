package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"spindle/cmd/spindle/terminal"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

type undoFlags struct {
	*sessionFlags
	cwd, threadID    string
	isDryRun, isRedo bool
}

func newUndoCommand(global *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Undo the last turn and the changes that it made to files",
		Long: "Restore the files that the last turn changed, and delete the turn from its thread.\n" +
			"The default thread is the one in the working directory that was updated last.",
		Example: "  spindle undo --dry-run",
		Args:    cobra.NoArgs,
	}
	f := &undoFlags{sessionFlags: addSessionFlags(cmd, global)}
	flags := cmd.Flags()
	flags.StringVarP(&f.cwd, "cd", "C", ".", "use the latest thread of this working `directory`")
	flags.StringVar(&f.threadID, "thread", "", "use the thread with this `id`")
	flags.BoolVarP(&f.isDryRun, "dry-run", "n", false, "list the files, and change nothing")
	flags.BoolVar(&f.isRedo, "redo", false, "put back the files that the last undo changed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.runWithHost(cmd.Context(), func(client.Message) {}, func(c *client.Client) error { return f.runUndo(cmd.Context(), c) })
	}
	return cmd
}

func (f *undoFlags) runUndo(ctx context.Context, c *client.Client) error {
	threadID, err := f.findThread(ctx, c)
	if err != nil {
		return err
	}
	report, err := f.restoreFiles(ctx, c, threadID)
	if err != nil {
		return fmt.Errorf("%s", terminal.Sanitize(err.Error())) // it can contain file names that the agent chose
	}
	printRestore(report)
	switch {
	case len(report.Conflicts) > 0:
		return fmt.Errorf("the conflicts would prevent the restore in thread %s", threadID)
	case f.isDryRun:
		fmt.Println("This was a dry run: nothing was changed.")
	case !f.isRedo && len(report.Files) > 0:
		fmt.Printf("The last turn is undone. To put the files back: spindle undo --redo --thread %s\n", threadID)
	case !f.isRedo:
		fmt.Printf("The last turn of thread %s is deleted. No file was changed.\n", threadID)
	}
	return nil
}

func (f *undoFlags) restoreFiles(ctx context.Context, c *client.Client, threadID string) (protocol.FileRestore, error) {
	if f.isRedo {
		return client.Call(ctx, c, protocol.ThreadRedoFiles, protocol.ThreadRedoFilesParams{ThreadID: threadID, DryRun: f.isDryRun})
	}
	params := protocol.ThreadRollbackParams{ThreadID: threadID, NumTurns: 1, RestoreFiles: true, DryRun: f.isDryRun}
	response, err := client.Call(ctx, c, protocol.ThreadRollback, params)
	return response.RestoredFiles, err
}

func (f *undoFlags) findThread(ctx context.Context, c *client.Client) (string, error) {
	if f.threadID != "" {
		return f.threadID, nil
	}
	cwd, err := filepath.Abs(f.cwd)
	if err != nil {
		return "", err
	}
	threads, err := client.Call(ctx, c, protocol.ThreadList, protocol.ThreadListParams{
		Cwd: protocol.ThreadListCwdFilterString(cwd), Limit: new(int64(1)), SortKey: new(protocol.ThreadSortKeyUpdatedAt),
		ModelProviders: []string{}, // all providers
	})
	if err != nil {
		return "", err
	}
	if len(threads.Data) == 0 {
		return "", fmt.Errorf("no thread with a turn has the working directory %s; name one with --thread", cwd)
	}
	return threads.Data[0].ID, nil
}

func printRestore(report protocol.FileRestore) {
	printLine := func(label, text string) { fmt.Printf("%-9s%s\n", label, terminal.Sanitize(text)) }
	for _, file := range report.Files {
		printLine(string(file.Action), file.Path)
	}
	for _, path := range report.Conflicts {
		printLine("conflict", path)
	}
	for _, omission := range report.Omitted {
		if omission.Path != nil {
			omission.Message = *omission.Path + ": " + omission.Message
		}
		printLine("omitted", omission.Message)
	}
	for _, turnID := range report.TurnsWithoutSnapshot {
		fmt.Printf("Turn %s has no snapshot: it made no call that can write, or its snapshot is not stored here.\n", turnID)
	}
}
