package config

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	"spindle/plugins/config/layers"
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// sandboxConfig is a sandbox policy with its path rules. profile is nil unless they come from a permission profile.
type sandboxConfig struct {
	policy  protocol.SandboxPolicy
	paths   services.PathRules
	profile *protocol.ActivePermissionProfile

	// warning describes a rule that was replaced by a stricter one.
	warning string
}

// getProfileID returns the id of c's profile, or of the built-in profile that equals c's policy, or "".
func (c sandboxConfig) getProfileID() string {
	if c.profile != nil {
		return c.profile.ID
	}
	for _, id := range builtinProfiles {
		if reflect.DeepEqual(c.policy, newBuiltinPolicy(id)) {
			return id
		}
	}
	return ""
}

// resolveSandbox sets the sandbox from the first available of: the change, the thread's current sandbox, and the configured
// default. If shouldRefresh is set, the thread's profile is resolved again.
func (r *settingsResolver) resolveSandbox(shouldRefresh bool) (err error) {
	sandbox := sandboxConfig{policy: r.SandboxPolicy, paths: r.Paths, profile: r.ActivePermissionProfile}
	roots, isRequested := r.Sandbox().Roots, true
	switch change := r.change; {
	case change.Permissions != nil:
		sandbox, err = resolveProfile(r.stack, *change.Permissions, roots)
	case change.SandboxMode != nil:
		sandbox = newModeSandbox(r.stack, *change.SandboxMode)
	case change.SandboxPolicy != nil && !reflect.DeepEqual(change.SandboxPolicy, sandbox.policy):
		// Some editors send a policy with every turn and are unaware of profiles, so the deny paths and host rules are retained.
		retained := services.PathRules{Deny: sandbox.paths.Deny, Proxy: sandbox.paths.Proxy}
		sandbox = sandboxConfig{policy: change.SandboxPolicy, paths: retained}
	case sandbox.policy == nil:
		sandbox, err = resolveDefaultSandbox(r.stack, roots)
		isRequested = false
	default: // includes a client that echoes the current policy, which must retain the profile's rules
		isRequested = change.SandboxPolicy != nil
		if shouldRefresh && sandbox.profile != nil {
			sandbox, err = resolveProfile(r.stack, sandbox.profile.ID, roots)
		}
	}
	if err != nil {
		return err
	}
	if rejection := checkSandboxAllowed(&r.stack.Requirements, sandbox); rejection != nil {
		_, isReadOnly := sandbox.policy.(*protocol.SandboxPolicyReadOnly) // a fallback could only grant more access
		fallback, found := findFallbackSandbox(r.stack, roots)
		if !found || isRequested && (!r.isStartOrResume || isReadOnly) {
			return rejection
		}
		if len(sandbox.paths.Deny) > 0 { // clear the profile, because refreshing it would drop the added deny paths
			fallback.paths.Deny, fallback.profile = slices.Concat(fallback.paths.Deny, sandbox.paths.Deny), nil
		}
		fallback.paths.Proxy = fallback.paths.Proxy.Intersect(sandbox.paths.Proxy)
		sandbox = fallback
		r.warnFallback(rejection)
	}
	if sandbox.paths.Proxy == nil { // otherwise a profile has already merged the feature's keys
		newProxyResolver(r.stack).applyTo(&sandbox)
	}
	if sandbox.warning != "" {
		r.warnings = append(r.warnings, sandbox.warning)
	}
	sandbox.paths.Protected = appendMissing(sandbox.paths.Protected, listProjectConfigs(r.stack, sandbox, roots))
	r.SandboxPolicy, r.Paths, r.ActivePermissionProfile = sandbox.policy, sandbox.paths, sandbox.profile
	return nil
}

func newModeSandbox(stack *layers.Stack, mode protocol.SandboxMode) sandboxConfig {
	switch options := stack.Settings.WorkspaceWrite; mode {
	case protocol.SandboxModeDangerFullAccess:
		return sandboxConfig{policy: newBuiltinPolicy(profileFullAccess)}
	case protocol.SandboxModeWorkspaceWrite:
		return sandboxConfig{policy: &protocol.SandboxPolicyWorkspaceWrite{
			WritableRoots: append([]string{}, options.WritableRoots...), NetworkAccess: options.NetworkAccess,
			ExcludeSlashTmp: options.ExcludeSlashTmp, ExcludeTmpdirEnvVar: options.ExcludeTmpdirEnvVar,
		}}
	}
	return sandboxConfig{policy: newBuiltinPolicy(profileReadOnly)}
}

// readConfiguredSandbox returns the profile or mode of the highest layer that sets one, or else the default for the project's
// trust level.
func readConfiguredSandbox(stack *layers.Stack, roots []string) (sandboxConfig, error) {
	for _, layer := range stack.Layers {
		switch {
		case layer.DisabledReason != "":
		case layer.Table["default_permissions"] != nil:
			return resolveProfile(stack, *stack.Settings.DefaultPermissions, roots)
		case layer.Table["sandbox_mode"] != nil:
			return newModeSandbox(stack, *stack.Settings.SandboxMode), nil
		}
	}
	switch {
	case stack.Requirements.DefaultPermissions != nil:
		return resolveProfile(stack, *stack.Requirements.DefaultPermissions, roots)
	case stack.Trust != layers.Trusted:
		return resolveProfile(stack, profileReadOnly, roots)
	case stack.Table["sandbox_workspace_write"] != nil:
		return newModeSandbox(stack, protocol.SandboxModeWorkspaceWrite), nil
	}
	return resolveProfile(stack, profileWorkspace, roots)
}

// findFallbackSandbox returns the most restrictive sandbox that the requirements allow. It never returns full access, which
// the user must choose explicitly.
func findFallbackSandbox(stack *layers.Stack, roots []string) (sandboxConfig, bool) {
	requiredDefault := cmp.Or(protocol.Deref(stack.Requirements.DefaultPermissions), profileReadOnly)
	for _, id := range []string{requiredDefault, profileReadOnly, profileWorkspace} {
		if sandbox, err := resolveProfile(stack, id, roots); err == nil && checkSandboxAllowed(&stack.Requirements, sandbox) == nil {
			return sandbox, true
		}
	}
	return sandboxConfig{}, false
}

func (svc *service) resolvePermissions(_ context.Context, _ *sdk.Call, params services.PermissionsParams) (services.Permissions, error) {
	cwd := svc.resolvePath(params.Cwd)
	v, err := svc.loadUsableView(services.ConfigScope{Cwd: cwd})
	if err != nil {
		return services.Permissions{}, err
	}
	r := &settingsResolver{stack: v.Stack, change: services.SettingsChange{SandboxPolicy: params.Policy, Permissions: params.Profile}}
	r.Cwd = cwd
	err = cmp.Or(checkChange(r.change), r.resolveSandbox(false))
	if err != nil {
		return services.Permissions{}, wrapLoadError(err)
	}
	return services.Permissions{Sandbox: r.Sandbox()}, nil
}

func (svc *service) listProfiles(
	_ context.Context, _ *sdk.Call, params protocol.PermissionProfileListParams,
) (response protocol.PermissionProfileListResponse, err error) {
	v, err := svc.loadView(services.ConfigScope{Cwd: protocol.Deref(params.Cwd)})
	if err != nil {
		return response, wrapReadError(err)
	}
	var profiles []protocol.PermissionProfileSummary
	for _, id := range slices.Concat(builtinProfiles, slices.Sorted(maps.Keys(v.Settings.Permissions))) {
		sandbox, err := resolveProfile(v.Stack, id, []string{svc.resolvePath(protocol.Deref(params.Cwd))})
		profiles = append(profiles, protocol.PermissionProfileSummary{
			ID: id, Description: v.Settings.Permissions[id].Description,
			Allowed: err == nil && checkSandboxAllowed(&v.Requirements, sandbox) == nil,
		})
	}
	response.Data, response.NextCursor, err = paging.Page(profiles, params.Cursor, params.Limit, "permission profiles")
	return response, err
}
