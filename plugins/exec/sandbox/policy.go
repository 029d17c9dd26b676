package sandbox

import (
	"path/filepath"
	"slices"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// NetworkDisabledVariable is set to 1 in the environment of a command without network access.
const NetworkDisabledVariable = "CODEX_SANDBOX_NETWORK_DISABLED"

// ProtectedNames are the entries of a writable root that are read-only, even if they do not exist. Programs outside the
// sandbox execute their contents or read them as configuration.
var ProtectedNames = []string{".git", ".codex", ".agents"}

// ProtectedIfPresent is read-only if it exists, but a command may create it.
const ProtectedIfPresent = ".aws"

// Grants is what a policy allows beyond reading. [ProtectedNames] apply in Roots, but not in Scratch.
type Grants struct {
	Roots, Scratch []string
	Network        bool

	// IsProxied replaces Network if the policy filters connections by host.
	IsProxied bool
}

func newNetworkGrants(policy services.Sandbox, hasNetworkAccess bool) *Grants {
	isEnabled := hasNetworkAccess || policy.Network
	return &Grants{Network: isEnabled && policy.Paths.Proxy == nil, IsProxied: isEnabled && policy.Paths.Proxy != nil}
}

// IsEscalated reports whether box grants full access except for its deny paths.
func IsEscalated(policy services.Sandbox) bool {
	_, isFullAccess := policy.Policy.(*protocol.SandboxPolicyDangerFullAccess)
	return isFullAccess && len(policy.Paths.Deny) > 0
}

// ReadPolicy returns nil for a policy with no write or network limit. tempDir is $TMPDIR on the machine that runs the
// command.
func ReadPolicy(policy services.Sandbox, tempDir string) (*Grants, error) {
	switch variant := policy.Policy.(type) {
	case *protocol.SandboxPolicyDangerFullAccess, *protocol.SandboxPolicyExternalSandbox:
		return nil, nil
	case *protocol.SandboxPolicyReadOnly:
		return newNetworkGrants(policy, variant.NetworkAccess), nil
	case *protocol.SandboxPolicyWorkspaceWrite:
		grants := newNetworkGrants(policy, variant.NetworkAccess)
		grants.Roots = slices.Concat(policy.Roots, variant.WritableRoots)
		if !variant.ExcludeSlashTmp {
			grants.Scratch = append(grants.Scratch, "/tmp")
		}
		if !variant.ExcludeTmpdirEnvVar && filepath.IsAbs(tempDir) && filepath.Clean(tempDir) != "/tmp" {
			grants.Scratch = append(grants.Scratch, tempDir)
		}
		return grants, nil
	}
	return nil, newUnavailableError("no sandbox policy was given")
}
