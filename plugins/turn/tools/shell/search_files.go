package shell

import (
	"cmp"
	"context"
	_ "embed" // for go:embed
	"fmt"
	"strings"

	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
)

const (
	maxMatchCount  = 200
	maxMatchLength = 400
)

//go:embed search_files.md
var searchFilesDefinition string

var searchFiles = tool.Builtin{
	Name: "search_files", Definition: searchFilesDefinition, IsEnabled: isFileQueryEnabled, UsesEnvironment: true,
}

type searchFilesArgs struct {
	Pattern       string `json:"pattern"`
	Path          string `json:"path"`
	Glob          string `json:"glob"`
	EnvironmentID string `json:"environment_id"`
}

// NewSearchFiles returns the search_files tool.
func (t *Tools) NewSearchFiles() tool.Tool {
	return searchFiles.Bind(func(ctx context.Context, call *tool.Call, args searchFilesArgs) (tool.Result, error) {
		args.Glob = strings.TrimPrefix(args.Glob, "**/")
		if strings.Contains(args.Glob, "/") {
			return nil, tool.NewArgumentError("field `glob` matches file names only; put the directory in `path`")
		}
		script := buildSearchScript(args)
		return t.runFileQuery(ctx, call, fileQuery{
			environmentID: args.EnvironmentID, script: script, formatOutput: formatMatches,
			action: &protocol.CommandActionSearch{Command: script, Query: &args.Pattern, Path: protocol.NullIfZero(args.Path)},
		})
	})
}

// buildSearchScript prefers ripgrep, which skips the files that git ignores.
func buildSearchScript(args searchFilesArgs) string {
	ripgrep := []string{"rg", "--no-config", "-nH", "--hidden"}
	grep := []string{"grep", "-rnHIE"}
	for _, glob := range expandBraces(args.Glob) {
		ripgrep = append(ripgrep, "--glob="+glob)
		grep = append(grep, "--include="+glob)
	}
	ripgrep = append(ripgrep, "--glob=!.git")
	grep = append(grep, "--exclude-dir=.git", "--exclude-dir=node_modules")
	operands := rules.QuoteCommand([]string{"-e", args.Pattern, "--", cmp.Or(args.Path, ".")})
	return fmt.Sprintf("if command -v rg >/dev/null; then %s %s; else %s %[2]s; fi | head -n %[4]d",
		rules.QuoteCommand(ripgrep), operands, rules.QuoteCommand(grep), maxMatchCount+1)
}

// expandBraces expands the first {a,b} group of glob, which grep does not support.
func expandBraces(glob string) (globs []string) {
	if glob == "" {
		return nil
	}
	prefix, rest, _ := strings.Cut(glob, "{")
	group, suffix, hasGroup := strings.Cut(rest, "}")
	if !hasGroup {
		return []string{glob}
	}
	for alternative := range strings.SplitSeq(group, ",") {
		globs = append(globs, prefix+alternative+suffix)
	}
	return globs
}

func formatMatches(output terminal.Output) (string, error) {
	var text strings.Builder
	lineCount := 0
	for line := range strings.Lines(output.Text) {
		if lineCount == maxMatchCount {
			text.WriteString("[More lines match: narrow `pattern`, `path` or `glob`.]")
			break
		}
		fmt.Fprintf(&text, "%.*s\n", maxMatchLength, strings.TrimRight(strings.TrimPrefix(line, "./"), "\r\n"))
		lineCount++
	}
	return cmp.Or(text.String(), "No line matches."), nil
}
