package main

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"spindle/core/settings"
	"spindle/plugins/thread"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
	"spindle/sdk/protocol"
)

func newStoreCommand(global *globalFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "store",
		Short: "Copy or recover a thread store",
	}
	command.AddCommand(&cobra.Command{
		Use:   "copy FROM TO",
		Short: "Copy a thread store into a new or empty one",
		Long: "Copy a thread store into a new or empty one, and check the copy. " +
			"Each is the path of a SQLite file or a postgres:// URL. Hosts may continue to use FROM.",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			threadCount, err := copyStore(args[0], args[1], newCopyProgressPrinter(cmd.ErrOrStderr()))
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "threads copied and checked: %d\n", threadCount)
			}
			return err
		},
	}, newRecoverCommand(global))
	return command
}

func copyStore(source, target string, progress func(store.Progress)) (threadCount int64, err error) {
	ignoreError := func(error) {} // Copy runs the maintenance again and returns its error
	sourceStore, err := backend.Open(store.Options{Location: source, Existing: true, Report: ignoreError})
	if err != nil {
		return 0, err
	}
	defer sourceStore.Close()
	targetStore, err := backend.Open(store.Options{Location: target, Report: ignoreError})
	if err != nil {
		return 0, err
	}
	threadCount, err = store.Copy(sourceStore, targetStore, progress)
	return threadCount, errors.Join(err, targetStore.Close())
}

func newCopyProgressPrinter(out io.Writer) func(store.Progress) {
	printedAt := time.Now()
	return func(progress store.Progress) {
		if progress.Done < progress.Total && time.Since(printedAt) < time.Second {
			return
		}
		stage := "copied"
		printedAt = time.Now()
		if progress.Checking {
			stage = "checked"
		}
		fmt.Fprintf(out, "%s %d of %d rows\n", stage, progress.Done, progress.Total)
	}
}

// getThreadSettings returns the settings that a host would pass to the bundled thread plugin.
func getThreadSettings(hostSettings *settings.Settings) (pluginSettings thread.Settings, err error) {
	for _, plugin := range hostSettings.Plugins {
		if plugin.Bundled != "thread" {
			continue
		}
		data, err := protocol.Marshal(plugin.Settings)
		if err == nil {
			err = json.Unmarshal(data, &pluginSettings, json.RejectUnknownMembers(true))
		}
		if err != nil {
			return pluginSettings, fmt.Errorf("%s: settings: %w", plugin.Location, err)
		}
	}
	return pluginSettings, nil
}
