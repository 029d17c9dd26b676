package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
	"spindle/plugins/thread/store/sqlite"
)

func newRecoverCommand(global *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "recover [FROM [TO]]",
		Short: "Save every readable thread of a damaged SQLite store",
		Long: "Save every readable thread of the damaged SQLite store FROM, by default the configured one, and rebuild its search index. " +
			"With TO, a new or empty store, FROM is only read. Otherwise FROM is replaced, and renamed to FROM" +
			sqlite.DamagedSuffix + ".",
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := resolveRecoverySource(global, args)
			if err != nil {
				return err
			}
			if len(args) == 2 && isSameFile(source, args[1]) { // opening TO writes to it
				return usageError{errors.New("FROM and TO are the same file: omit TO to replace FROM")}
			}
			if len(args) == 2 {
				return recoverInto(cmd.OutOrStdout(), source, args[1])
			}
			recovery, err := sqlite.RecoverInPlace(source)
			if err != nil {
				return err
			}
			printRecovery(cmd.OutOrStdout(), recovery)
			fmt.Fprintf(
				cmd.OutOrStdout(),
				"the damaged store is now %s%s; delete it once you have checked your threads\n",
				source,
				sqlite.DamagedSuffix,
			)
			return nil
		},
	}
}

func resolveRecoverySource(global *globalFlags, args []string) (string, error) {
	var location string
	if len(args) > 0 {
		location = args[0]
	} else {
		home, hostSettings, err := global.loadSettings()
		if err != nil {
			return "", err
		}
		pluginSettings, err := getThreadSettings(hostSettings)
		if err != nil {
			return "", err
		}
		location = pluginSettings.Location(home)
	}
	if strings.Contains(location, "://") {
		return "", errors.New("store recover reads only SQLite files: restore a PostgreSQL store with PostgreSQL's tools")
	}
	return filepath.Abs(location)
}

func recoverInto(output io.Writer, source, target string) error {
	targetStore, err := backend.Open(
		store.Options{Location: target, Report: func(error) {}},
	) // Recover runs the maintenance again and returns its error
	if err != nil {
		return err
	}
	recovery, err := sqlite.Recover(source, targetStore)
	if err := errors.Join(err, targetStore.Close()); err != nil {
		return err
	}
	printRecovery(output, recovery)
	return nil
}

func isSameFile(firstPath, secondPath string) bool {
	first, firstErr := os.Stat(firstPath)
	second, secondErr := os.Stat(secondPath)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func printRecovery(output io.Writer, recovery store.Recovery) {
	fmt.Fprintf(output, "threads recovered: %d\n", recovery.ThreadCount)
	if len(recovery.DamagedTables) > 0 {
		fmt.Fprintf(output, "tables with unreadable rows: %s\n", strings.Join(recovery.DamagedTables, ", "))
	}
	for _, threadID := range recovery.IncompleteThreadIDs {
		fmt.Fprintf(output, "incomplete thread: %s\n", threadID)
	}
}
