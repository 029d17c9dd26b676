package turnconfig

import (
	"math/rand/v2"
	"slices"
	"testing"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

var samplePaths = []string{"/a", "/a/b", "/a/b/c", "/ab", "/tmp"}

func generateSandbox(random *rand.Rand) services.Sandbox {
	pickPaths := func() []string {
		return slices.DeleteFunc(slices.Clone(samplePaths), func(string) bool { return random.IntN(6) > 0 })
	}
	pickFlag := func() bool { return random.IntN(2) == 0 }
	policies := []protocol.SandboxPolicy{
		&protocol.SandboxPolicyDangerFullAccess{},
		&protocol.SandboxPolicyReadOnly{NetworkAccess: pickFlag()},
		&protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: pickFlag(), ExcludeSlashTmp: pickFlag(), WritableRoots: pickPaths()},
	}
	sandbox := services.Sandbox{Policy: policies[random.IntN(len(policies))], Roots: pickPaths()}
	sandbox.Paths.Deny = pickPaths()
	if !IsUnsandboxed(sandbox) {
		sandbox.Paths.Write, sandbox.Paths.ReadOnly = pickPaths(), pickPaths()
	}
	return sandbox
}

// getAccessLevel models the sandbox: 0 is denied, 1 readable and 2 writable. The deepest rule wins, then the strictest.
func getAccessLevel(sandbox services.Sandbox, path string) int {
	level, writable := 1, sandbox.Paths.Write
	if IsUnsandboxed(sandbox) {
		level = 2
	}
	if policy, ok := sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite); ok {
		writable = slices.Concat(writable, sandbox.Roots, policy.WritableRoots)
		if !policy.ExcludeSlashTmp {
			writable = append(writable, "/tmp")
		}
	}
	longest := 0
	for ruleLevel, rulePaths := range [][]string{sandbox.Paths.Deny, sandbox.Paths.ReadOnly, writable} {
		for _, rulePath := range rulePaths {
			if len(rulePath) > longest && isWithinAny(path, []string{rulePath}) {
				level, longest = ruleLevel, len(rulePath)
			}
		}
	}
	return level
}

func TestIncludesSandbox_NeverMissesANarrowing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	includedCount := 0
	for range 50_000 {
		outer, inner := generateSandbox(random), generateSandbox(random)
		if !IncludesSandbox(outer, outer) {
			t.Fatalf("%s does not include itself", protocol.MustMarshal(outer))
		}
		if !IncludesSandbox(outer, inner) {
			continue
		}
		includedCount++
		for _, path := range samplePaths {
			if getAccessLevel(inner, path) > getAccessLevel(outer, path) {
				t.Fatalf("at %s, %s permits more than %s", path, protocol.MustMarshal(inner), protocol.MustMarshal(outer))
			}
		}
	}
	if includedCount < 1000 {
		t.Errorf("only %d pairs were included, expected at least 1000", includedCount)
	}
}
