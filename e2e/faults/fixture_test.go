//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const (
	mib = 1 << 20

	// memoryLimit bounds the sum of the peak memory of a case's processes.
	memoryLimit = 1024 * mib
)

// faultFixture is the environment of one case: a home directory, a scripted model, and the servers that the case starts.
type faultFixture struct {
	t          *testing.T
	binary     string
	root       string
	home, work string
	model      *scripted.Model
	ackLog     ackLog

	// release stops enforcing the limits and kills all remaining processes.
	release func()

	mu      sync.Mutex
	scripts map[string]*responseScript
	servers []*server
}

// responseScript has the model's response to each attempt at one prompt. The last response repeats.
type responseScript struct {
	attempts     [][]scripted.Step
	requestCount int
}

func newFaultFixture(t *testing.T, binary string, extraTime time.Duration) *faultFixture {
	root := createRootDir(t)
	f := &faultFixture{
		t: t, binary: binary, root: root, home: filepath.Join(root, "home"), work: filepath.Join(root, "work"),
		model: sdktest.NewModel(t), scripts: map[string]*responseScript{}, ackLog: ackLog{turns: map[string]*expectedTurn{}},
	}
	assert.NoError(f.t, os.Mkdir(f.work, 0o755))
	f.model.Forget()
	f.model.Script(f.respondToRequest)
	f.writeConfig("")

	ctx, cancel := context.WithCancel(context.Background())
	var monitor sync.WaitGroup
	monitor.Go(func() { f.enforceLimits(ctx, 3**waitTimeout+extraTime) })
	f.release = sync.OnceFunc(func() {
		cancel()
		monitor.Wait()
		f.killAllProcesses()
	})
	t.Cleanup(func() {
		f.release()
		f.reportFailures()
	})
	return f
}

// createRootDir avoids the temporary directory, which is writable in the sandbox and in which Codex restricts its home.
func createRootDir(t *testing.T) string {
	cache, err := os.UserCacheDir()
	assert.NoError(t, errors.Join(err, os.MkdirAll(cache, 0o755)))
	root, err := os.MkdirTemp(cache, "spindle-faults-")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(root)) })
	return root
}

// writeConfig writes config.toml with the additional keys.
func (f *faultFixture) writeConfig(keys string) {
	sdktest.WriteFile(f.t, filepath.Join(f.home, "config.toml"), f.model.Config()+"features.plugins = false\nfeatures.apps = false\n"+keys)
}

func (f *faultFixture) enforceLimits(ctx context.Context, limit time.Duration) {
	defer f.killAllProcesses()
	for expired := time.After(limit); ; {
		select {
		case <-ctx.Done():
			return
		case <-expired:
			f.t.Errorf("the case exceeded its timeout of %v", limit)
			return
		case <-time.After(time.Second):
			if !f.checkMemoryLimit() {
				return
			}
		}
	}
}

func (f *faultFixture) checkMemoryLimit() bool {
	all := listProcesses(f.root)
	peak := sumOver(all, func(p process) int { return p.peakBytes })
	if peak > memoryLimit {
		f.t.Errorf("memory peaked at %d MiB: %v", peak/mib, all)
	}
	return peak <= memoryLimit
}

func (f *faultFixture) killAllProcesses() {
	for range 100 {
		all := listProcesses(f.root)
		if len(all) == 0 {
			return
		}
		for _, p := range all {
			p.kill()
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (f *faultFixture) reportFailures() {
	for _, recordViolation := range f.ackLog.listViolations() {
		f.t.Error(recordViolation)
	}
	for _, s := range f.servers {
		if log := s.readStderr(); f.t.Failed() && log != "" {
			f.t.Logf("the tail of a server's stderr:\n%s", log[max(0, len(log)-3000):])
		}
	}
}

const promptPrefix = "prompt-"

// newPrompt returns a unique prompt to which the model responds with steps. It responds to a tool's output with "done".
func (f *faultFixture) newPrompt(steps ...scripted.Step) string {
	return f.newPromptWithAttempts(steps)
}

func (f *faultFixture) newPromptWithAttempts(attempts ...[]scripted.Step) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	prompt := fmt.Sprintf("%s%d.", promptPrefix, len(f.scripts))
	f.scripts[prompt] = &responseScript{attempts: attempts}
	return prompt
}

func (f *faultFixture) getRequestCount(prompt string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.scripts[prompt].requestCount
}

func (f *faultFixture) respondToRequest(request scripted.Request) []scripted.Step {
	for _, item := range slices.Backward(request.Input()) {
		if item.IsOutput() {
			break
		}
		if text := item.Text(); strings.HasPrefix(text, promptPrefix) {
			f.mu.Lock()
			defer f.mu.Unlock()
			p := f.scripts[text]
			p.requestCount++
			return p.attempts[min(p.requestCount, len(p.attempts))-1]
		}
	}
	return []scripted.Step{scripted.Say("done")}
}

// joinWorkPath returns the path of name in the working directory.
func (f *faultFixture) joinWorkPath(name string) string { return filepath.Join(f.work, name) }

func (f *faultFixture) workFileExists(name string) bool {
	_, err := os.Stat(f.joinWorkPath(name))
	return err == nil
}

// waitUntilResolved polls until describeProblem returns "". On timeout it fails the test with the last description.
func (f *faultFixture) waitUntilResolved(describeProblem func() string) {
	f.t.Helper()
	f.waitUntilResolvedWithin(*waitTimeout, describeProblem)
}

func (f *faultFixture) waitUntilResolvedWithin(limit time.Duration, describeProblem func() string) {
	f.t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		problem := describeProblem()
		if problem == "" {
			return
		}
		if time.Now().After(deadline) || f.t.Failed() {
			f.t.Fatalf("%.2000s", problem)
		}
		time.Sleep(pause)
	}
}

func (f *faultFixture) waitUntil(description string, condition func() bool) {
	f.t.Helper()
	f.waitUntilResolved(func() string {
		if condition() {
			return ""
		}
		return "timed out waiting for " + description
	})
}

// runWithMaxYield returns a call of exec_command with the maximum yield_time_ms.
func runWithMaxYield(command string) scripted.Step {
	return scripted.CallTool("exec_command", fmt.Sprintf(`{"cmd":%q,"login":false,"yield_time_ms":30000}`, command))
}
