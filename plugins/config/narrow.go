package config

import (
	"path/filepath"
	"reflect"
	"slices"

	"spindle/plugins/config/layers"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// resolveDefaultSandbox returns the configured sandbox, narrowed by the sandbox of each restrict-only layer.
func resolveDefaultSandbox(stack *layers.Stack, roots []string) (sandboxConfig, error) {
	sandbox, err := readConfiguredSandbox(stack, roots)
	if err != nil {
		return sandbox, err
	}
	requests, err := stack.ListSandboxRequests()
	for _, request := range requests {
		limit, err := readConfiguredSandbox(request, roots)
		if err != nil {
			return sandbox, err
		}
		sandbox = sandbox.narrow(limit)
	}
	return sandbox, err
}

// narrow returns c with the restrictions of limit added. The result allows nothing that c does not.
func (c sandboxConfig) narrow(limit sandboxConfig) sandboxConfig {
	if _, isUnlimited := limit.policy.(*protocol.SandboxPolicyDangerFullAccess); isUnlimited {
		return c
	}
	narrowed := c
	if _, isUnlimited := c.policy.(*protocol.SandboxPolicyDangerFullAccess); isUnlimited {
		narrowed = limit
	} else if _, isReadOnly := limit.policy.(*protocol.SandboxPolicyReadOnly); isReadOnly {
		narrowed.policy = &protocol.SandboxPolicyReadOnly{NetworkAccess: hasNetwork(c.policy)}
		if !slices.Equal(limit.paths.Write, c.paths.Write) {
			narrowed.paths.Write = nil
		}
	}
	if !hasNetwork(limit.policy) {
		narrowed.policy, narrowed.paths.UnixSockets = removeNetwork(narrowed.policy), nil
	}
	narrowed.paths.Proxy = narrowed.paths.Proxy.Intersect(limit.paths.Proxy)
	narrowed.paths.Deny = appendMissing(narrowed.paths.Deny, limit.paths.Deny)
	if !slices.Equal(narrowed.paths.ReadOnly, limit.paths.ReadOnly) {
		narrowed.paths.Protected = appendMissing(narrowed.paths.Protected, limit.paths.ReadOnly)
	}
	if !reflect.DeepEqual(narrowed, c) {
		narrowed.profile = nil // reading the profile again would drop these restrictions
	}
	return narrowed
}

func appendMissing(paths, additions []string) []string {
	paths = slices.Clip(paths)
	for _, path := range additions {
		if !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// hasNetwork reports whether policy is one of Spindle's sandboxes with the network on.
func hasNetwork(policy protocol.SandboxPolicy) bool {
	switch policy := policy.(type) {
	case *protocol.SandboxPolicyReadOnly:
		return policy.NetworkAccess
	case *protocol.SandboxPolicyWorkspaceWrite:
		return policy.NetworkAccess
	}
	return false
}

func removeNetwork(policy protocol.SandboxPolicy) protocol.SandboxPolicy {
	switch policy := policy.(type) {
	case *protocol.SandboxPolicyReadOnly:
		return &protocol.SandboxPolicyReadOnly{}
	case *protocol.SandboxPolicyWorkspaceWrite:
		offline := *policy
		offline.NetworkAccess = false
		return &offline
	}
	return policy
}

// listProjectConfigs returns the .codex directory of each trusted project that sandbox can write to. A command could otherwise
// choose the sandbox of that project's next thread.
func listProjectConfigs(stack *layers.Stack, sandbox sandboxConfig, roots []string) (configs []string) {
	writable := slices.Clone(sandbox.paths.Write)
	policy, isWorkspaceWrite := sandbox.policy.(*protocol.SandboxPolicyWorkspaceWrite)
	if isWorkspaceWrite {
		writable = slices.Concat(writable, roots, policy.WritableRoots, layers.ListTempDirs())
	}
	if len(writable) == 0 {
		return nil
	}
	for _, dir := range writable {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			writable = append(writable, resolved)
		}
	}
	writable = slices.Compact(slices.Sorted(slices.Values(writable)))
	for _, project := range stack.ListTrustedProjects() {
		isWritable := slices.ContainsFunc(writable, func(dir string) bool { return layers.IsWithin(dir, project) })
		if !isWritable || isWorkspaceWrite && slices.Contains(roots, project) { // the exec plugin already protects a root's .codex
			continue
		}
		dotCodex := filepath.Join(project, ".codex")
		if dotCodex != stack.User.Dir { // protected even if project does not exist, because a command could create it
			configs = append(configs, dotCodex)
		}
	}
	return configs
}

// dropDeniedInstructions removes each AGENTS.md of a project that links to a path which a permission profile denies.
func dropDeniedInstructions(stack *layers.Stack, cwd string) {
	for _, file := range slices.Clone(stack.Instructions) {
		dir := filepath.Dir(file.Path)
		if len(stack.Settings.Permissions) == 0 || dir == stack.User.Dir || !layers.IsLink(file.Path) {
			continue
		}
		if isDenied(stack, file.Path, []string{cwd, dir}) {
			stack.SkipInstructions(file.Path, "it links to a path that a permission profile denies")
		}
	}
}

func isDenied(stack *layers.Stack, path string, roots []string) bool {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return true
	}
	for profileID := range stack.Settings.Permissions {
		sandbox, _ := resolveProfile(stack, profileID, roots) // a profile with an error is never used
		for _, denied := range sandbox.paths.Deny {
			if services.MatchesDenyEntry(services.ResolveDenyEntry(denied), target) {
				return true
			}
		}
	}
	return false
}
