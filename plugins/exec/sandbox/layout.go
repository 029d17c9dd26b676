// Package sandbox turns a policy into a [Layout], and starts commands inside one.
package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/rundir"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Access is the permission for a path and its descendants.
type Access int

// The kinds of access, weakest first.
const (
	Deny Access = iota
	Read
	Write
)

// Host lists the host's resources that every sandbox denies.
type Host struct {
	Home    string   // $CODEX_HOME
	Private []string // Spindle's sockets, secret files and runtime directories
	Ports   []uint16 // TCP ports on which Spindle accepts clients without a token
}

// Layout is a policy with every symlink resolved. The deepest rule for a path takes precedence. A nil Layout allows
// everything.
type Layout struct {
	Rules   map[string]Access `json:"rules"`
	Network bool              `json:"network"`

	// ClosedPorts are the TCP ports that are denied even if Network is set.
	ClosedPorts []uint16 `json:"closedPorts"`

	// Escalated means full access, except for the Deny rules and the rules below them.
	Escalated bool `json:"escalated"`

	// UnixSockets are the real paths of sockets created outside the sandbox that a command may connect to.
	UnixSockets []string `json:"unixSockets"`

	// Replacements maps a denied file to a copy without its credentials. Where mounts
	// are available, a command reads the copy, so that a tool keeps its other settings.
	Replacements map[string]string `json:"replacements"`

	// MountSources maps a writable directory to the directory that is mounted in its place. See [CommitAccess].
	MountSources map[string]string `json:"mountSources"`

	// ReportsKilledJobs adds a line to stderr if processes are still running when the command exits.
	ReportsKilledJobs bool `json:"reportsKilledJobs"`

	// RequiredFiles are the keys of Replacements that git cannot run without. If no copy can be mounted, they stay readable.
	RequiredFiles []string `json:"requiredFiles"`

	// MonitoredCredentials are credential paths, with symlinks unresolved, that are denied if they are created while
	// the command runs. A Deny rule for each would need a Landlock grant for every entry of ~/.config and ~/.cache.
	// Each ends with NUL: the paths need not be UTF-8, and most commands exit before the helper splits them.
	MonitoredCredentials []byte `json:"monitoredCredentials"`

	// isProxied means that Network is reached only through the filtering proxy, which listens in the [Network] networkID.
	isProxied bool
	networkID string

	// hasPrivateNetwork is set in the helper once it has joined the network.
	hasPrivateNetwork bool

	// missingFiles are Read rules for files that do not exist. Their placeholder must be a dangling
	// symlink: a directory or an empty file would break git or the user's shell.
	missingFiles map[string]bool

	// credentials are the denied files that can appear or be replaced at any time.
	credentials []string
	home        string

	// denyPatterns also cover the paths that do not exist yet, for [Layout.AccessIgnoringCase].
	denyPatterns []string
}

// NewLayout resolves a policy against the current state of the file system.
func NewLayout(sandbox services.Sandbox, host Host) (*Layout, error) {
	if IsEscalated(sandbox) {
		return newEscalatedLayout(sandbox.Paths)
	}
	grants, err := ReadPolicy(sandbox, os.Getenv("TMPDIR"))
	if grants == nil {
		return nil, err
	}
	l, roots := newReadOnlyLayout(), grants.Roots
	l.Network, l.isProxied, l.networkID = grants.Network || grants.IsProxied, grants.IsProxied, sandbox.NetworkID
	if grants.Network {
		l.ClosedPorts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(host.Ports, rundir.ListOpenPorts()))))
	}
	for _, path := range sandbox.Paths.Write {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			roots = append(roots, path)
		}
	}
	roots = slices.Compact(slices.Sorted(slices.Values(roots)))

	b := newBuilder(l, sandbox.Roots)
	b.allowWrites(slices.Concat(roots, grants.Scratch, sandbox.Paths.Write))
	b.applyProfileRules(sandbox.Paths)
	for _, path := range sandbox.Paths.UnixSockets {
		l.UnixSockets = append(l.UnixSockets, b.resolvePath(path))
	}

	// Hiding precedes protecting, whose Read rules could not be distinguished from the profile's.
	b.hideCodexHome(host.Home)
	b.hideCredentials()
	b.hideConfigFiles()
	b.redactRepositoryConfigs(slices.Concat(sandbox.Roots, roots))
	if b.hasWriteRule() {
		for _, root := range roots {
			b.protectRoot(root)
		}
		b.protectUserHome(roots)
		for _, path := range sandbox.Paths.Protected {
			b.protectPath(path)
		}
	}
	b.hideHostSecrets(host)
	b.protectLinks()
	return l, b.err
}

func newEscalatedLayout(paths services.PathRules) (*Layout, error) {
	b := newBuilder(&Layout{Rules: map[string]Access{}}, nil)
	b.allowWrites(paths.Write)
	b.applyProfileRules(paths)
	b.Escalate()
	b.protectLinks()
	return b.Layout, b.err
}

// Escalate grants full access, except for the Deny rules and the rules below them.
func (l *Layout) Escalate() {
	rules := map[string]Access{"/": Write}
	for path, access := range l.Rules {
		for dir := range listAncestors(path) {
			if ancestorAccess, hasRule := l.Rules[dir]; hasRule && ancestorAccess == Deny {
				rules[path] = access
			}
		}
	}
	l.Rules, l.Network, l.Escalated = rules, true, true
}

// denyByDefault denies path, unless it is already denied or has a rule at or below it. It reports whether it added a rule.
func (l *Layout) denyByDefault(path string) bool {
	if l.Access(path) == Deny {
		return false
	}
	for rulePath := range l.Rules {
		if isWithin(rulePath, path) {
			return false
		}
	}
	l.Rules[path] = Deny
	return true
}

// adaptToMissingMounts rewrites the rules for a mechanism that cannot mount, and so has no monitor.
func (l *Layout) adaptToMissingMounts() {
	for _, path := range l.RequiredFiles {
		delete(l.Rules, path)
	}
	for _, path := range splitAtNUL(l.MonitoredCredentials) {
		l.denyByDefault(path)
	}
}

func (l *Layout) hasWriteRule() bool {
	return slices.Contains(slices.Collect(maps.Values(l.Rules)), Write)
}

// Access returns the permission for path, which must not contain a symlink.
func (l *Layout) Access(path string) Access { return l.findAccess(path, false) }

// AccessIgnoringCase is [Layout.Access] for a check that the kernel does not enforce again. It is safe on case-insensitive
// file systems, where .GIT is .git, as on macOS and on Windows drives in WSL.
func (l *Layout) AccessIgnoringCase(path string) Access {
	if l != nil && l.matchesDenyPattern(path) {
		return Deny
	}
	return l.findAccess(path, true)
}

func (l *Layout) findAccess(path string, ignoreCase bool) Access {
	if l == nil {
		return Write
	}
	for ; ; path = filepath.Dir(path) {
		if access, ok := l.matchRule(path, ignoreCase); ok || path == filepath.Dir(path) {
			return access
		}
	}
}

func (l *Layout) matchRule(path string, ignoreCase bool) (access Access, found bool) {
	if l.isCredential(path) {
		return Deny, true
	}
	access, found = l.Rules[path]
	if found || !ignoreCase {
		return access, found
	}
	for other, limit := range l.Rules {
		if limit != Write && strings.EqualFold(path, other) && (!found || limit < access) {
			access, found = limit, true
		}
	}
	return access, found
}

// listPaths returns the paths of the rules, each before its descendants.
func (l *Layout) listPaths() []string { return slices.Sorted(maps.Keys(l.Rules)) }

// listPinnedDirs returns the writable directories above a rule's path, which must not be renamed. A rename would move the
// rule's mount, and let a command recreate the path without it.
func (l *Layout) listPinnedDirs() []string {
	var isPinned []string
	for path := range l.Rules {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			if l.Access(dir) == Write && l.Access(filepath.Dir(dir)) == Write {
				isPinned = append(isPinned, dir)
			}
		}
	}
	slices.Sort(isPinned)
	return slices.Compact(isPinned)
}

// isWithin reports whether path is dir or lies below it.
func isWithin(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func newUnavailableError(format string, args ...any) error {
	return protocol.Internal(services.KindSandboxUnavailable, "the sandbox cannot be enforced: "+format, args...)
}

// newReadOnlyLayout returns the base of every layout. /dev and /proc are denied, since a command gets private mounts of
// them.
func newReadOnlyLayout() *Layout {
	return &Layout{Rules: map[string]Access{"/": Read, "/dev": Deny, "/proc": Deny}}
}
