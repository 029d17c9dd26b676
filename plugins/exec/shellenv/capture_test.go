package shellenv

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"spindle/internal/assert"
	"spindle/plugins/exec/process"
	"spindle/sdk/sdktest"
)

func TestCapture_BlockedStartupFileKeepsEarlierStages(t *testing.T) {
	home := t.TempDir()
	sdktest.WriteFile(t, home+"/.profile", "export FROM_PROFILE=1\n")
	sdktest.WriteFile(t, home+"/.bashrc", "touch ~/blocked; sleep 600\n")
	env := map[string]string{"HOME": home, "PATH": "/usr/bin:/bin"}
	exited := make(chan struct{})
	blocked := make(chan struct{})
	c := capturer{log: hclog.NewNullLogger(), shell: "/bin/bash", timeout: sdktest.Timeout, start: func(argv []string) (process.Running,
		error) {
		running, err := process.Start(process.Spec{Argv: argv, Env: env, Dir: WorkingDirectory})
		return observedProcess{Running: running, exited: exited}, err
	}}
	ctx, expire := context.WithCancel(t.Context())
	var captured snapshot
	go func() {
		defer close(blocked)
		captured, _ = c.captureUser(ctx)
	}()
	sdktest.WaitUntil(t, "~/.bashrc to block", func() bool {
		_, err := os.Stat(filepath.Join(home, "blocked"))
		return err == nil
	})
	expire()
	<-blocked
	<-exited
	variables, _ := process.EnvPolicy{}.Apply(captured.variables, nil, false)
	assert.Equal(t, "FROM_PROFILE", variables["FROM_PROFILE"], "1")
}

// observedProcess closes exited when the process has ended.
type observedProcess struct {
	process.Running
	exited chan struct{}
}

func (p observedProcess) Wait(sink process.Sink, exited func()) (process.Result, error) {
	defer close(p.exited)
	return p.Running.Wait(sink, exited)
}

func TestMergeEnvironments_Precedence(t *testing.T) {
	captured := map[string]string{"PATH": "/shims:/shims:/usr/bin:/games", "JAVA_HOME": "/profile"}
	assert.Equal(t, "started by a desktop",
		mergeEnvironments(map[string]string{"PATH": "/usr/bin:/snap", "JAVA_HOME": "/server"}, captured),
		map[string]string{"PATH": "/shims:/usr/bin:/games:/snap", "JAVA_HOME": "/profile"})
	assert.Equal(t, "started in a terminal",
		mergeEnvironments(map[string]string{"PATH": "/venv:/shims:/usr/bin", "JAVA_HOME": "/server", "TERM": "xterm"}, captured),
		map[string]string{"PATH": "/venv:/shims:/usr/bin:/games", "JAVA_HOME": "/server", "TERM": "xterm"})
}
