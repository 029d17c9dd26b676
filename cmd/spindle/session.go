package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"spindle/core/settings"
	"spindle/core/transport"
	"spindle/internal/subprocess"
	"spindle/internal/version"
	"spindle/sdk/client"
)

// sessionFlags select the host that a command connects to. By default the command starts its own.
type sessionFlags struct {
	*globalFlags
	remote, tokenVariable string
}

func addSessionFlags(cmd *cobra.Command, global *globalFlags) *sessionFlags {
	f := &sessionFlags{globalFlags: global}
	cmd.Flags().StringVar(&f.remote, "remote", "", "use the running server at `address`: ws://IP:PORT or unix://[PATH]")
	cmd.Flags().StringVar(&f.tokenVariable, "remote-auth-token-env", "", "the environment `variable` that holds that server's bearer token")
	return f
}

// runWithHost connects to the host, initializes the connection and calls use.
func (f *sessionFlags) runWithHost(ctx context.Context, onMessage func(client.Message), use func(*client.Client) error) error {
	connect := f.spawn
	if f.remote != "" {
		connect = f.dial
	}
	connection, waitForHost, err := connect(ctx)
	if err != nil {
		return err
	}
	c := client.New(connection, onMessage)
	_, err = c.Initialize(ctx, "spindle-cli", version.Number)
	if err == nil {
		err = use(c)
	}
	_ = c.Close() // the server may have closed first
	if err := waitForHost(); err != nil {
		return fmt.Errorf("the host failed: %w", err)
	}
	return err
}

func (f *sessionFlags) spawn(context.Context) (client.Transport, func() error, error) {
	// The host validates the flags and config.yaml too; validating them here gives a clear message and the right exit code.
	configFlags, err := f.getConfigFlags()
	if err != nil {
		return nil, nil, err
	}
	if _, _, err := f.loadSettings(); err != nil {
		return nil, nil, err
	}
	executable, err := subprocess.SelfPath()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(executable, "app-server", "--stdio", "--host-config="+f.hostConfig)
	for _, flag := range configFlags {
		cmd.Args = append(cmd.Args, "--config="+flag)
	}
	cmd.Args[0], cmd.Stderr = "spindle", os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C reaches only this process, which interrupts the turn
	connection, err := client.Spawn(cmd)
	return connection, cmd.Wait, err
}

func (f *sessionFlags) dial(ctx context.Context) (client.Transport, func() error, error) {
	if f.hostConfig != "" || len(f.overrides)+len(f.enable)+len(f.disable) > 0 {
		return nil, nil, usageError{
			errors.New("a running server has its own configuration: omit --host-config, -c, --enable and --disable"),
		}
	}
	address := f.remote
	if strings.HasPrefix(address, "unix://") {
		home, err := settings.Home()
		if err != nil {
			return nil, nil, err
		}
		address = "unix://" + transport.ResolveSocketPath(address, home)
	}
	connection, err := client.Dial(ctx, address, os.Getenv(f.tokenVariable))
	return connection, func() error { return nil }, err
}
