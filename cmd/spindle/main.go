// Command spindle is the host, its bundled plugins and its command line.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"spindle/internal/version"
	"spindle/plugins/exec"
	"spindle/sdk/protocol"
)

func main() {
	exec.RunIfSandboxHelper()
	if err := newRootCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "spindle:", err)
		if _, isUsageError := errors.AsType[usageError](err); isUsageError {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

// usageError is an error in the command line. It sets the exit code to 2.
type usageError struct{ error }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "spindle",
		Short:         "An app-server for coding agents",
		Version:       fmt.Sprintf("%s (protocol %s)", version.Number, protocol.Version),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("spindle {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError{fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())}
	})
	global := addGlobalFlags(root)
	root.AddCommand(
		newAppServerCommand(global),
		newExecCommand(global),
		newUndoCommand(global),
		newCallCommand(global),
		newTableCommand(global, "methods", "List the methods, with owner, scope and gate", printMethods),
		newPluginsCommand(global),
		newDoctorCommand(global),
		newUsageCommand(global),
		newImportCommand(global),
		newStoreCommand(global),
	)
	installArgumentChecks(root)
	return root
}

// installArgumentChecks makes every subcommand report invalid arguments as a usageError that includes its usage text.
func installArgumentChecks(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		installArgumentChecks(cmd)
		check := cmd.Args
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if check != nil && check(cmd, args) == nil {
				return nil
			}
			// The error omits the arguments, because one may contain a password.
			return usageError{fmt.Errorf("invalid arguments\n\n%s", strings.TrimSpace(cmd.UsageString()))}
		}
		if !cmd.Runnable() { // otherwise cobra prints the help and exits with code 0
			cmd.RunE = cmd.Args
		}
	}
}
