package rules

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"spindle/internal/fileio"
)

var (
	// gitCommitCommands write only objects, refs, logs and the index.
	gitCommitCommands = []word{"add", "commit", "rm", "mv"}
	gitReadCommands   = []word{"status", "diff", "log", "show", "rev-parse", "ls-files"}

	// commitHelperPrograms accompany a commit, and need no more than the sandbox allows.
	commitHelperPrograms = []word{"cd", "cat", "echo", "printf", "set", "true", "head", "tail", "pwd"}
)

// CommitScript describes a script that stages or commits files.
type CommitScript struct {
	// Dirs are the working directories of the git commands that write. It is empty for any other script.
	Dirs []string

	// HasCommit is false if the script only stages files.
	HasCommit bool

	// HasOtherPrograms is true if the script also runs programs that are unrelated to the commit.
	HasOtherPrograms bool
}

// AnalyzeCommit describes a script that starts in cwd. The result is zero if the script also runs a git command that may
// write more than a commit does. It selects which approval to request, and the sandbox enforces that approval's limits.
func AnalyzeCommit(script, cwd string) (result CommitScript) {
	if !strings.Contains(script, "git") {
		return result
	}
	file, err := parseScript(script)
	if err != nil {
		return result
	}
	for node := range syntax.Preorder(file) {
		call, isCall := node.(*syntax.CallExpr)
		if !isCall || len(call.Args) == 0 {
			continue
		}
		words := readWords(call.Args)
		switch {
		case len(words) == 0:
		case words[0] == "cd" && len(words) == 2 && words[1].isKnown():
			cwd = fileio.MakeAbsolute(cwd, string(words[1]))
		case words[0].baseName() != "git":
			result.HasOtherPrograms = result.HasOtherPrograms || !slices.Contains(commitHelperPrograms, words[0])
		default:
			subcommand, dir := findGitSubcommand(words[1:], cwd)
			if slices.Contains(gitCommitCommands, subcommand) {
				result.Dirs = append(result.Dirs, dir)
				result.HasCommit = result.HasCommit || subcommand == "commit"
			} else if !slices.Contains(gitReadCommands, subcommand) {
				return CommitScript{}
			}
		}
	}
	return result
}

// findGitSubcommand skips git's global options, and applies each -C to cwd.
func findGitSubcommand(args []word, cwd string) (subcommand word, dir string) {
	for len(args) > 0 {
		switch {
		case args[0] == "-C" && len(args) > 1:
			cwd, args = fileio.MakeAbsolute(cwd, string(args[1])), args[2:]
		case args[0] == "-c" && len(args) > 1:
			args = args[2:]
		case args[0] == "--no-pager":
			args = args[1:]
		default:
			return args[0], cwd
		}
	}
	return "", cwd
}
