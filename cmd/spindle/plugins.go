package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"spindle/internal/fileio"
	"spindle/internal/subprocess"
	"spindle/internal/tuning"
	"spindle/sdk"
)

func newPluginsCommand(global *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "plugins", Short: "List, write and run plugins"}
	cmd.AddCommand(
		newTableCommand(global, "list", "List the plugins that config.yaml loads, and their state", printPlugins),
		newScaffoldCommand(),
		&cobra.Command{
			Use:    "serve NAME",
			Short:  "Run a bundled plugin, as the host does",
			Hidden: true,
			Args:   cobra.ExactArgs(1),
			RunE:   serveBundled,
		},
	)
	return cmd
}

func serveBundled(_ *cobra.Command, args []string) error {
	build := bundled[args[0]]
	if build == nil {
		return fmt.Errorf("no bundled plugin is named %q", args[0])
	}
	subprocess.SetProcessName("spindle-" + args[0])
	tuning.LimitProcs()
	plugin := build()
	// Recover before any handler reads a file that an interrupted write left partly changed.
	plugin.OnStart(func(ctx context.Context) error {
		if err := fileio.NewJournal(plugin.Env().Home).Recover(ctx); err != nil {
			plugin.Log().Warn("cannot recover an interrupted write", "error", err)
		}
		return nil
	})
	sdk.Serve(plugin)
	return nil
}
