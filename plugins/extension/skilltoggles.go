package extension

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/extension/skill"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// skillToggle is a [[skills.config]] table.
type skillToggle struct {
	Name    string `json:"name,omitzero"`
	Path    string `json:"path,omitzero"`
	Enabled *bool  `json:"enabled,omitzero"`

	Other map[string]protocol.Raw `json:",embed"`
}

// toggleList is ordered by rising precedence. Its paths have their symbolic links resolved.
type toggleList []skillToggle

func readSkillToggles(s *scope) (toggles toggleList, err error) {
	for _, config := range listNonProjectConfigs(s) {
		var layer toggleList
		if err := decodeSetting(config, &layer, "skills", "config"); err != nil {
			return nil, err
		}
		for _, toggle := range layer {
			toggle.Path = resolveLinks(toggle.Path)
			toggles = append(toggles, toggle)
		}
	}
	return toggles, nil
}

func resolveLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		return resolved
	}
	return path
}

func (l toggleList) isEnabled(s *skill.Skill) bool {
	for _, toggle := range slices.Backward(l) {
		if toggle.Name == s.Name || toggle.Path == s.Path || toggle.Path != "" && toggle.Path == filepath.Dir(s.Path) {
			return toggle.Enabled == nil || *toggle.Enabled
		}
	}
	return true
}

// writeSkillToggle reads and replaces the whole skills.config list, so it takes a lock that all hosts share.
func (svc *service) writeSkillToggle(
	ctx context.Context, _ *sdk.Call, params protocol.SkillsConfigWriteParams,
) (protocol.SkillsConfigWriteResponse, error) {
	unlock, err := fileio.LockHome(ctx, svc.Env().Home, "skills")
	if err != nil {
		return protocol.SkillsConfigWriteResponse{}, err
	}
	defer unlock()
	return serveScoped(ctx, svc, kindSkill, svc.updateSkillToggles, params)
}

func (svc *service) updateSkillToggles(
	ctx context.Context, s *scope, params protocol.SkillsConfigWriteParams,
) (protocol.SkillsConfigWriteResponse, error) {
	response := protocol.SkillsConfigWriteResponse{EffectiveEnabled: params.Enabled}
	requested := skillToggle{
		Name: strings.TrimSpace(protocol.Deref(params.Name)), Path: resolveLinks(protocol.Deref(params.Path)), Enabled: &params.Enabled,
	}
	if (requested.Name == "") == (requested.Path == "") {
		return response, protocol.InvalidParams(protocol.KindInvalidParams, "skills/config/write requires exactly one of path or name")
	}
	var toggles toggleList
	if err := decodeUserSetting(s, &toggles, "skills", "config"); err != nil {
		return response, err
	}
	toggles = slices.DeleteFunc(toggles, func(toggle skillToggle) bool {
		return toggle.Name == requested.Name && resolveLinks(toggle.Path) == requested.Path
	})
	// A toggle by name and a toggle by path may refer to the same skill, and the later one applies.
	mayConflict := slices.ContainsFunc(toggles, func(toggle skillToggle) bool { return (toggle.Name == "") != (requested.Name == "") })
	if !params.Enabled || mayConflict {
		toggles = append(toggles, requested)
	}
	var value any
	if len(toggles) > 0 {
		value = toggles
	}
	defer svc.notifySkillsChanged()
	return response, svc.writeSetting(ctx, "skills.config", value)
}
