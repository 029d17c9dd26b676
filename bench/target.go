package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"spindle/sdk/sdktest/scripted"
)

// target is Spindle or Codex, with its state for the rounds of one workload.
type target struct {
	binary     string
	peer       string // path of Codex's binary, or ""
	scratchDir string
	model      *scripted.Model
	results    results

	// home ($CODEX_HOME) and work (the working directory) persist across rounds; see prepareOnce.
	home, work string
	prepared   bool
	threadID   string

	servers []*server
}

func newTarget(binary, peer, scratchDir string, model *scripted.Model) *target {
	return &target{binary: binary, peer: peer, scratchDir: scratchDir, model: model}
}

// workloadFailure is the panic value that aborts a workload, so that workloads need no error check on each line.
type workloadFailure struct{ error }

func abortOnError(err error) {
	if err != nil {
		panic(workloadFailure{err})
	}
}

func must[T any](value T, err error) T {
	abortOnError(err)
	return value
}

// assertEqual fails a workload whose result is incomplete, so that skipped work is never timed.
func assertEqual[T comparable](label string, actual, expected T) {
	if actual != expected {
		abortOnError(fmt.Errorf("%s: actual %v, expected %v", label, actual, expected))
	}
}

// runRound runs one round, and stops the servers that it started.
func (t *target) runRound(w workload) (err error) {
	defer func() {
		t.stopAll()
		recovered := recover()
		switch cause := recovered.(type) {
		case nil:
		case workloadFailure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	if t.home == "" {
		t.home, t.work = must(os.MkdirTemp(t.scratchDir, "home")), must(os.MkdirTemp(t.scratchDir, "work"))
		t.writeConfig("")
	}
	t.setModelReply("Done.")
	w.run(t)
	return nil
}

func (t *target) writeConfig(extraLines string) {
	writeFile(filepath.Join(t.home, "config.toml"), t.model.Config()+"features.plugins = false\nfeatures.apps = false\n"+extraLines)
}

// prepareOnce prepares the home or the workspace before the first round.
func (t *target) prepareOnce(prepare func()) {
	if !t.prepared {
		t.prepared = true
		prepare()
		t.stopAll()
	}
}

func (t *target) stopAll() {
	for _, s := range t.servers {
		s.stop()
	}
	t.servers = nil
}

// setModelReply makes the model respond to every request with deltas.
func (t *target) setModelReply(deltas ...string) {
	steps := []scripted.Step{scripted.Say(deltas...)}
	t.model.Script(func(scripted.Request) []scripted.Step { return steps })
}

func writeFile(path, content string) {
	abortOnError(os.MkdirAll(filepath.Dir(path), 0o755))
	abortOnError(os.WriteFile(path, []byte(content), 0o644))
}

// retryUntilSuccess calls operation until it succeeds, for at most 10 seconds.
func retryUntilSuccess(operation func() error) error {
	err := operation()
	for deadline := time.Now().Add(10 * time.Second); err != nil && time.Now().Before(deadline); err = operation() {
		time.Sleep(10 * time.Millisecond)
	}
	return err
}
