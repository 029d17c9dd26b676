package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// The first Landlock ABI version with each feature that the sandbox uses.
const (
	abiRefer    = 2 // earlier versions deny every rename across directories
	abiTruncate = 3
	abiPorts    = 4
	abiScopes   = 6
	abiSockets  = 9
)

// maxGrantedEntries bounds the launch cost of one directory above a denied file, where mounts enforce the denial too.
const maxGrantedEntries = 1000

// resolverSockets are the sockets of the daemons that the C library queries for host and user names.
var resolverSockets = []string{
	"/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/var/run/nscd/socket", "/run/avahi-daemon/socket",
	"/var/lib/sss/pipes/nss",
}

const directoryChangeAccess = landlock.AccessFSRemoveDir | landlock.AccessFSRemoveFile | landlock.AccessFSMakeChar |
	landlock.AccessFSMakeDir | landlock.AccessFSMakeReg | landlock.AccessFSMakeSock | landlock.AccessFSMakeFifo |
	landlock.AccessFSMakeBlock | landlock.AccessFSMakeSym | landlock.AccessFSRefer

type ruleset struct {
	fd        int
	err       error
	mechanism enforcement
	layout    *Layout

	// aboveDenied holds the directories whose entries are granted one by one, since Landlock only grants.
	aboveDenied map[string]bool
}

// getLandlockABI returns -1 if the kernel has no Landlock.
func getLandlockABI() int {
	abi, _ := landlock.LandlockGetABIVersion()
	return abi
}

// newRuleset must run before the mounts are built, since they change the type of a denied file.
func newRuleset(mechanism enforcement, layout *Layout) *ruleset {
	if mechanism == byLandlock {
		layout.adaptToMissingMounts()
	}
	r := &ruleset{mechanism: mechanism, layout: layout, aboveDenied: map[string]bool{}}
	for path, access := range layout.Rules {
		if access != Deny || mechanism == byNamespaces && !isReplaceableSecret(layout, path) {
			continue
		}
		for path != "/" {
			path = filepath.Dir(path)
			r.aboveDenied[path] = true
		}
	}
	return r
}

// isReplaceableSecret reports whether the denied path is a regular file or missing, and outside every writable root.
// A mount does not survive the replacement of such a file, whereas its next version never has a Landlock grant.
func isReplaceableSecret(layout *Layout, path string) bool {
	// Grants around .git/config would deny the next version of .git/index to a running command.
	if layout.Access(filepath.Dir(path)) == Deny || slices.Contains(layout.RequiredFiles, path) {
		return false
	}
	for dir := path; dir != "/"; {
		dir = filepath.Dir(dir)
		if layout.Rules[dir] == Write {
			return false
		}
	}
	info, err := os.Lstat(path)
	return isMissing(err) || err == nil && info.Mode().IsRegular()
}

// apply enforces the ruleset. Without namespaces, it enforces the whole read-only layout. With namespaces, it denies writes
// to FIFOs, which a read-only mount allows, and reads of denied files that are replaced later. In both cases it restricts
// unix sockets if abi supports that, and TCP ports, for which [checkPorts] has verified support.
func (r *ruleset) apply(abi int, terminal string) error {
	switch {
	case r.mechanism == byNamespaces && (abi < abiRefer || r.layout.Escalated):
		return nil
	case r.mechanism == byLandlock && abi < abiTruncate:
		return errors.New("a sandbox without namespaces needs Linux 6.2 or later, with Landlock enabled")
	}
	handled := r.getHandledAccess(abi)
	fd, err := landlock.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return fmt.Errorf("cannot create a Landlock ruleset: %w", err)
	}
	defer closeFD(fd)

	r.fd = fd
	readAccess := handled.HandledAccessFS & landlock.AccessFSReadFile
	if r.mechanism == byNamespaces {
		r.allowWrites(readAccess, terminal)
	} else {
		for _, path := range append([]string{terminal}, devices...) {
			r.allowPath(path, landlock.AccessFSReadFile|landlock.AccessFSWriteFile)
		}
	}
	if readAccess != 0 {
		r.allowReads()
	}
	if abi >= abiSockets {
		for _, path := range listAllowedSockets(r.layout) {
			r.allowExceptDenied(path, landlock.AccessFSResolveUnix)
		}
	}
	if len(r.layout.ClosedPorts) > 0 {
		r.allowPortsExcept(r.layout.ClosedPorts)
	}
	if r.err != nil {
		return r.err
	}
	return landlock.LandlockRestrictSelf(fd, 0)
}

func (r *ruleset) getHandledAccess(abi int) landlock.RulesetAttr {
	handled := landlock.RulesetAttr{HandledAccessFS: landlock.AccessFSWriteFile | landlock.AccessFSRefer}
	if len(r.aboveDenied) > 0 {
		handled.HandledAccessFS |= landlock.AccessFSReadFile
	}
	if r.mechanism == byLandlock {
		handled.HandledAccessFS |= directoryChangeAccess | landlock.AccessFSTruncate | landlock.AccessFSReadFile
		if abi >= abiScopes {
			handled.Scoped |= landlock.ScopeSignal
		}
	}
	if abi >= abiSockets { // neither restricts a socket that the command itself has created
		handled.HandledAccessFS |= landlock.AccessFSResolveUnix
		if !r.layout.hasPrivateNetwork { // a network namespace has its own abstract names
			handled.Scoped |= landlock.ScopeAbstractUnixSocket
		}
	}
	if len(r.layout.ClosedPorts) > 0 {
		handled.HandledAccessNet = landlock.AccessNetConnectTCP
	}
	return handled
}

// listAllowedSockets returns the paths of the outside sockets, or directories of them, that a command may connect to.
func listAllowedSockets(layout *Layout) []string {
	paths := slices.Clone(layout.UnixSockets)
	if layout.Network { // a name query leaves the machine
		paths = append(paths, resolverSockets...)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return layout.Access(path) == Deny })
}

func checkPorts(closed []uint16) error {
	if len(closed) == 0 {
		return nil
	}
	if getLandlockABI() < abiPorts {
		return newUnavailableError("with network access, a command could connect to Spindle's tokenless port %d; "+
			"denying it requires Linux 6.7 or later with Landlock. Set --ws-auth, or listen on unix://", closed[0])
	}
	return nil
}

// allowPortsExcept adds a rule for every port that is not in closed, since Landlock has only allow rules.
func (r *ruleset) allowPortsExcept(closed []uint16) {
	rule := landlock.NetPortAttr{AllowedAccess: landlock.AccessNetConnectTCP}
	for ; rule.Port <= math.MaxUint16 && r.err == nil; rule.Port++ {
		if slices.Contains(closed, uint16(rule.Port)) {
			continue
		}
		if err := landlock.LandlockAddNetPortRule(r.fd, &rule, 0); err != nil {
			r.err = fmt.Errorf("cannot add a Landlock rule for a port: %w", err)
		}
	}
}

func (r *ruleset) allowWrites(readAccess uint64, terminal string) {
	r.allowPath("/dev", readAccess|landlock.AccessFSWriteFile|landlock.AccessFSRefer)
	if terminal != "" {
		r.allowPath("/dev/console", readAccess|landlock.AccessFSWriteFile)
	}
	for path, access := range r.layout.Rules {
		if access == Write {
			r.allowPath(path, landlock.AccessFSWriteFile|landlock.AccessFSRefer)
		}
	}
}

func (r *ruleset) allowReads() {
	r.allowPath("/proc", landlock.AccessFSReadFile) // Landlock's ptrace check denies other processes' environ and mem
	for path, access := range r.layout.Rules {
		if access != Deny {
			r.allowExceptDenied(path, landlock.AccessFSReadFile)
		} else if r.mechanism == byNamespaces && r.layout.Replacements[path] != "" && isMountRoot(unix.AT_FDCWD, path) {
			r.allowPath(path, landlock.AccessFSReadFile) // the redacted copy
		}
	}
}

// allowExceptDenied grants access at path and below it, except at denied paths.
func (r *ruleset) allowExceptDenied(path string, access uint64) {
	if !r.aboveDenied[path] {
		r.allowPath(path, access)
		return
	}
	limit := -1
	if r.mechanism == byNamespaces {
		limit = maxGrantedEntries + 1
	}
	var names []string
	dir, err := openNoFollow(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == nil {
		defer closeFD(dir)
		names, err = readNames(dir, limit) // without namespaces, an unlistable directory stays denied
	}
	if r.mechanism == byNamespaces && (err != nil || len(names) == limit) {
		r.allowPath(path, access)
		return
	}
	prefix := strings.TrimSuffix(path, "/") + "/"
	for _, name := range names {
		entryPath := prefix + name
		rule, hasRule := r.layout.Rules[entryPath]
		switch {
		case hasRule && (rule == Deny || access == landlock.AccessFSReadFile): // allowReads handles each rule
		case r.aboveDenied[entryPath]:
			r.allowExceptDenied(entryPath, access)
		default:
			r.allowEntry(dir, entryPath, access)
		}
	}
}

// allowEntry is a cheaper allowPath for an entry of the open directory dir, which a launch calls for every entry of $HOME.
// It does not check the file type, so access must be valid for a regular file. A rule for a symlink grants nothing.
func (r *ruleset) allowEntry(dir int, path string, access uint64) {
	fd, err := unix.Openat(dir, filepath.Base(path), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		r.addRule(fd, path, access)
		closeFD(fd)
	}
}

// allowPath grants access at path and below it. It grants nothing for a symlink or a path that cannot be opened.
func (r *ruleset) allowPath(path string, access uint64) {
	fd, err := openNoFollow(path, unix.O_PATH)
	if err != nil {
		return
	}
	defer closeFD(fd)
	switch getFileType(fd) {
	case unix.S_IFLNK:
		return
	case unix.S_IFDIR:
	default:
		access &^= directoryChangeAccess
	}
	r.addRule(fd, path, access)
}

func (r *ruleset) addRule(fd int, path string, access uint64) {
	err := landlock.LandlockAddPathBeneathRule(r.fd, &landlock.PathBeneathAttr{AllowedAccess: access, ParentFd: fd}, 0)
	if err != nil && !errors.Is(err, unix.EBADFD) {
		r.err = fmt.Errorf("cannot add a Landlock rule for %s: %w", path, err)
	}
}
