package shellenv

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/plugins/exec/process"
)

const maxCaptureBytes = 16 << 20

// captureScript prints sections of NUL-terminated records. It takes the marker and the user's shell as arguments.
//
//go:embed capture.sh
var captureScript string

type capturer struct {
	log       hclog.Logger
	shell     string
	serverEnv map[string]string
	start     StartFunc
	timeout   time.Duration
}

// captureOutput is the parsed output of capture.sh.
type captureOutput struct {
	// environments has the server's variables, then those after each stage of the startup files.
	environments []map[string]string
	definitions  map[string]string
}

// captureServer returns the server's own variables, without running a startup file.
func (c capturer) captureServer(ctx context.Context) (snapshot, error) {
	if c.serverEnv != nil {
		return snapshot{variables: process.NewVariables(c.serverEnv)}, nil
	}
	output, err := c.runScript(ctx, "")
	if len(output.environments) == 0 {
		return snapshot{}, fmt.Errorf("cannot read the server's environment variables: %w", err)
	}
	return snapshot{variables: process.NewVariables(output.environments[0])}, nil
}

// captureUser returns the variables after the user's startup files have run.
// It uses the last complete stage if a startup file blocks or ends the shell.
func (c capturer) captureUser(ctx context.Context) (snapshot, error) {
	output, err := c.runScript(ctx, c.shell)
	if err != nil && ctx.Err() == nil {
		c.log.Warn("the shell's startup files did not finish, so commands may lack some of their variables", "shell", c.shell, "error", err)
	}
	if len(output.environments) == 0 {
		return c.captureServer(ctx)
	}
	merged := mergeEnvironments(output.environments[0], output.environments[len(output.environments)-1])
	return snapshot{variables: process.NewVariables(merged), shellName: filepath.Base(c.shell), definitions: output.definitions}, nil
}

// runScript returns the complete sections even with an error. An empty shell reads no startup file.
func (c capturer) runScript(ctx context.Context, shell string) (captureOutput, error) {
	marker := rand.Text()
	running, err := c.start([]string{"/bin/sh", "-c", launchScript, "sh", marker, shell, captureScript})
	if err != nil {
		return captureOutput{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("timeout after %v", c.timeout))
	defer cancel()

	// A daemon that a startup file started can hold the pipe open, so the end is a marker and not EOF.
	var mu sync.Mutex
	var stdout []byte
	finished := make(chan error, 2)
	reportEnd := sync.OnceFunc(func() { finished <- nil })
	go func() {
		_, err := running.Wait(func(isStderr bool, data []byte) {
			mu.Lock()
			defer mu.Unlock()
			if !isStderr && len(stdout) < maxCaptureBytes {
				stdout = append(stdout, data...)
			}
			if bytes.HasSuffix(stdout, []byte(marker+" end\x00")) {
				reportEnd()
			}
		}, func() {})
		finished <- errors.Join(errors.New("the shell exited early"), err)
	}()
	select {
	case err = <-finished:
	case <-ctx.Done():
		err = context.Cause(ctx)
		running.Kill()
		select { // for the output that is still in the pipe
		case <-finished: //nolint:errcheck // the timeout is the cause
		case <-time.After(process.DrainTimeout):
		}
	}
	mu.Lock()
	defer mu.Unlock()
	return parseOutput(string(stdout), marker), err
}

// launchScript prints the server's variables to file descriptor 9, then runs the script $3 in the interactive shell $2.
// Fish cannot run that script and reads its own files: first non-interactively, in case they then call `exec`.
const launchScript = `exec 9>&1 >/dev/null 2>&1 </dev/null
{ /usr/bin/env -0 && printf '%s env\0' "$1"; } >&9
case ${2##*/} in
'') printf '%s end\0' "$1" >&9 ;;
bash) exec "$2" --noprofile --norc -lic "$3" bash "$1" bash ;;
zsh) exec "$2" -flic "$3" zsh "$1" zsh ;;
fish)
	"$2" -lc "/usr/bin/env -0 >&9; and printf '%s env\0' $1 >&9"
	"$2" -lic "/usr/bin/env -0 >&9; and printf '%s env\0%s end\0' $1 $1 >&9" ;;
*) exec /bin/sh -ic "$3" sh "$1" sh ;;
esac`

// parseOutput reads sections that end with the record "MARKER KIND", and ignores an incomplete last one.
func parseOutput(stdout, marker string) (output captureOutput) {
	var records []string
	for record := range strings.SplitSeq(stdout, "\x00") {
		kind, isMarker := strings.CutPrefix(record, marker+" ")
		if !isMarker {
			records = append(records, record)
			continue
		}
		switch kind {
		case "env":
			output.environments = append(output.environments, removeShellState(process.ParseEnviron(records)))
		case "definitions":
			output.definitions = process.ParseEnviron(records)
		}
		records = nil
	}
	return output
}

// removeShellState removes the variables that describe the capturing shell itself.
func removeShellState(env map[string]string) map[string]string {
	for _, name := range []string{"PWD", "OLDPWD", "SHLVL", "_"} {
		delete(env, name)
	}
	return env
}

var systemDirectories = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// mergeEnvironments combines the server's variables with those after the startup files.
func mergeEnvironments(server, captured map[string]string) map[string]string {
	merged := maps.Clone(captured)
	if server["TERM"] != "" {
		// A server that was started in a terminal already has the user's values, including later changes.
		maps.Copy(merged, server)
	}

	// The server's directories before the system's, such as an activated virtualenv, keep their precedence.
	serverPath := filepath.SplitList(server["PATH"])
	prefixLength := slices.IndexFunc(serverPath, func(dir string) bool { return slices.Contains(systemDirectories, dir) })
	if prefixLength < 0 {
		prefixLength = len(serverPath)
	}
	var path []string
	for _, dir := range slices.Concat(serverPath[:prefixLength], filepath.SplitList(captured["PATH"]), serverPath) {
		if dir != "" && !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	if len(path) > 0 {
		merged["PATH"] = strings.Join(path, ":")
	}
	return merged
}
