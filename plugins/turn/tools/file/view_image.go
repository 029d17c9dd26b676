package file

import (
	"context"
	_ "embed" // for go:embed
	"fmt"

	"spindle/internal/fileio"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed view_image.md
var viewImageDefinition string

var viewImage = tool.Builtin{Name: "view_image", Definition: viewImageDefinition, IsEnabled: isViewImageEnabled, UsesEnvironment: true}

func isViewImageEnabled(snapshot *turnconfig.Snapshot) bool {
	return snapshot.Config.Features["view_image"] && snapshot.Config.IsToolEnabled("view_image")
}

type viewImageArgs struct {
	Path          string `json:"path"`
	EnvironmentID string `json:"environment_id"`
}

// NewViewImage returns the view_image tool.
func NewViewImage(plugin *sdk.Plugin) tool.Tool {
	return viewImage.Bind(func(ctx context.Context, call *tool.Call, args viewImageArgs) (tool.Result, error) {
		target, err := call.ResolveTarget(args.EnvironmentID)
		if err != nil {
			return nil, err
		}
		path := fileio.MakeAbsolute(target.Cwd, args.Path)
		params := services.ReadFileParams{Place: target.Place, Path: path, Sandbox: target.Sandbox, MaxBytes: media.MaxFileBytes}
		data, err := sdk.Invoke(ctx, plugin, services.ExecReadFile, params)
		if err != nil {
			return nil, fmt.Errorf("unable to read image at %s: %w", path, err)
		}
		part, err := media.NewImagePart(data)
		if err != nil {
			return nil, fmt.Errorf("unable to show %s: %w", path, err)
		}
		call.Events.EmitCompletedItem(&protocol.ThreadItemImageView{ID: call.ID, Path: path})
		return tool.Result{part}, nil
	})
}
