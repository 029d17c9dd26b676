package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"

	"spindle/core/settings"
	"spindle/core/transport"
	"spindle/sdk/client"
)

func newProxyCommand() *cobra.Command {
	var socket string
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Forward stdin and stdout to a server's unix socket",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return runProxy(socket) },
	}
	cmd.Flags().StringVar(&socket, "sock", "", "the socket's `path` (default: that of --listen unix://)")
	return cmd
}

func runProxy(socket string) error {
	home, err := settings.Home()
	if err != nil {
		return err
	}
	conn, err := client.DialUnix(context.Background(), transport.ResolveSocketPath(socket, home))
	if err != nil {
		return fmt.Errorf("no server is listening; start one with `spindle app-server --listen unix://%s`: %w", socket, err)
	}
	defer conn.Close()
	go func() {
		// After EOF or an error on stdin, the half-close makes the server close its side, which ends the copy below.
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.UnixConn).CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
