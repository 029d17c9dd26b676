package sandbox

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/filecache"
	"spindle/internal/fileio"
	"spindle/sdk/secrets"
)

const configName = "config.toml"

// maxListedEntries is the largest directory whose entries get one mount each. A symlinked config can be in a much larger
// package store.
const maxListedEntries = 500

// ListHomeSecrets returns the paths in the $CODEX_HOME home that no rule can expose. The config can contain tokens, and the
// headers and variables of MCP servers.
func ListHomeSecrets(home string) []string {
	return append(secrets.Files(home), filepath.Join(home, configName), filepath.Join(home, "spindle"),
		filepath.Join(home, "app-server-control"))
}

// ReadableHomeEntries are the paths in a $CODEX_HOME that a command can read: instructions and skills, and the programs and
// worktrees that Codex stores there.
var ReadableHomeEntries = []string{"AGENTS.md", "AGENTS.override.md", "skills", "plugins/cache", "worktrees", "bin", "packages"}

// hideCodexHome denies all of $CODEX_HOME but an allow list. A read rule for it lifts that; a write rule does not.
func (b *builder) hideCodexHome(home string) {
	b.home = b.resolvePath(home)
	if b.Rules[b.home] == Write {
		delete(b.Rules, b.home)
	}
	if !b.hidePath(b.home, ReadableHomeEntries...) {
		return
	}
	b.revealPath(b.userHome, b.home)
	// A skill is often a symlink into a checkout elsewhere in the home.
	for _, dir := range []string{filepath.Join(b.home, "skills"), filepath.Join(b.userHome, ".agents", "skills")} {
		dir, _ = b.findPath(dir)
		if dir == "" || b.Access(dir) == Write { // a command could have created the links
			continue
		}
		for _, link := range listSymlinks(dir) {
			b.revealPath(link, b.home)
		}
	}
}

var symlinkCache filecache.Cache[string, []string]

func listSymlinks(dir string) []string {
	return symlinkCache.Get(nil, dir, func(reads *filecache.Reads) (links []string) {
		entries, _ := reads.Dir(dir) // an unreadable directory has no usable entries
		for _, entry := range entries {
			if entry.Type() == fs.ModeSymlink {
				links = append(links, filepath.Join(dir, entry.Name()))
			}
		}
		return links
	})
}

// hideHostSecrets must run after all other rules are added, since no rule may expose these paths.
func (b *builder) hideHostSecrets(host Host) {
	var hidden []string
	for _, path := range slices.Concat(ListHomeSecrets(b.home), listOtherConfigs(b.home)) {
		hidden = append(hidden, b.resolvePath(path))
	}
	b.credentials = slices.Clone(hidden)
	for _, path := range host.Private {
		hidden = append(hidden, b.resolvePath(path))
	}
	for _, secret := range hidden {
		maps.DeleteFunc(b.Rules, func(path string, _ Access) bool { return isWithin(path, secret) })
		b.Rules[secret] = Deny
		// A git config can include any file, and a redacted copy may still contain its secret.
		maps.DeleteFunc(b.Replacements, func(path, _ string) bool { return isWithin(path, secret) })
		b.RequiredFiles = slices.DeleteFunc(b.RequiredFiles, func(path string) bool { return isWithin(path, secret) })
	}
}

// listOtherConfigs returns the profile configs and the managed config in home, any of which may be a symlink.
func listOtherConfigs(home string) (paths []string) {
	names, _ := listNames(home, -1) // if home cannot be listed, denyCredentialDirs rejects the command
	for _, name := range names {
		if name != configName && strings.HasSuffix(name, configName) {
			paths = append(paths, filepath.Join(home, name))
		}
	}
	return paths
}

// denyCredentialDirs returns a copy of l that denies each directory with credentials, and allows its other entries
// individually. Linux binds a rule to an inode, not to a name, so a rule for the credential file alone would miss its
// replacement.
func (l *Layout) denyCredentialDirs() (*Layout, error) {
	result := new(*l)
	result.Rules, result.credentials = maps.Clone(l.Rules), nil
	for _, secret := range l.credentials {
		dir := filepath.Dir(secret)
		if dir == "/" || result.Access(dir) != Read {
			continue
		}
		maxCount := maxListedEntries + 1
		if dir == l.home {
			maxCount = -1
		}
		names, err := listNames(dir, maxCount)
		if os.IsNotExist(err) || len(names) == maxCount {
			continue
		} else if err != nil {
			return nil, newUnavailableError("%v", err)
		}
		result.Rules[dir] = Deny
		for _, name := range names {
			path := filepath.Join(dir, name)
			result.Rules[path] = l.Access(path)
		}
	}
	return result, nil
}

// isCredential reports whether path is a credential file, one of its backups, or the temporary file of a write in progress.
func (l *Layout) isCredential(path string) bool {
	dir, name := filepath.Split(path)
	return slices.ContainsFunc(l.credentials, func(secret string) bool {
		secretDir, secretName := filepath.Split(secret)
		isFile := filepath.Ext(secretName) != ""
		return dir == secretDir && isFile && (strings.Contains(name, secretName) || fileio.IsTemporary(name))
	})
}
