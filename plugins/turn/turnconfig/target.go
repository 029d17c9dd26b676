package turnconfig

import (
	"cmp"
	"path/filepath"
	"slices"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Environments returns the environments that the turn may use, the default first. The list may be empty.
func (s *Snapshot) Environments() []protocol.ThreadEnvironment {
	if s.Settings.Environments == nil {
		return []protocol.ThreadEnvironment{{EnvironmentID: services.LocalEnvironmentID, Cwd: s.Settings.Cwd}}
	}
	return s.Settings.Environments
}

// Target is where a command or a file operation runs, and under which sandbox.
type Target struct {
	services.Place
	Sandbox services.Sandbox
}

// FindTarget returns the target for environmentID, or for the default
// environment if it is empty. The sandbox does not include the user's grants.
func (s *Snapshot) FindTarget(environmentID string) (Target, error) {
	environments := s.Environments()
	index := slices.IndexFunc(environments, func(environment protocol.ThreadEnvironment) bool {
		return environmentID == "" || environment.EnvironmentID == environmentID
	})
	if index < 0 {
		missingID := cmp.Or(environmentID, services.LocalEnvironmentID)
		return Target{}, protocol.InvalidRequest(protocol.KindInvalidParams, "the thread has no environment `%s`", missingID)
	}
	environment := environments[index]
	target := Target{Place: services.Place{Cwd: environment.Cwd}, Sandbox: s.Settings.Sandbox()}
	if environment.EnvironmentID != services.LocalEnvironmentID {
		target.EnvironmentID = environment.EnvironmentID
		target.Sandbox.Roots = []string{environment.Cwd}
	}
	if len(environment.RuntimeWorkspaceRoots) > 0 {
		target.Sandbox.Roots = environment.RuntimeWorkspaceRoots
	}
	return target, nil
}

// PublicEnvironmentID returns the id that clients see. The EnvironmentID field is empty for the local environment.
func (t Target) PublicEnvironmentID() string {
	return cmp.Or(t.EnvironmentID, services.LocalEnvironmentID)
}

// IsLocal reports whether the target is on the machine that runs the server.
func (t Target) IsLocal() bool { return t.PublicEnvironmentID() == services.LocalEnvironmentID }

// IsDenied reports whether a deny rule covers path or, in the local environment, the file that path links to.
func (t Target) IsDenied(path string) bool {
	return slices.ContainsFunc(t.Sandbox.Paths.Deny, func(entry string) bool {
		if services.MatchesDenyEntry(entry, path) {
			return true
		}
		return t.IsLocal() && services.MatchesDenyEntry(services.ResolveDenyEntry(entry), resolveSymlinks(path))
	})
}

// resolveSymlinks returns path itself if it cannot be resolved.
func resolveSymlinks(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path
	}
	return resolved
}
