package extension

import (
	"context"
	"path/filepath"
	"slices"

	"spindle/internal/gitcmd"
	"spindle/plugins/extension/skill"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const extraRootsStateKey = "extraRoots"

func (svc *service) listSkillRoots(s *scope, active activeBundles) (roots []skill.Root) {
	addRoot := func(scope protocol.SkillScope, dir, relativePath string) {
		if dir != "" {
			roots = append(roots, skill.Root{Dir: filepath.Join(dir, relativePath), Scope: scope})
		}
	}
	for _, layer := range s.Config.Layers {
		switch layer.Kind {
		case services.LayerProject:
			addRoot(protocol.SkillScopeRepo, layer.Dir, "skills")
		case services.LayerSystem:
			addRoot(protocol.SkillScopeAdmin, layer.Dir, "skills")
		}
	}
	addRoot(protocol.SkillScopeUser, svc.Env().Home, "skills")
	addRoot(protocol.SkillScopeUser, svc.userHome, ".agents/skills")
	for _, dir := range listProjectDirs(s.Cwd) {
		addRoot(protocol.SkillScopeRepo, dir, ".agents/skills")
	}
	for _, b := range active.bundles {
		roots = append(roots, b.SkillRoots...)
	}
	for _, dir := range slices.Concat(s.SkillRoots, protocol.Deref(svc.extraRoots.Load())) {
		addRoot(protocol.SkillScopeUser, dir, "")
	}
	return roots
}

// listProjectDirs returns cwd and, inside a repository, each ancestor up to the repository root.
func listProjectDirs(cwd string) []string {
	if cwd == "" {
		return nil
	}
	var dirs []string
	for dir := cwd; ; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
		if _, isRoot := gitcmd.Open(dir); isRoot {
			return dirs
		}
		if dir == filepath.Dir(dir) {
			return dirs[:1]
		}
	}
}

func (svc *service) listSkills(
	ctx context.Context, _ *sdk.Call, params protocol.SkillsListParams,
) (response protocol.SkillsListResponse, err error) {
	cwds, err := applyDefaultCwd(params.Cwds)
	for _, cwd := range cwds {
		entry := protocol.SkillsListEntry{Cwd: cwd}
		if err := svc.fillSkills(ctx, &entry); err != nil {
			entry.Errors = []protocol.SkillErrorInfo{{Path: cwd, Message: err.Error()}}
		}
		response.Data = append(response.Data, entry)
	}
	return response, err
}

func (svc *service) fillSkills(ctx context.Context, entry *protocol.SkillsListEntry) error {
	s, err := svc.resolveClientScope(ctx, entry.Cwd)
	if err != nil {
		return err
	}
	active, err := svc.loadActiveBundles(s)
	if err != nil {
		return err
	}
	toggles, err := readSkillToggles(s)
	if err != nil {
		return err
	}
	roots := svc.listSkillRoots(s, active)
	svc.watchRoots(roots) // before the search, so that a concurrent change causes a notification
	found := svc.skills.Find(roots)
	entry.Errors = found.Errors
	for _, loadErr := range active.loadErrors {
		entry.Errors = append(entry.Errors, protocol.SkillErrorInfo(loadErr))
	}
	entry.Skills = make([]protocol.SkillMetadata, len(found.Skills))
	for i, foundSkill := range found.Skills {
		entry.Skills[i] = foundSkill.SkillMetadata
		entry.Skills[i].Enabled = toggles.isEnabled(foundSkill)
	}
	return nil
}

func (svc *service) setExtraRoots(
	_ context.Context, call *sdk.Call, params protocol.SkillsExtraRootsSetParams,
) (protocol.SkillsExtraRootsSetResponse, error) {
	previousRoots := protocol.Deref(svc.extraRoots.Swap(&params.ExtraRoots))
	call.After(func() { // no change is missed in the meantime, because skills/list watches its roots before it searches
		svc.unwatchDirs(slices.DeleteFunc(slices.Clone(previousRoots), func(root string) bool {
			return slices.Contains(params.ExtraRoots, root)
		}))
		svc.watchDirs(params.ExtraRoots)
	})
	svc.getRootsState().Save(extraRootsStateKey, params.ExtraRoots)
	svc.notifySkillsChanged()
	return protocol.SkillsExtraRootsSetResponse{}, nil
}
