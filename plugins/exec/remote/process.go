package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/plugins/exec/process"
	"spindle/plugins/exec/sandbox"
	"spindle/plugins/exec/shellenv"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

type processRef struct {
	ProcessID string `json:"processId"`
}

type startParams struct {
	processRef
	Argv      []string          `json:"argv"`
	Cwd       string            `json:"cwd"`
	Env       map[string]string `json:"env"`
	EnvPolicy wireEnvPolicy     `json:"envPolicy"`
	TTY       bool              `json:"tty"`
	Sandbox   *wireSandbox      `json:"sandbox"`
}

// wireEnvPolicy filters the server's own variables. None of this machine's are sent.
type wireEnvPolicy struct {
	Inherit               string            `json:"inherit"`
	IgnoreDefaultExcludes bool              `json:"ignoreDefaultExcludes"`
	Exclude               []string          `json:"exclude"`
	Set                   map[string]string `json:"set"`
	IncludeOnly           []string          `json:"includeOnly"`
}

// event is any of process/output, process/exited and process/closed.
type event struct {
	ProcessID string `json:"processId"`
	Stream    string `json:"stream"`
	Chunk     []byte `json:"chunk"`
	ExitCode  int64  `json:"exitCode"`

	method string
}

type remoteProcess struct {
	session      *session
	ref          processRef
	splitStderr  bool
	events       chan event
	unregistered chan struct{}
	killFailed   chan error
}

// Start runs a command under the server's own sandbox.
func (e *Environment) Start(ctx context.Context, params services.RunParams) (process.Running, []string, error) {
	if len(params.Stdin) > 0 {
		return nil, nil, protocol.InvalidRequest(protocol.KindNotSupported, "a command in a remote environment cannot be given stdin")
	}
	s, err := e.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	layout, err := s.buildLayout(params.Sandbox)
	if err != nil {
		return nil, nil, err
	}
	if layout != nil {
		if err := s.checkSandbox(ctx); err != nil {
			return nil, nil, err
		}
	}
	command, err := s.shells.PrepareCommand(ctx, params, layout == nil || layout.Network)
	if err != nil {
		return nil, nil, err
	}
	start := newStartParams(command.Argv, params.Cwd, command.Env, layout)
	start.TTY = params.TTY
	p, _, err := s.start(ctx, start)
	if err != nil {
		return nil, nil, err
	}
	p.splitStderr = params.SplitStderr
	return p, command.HiddenVariables, nil
}

// CaptureShell returns once the shell environment of the server's user is captured.
func (e *Environment) CaptureShell(ctx context.Context) error {
	s, err := e.connect(ctx)
	if err != nil {
		return err
	}
	return s.shells.Capture(ctx)
}

// newShellCache reads the server's variables through a command, since the server filters only by name.
func (s *session) newShellCache(ctx context.Context, log hclog.Logger) *shellenv.Cache {
	return shellenv.NewCache(ctx, log, s.info.Shell.Path, nil, func(argv []string) (process.Running, error) {
		start := newStartParams(argv, shellenv.WorkingDirectory, map[string]string{}, nil)
		start.EnvPolicy.Inherit = "all"
		p, _, err := s.start(ctx, start)
		return p, err
	})
}

// newStartParams describes a process whose whole environment is env.
func newStartParams(argv []string, cwd string, env map[string]string, layout *sandbox.Layout) startParams {
	if layout != nil && !layout.Network {
		env[sandbox.NetworkDisabledVariable] = "1"
	}
	return startParams{
		Argv: argv, Cwd: FormatURI(cwd), Env: env, Sandbox: toWire(layout, cwd),
		EnvPolicy: wireEnvPolicy{Inherit: "none", IgnoreDefaultExcludes: true},
	}
}

// checkSandbox runs a no-op command once per session. A server reports the sandbox type only after it has started a command,
// and a server without a sandbox ignores the policy.
func (s *session) checkSandbox(ctx context.Context) error {
	if s.hasSandbox.Load() {
		return nil
	}
	layout, err := s.buildLayout(services.Sandbox{Policy: &protocol.SandboxPolicyReadOnly{}})
	if err != nil {
		return err
	}
	p, sandboxType, err := s.start(ctx, newStartParams([]string{s.info.Shell.Path, "-c", "exit"}, "/", map[string]string{}, layout))
	if err != nil {
		return err
	}
	p.unregister()
	if sandboxType == "" || sandboxType == "none" {
		return newNoSandboxError(s.environmentID)
	}
	s.hasSandbox.Store(true)
	return nil
}

func (s *session) start(ctx context.Context, params startParams) (p *remoteProcess, sandboxType string, err error) {
	params.ProcessID = rand.Text()
	p = &remoteProcess{
		session: s, ref: params.processRef, events: make(chan event, 256), unregistered: make(chan struct{}),
		killFailed: make(chan error, 1),
	}
	s.processes.Store(params.ProcessID, p)
	var started struct {
		SandboxType string `json:"sandboxType"`
	}
	if err := s.call(ctx, "process/start", params, &started); err != nil {
		p.Kill() // the server may still start it
		p.unregister()
		return nil, "", err
	}
	return p, started.SandboxType, nil
}

// receive blocks the connection's reader while a process's event queue is full, which applies backpressure to the server.
func (s *session) receive(message client.Message) {
	e := event{method: message.Method}
	if message.Method == "" {
		return
	}
	if err := protocol.Unmarshal(message.Params, &e); err != nil {
		return
	}
	if entry, ok := s.processes.Load(e.ProcessID); ok {
		p := entry.(*remoteProcess)
		select {
		case p.events <- e:
		case <-p.unregistered:
		}
	}
}

func (p *remoteProcess) unregister() {
	p.session.processes.Delete(p.ref.ProcessID)
	close(p.unregistered)
}

func (p *remoteProcess) PID() int { return 0 }

func (p *remoteProcess) Write(data []byte) error {
	var written struct {
		Status string `json:"status"`
	}
	err := p.session.call(context.Background(), "process/write", struct {
		processRef
		Chunk   []byte `json:"chunk"`
		WriteID string `json:"writeId"`
	}{p.ref, data, rand.Text()}, &written)
	if err == nil && written.Status != "accepted" {
		return fmt.Errorf("the process did not accept the input: status %s", written.Status)
	}
	return err
}

func (p *remoteProcess) CloseStdin() error { return errors.ErrUnsupported }

func (p *remoteProcess) Kill() {
	go func() {
		if err := p.session.call(context.Background(), "process/terminate", p.ref, nil); err != nil {
			select {
			case p.killFailed <- err:
			default:
			}
		}
	}()
}

func (p *remoteProcess) Wait(sink process.Sink, exited func()) (result process.Result, err error) {
	defer p.unregister()
	var drained <-chan time.Time
	for {
		var e event
		select {
		case e = <-p.events: // queued events come first, so that no output is lost
		default:
			select {
			case e = <-p.events:
			case <-drained:
				return process.Result{Code: result.Code, DrainTimedOut: true}, nil
			case err := <-p.killFailed:
				return result, err
			case <-p.session.client.Done():
				if len(p.events) == 0 {
					return result, newDisconnectedError(p.session.environmentID, errConnectionLost)
				}
			}
		}
		switch e.method {
		case "process/output":
			sink(p.splitStderr && e.Stream == "stderr", e.Chunk)
		case "process/exited":
			result.Code, drained = e.ExitCode, time.After(process.DrainTimeout)
			exited()
		case "process/closed":
			return result, nil
		}
	}
}
