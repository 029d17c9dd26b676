package process

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"spindle/internal/subprocess"
	"spindle/plugins/exec/sandbox"
	"spindle/plugins/exec/toolcache"
)

// DefaultPath is searched if a command has no PATH.
const DefaultPath = "/usr/local/bin:/usr/bin:/bin"

func buildCommand(spec Spec) (sandbox.Command, error) {
	command := sandbox.Command{Argv: spec.Argv, Dir: spec.Dir}
	if spec.Env != nil && spec.Layout.HasGitPlaceholder(spec.Dir) { // `go build` fails if git rejects a .git directory
		spec.Env = maps.Clone(spec.Env)
		spec.Env["GOFLAGS"] = strings.TrimSpace("-buildvcs=false " + toolcache.GetGoSetting(spec.Env, "GOFLAGS"))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return command, fmt.Errorf("invalid environment variable name %q: it must be non-empty and contain no =", name)
		}
		command.Env = append(command.Env, name+"="+spec.Env[name])
	}
	if slices.ContainsFunc(slices.Concat(command.Argv, command.Env), func(text string) bool { return strings.Contains(text, "\x00") }) {
		return command, errors.New("an argument or an environment variable contains a NUL byte")
	}
	dirs, hasPath := spec.Env["PATH"]
	if !hasPath {
		dirs = DefaultPath
	}
	var err error
	command.Path, err = subprocess.SearchPath{List: dirs, AllowRelative: true, WorkingDir: spec.Dir}.FindExecutable(spec.Argv[0])
	return command, err
}
