// Package file has the tools that read and edit files: apply_patch, edit_file, write_file and view_image.
package file

import (
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed apply_patch.md
var applyPatchDefinition string

var applyPatch = tool.Builtin{
	Name: "apply_patch", Definition: applyPatchDefinition, UsesEnvironment: true, IsExclusive: true, CommandField: "input",
}

type applyPatchArgs struct {
	Input         string `json:"input"`
	EnvironmentID string `json:"environment_id"`
}

// Patcher applies the patches of one turn.
type Patcher struct {
	plugin  *sdk.Plugin
	applyMu sync.Mutex // orders the turn's diff notifications like its edits
}

// NewPatcher returns the patcher of a turn.
func NewPatcher(plugin *sdk.Plugin) *Patcher { return &Patcher{plugin: plugin} }

// NewApplyPatch returns the apply_patch tool.
func (p *Patcher) NewApplyPatch() tool.Tool {
	return applyPatch.Bind(func(ctx context.Context, call *tool.Call, args applyPatchArgs) (tool.Result, error) {
		target, err := call.ResolveTarget(args.EnvironmentID)
		if err != nil {
			return nil, err
		}
		return p.runPatch(ctx, call, target, services.PatchParams{Patch: args.Input})
	})
}

// ApplyCommandPatch redirects a command that consists of a patch to apply_patch, so that the hooks for patches apply to it.
func (p *Patcher) ApplyCommandPatch(ctx context.Context, call *tool.Call, target turnconfig.Target, patch string) (tool.Result, error) {
	patch, err := redirectToPatch(ctx, call, patch)
	if err != nil {
		return nil, err
	}
	return p.runPatch(ctx, call, target, services.PatchParams{Patch: patch})
}

// redirectToPatch runs the PreToolUse hooks of apply_patch, and returns patch as they have rewritten it.
func redirectToPatch(ctx context.Context, call *tool.Call, patch string) (string, error) {
	if err := call.Redirect(ctx, applyPatch.Spec(), protocol.MustMarshal(map[string]string{applyPatch.CommandField: patch})); err != nil {
		return "", err
	}
	args, err := call.DecodeArguments[applyPatchArgs]()
	return args.Input, err
}

// runPatch applies params.Patch or params.Edit. It sets the other fields of params.
func (p *Patcher) runPatch(
	ctx context.Context, call *tool.Call, target turnconfig.Target, params services.PatchParams,
) (tool.Result, error) {
	params.Place, params.Sandbox = target.Place, target.Sandbox
	params.ThreadID, params.TurnID = call.Snapshot.ThreadID, call.Snapshot.TurnID
	plan, err := sdk.Invoke(ctx, p.plugin, services.ExecPlanPatch, params)
	if err != nil && params.Edit != nil {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("apply_patch verification failed: %w", err)
	}
	needsApproval, err := approval.CheckPatchPolicy(call.Snapshot.ApprovalPolicy(), plan.Outside)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(plan.Changes, func(a, b protocol.FileUpdateChange) int { return strings.Compare(a.Path, b.Path) })
	item := protocol.ThreadItemFileChange{ID: call.ID, Changes: plan.Changes, Status: protocol.PatchApplyStatusInProgress}
	err = call.Events.StartItem(new(item))
	if err == nil && needsApproval {
		err = approvePatch(ctx, call, target.EnvironmentID, plan)
	}
	params.Approved = plan.Outside
	params.ExpectedDigests = plan.Digests

	p.applyMu.Lock()
	defer p.applyMu.Unlock()
	var applied services.PatchResult
	if err == nil { // not cancellable, since an interrupt must not hide whether the files changed
		call.SnapshotWorkspace(context.WithoutCancel(ctx), target)
		applied, err = sdk.Invoke(context.WithoutCancel(ctx), p.plugin, services.ExecApplyPatch, params)
	}
	switch {
	case errors.Is(err, approval.ErrDeclined):
		item.Status = protocol.PatchApplyStatusDeclined
	case err != nil:
		item.Status = protocol.PatchApplyStatusFailed
	default:
		item.Status = protocol.PatchApplyStatusCompleted
	}
	call.Events.CompleteItem(&item)
	if err != nil {
		return nil, wrapPatchError(err)
	}
	call.Events.EmitDiff(applied.TurnDiff)
	return tool.NewTextResult("Success. Updated the following files:\n" + applied.Summary), nil
}

func wrapPatchError(err error) error {
	switch {
	case errors.Is(err, approval.ErrDeclined):
		return fmt.Errorf("patch %w", err)
	case protocol.HasKind(err, protocol.KindPluginDied):
		return fmt.Errorf("patch was interrupted: either all of it or none of it is applied, so read the files before you retry: %w", err)
	}
	return fmt.Errorf("patch not applied: %w", err)
}

func approvePatch(ctx context.Context, call *tool.Call, environmentID string, plan services.PatchPlan) error {
	var keys []string
	for _, path := range plan.Outside { // resolved paths, since the target of an approved symlink may have changed
		keys = append(keys, approval.NewKey("outside", environmentID, path))
	}
	for _, change := range plan.Changes {
		keys = append(keys, approval.NewKey("file", environmentID, change.Path))
		if update, ok := change.Kind.(*protocol.PatchChangeKindUpdate); ok && update.MovePath != nil {
			keys = append(keys, approval.NewKey("file", environmentID, *update.MovePath))
		}
	}
	return call.Approve(ctx, approval.Request{Keys: keys, PromptUser: func(ctx context.Context) (approval.Decision, error) {
		response, err := call.User().RequestApproval(ctx, protocol.ItemFileChangeRequestApproval, protocol.FileChangeRequestApprovalParams{
			ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID, ItemID: call.ID, StartedAtMs: time.Now().UnixMilli(),
		})
		return approval.Decision(response.Decision), err
	}})
}
