package turnconfig

import (
	"slices"
	"strings"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// IncludesSandbox reports whether outer permits all that inner permits.
// It compares rules and not files, so it returns false where it cannot be sure.
func IncludesSandbox(outer, inner services.Sandbox) bool {
	if !includesReads(outer, inner) {
		return false
	}
	if IsUnsandboxed(outer) || IsUnsandboxed(inner) {
		return IsUnsandboxed(outer)
	}
	if hasNetwork(inner) && (!hasNetwork(outer) || !outer.Paths.Proxy.Includes(inner.Paths.Proxy)) {
		return false
	}
	// A read rule can lift a built-in denial, so it counts as a permission here and as a restriction in includesWrites.
	return isSubset(inner.Paths.ReadOnly, outer.Paths.ReadOnly) &&
		isSubset(inner.Paths.UnixSockets, outer.Paths.UnixSockets) &&
		includesWrites(outer, inner)
}

// includesReads reports whether inner denies every path that outer denies.
func includesReads(outer, inner services.Sandbox) bool {
	if !isSubset(outer.Paths.Deny, inner.Paths.Deny) {
		return false
	}
	// A rule below a denied path is an exception to the denial.
	listExceptions := func(paths ...[]string) []string {
		return slices.DeleteFunc(slices.Concat(paths...), func(path string) bool { return !isWithinAny(path, outer.Paths.Deny) })
	}
	outerWritable := slices.Concat(listWritableRoots(outer), outer.Paths.Write)
	return isSubset(listExceptions(inner.Paths.ReadOnly), outer.Paths.ReadOnly) &&
		isSubset(listExceptions(listWritableRoots(inner), inner.Paths.Write), outerWritable)
}

func listWritableRoots(sandbox services.Sandbox) []string {
	policy, ok := sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite)
	if !ok {
		return nil
	}
	return slices.Concat(sandbox.Roots, policy.WritableRoots)
}

func includesWrites(outer, inner services.Sandbox) bool {
	innerPolicy, innerWritesWorkspace := inner.Policy.(*protocol.SandboxPolicyWorkspaceWrite)
	if !innerWritesWorkspace && len(inner.Paths.Write) == 0 {
		return true
	}
	sameRules := isSubset(inner.Paths.Write, outer.Paths.Write) &&
		isSubset(outer.Paths.ReadOnly, inner.Paths.ReadOnly) &&
		isSubset(outer.Paths.Protected, inner.Paths.Protected)
	if !sameRules || !innerWritesWorkspace {
		return sameRules
	}
	outerPolicy, ok := outer.Policy.(*protocol.SandboxPolicyWorkspaceWrite)
	return ok &&
		(innerPolicy.ExcludeSlashTmp || !outerPolicy.ExcludeSlashTmp) &&
		(innerPolicy.ExcludeTmpdirEnvVar || !outerPolicy.ExcludeTmpdirEnvVar) &&
		isSubset(listWritableRoots(inner), listWritableRoots(outer))
}

// hasNetwork reports whether an enforced sandbox allows the network.
func hasNetwork(sandbox services.Sandbox) bool {
	switch policy := sandbox.Policy.(type) {
	case *protocol.SandboxPolicyReadOnly:
		return sandbox.Network || policy.NetworkAccess
	case *protocol.SandboxPolicyWorkspaceWrite:
		return sandbox.Network || policy.NetworkAccess
	}
	return sandbox.Network
}

func isSubset(subset, superset []string) bool {
	return !slices.ContainsFunc(subset, func(path string) bool { return !slices.Contains(superset, path) })
}

// isWithinAny reports whether a clean absolute path is one of directories or below one.
func isWithinAny(path string, directories []string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool {
		return path == directory || strings.HasPrefix(path, strings.TrimSuffix(directory, "/")+"/")
	})
}
