package remote

import (
	"maps"
	"path/filepath"
	"slices"

	"spindle/plugins/exec/sandbox"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// buildLayout converts policy to rules for the server's paths, with symlinks unresolved. It returns nil for no sandbox.
func (s *session) buildLayout(policy services.Sandbox) (*sandbox.Layout, error) {
	grants, err := sandbox.ReadPolicy(policy, parseURI(s.info.TempDir))
	if sandbox.IsEscalated(policy) {
		grants = &sandbox.Grants{}
	}
	if grants == nil {
		return nil, err
	}
	for _, entry := range policy.Paths.Deny {
		if dir, pattern, isPattern := services.SplitDenyPattern(entry); isPattern {
			return nil, protocol.Internal(services.KindSandboxUnavailable,
				"the sandbox cannot be enforced: the deny pattern %s needs the local environment; name each path",
				filepath.Join(dir, pattern))
		}
	}
	layout := &sandbox.Layout{Rules: map[string]sandbox.Access{"/": sandbox.Read}, Network: grants.Network}
	set := func(access sandbox.Access, paths ...string) {
		for _, path := range paths {
			layout.Rules[filepath.Clean(path)] = access
		}
	}
	for _, root := range grants.Roots {
		for _, name := range append([]string{sandbox.ProtectedIfPresent}, sandbox.ProtectedNames...) {
			set(sandbox.Read, filepath.Join(root, name))
		}
	}
	set(sandbox.Write, slices.Concat(grants.Roots, grants.Scratch, policy.Paths.Write)...)
	set(sandbox.Read, policy.Paths.ReadOnly...)
	set(sandbox.Deny, policy.Paths.Deny...)
	if sandbox.IsEscalated(policy) {
		layout.Escalate()
		return layout, nil
	}
	for _, path := range policy.Paths.Protected {
		if layout.Access(path) == sandbox.Write && layout.Rules[path] != sandbox.Write {
			set(sandbox.Read, path)
		}
	}
	return layout, s.hideCredentials(layout, policy)
}

// wireSandbox is a layout in the server's wire format.
type wireSandbox struct {
	Permissions struct {
		Type       string `json:"type"`
		FileSystem struct {
			Type    string      `json:"type"`
			Entries []wireEntry `json:"entries"`
		} `json:"file_system"`
		Network string `json:"network"`
	} `json:"permissions"`
	Cwd                 string `json:"cwd"`
	WindowsSandboxLevel string `json:"windowsSandboxLevel"`
}

type wireEntry struct {
	Path struct {
		Type string `json:"type"`
		Path string `json:"path"`
	} `json:"path"`
	Access    string `json:"access"`
	IfMissing string `json:"missing_path_behavior"`
}

func toWire(layout *sandbox.Layout, cwd string) *wireSandbox {
	if layout == nil {
		return nil
	}
	wire := &wireSandbox{Cwd: FormatURI(cwd), WindowsSandboxLevel: "disabled"}
	permissions := &wire.Permissions
	permissions.Type, permissions.FileSystem.Type, permissions.Network = "managed", "restricted", "restricted"
	if layout.Network {
		permissions.Network = "enabled"
	}
	for _, path := range slices.Sorted(maps.Keys(layout.Rules)) {
		entry := wireEntry{
			Access:    [...]string{sandbox.Deny: "deny", sandbox.Read: "read", sandbox.Write: "write"}[layout.Rules[path]],
			IfMissing: "skip",
		}
		entry.Path.Type, entry.Path.Path = "path", FormatURI(path)
		permissions.FileSystem.Entries = append(permissions.FileSystem.Entries, entry)
	}
	return wire
}

func newNoSandboxError(environmentID string) error {
	return protocol.Internal(services.KindSandboxUnavailable, "the sandbox cannot be enforced: environment `%s` has none; "+
		"if it is itself a sandbox, use the externalSandbox policy", environmentID)
}
