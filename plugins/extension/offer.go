package extension

import (
	"context"
	"slices"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// buildOffer returns the skills, hook events and protected paths that apply to a turn in scope s.
func (svc *service) buildOffer(ctx context.Context, _ *sdk.Call, s scope) (offer services.Offer, err error) {
	active, err := svc.loadActiveBundles(&s)
	if err != nil {
		return offer, err
	}
	toggles, err := readSkillToggles(&s)
	if err != nil {
		return offer, err
	}
	for _, skill := range svc.skills.Find(svc.listSkillRoots(&s, active)).Skills {
		entry := services.Skill{Name: skill.Name, Description: skill.Description, Path: skill.Path}
		switch {
		case !toggles.isEnabled(skill):
		case skill.OnRequest:
			offer.OnRequest = append(offer.OnRequest, entry)
		default:
			offer.Skills = append(offer.Skills, entry)
		}
	}
	hooks, _, err := svc.findHooks(&s, active)
	hooks = slices.DeleteFunc(hooks, func(h *scopedHook) bool { return !h.isRunnable() })
	for _, h := range hooks {
		if !slices.Contains(offer.HookEvents, h.Event.Name) {
			offer.HookEvents = append(offer.HookEvents, h.Event.Name)
		}
	}
	offer.ProtectedPaths = svc.findProtectedPaths(&s, active, hooks)
	if slices.Contains(offer.HookEvents, protocol.HookEventNameSessionEnd) {
		// The host starts no plugin during shutdown, so start the exec plugin now for the SessionEnd hook.
		_, _ = sdk.Invoke(ctx, svc.Plugin, services.ExecShell, services.Place{Cwd: s.Cwd}) // an error recurs when the hook runs
	}
	return offer, err
}
