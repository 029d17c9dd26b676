package file

import (
	"context"
	_ "embed" // for go:embed
	"strings"

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/services"
)

var (
	//go:embed edit_file.md
	editFileDefinition string
	//go:embed write_file.md
	writeFileDefinition string

	editFile = tool.Builtin{
		Name: "edit_file", Definition: editFileDefinition,
		IsEnabled: (*turnconfig.Snapshot).HasFileTools, UsesEnvironment: true, IsExclusive: true,
	}
	writeFile = tool.Builtin{
		Name: "write_file", Definition: writeFileDefinition,
		IsEnabled: (*turnconfig.Snapshot).HasFileTools, UsesEnvironment: true, IsExclusive: true,
	}
)

type editFileArgs struct {
	Path          string `json:"path"`
	OldText       string `json:"old_text"`
	NewText       string `json:"new_text"`
	ReplaceAll    bool   `json:"replace_all"`
	EnvironmentID string `json:"environment_id"`
}

type writeFileArgs struct {
	Path          string `json:"path"`
	Content       string `json:"content"`
	EnvironmentID string `json:"environment_id"`
}

// NewEditFile returns the edit_file tool.
func (p *Patcher) NewEditFile() tool.Tool {
	return editFile.Bind(func(ctx context.Context, call *tool.Call, args editFileArgs) (tool.Result, error) {
		if args.OldText == "" {
			return nil, tool.NewArgumentError("field `old_text` is empty; to create or overwrite a file, call write_file")
		}
		edit := services.FileEdit{Path: args.Path, OldText: args.OldText, NewText: args.NewText, ReplaceAll: args.ReplaceAll}
		return p.runEdit(ctx, call, args.EnvironmentID, edit)
	})
}

// NewWriteFile returns the write_file tool.
func (p *Patcher) NewWriteFile() tool.Tool {
	return writeFile.Bind(func(ctx context.Context, call *tool.Call, args writeFileArgs) (tool.Result, error) {
		return p.runEdit(ctx, call, args.EnvironmentID, services.FileEdit{Path: args.Path, NewText: args.Content})
	})
}

// runEdit presents edit to the hooks as a patch, so that a hook that guards apply_patch guards it too.
func (p *Patcher) runEdit(ctx context.Context, call *tool.Call, environmentID string, edit services.FileEdit) (tool.Result, error) {
	if edit.Path == "" || strings.ContainsAny(edit.Path, "\r\n") {
		return nil, tool.NewArgumentError("field `path` must be a file's path, on one line")
	}
	original := formatPatch(edit)
	patch, err := redirectToPatch(ctx, call, original)
	if err != nil {
		return nil, err
	}
	call.RefreshPermissions() // the hooks may have run for a long time
	target, err := call.ResolveTarget(environmentID)
	if err != nil {
		return nil, err
	}
	if patch != original {
		return p.runPatch(ctx, call, target, services.PatchParams{Patch: patch})
	}
	return p.runPatch(ctx, call, target, services.PatchParams{Edit: &edit})
}

func formatPatch(edit services.FileEdit) string {
	var patch strings.Builder
	writeLines := func(prefix, text string) {
		for line := range strings.Lines(text) {
			patch.WriteString(prefix + strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	patch.WriteString("*** Begin Patch\n")
	if edit.OldText == "" {
		patch.WriteString("*** Add File: " + edit.Path + "\n")
	} else {
		patch.WriteString("*** Update File: " + edit.Path + "\n@@\n")
	}
	writeLines("-", edit.OldText)
	writeLines("+", edit.NewText)
	return patch.String() + "*** End Patch"
}
