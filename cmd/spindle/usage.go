package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"spindle/cmd/spindle/terminal"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func newUsageCommand(global *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Report tokens and cost by thread, model and day", Args: cobra.NoArgs}
	session := addSessionFlags(cmd, global)
	groupings := cmd.Flags().StringSlice("by", []string{"thread", "model", "day"}, "the tables to print")
	since := cmd.Flags().String("since", "", "the first `date` to include, as YYYY-MM-DD")
	threadID := cmd.Flags().String("thread", "", "report only the thread with this `id`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, grouping := range *groupings {
			if _, isKnown := getUsageKey(protocol.ThreadUsageEntry{}, grouping); !isKnown {
				return usageError{fmt.Errorf("--by is %q; expected thread, model or day", grouping)}
			}
		}
		return session.runWithHost(cmd.Context(), nil, func(c *client.Client) error {
			params := protocol.ThreadUsageListParams{ThreadID: protocol.NullIfZero(*threadID), Since: protocol.NullIfZero(*since)}
			usage, err := client.Call(cmd.Context(), c, protocol.ThreadUsageList, params)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for index, grouping := range *groupings {
				if index > 0 {
					fmt.Fprintln(table)
				}
				printUsage(table, usage.Data, grouping)
			}
			return table.Flush()
		})
	}
	return cmd
}

func getUsageKey(entry protocol.ThreadUsageEntry, grouping string) (key string, isKnown bool) {
	switch grouping {
	case "thread":
		return entry.ThreadID, true
	case "model":
		return entry.ModelProvider + "/" + entry.Model, true
	case "day":
		return entry.Day, true
	}
	return "", false
}

func printUsage(table io.Writer, entries []protocol.ThreadUsageEntry, grouping string) {
	var total protocol.ThreadUsageEntry
	sums := map[string]protocol.ThreadUsageEntry{}
	for _, entry := range entries {
		key, _ := getUsageKey(entry, grouping)
		sums[key] = addUsage(sums[key], entry)
		total = addUsage(total, entry)
	}
	fmt.Fprintf(table, "%s\tREQUESTS\tINPUT\tCACHED\tOUTPUT\tCOST\n", strings.ToUpper(grouping))
	for _, key := range slices.Sorted(maps.Keys(sums)) {
		printUsageRow(table, terminal.Sanitize(key), sums[key])
	}
	printUsageRow(table, "total", total)
}

func addUsage(sum, entry protocol.ThreadUsageEntry) protocol.ThreadUsageEntry {
	sum.RequestCount += entry.RequestCount
	sum.UnpricedRequestCount += entry.UnpricedRequestCount
	sum.Tokens = services.AddTokens(sum.Tokens, entry.Tokens)
	sum.CostUsd += entry.CostUsd
	return sum
}

func printUsageRow(table io.Writer, label string, sum protocol.ThreadUsageEntry) {
	cost := fmt.Sprintf("$%.4f", sum.CostUsd)
	if sum.UnpricedRequestCount > 0 {
		cost += fmt.Sprintf(" + %d unpriced", sum.UnpricedRequestCount)
	}
	tokens := sum.Tokens
	fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n",
		label, sum.RequestCount, tokens.InputTokens, tokens.CachedInputTokens, tokens.OutputTokens, cost)
}
