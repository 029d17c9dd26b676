package main

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"spindle/internal/fileio"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

func newCallCommand(global *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "call METHOD [JSON]",
		Short:   "Send one request and print its result; - reads the params from stdin",
		Example: `  spindle call thread/list '{"limit": 5}'`,
		Args:    cobra.RangeArgs(1, 2),
	}
	session := addSessionFlags(cmd, global)
	printEvents := cmd.Flags().Bool("events", false, "print notifications to stderr")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := readArgumentOrStdin(append(args, "")[1])
		if err != nil {
			return err
		}
		params := protocol.Raw(cmp.Or(text, "{}"))
		if err := params.Compact(); err != nil {
			return usageError{fmt.Errorf("the params are not JSON: %w", err)}
		}
		printMessage := func(message client.Message) {
			if message.IsRequest() || *printEvents && message.Method != "" {
				fmt.Fprintf(os.Stderr, "%s\n", message.Line)
			}
		}
		return session.runWithHost(cmd.Context(), printMessage, func(c *client.Client) error {
			result, err := c.CallJSON(cmd.Context(), args[0], params)
			if rpcErr, ok := errors.AsType[*protocol.Error](err); ok {
				return fmt.Errorf("%w (code %d, kind %s)", rpcErr, rpcErr.Code, rpcErr.Kind())
			} else if err != nil {
				return err
			}
			if err := result.Indent(jsontext.WithIndent("  ")); err != nil {
				return err
			}
			_, err = os.Stdout.Write(append(result, '\n'))
			return err
		})
	}
	return cmd
}

func readArgumentOrStdin(argument string) (string, error) {
	if argument != "-" {
		return argument, nil
	}
	data, err := io.ReadAll(os.Stdin)
	if err == nil {
		data, err = fileio.DecodeText(data)
	}
	return string(data), err
}
