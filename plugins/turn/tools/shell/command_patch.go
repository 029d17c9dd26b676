package shell

import (
	"context"
	"fmt"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
)

// newPatchFunc returns the function that applies the patches of process while call waits for it. Each is a patch
// to hooks, reviewers and clients, and has the sandbox of process.
func (t *Tools) newPatchFunc(ctx context.Context, call *tool.Call, process *terminal.Process) terminal.PatchFunc {
	return func(cwd, patch string) (string, error) {
		target := process.Target
		target.Cwd = fileio.MakeAbsolute(target.Cwd, cwd)
		id := fmt.Sprintf("%s-patch-%d", call.ID, t.patchCount.Add(1))
		result, err := call.RunNested(ctx, id, func(nested *tool.Call) (tool.Result, error) {
			return t.patcher.ApplyCommandPatch(ctx, nested, target, patch)
		})
		return strings.Join(history.ExtractTexts(result), "\n"), err
	}
}
