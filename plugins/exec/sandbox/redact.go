package sandbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/pelletier/go-toml/v2"

	"spindle/internal/filecache"
	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
	"spindle/sdk/secrets"
)

// systemConfigDir has the administrator's config files.
const systemConfigDir = "/etc/codex"

// getCredentialPattern matches a credential in an INI, TOML, YAML or XML file. Group 1 is text to keep.
var getCredentialPattern = sync.OnceValue(func() *regexp.Regexp {
	const name = `(?:token|password|passwd|passphrase|secret|_auth|authident|` +
		`api[-_.]?key|secret[-_.]?key|access[-_.]?key|extraheader|authorization|bearer)`
	return regexp.MustCompile(`(?im)` +
		`(https?://)[^\s/"']+@` +
		`|<[\w.-]*` + name + `>[^<]*</[\w.-]+>` +
		`|^[^\n=]*` + name + `["']?[ \t]*=[ \t]*(?:"""(?s:.*?)"""|'''(?s:.*?)''')` +
		`|^[^\n<]*` + name + `["']?(?:[ \t]*[=:]|[ \t]+["']).*` +
		`|<add [^>]*` + name + `"[^>]*>` +
		`|^[ \t]*(?:-u|-*user|BUNDLE_\w+:)[ \t=]+["']?[^\s:/]+:[^/].*`)
})

// HasCredential reports whether the text of a tool's config file has a credential.
func HasCredential(text []byte) bool { return getCredentialPattern().Match(text) }

// redaction is a config file without its credentials.
type redaction struct {
	hasCredential bool
	text          []byte // nil if the file cannot be read as text
}

var redactionCache filecache.Cache[string, redaction]

// redactFile hides a tool's config file if it has a credential, and replaces it with a copy that has none.
func (b *builder) redactFile(path string) {
	realPath, exists := b.findPath(path)
	if !exists {
		return
	}
	result := redactionCache.Get(nil, realPath, func(reads *filecache.Reads) redaction {
		text, err := reads.Text(realPath)
		if err != nil {
			return redaction{hasCredential: reads.IsFile(realPath)}
		}
		return redaction{hasCredential: HasCredential(text), text: getCredentialPattern().ReplaceAll(text, []byte("$1"))}
	})
	if !result.hasCredential || !b.hidePath(realPath) {
		return
	}
	copyPath := filepath.Join(b.home, "spindle", "redacted", fmt.Sprintf("%x", sha256.Sum256(result.text)))
	if b.exists(copyPath) || writeCopy(copyPath, result.text) == nil { // without the copy, the file is only hidden
		b.Replacements[realPath] = copyPath
	}
}

// redactRepositoryConfigs redacts the git config of the repositories at or above roots, and of their submodules.
func (b *builder) redactRepositoryConfigs(roots []string) {
	var pending []string
	for _, root := range roots {
		realPath, exists := b.findPath(root)
		if exists {
			pending = slices.AppendSeq(pending, listAncestors(realPath))
		}
	}
	isVisited := map[string]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		dir, exists := b.findPath(pending[0])
		if exists && !isVisited[dir] && b.exists(filepath.Join(dir, ".git")) {
			isVisited[dir] = true
			pending = append(pending, b.redactRepositoryConfig(locateRepository(dir))...)
		}
	}
}

// redactRepositoryConfig returns the repository's submodules. It skips a repository that the
// policy makes writable, since git cannot update a config file that is a mount point.
func (b *builder) redactRepositoryConfig(repository gitcmd.Repository) (submodules []string) {
	commonDir, exists := b.findPath(repository.CommonDir)
	if !exists || b.isExplicitlyWritable(commonDir) {
		return nil
	}
	paths, globalConfigs := findGitPaths(repository), findGlobalGitPaths().configs
	for _, path := range paths.configs {
		if slices.Contains(globalConfigs, path) {
			continue
		}
		realPath, exists := b.findPath(path)
		isInWorkingTree := isWithin(realPath, repository.Root) && !isWithin(realPath, commonDir) // a copy would show in git diff
		if !exists || isInWorkingTree || b.Access(realPath) == Deny {
			continue
		}
		b.redactFile(realPath)
		if b.Replacements[realPath] != "" {
			b.RequiredFiles = append(b.RequiredFiles, realPath)
		}
	}
	return paths.submodules
}

func writeCopy(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return fileio.WritePrivate(path, text)
}

// hideConfigFiles hides the system's and the workspace's config files that have secrets.
func (b *builder) hideConfigFiles() {
	for _, name := range []string{configName, "managed_config.toml", "requirements.toml"} {
		b.hideConfigFile(filepath.Join(systemConfigDir, name))
	}
	for _, root := range b.workspaceRoots {
		for dir := range listAncestors(root) {
			b.hideConfigFile(filepath.Join(dir, ".codex", configName))
		}
	}
}

var configSecretCache filecache.Cache[string, bool]

func (b *builder) hideConfigFile(path string) {
	realPath, exists := b.findPath(path)
	// Git's objects expose a tracked file anyway, and git diff fails on a hidden one.
	isSecret := exists && configSecretCache.Get(nil, realPath, func(reads *filecache.Reads) bool {
		return hasConfigSecret(reads, realPath) && !isTracked(reads, realPath)
	})
	if isSecret {
		b.hidePath(realPath)
	}
}

// hasConfigSecret is true for a file that cannot be parsed, since any of its values may be a secret.
func hasConfigSecret(reads *filecache.Reads, path string) bool {
	text, err := reads.Text(path)
	if err != nil {
		return reads.IsFile(path)
	}
	var table map[string]any
	if toml.Unmarshal(text, &table) != nil {
		return true
	}
	document, err := json.Marshal(table)
	return err != nil || len(secrets.Values(document)) > 0
}

// isTracked searches the index of the repository around path. It is false for a prefix-compressed (version 4) entry.
func isTracked(reads *filecache.Reads, path string) bool {
	repository, ok := gitcmd.Find(filepath.Dir(path))
	indexPath := filepath.Join(repository.GitDir, "index")
	if !ok || !reads.IsFile(indexPath) {
		return false
	}
	index, _ := fileio.ReadRegular(indexPath, 1<<30) // an unreadable index tracks nothing
	name, _ := filepath.Rel(repository.Root, path)
	// An entry's name follows its 16-bit length, and ends with NUL.
	return bytes.Contains(index, fmt.Appendf([]byte{byte(len(name))}, "%s\x00", name))
}
