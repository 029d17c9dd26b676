package turnconfig

import (
	"slices"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ApprovalPolicy lists the kinds of approval request that may be sent to the
// user. An action that needs a request of a disallowed kind is rejected.
type ApprovalPolicy struct {
	// RequiresApprovalAlways is true if every command and patch needs an approval.
	RequiresApprovalAlways bool

	AllowsSandboxRequests    bool
	AllowsRuleRequests       bool
	AllowsPermissionRequests bool
	AllowsMcpRequests        bool
}

// ApprovalPolicy returns the approval policy of the snapshot's settings.
func (s *Snapshot) ApprovalPolicy() ApprovalPolicy {
	return parseApprovalPolicy(s.Settings.ApprovalPolicy)
}

func parseApprovalPolicy(policy protocol.AskForApproval) ApprovalPolicy {
	if granular, ok := policy.(*protocol.AskForApprovalGranular); ok {
		return ApprovalPolicy{
			AllowsSandboxRequests:    granular.Granular.SandboxApproval,
			AllowsRuleRequests:       granular.Granular.Rules,
			AllowsPermissionRequests: granular.Granular.RequestPermissions,
			AllowsMcpRequests:        granular.Granular.McpElicitations,
		}
	}
	if policy == protocol.AskForApprovalNever {
		return ApprovalPolicy{}
	}
	return ApprovalPolicy{
		RequiresApprovalAlways: policy == protocol.AskForApprovalUntrusted,
		AllowsSandboxRequests:  true, AllowsRuleRequests: true, AllowsPermissionRequests: true, AllowsMcpRequests: true,
	}
}

// IsUnsandboxed reports whether Spindle applies no sandbox of its own, so that there is none to escalate from.
func IsUnsandboxed(sandbox services.Sandbox) bool {
	switch sandbox.Policy.(type) {
	case *protocol.SandboxPolicyDangerFullAccess, *protocol.SandboxPolicyExternalSandbox:
		return true
	}
	return false
}

// Permissions is the part of a thread's settings that limits its tool calls.
type Permissions struct {
	ApprovalPolicy protocol.AskForApproval `json:"approvalPolicy"`
	Sandbox        services.Sandbox        `json:"sandbox"`
}

// GetPermissions extracts the permissions from settings.
func GetPermissions(settings *services.Settings) Permissions {
	return Permissions{ApprovalPolicy: settings.ApprovalPolicy, Sandbox: settings.Sandbox()}
}

// IsNarrowerThan reports whether p removes any access or approval option that previous had.
func (p Permissions) IsNarrowerThan(previous Permissions) bool {
	return p.narrowsSandbox(previous) || p.narrowsApprovals(previous)
}

func (p Permissions) narrowsSandbox(previous Permissions) bool {
	return !IncludesSandbox(p.Sandbox, previous.Sandbox)
}

// narrowsApprovals reports whether p requires an approval for, or rejects, a call that previous allowed or could approve.
func (p Permissions) narrowsApprovals(previous Permissions) bool {
	before := parseApprovalPolicy(previous.ApprovalPolicy)
	after := parseApprovalPolicy(p.ApprovalPolicy)
	if before == after || before.RequiresApprovalAlways {
		return false
	}
	// `never` together with a wider sandbox widens the permissions as a whole. Applied
	// alone, it would leave the turn in the old sandbox, unable to request an approval.
	return after.RequiresApprovalAlways || !previous.narrowsSandbox(p) || p.narrowsSandbox(previous)
}

// ChangesPermissions reports whether change, which may be nil, sets a field of [Permissions].
func ChangesPermissions(change *services.SettingsChange) bool {
	return change != nil &&
		(change.ApprovalPolicy != nil || change.SandboxPolicy != nil || change.Permissions != nil || change.WorkspaceRoots != nil)
}

// NewPermissionsChange returns the change that gives a sub-agent the permissions of settings.
func NewPermissionsChange(settings *services.Settings) *services.SettingsChange {
	change := &services.SettingsChange{ApprovalPolicy: settings.ApprovalPolicy}
	if profile := settings.ActivePermissionProfile; profile != nil {
		change.Permissions = &profile.ID
	} else {
		change.SandboxPolicy = settings.SandboxPolicy
	}
	return change
}

// Restrict applies the sandbox and the approval policy of requested, each only if it is narrower than the current one.
func (s *Store) Restrict(requested *services.Settings) {
	s.UpdateSettings(func(settings *services.Settings) {
		before := GetPermissions(settings)
		after := GetPermissions(requested)
		if after.narrowsSandbox(before) {
			copySandbox(settings, requested)
		}
		if after.narrowsApprovals(before) {
			settings.ApprovalPolicy = requested.ApprovalPolicy
		}
	})
}

// RestrictTo returns a copy of s with the permissions of current if those are narrower. Otherwise it returns s itself.
func (s *Snapshot) RestrictTo(current *services.Settings) *Snapshot {
	if current == s.Settings || !GetPermissions(current).IsNarrowerThan(GetPermissions(s.Settings)) {
		return s
	}
	settings := *s.Settings
	settings.ApprovalPolicy = current.ApprovalPolicy
	copySandbox(&settings, current)
	if current.Cwd != settings.Cwd { // the copy retains its working directory, and so that directory's deny rules
		settings.Paths.Deny = slices.Concat(settings.Paths.Deny, s.Settings.Paths.Deny)
	}
	restricted := *s
	restricted.Settings = &settings
	return &restricted
}

// copySandbox copies the settings that determine the sandbox.
func copySandbox(target, source *services.Settings) {
	target.SandboxPolicy = source.SandboxPolicy
	target.Paths = source.Paths
	target.ActivePermissionProfile = source.ActivePermissionProfile
	isSameLocation := func(a, b protocol.ThreadEnvironment) bool {
		return a.EnvironmentID == b.EnvironmentID && a.Cwd == b.Cwd
	}
	if slices.EqualFunc(target.Environments, source.Environments, isSameLocation) {
		target.WorkspaceRoots = source.WorkspaceRoots
		target.Environments = source.Environments
	}
}
