package exec

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"spindle/internal/fileio"
	"spindle/plugins/exec/patch"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (s *server) openFiles(ctx context.Context, location services.Place, sandbox services.Sandbox) (patch.Files, error) {
	target, err := s.getEnvironment(location.EnvironmentID, "")
	if err != nil {
		return nil, err
	}
	s.recoverFiles(ctx, location.EnvironmentID)
	return target.Files(ctx, sandbox, location.Cwd)
}

func (s *server) buildPlan(ctx context.Context, params services.PatchParams) (*patch.Plan, error) {
	files, err := s.openFiles(ctx, params.Place, params.Sandbox)
	if err != nil {
		return nil, err
	}
	if params.Edit != nil {
		return patch.NewEditPlan(*params.Edit, params.Cwd, files)
	}
	return patch.NewPlan(params.Patch, params.Cwd, files)
}

func (s *server) planPatch(ctx context.Context, _ *sdk.Call, params services.PatchParams) (services.PatchPlan, error) {
	plan, err := s.buildPlan(ctx, params)
	if err != nil {
		return services.PatchPlan{}, err
	}
	return plan.PatchPlan, nil
}

func (s *server) applyPatch(ctx context.Context, _ *sdk.Call, params services.PatchParams) (services.PatchResult, error) {
	target, err := s.getEnvironment(params.EnvironmentID, params.ThreadID)
	if err != nil {
		return services.PatchResult{}, err
	}
	defer s.plugin.Busy()()
	lock := target.PatchLock()
	lock.Lock()
	defer lock.Unlock()
	plan, err := s.buildPlan(ctx, params)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = plan.Apply(s.plugin.Env().Home, params)
	}
	if err != nil {
		return services.PatchResult{}, err
	}
	return services.PatchResult{Summary: plan.Summary, TurnDiff: s.turnDiffs.add(params, plan)}, nil
}

func (s *server) readFile(ctx context.Context, _ *sdk.Call, params services.ReadFileParams) ([]byte, error) {
	files, err := s.openFiles(ctx, params.Place, params.Sandbox)
	if err != nil {
		return nil, err
	}
	if params.MaxBytes <= 0 || params.MaxBytes > patch.MaxFileBytes {
		params.MaxBytes = patch.MaxFileBytes
	}
	path := fileio.MakeAbsolute(params.Cwd, params.Path)
	var file *patch.File
	realPath, err := files.ResolvePath(path)
	if err == nil {
		file, err = files.Read(realPath, params.MaxBytes)
	}
	if err == nil && file.Mode&fs.ModeSymlink != 0 {
		err = patch.ErrNotRegular
	}
	if _, hasKind := errors.AsType[*protocol.Error](err); hasKind {
		return nil, err
	} else if err != nil {
		return nil, protocol.InvalidRequest("unreadableFile", "cannot read %s: %v", path, err)
	}
	return []byte(file.Content), nil
}

// turnDiffs holds the diff of each thread's latest turn that has patched a file.
type turnDiffs struct {
	mu       sync.Mutex
	byThread map[string]turnDiff
}

type turnDiff struct {
	*patch.TurnDiff
	turnID string
}

func (t *turnDiffs) add(params services.PatchParams, plan *patch.Plan) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byThread == nil {
		t.byThread = map[string]turnDiff{}
	}
	diff, ok := t.byThread[params.ThreadID]
	if !ok || diff.turnID != params.TurnID {
		diff = turnDiff{patch.NewTurnDiff(findDiffRoot(params.Place)), params.TurnID}
		t.byThread[params.ThreadID] = diff
	}
	return diff.Add(plan)
}

func (t *turnDiffs) remove(threadID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byThread, threadID)
}
