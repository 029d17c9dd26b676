package shell

import (
	"cmp"
	"context"
	_ "embed" // for go:embed
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/truncate"
	"spindle/sdk/protocol"
)

const (
	maxReadLines = 2000

	// maxReadBytes keeps a result within the part of a command's output that has no gap, where line numbers are reliable.
	maxReadBytes = 64 << 10

	// readFooterBytes is reserved for the line that gives the next offset.
	readFooterBytes = 200
)

//go:embed read_file.md
var readFileDefinition string

var readFile = tool.Builtin{Name: "read_file", Definition: readFileDefinition, IsEnabled: isFileQueryEnabled, UsesEnvironment: true}

type readFileArgs struct {
	Path          string `json:"path"`
	Offset        int    `json:"offset"`
	Limit         int    `json:"limit"`
	EnvironmentID string `json:"environment_id"`
}

// NewReadFile returns the read_file tool.
func (t *Tools) NewReadFile() tool.Tool { return readFile.Bind(t.runReadFile) }

func (t *Tools) runReadFile(ctx context.Context, call *tool.Call, args readFileArgs) (tool.Result, error) {
	if args.Offset < 0 || args.Offset > math.MaxInt32 || args.Limit < 0 {
		return nil, tool.NewArgumentError("fields `offset` and `limit` must be between 1 and %d", math.MaxInt32)
	}
	target, err := call.ResolveTarget(args.EnvironmentID)
	if err != nil {
		return nil, err
	}
	args.Path = fileio.MakeAbsolute(target.Cwd, args.Path)
	args.Offset = max(args.Offset, 1)
	args.Limit = min(cmp.Or(args.Limit, maxReadLines), maxReadLines)
	lastLine := args.Offset + args.Limit // one more than requested, which shows whether the file continues
	script := rules.QuoteCommand([]string{"sed", "-n", fmt.Sprintf("%d,%dp;%[2]dq", args.Offset, lastLine), args.Path})
	maxBytes := min(call.Snapshot.Config.OutputTokenLimit*history.BytesPerToken, maxReadBytes) - readFooterBytes
	return t.runFileQuery(ctx, call, fileQuery{
		environmentID: args.EnvironmentID, script: script,
		action:       &protocol.CommandActionRead{Command: script, Name: filepath.Base(args.Path), Path: args.Path},
		formatOutput: func(output terminal.Output) (string, error) { return formatFileLines(output, args, maxBytes) },
	})
}

func formatFileLines(output terminal.Output, args readFileArgs, maxBytes int) (string, error) {
	switch {
	case output.Exit.Code != 0:
		return "", fmt.Errorf("cannot read %s: %s\nList its directory with exec_command to check the path. "+
			"A file that the sandbox hides cannot be read", args.Path, strings.TrimSpace(output.Text))
	case strings.Contains(output.Text, "\x00"):
		return "", fmt.Errorf("%s is binary or UTF-16. Use view_image for an image, or convert it with exec_command", args.Path)
	case output.Text == "":
		return fmt.Sprintf("[The file has no line %d.]", args.Offset), nil
	}
	var text strings.Builder
	lineNumber := args.Offset
	for line := range strings.Lines(strings.TrimPrefix(output.Text, "\ufeff")) {
		numbered := fmt.Sprintf("%d\t%s\n", lineNumber, strings.TrimRight(line, "\r\n"))
		if lineNumber == args.Offset+args.Limit || text.Len() > 0 && text.Len()+len(numbered) > maxBytes {
			fmt.Fprintf(&text, "[The file continues: use offset %d.]", lineNumber)
			break
		}
		text.WriteString(truncate.Middle(numbered, max(maxBytes/history.BytesPerToken, 1)))
		lineNumber++
	}
	return text.String(), nil
}
