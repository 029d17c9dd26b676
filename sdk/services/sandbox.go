package services

import (
	"slices"

	"spindle/sdk/protocol"
)

// Sandbox defines the file and network access of a command or a patch.
type Sandbox struct {
	Policy protocol.SandboxPolicy `json:"policy"`

	// Roots are the workspace, which workspaceWrite makes writable. A command's
	// own working directory grants nothing.
	Roots []string `json:"roots"`

	Paths PathRules `json:"paths"`

	// Network allows the network even if Policy does not. It is set by a user's grant.
	Network bool `json:"network,omitzero"`

	// NetworkID identifies the private loopback network of a command. Only the exec plugin sets and reads it.
	NetworkID string `json:"-"`
}

// Unsandboxed returns the sandbox that restricts nothing.
func Unsandboxed() Sandbox { return Sandbox{Policy: &protocol.SandboxPolicyDangerFullAccess{}} }

// Escalate returns the sandbox of a command that an approval or an allow rule exempts from the write and network
// restrictions. Denied paths stay denied, and their subpaths that have a more specific rule keep that rule's access.
func (s Sandbox) Escalate() Sandbox {
	escalated := Unsandboxed()
	_, isExternal := s.Policy.(*protocol.SandboxPolicyExternalSandbox)
	if len(s.Paths.Deny) == 0 || isExternal {
		return escalated
	}
	escalated.Paths = PathRules{Write: s.Paths.Write, ReadOnly: s.Paths.ReadOnly, Deny: s.Paths.Deny}
	if policy, ok := s.Policy.(*protocol.SandboxPolicyWorkspaceWrite); ok {
		escalated.Paths.Write = slices.Concat(s.Roots, policy.WritableRoots, s.Paths.Write)
	}
	return escalated
}

// PathRules refine a policy with absolute paths. The rule with the longest matching path applies.
type PathRules struct {
	Write    []string `json:"write,omitzero"`
	ReadOnly []string `json:"readOnly,omitzero"`
	Deny     []string `json:"deny,omitzero"`

	// Protected paths are read-only where the sandbox could otherwise write. They never grant read access.
	Protected []string `json:"protected,omitzero"`

	// UnixSockets are sockets created outside the sandbox that a command may connect to.
	UnixSockets []string `json:"unixSockets,omitzero"`

	// Proxy, if set, limits any network access to the connections that the filtering proxy allows.
	Proxy *ProxyRules `json:"proxy,omitzero"`
}
