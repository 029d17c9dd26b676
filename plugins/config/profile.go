package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/plugins/config/layers"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The built-in permission profiles.
const (
	profileReadOnly   = ":read-only"
	profileWorkspace  = ":workspace"
	profileFullAccess = ":danger-full-access"
)

var builtinProfiles = []string{profileReadOnly, profileWorkspace, profileFullAccess}

func newBuiltinPolicy(id string) protocol.SandboxPolicy {
	switch id {
	case profileReadOnly:
		return &protocol.SandboxPolicyReadOnly{}
	case profileWorkspace:
		return &protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{}}
	case profileFullAccess:
		return &protocol.SandboxPolicyDangerFullAccess{}
	}
	return nil
}

// The symbolic base directories that a profile's filesystem table can name.
const (
	baseRoot      = ":root"
	baseMinimal   = ":minimal"
	baseWorkspace = ":workspace_roots"
	baseTmpdir    = ":tmpdir"
	baseSlashTmp  = ":slash_tmp"
)

type access string

const (
	accessRead  access = "read"
	accessWrite access = "write"
	accessDeny  access = "deny"
)

// pathSpec is a path relative to base, which is a symbolic base directory or an absolute path.
type pathSpec struct{ base, relativePath string }

// profileResolver accumulates the rules of a profile and of the profiles that it extends.
type profileResolver struct {
	stack        *layers.Stack
	accessByPath map[pathSpec]access
	roots        map[string]bool
	sockets      map[string]string // path to "allow", "deny" or "none"
	hasNetwork   bool
	proxy        *proxyResolver
	warnings     []string
}

// resolveProfile converts the profile id to a policy and path rules. It returns an error if a part of the profile cannot be
// enforced.
func resolveProfile(stack *layers.Stack, id string, roots []string) (sandboxConfig, error) {
	active := &protocol.ActivePermissionProfile{ID: id}
	if policy := newBuiltinPolicy(id); policy != nil {
		return sandboxConfig{policy: policy, profile: active}, nil
	}
	r := &profileResolver{stack: stack, accessByPath: map[pathSpec]access{}, roots: map[string]bool{}, sockets: map[string]string{}}
	r.proxy = newProxyResolver(stack)
	if err := r.addProfile(id, nil); err != nil {
		return sandboxConfig{}, err
	}
	canRunPrograms := r.restrictToMinimal()
	if !canRunPrograms {
		return sandboxConfig{}, stack.NewKeyError([]string{"permissions", id},
			"permission profile `%s` cannot read the system's programs: add a `read` rule for `:minimal`, or extend `:read-only`", id)
	}
	sandbox := r.buildSandbox(roots)
	r.proxy.applyTo(&sandbox)
	slices.Sort(r.warnings)
	sandbox.warning = strings.TrimSpace(strings.Join(append(r.warnings, sandbox.warning), " "))
	active.Extends, sandbox.profile = stack.Settings.Permissions[id].Extends, active
	return sandbox, nil
}

// addProfile adds the rules of id, after those of its ancestors. descendants are the profiles that extend id, for cycle
// detection.
func (r *profileResolver) addProfile(id string, descendants []string) error {
	profile, defined := r.stack.Settings.Permissions[id]
	switch {
	case id == profileWorkspace:
		for _, base := range []string{baseWorkspace, baseTmpdir, baseSlashTmp} {
			r.accessByPath[pathSpec{base, "."}] = accessWrite
		}
		fallthrough
	case id == profileReadOnly:
		r.accessByPath[pathSpec{baseRoot, "."}] = accessRead
		return nil
	case id == profileFullAccess:
		return r.stack.NewKeyError([]string{"permissions", descendants[len(descendants)-1], "extends"},
			"no permission profile can extend `%s`", id)
	case !defined:
		return fmt.Errorf("permission profile `%s` is not defined in the `[permissions]` table", id)
	case slices.Contains(descendants, id):
		return r.stack.NewKeyError([]string{"permissions", id, "extends"}, "permission profile `%s` extends itself", id)
	case profile.Extends != nil:
		if err := r.addProfile(*profile.Extends, append(descendants, id)); err != nil {
			return err
		}
	}
	newUnenforcedError := func(path ...string) error {
		path = append([]string{"permissions", id}, path...)
		return r.stack.NewKeyError(path, "Spindle cannot enforce `%s`", strings.Join(path, "."))
	}
	if keys := slices.Sorted(maps.Keys(profile.Other)); len(keys) > 0 {
		return newUnenforcedError(keys[0])
	}
	r.proxy.addSettings("permissions."+id+".network", profile.Network)
	if profile.Network.Enabled != nil {
		r.hasNetwork = *profile.Network.Enabled
	}
	maps.Copy(r.roots, profile.WorkspaceRoots)
	maps.Copy(r.sockets, profile.Network.UnixSockets)
	for _, base := range slices.Sorted(maps.Keys(profile.Filesystem)) {
		if err := r.addFilesystemEntry(base, profile.Filesystem[base]); err != nil {
			return r.stack.NewKeyError([]string{"permissions", id, "filesystem", base}, "permission profile `%s`: %v", id, err)
		}
	}
	return nil
}

func (r *profileResolver) addFilesystemEntry(base string, entry protocol.Raw) error {
	if base == "glob_scan_max_depth" {
		return nil
	}
	entries := map[string]access{".": access(protocol.Text(entry))}
	if entry.Kind() == '{' {
		clear(entries)
		if err := protocol.Unmarshal(entry, &entries); err != nil {
			return fmt.Errorf("the entries of `%s` must be `read`, `write` or `deny`", base)
		}
	}
	for relativePath, level := range entries {
		spec, err := parsePathSpec(base, relativePath)
		if err != nil {
			return err
		}
		if level == "none" {
			level = accessDeny
		}
		if level != accessRead && level != accessWrite && level != accessDeny || spec.base == baseMinimal && level != accessRead {
			return fmt.Errorf("`%s` is not a valid access for `%s`", level, base)
		}
		if !isPattern(spec.relativePath) {
			r.accessByPath[spec] = level
		} else if err := r.addPatternRule(spec, level); err != nil {
			return err
		}
	}
	return nil
}

func parsePathSpec(base, relativePath string) (pathSpec, error) {
	base, relativePath = strings.TrimSuffix(base, "/**"), filepath.Clean(strings.TrimSuffix(relativePath, "/**"))
	if isPattern(base) {
		base, relativePath = splitPatternKey(base, relativePath)
	}
	switch {
	case relativePath == "**":
		return parsePathSpec(base, ".")
	case !filepath.IsLocal(relativePath):
		return pathSpec{}, fmt.Errorf("`%s` must be a path below `%s`", relativePath, base)
	case base == "/":
		return pathSpec{baseRoot, relativePath}, nil
	case base == ":project_roots" || base == ":cwd":
		return pathSpec{baseWorkspace, relativePath}, nil
	case slices.Contains([]string{baseRoot, baseMinimal, baseWorkspace, baseTmpdir, baseSlashTmp}, base):
		return pathSpec{base, relativePath}, nil
	case !filepath.IsAbs(layers.ResolvePath(base, "")):
		return pathSpec{}, errors.New("`" + base + "` is neither an absolute path nor a symbolic base directory such as `:workspace_roots`")
	case isPattern(relativePath):
		return pathSpec{layers.ResolvePath(base, ""), relativePath}, nil
	}
	return pathSpec{filepath.Join(layers.ResolvePath(base, ""), relativePath), "."}, nil
}

func (r *profileResolver) buildSandbox(workspace []string) (sandbox sandboxConfig) {
	var extraRoots []string
	for _, root := range slices.Sorted(maps.Keys(r.roots)) {
		if r.roots[root] {
			extraRoots = append(extraRoots, layers.ResolvePath(root, workspace[0]))
		}
	}
	dirsByBase := map[string][]string{
		baseRoot: {"/"}, baseMinimal: nil, baseWorkspace: slices.Concat(workspace, extraRoots), baseSlashTmp: {"/tmp"}, baseTmpdir: nil,
	}
	if tmpdir := os.Getenv("TMPDIR"); filepath.IsAbs(tmpdir) {
		dirsByBase[baseTmpdir] = []string{tmpdir}
	}

	// removeRule removes the rule for base if it grants level, and reports whether it did. A rule that the policy can express is
	// moved into the policy, because clients display only the policy.
	removeRule := func(base string, level access) bool {
		spec := pathSpec{base, "."}
		if r.accessByPath[spec] != level {
			return false
		}
		delete(r.accessByPath, spec)
		return true
	}
	removeRule(baseRoot, accessRead)
	sandbox.policy = &protocol.SandboxPolicyReadOnly{NetworkAccess: r.hasNetwork}
	var workspacePolicy *protocol.SandboxPolicyWorkspaceWrite
	isWorkspaceWritable := removeRule(baseWorkspace, accessWrite)
	if isWorkspaceWritable {
		workspacePolicy = &protocol.SandboxPolicyWorkspaceWrite{
			NetworkAccess: r.hasNetwork, ExcludeSlashTmp: !removeRule(baseSlashTmp, accessWrite),
			ExcludeTmpdirEnvVar: !removeRule(baseTmpdir, accessWrite),
		}
		sandbox.policy = workspacePolicy
	}

	paths := map[access][]string{}
	for spec, level := range r.accessByPath {
		bases, isSymbolicBase := dirsByBase[spec.base]
		if !isSymbolicBase {
			bases = []string{spec.base}
		}
		for _, base := range bases {
			path := filepath.Join(base, spec.relativePath)
			if isPattern(spec.relativePath) {
				path = services.NewDenyPattern(base, spec.relativePath)
			}
			paths[level] = append(paths[level], path)
		}
	}
	for _, list := range paths {
		slices.Sort(list)
	}
	sandbox.paths.Write, sandbox.paths.ReadOnly, sandbox.paths.Deny = paths[accessWrite], paths[accessRead], paths[accessDeny]
	for _, socket := range slices.Sorted(maps.Keys(r.sockets)) {
		if r.hasNetwork && r.sockets[socket] == "allow" {
			sandbox.paths.UnixSockets = append(sandbox.paths.UnixSockets, layers.ResolvePath(socket, workspace[0]))
		}
	}
	if workspacePolicy != nil {
		workspacePolicy.WritableRoots = append(append([]string{}, sandbox.paths.Write...), extraRoots...)
	}
	return sandbox
}
