// Package launch starts a plugin process through go-plugin, opens its stream, and kills its descendants when it
// exits.
package launch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"spindle/sdk/wire"
	"spindle/sdk/wire/link"
)

// Spec describes the process to start.
type Spec struct {
	Path   string
	Args   []string // including argv[0]
	Env    []string
	Dir    string
	SHA256 string // the expected checksum of the executable, or ""

	// KillsDescendants is true if the process kills its descendants before it exits with 0, which avoids a scan of all
	// processes.
	KillsDescendants bool

	// RuntimeDir is a private directory whose path is short enough for a unix socket.
	RuntimeDir string
	Log        hclog.Logger
}

// Process is a running plugin.
type Process struct {
	Stream link.Stream

	runner      *childRunner
	closeStream context.CancelFunc
}

// Start returns once the stream is open. If ctx is cancelled before that, it kills the process.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	cmd := exec.Command(spec.Path)
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	if err := verifyChecksum(cmd.Path, spec.SHA256); err != nil {
		return nil, err
	}
	cmd.Args, cmd.Dir = spec.Args, spec.Dir
	child := &childRunner{cmd: cmd, startCtx: ctx, killsDescendants: spec.KillsDescendants, exited: make(chan struct{})}
	streamCtx, closeStream := context.WithCancel(context.Background())
	process := &Process{runner: child, closeStream: closeStream}

	var socketDir string
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  link.Handshake,
		VersionedPlugins: link.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions:  link.DialOptions(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: spec.RuntimeDir},
		SkipHostEnv:      true,
		StartTimeout:     time.Hour, // ctx bounds the whole start
		Logger:           spec.Log,
		SyncStdout:       spec.Log.StandardWriter(&hclog.StandardLoggerOptions{}),
		SyncStderr:       spec.Log.StandardWriter(&hclog.StandardLoggerOptions{}),
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, dir string) (runner.Runner, error) {
			socketDir = dir
			cmd.Env = append(spec.Env, handshake.Env...)
			return child, nil
		},
	})
	err := process.openStream(streamCtx, client)
	// Removing the socket file prevents any other process from connecting to the plugin.
	err = errors.Join(err, os.RemoveAll(socketDir))
	killed := err == nil && !child.stopKillOnCancel()
	if err != nil || killed {
		return nil, process.abortStart(errors.Join(context.Cause(ctx), err))
	}
	return process, nil
}

func (p *Process) openStream(streamCtx context.Context, client *plugin.Client) error {
	rpcClient, err := client.Client()
	if err != nil {
		return err
	}
	// client.Kill is not used because it can block forever on a suspended process.
	context.AfterFunc(streamCtx, func() { _ = rpcClient.(*plugin.GRPCClient).Conn.Close() })
	go func() {
		<-p.runner.exited
		p.closeStream()
	}()
	service, err := rpcClient.Dispense(link.Name)
	if err != nil {
		return err
	}
	p.Stream, err = service.(wire.PluginClient).Link(streamCtx)
	return err
}

// go-plugin has no typed handshake errors, so its messages are matched. TestGoPluginMessages_Unchanged pins them.
const (
	unrecognizedOutputPrefix = "Unrecognized remote plugin message: "
	earlyExitMessage         = "plugin exited before we could connect"
	coreVersionPrefix        = "incompatible core API version"
	protocolVersionPrefix    = "incompatible API version"
)

// abortStart kills a process that failed to start, and converts go-plugin's err to an error that names the cause.
func (p *Process) abortStart(err error) error {
	if p.runner.cmd.Process == nil {
		p.closeStream()
		return err
	}
	exitErr := p.Kill()
	message, _, _ := strings.Cut(err.Error(), "\n")
	output, isUnrecognized := strings.CutPrefix(message, unrecognizedOutputPrefix)
	switch {
	case isUnrecognized && output != "":
		return fmt.Errorf("the process printed %.200q before the handshake; a plugin must not write to stdout", output)
	case isUnrecognized, message == earlyExitMessage:
		return fmt.Errorf("the process exited before the handshake (%w)", exitErr)
	case strings.HasPrefix(message, coreVersionPrefix), strings.HasPrefix(message, protocolVersionPrefix):
		return fmt.Errorf("the plugin uses another version of the plugin protocol than %d: %s", wire.Version, message)
	}
	if cause := context.Cause(p.runner.startCtx); cause != nil {
		return cause
	}
	return fmt.Errorf("%s (%w)", message, exitErr)
}

// PID returns the process id.
func (p *Process) PID() int { return p.runner.cmd.Process.Pid }

// Kill kills the process and its descendants, waits for the exit, and returns the exit status.
func (p *Process) Kill() error {
	p.runner.kill()
	<-p.runner.exited
	p.closeStream()
	return p.runner.getExitError()
}

// CloseStream closes the stream, which makes the plugin exit.
func (p *Process) CloseStream() { p.closeStream() }

// Stop closes the stream, and kills the process if it has not exited within timeout.
func (p *Process) Stop(timeout time.Duration) {
	p.closeStream()
	select {
	case <-p.runner.exited:
	case <-time.After(timeout):
		_ = p.Kill() // the exit is expected, so its status is not reported
	}
}

func verifyChecksum(path, expected string) error {
	if expected == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if actual := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(actual, expected) {
		return fmt.Errorf("the SHA-256 of %s is %s, not the %s that config.yaml expects", path, actual, expected)
	}
	return nil
}
