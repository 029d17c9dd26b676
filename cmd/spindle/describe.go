package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// newTableCommand returns a command that prints part of the spindle/describe response as a table.
func newTableCommand(global *globalFlags, use, short string, printTable func(io.Writer, protocol.SpindleDescribeResponse)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	session := addSessionFlags(cmd, global)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return session.runWithHost(cmd.Context(), nil, func(c *client.Client) error {
			description, err := describeAfterStartup(cmd.Context(), c)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			printTable(table, description)
			return table.Flush()
		})
	}
	return cmd
}

// describeAfterStartup polls spindle/describe until no plugin is starting. The host's startup timeout limits the wait.
func describeAfterStartup(ctx context.Context, c *client.Client) (protocol.SpindleDescribeResponse, error) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		description, err := client.Call(ctx, c, protocol.SpindleDescribe, protocol.Empty{})
		isStarting := func(p protocol.SpindlePlugin) bool { return p.State == protocol.SpindlePluginStateStarting }
		if !slices.ContainsFunc(description.Plugins, isStarting) {
			return description, err
		}
	}
}

func printPlugins(table io.Writer, description protocol.SpindleDescribeResponse) {
	fmt.Fprintln(table, "NAME\tKIND\tSTATE\tMETHODS\tRESTARTS\tNOTES")
	for _, plugin := range description.Plugins {
		kind, methodCount := "command", 0
		if plugin.Bundled {
			kind = "bundled"
		}
		for _, method := range description.Methods {
			if method.Served && method.Owner == plugin.Name {
				methodCount++
			}
		}
		var notes []string
		if plugin.Guard {
			notes = append(notes, "guard")
		}
		if len(plugin.Tools) > 0 {
			notes = append(notes, "tools: "+strings.Join(plugin.Tools, ", "))
		}
		if plugin.Error != nil {
			notes = append(notes, *plugin.Error)
		}
		fmt.Fprintf(
			table,
			"%s\t%s\t%s\t%d\t%d\t%s\n",
			plugin.Name,
			kind,
			plugin.State,
			methodCount,
			plugin.Restarts,
			strings.Join(notes, "; "),
		)
	}
}

func printMethods(table io.Writer, description protocol.SpindleDescribeResponse) {
	fmt.Fprintln(table, "METHOD\tOWNER\tSCOPE\tGATE")
	for _, method := range description.Methods {
		owner, gate := method.Owner, "-"
		if owner == protocol.OwnerLater {
			owner = "(not supported)"
		} else if !method.Served {
			owner += " (not loaded)"
		}
		if method.Experimental {
			gate = "experimental"
		} else if len(method.ExperimentalFields) > 0 {
			gate = "experimental fields: " + strings.Join(method.ExperimentalFields, ", ")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", method.Name, owner, method.Scope, gate)
	}
}
