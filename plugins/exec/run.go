package exec

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"spindle/plugins/exec/sandbox"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	kindUnknownProcess = "unknownProcess"
	kindStdin          = "stdinUnavailable"
)

// getProcessIDCounter returns a counter with a random initial value, so that an id from before a restart is unlikely to
// match a new process.
var getProcessIDCounter = sync.OnceValue(func() *atomic.Int64 {
	var id atomic.Int64
	id.Store(1000 + rand.Int64N(89000))
	return &id
})

// denialPatterns are lower-case substrings of the errors that programs print when the sandbox denies an operation.
var denialPatterns = []string{
	"read-only file system", "operation not permitted", "permission denied", "device or resource busy",
	"could not resolve host", "temporary failure in name resolution", "eai_again", "erofs", "eperm", "eacces",
}

func (s *server) runCommand(
	ctx context.Context, _ *sdk.Call, params services.RunParams, emit func(services.RunEvent) error,
) (services.Exit, error) {
	if len(params.Argv) == 0 {
		return services.Exit{}, protocol.InvalidRequest(protocol.KindInvalidParams, "command must not be empty")
	}
	target, err := s.getEnvironment(params.EnvironmentID, protocol.Deref(params.Terminal).ThreadID)
	if err != nil {
		return services.Exit{}, err
	}
	defer s.plugin.Pin()()
	running, hiddenVariables, err := target.Start(ctx, params)
	if err != nil {
		return services.Exit{}, newSpawnError("command", err)
	}
	j := &job{
		Running: running, key: jobKey{id: strconv.FormatInt(getProcessIDCounter().Add(1), 10)}, terminal: params.Terminal,
		cwd: params.Cwd,
	}
	s.jobs.add(j)
	defer context.AfterFunc(ctx, j.stop)()
	if len(params.Stdin) > 0 && !params.TTY {
		if err := errors.Join(j.Write(params.Stdin), j.CloseStdin()); err != nil {
			s.plugin.Log().Debug("cannot write the command's stdin", "error", err)
		}
	}

	// emit fails only after the caller has cancelled, which also kills the job.
	output := newAgentOutput(func(event services.RunEvent) { _ = emit(event) })
	output.emit(services.RunEvent{ProcessID: j.key.id})
	var timeout *time.Duration
	if params.TimeoutMs > 0 {
		timeout = convertMilliseconds(params.TimeoutMs)
	}
	result, err := s.jobs.wait(j, timeout, output.write)
	originalTail := output.finish()
	outputTail := strings.ToLower(originalTail)

	exit := services.Exit{Code: result.Code, DurationMs: time.Since(j.startedAt).Milliseconds()}
	if j.killed.Load() {
		exit.Code = -1
	} else if exit.Code != 0 && !j.timedOut.Load() && isConfined(params.Sandbox) {
		if isLocal(params.EnvironmentID) && params.Terminal != nil {
			exit.DeniedBy = s.local.explainDenial(params, originalTail)
		}
		exit.Denied = exit.DeniedBy != "" || containsAny(outputTail, denialPatterns)
	}
	exit.HiddenVariables = selectRelevantVariables(hiddenVariables, params.Argv[len(params.Argv)-1], outputTail, exit.Code > 0)
	return exit, err
}

// missingCredentialHints are lower-case substrings of the errors that a missing secret variable causes.
var missingCredentialHints = []string{
	"auth", "credential", "password", "passphrase", "token", "api key", "api_key", "log in", "login",
	"401", "403", "environment variable", "connection refused", "econnrefused",
}

// selectRelevantVariables returns the hidden variables that script or the lower-case outputTail names,
// or all of them if the command failed with an error that a missing secret could cause.
func selectRelevantVariables(hidden []string, script, outputTail string, hasFailed bool) []string {
	named := slices.DeleteFunc(slices.Clone(hidden), func(name string) bool {
		return !strings.Contains(script, name) && !strings.Contains(outputTail, strings.ToLower(name))
	})
	if len(named) == 0 && hasFailed && containsAny(outputTail, missingCredentialHints) {
		return hidden
	}
	return named
}

func isConfined(policy services.Sandbox) bool {
	grants, _ := sandbox.ReadPolicy(policy, "") // an invalid policy is reported when the layout is built
	return grants != nil
}

func (s *server) writeStdin(_ context.Context, _ *sdk.Call, params services.WriteParams) (done protocol.Empty, _ error) {
	j := s.jobs.get(jobKey{id: params.ProcessID})
	if j == nil {
		return done, protocol.InvalidRequest(kindUnknownProcess, "Unknown process id %s", params.ProcessID)
	}
	if err := j.Write([]byte(params.Text)); err != nil {
		return done, protocol.InvalidRequest(kindStdin, "%v", err)
	}
	return done, nil
}

// killCommand succeeds if the process has already exited.
func (s *server) killCommand(_ context.Context, _ *sdk.Call, params services.ProcessRef) (done protocol.Empty, _ error) {
	if j := s.jobs.get(jobKey{id: params.ProcessID}); j != nil {
		j.stop()
	}
	return done, nil
}
