// Package toolcache gives sandboxed commands writable caches for Go, npm, pip and Cargo. Programs outside the sandbox
// execute what the user's own caches contain, so those stay read-only.
package toolcache

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"spindle/plugins/exec/sandbox"
)

// maxUnusedAge is how long the caches of a workspace are kept after its last command.
const maxUnusedAge = 30 * 24 * time.Hour

var getNpmInstallPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\bnpx\b|\bnpm\b.*\s(ci|i|install|add|exec|update)\b`)
})

// Command is a sandboxed command that is about to start. Its Env and Layout are modified.
type Command struct {
	Script string
	Env    map[string]string
	Layout *sandbox.Layout

	dir string // the caches of the workspace
}

func getParentDir(home string) string { return filepath.Join(home, "spindle", "caches") }

// UsePrivateCaches points the tools at the caches of the workspace with these roots, in the $CODEX_HOME home.
func (c Command) UsePrivateCaches(home string, roots []string) (err error) {
	key := sha256.Sum256([]byte(strings.Join(roots, "\x00")))
	dir := filepath.Join(getParentDir(home), fmt.Sprintf("%x", key[:8]))
	if os.Chtimes(dir, time.Time{}, time.Now()) != nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		c.dir, err = c.Layout.AllowOwnDir(dir, sandbox.Write)
	}
	if err != nil {
		return fmt.Errorf("cannot create the cache directory %s: %v", dir, err) //nolint:errorlint // an errno would replace this text
	}
	userCacheDir := cmp.Or(c.Env["XDG_CACHE_HOME"], c.joinHome(".cache"))
	c.redirect("GOCACHE", filepath.Join(userCacheDir, "go-build"), "go-build")
	c.redirect("PIP_CACHE_DIR", filepath.Join(userCacheDir, "pip"), "pip")
	c.redirectGoModules()
	c.redirectNpm()
	c.redirectCargo()
	return nil
}

func (c Command) joinHome(name string) string { return filepath.Join(c.Env["HOME"], name) }

// redirect sets variable to the private cache name, unless the user has chosen a writable cache:
// by variable, or by a write rule for defaultDir. It returns the user's cache.
func (c Command) redirect(variable, defaultDir, name string) (userDir string, isRedirected bool) {
	userDir = cmp.Or(c.Env[variable], defaultDir)
	if c.Layout.Rules[userDir] == sandbox.Write || c.Env[variable] != "" && c.getAccess(userDir) == sandbox.Write {
		return userDir, false
	}
	c.Env[variable] = filepath.Join(c.dir, name)
	return userDir, true
}

func (c Command) getAccess(path string) sandbox.Access {
	realPath, err := sandbox.ResolvePath(path)
	if err != nil {
		return sandbox.Deny
	}
	return c.Layout.Access(realPath)
}

// canDownload reports whether the private directory name can have packages. If not, the user's read-only cache serves better.
func (c Command) canDownload(name string) bool {
	if c.Layout.Network {
		return true
	}
	_, err := os.Lstat(filepath.Join(c.dir, name))
	return err == nil
}

func (c Command) redirectGoModules() {
	if !c.canDownload("go/pkg/mod/cache/download") {
		return
	}
	goPath, _, _ := strings.Cut(cmp.Or(GetGoSetting(c.Env, "GOPATH"), c.joinHome("go")), ":")
	defaultDir := cmp.Or(GetGoSetting(c.Env, "GOMODCACHE"), filepath.Join(goPath, "pkg", "mod"))
	if c.Layout.Rules[goPath] == sandbox.Write {
		return
	}
	userDir, isRedirected := c.redirect("GOMODCACHE", defaultDir, "go/pkg/mod")
	if !isRedirected {
		return
	}
	c.Env["GOPATH"] = filepath.Join(c.dir, "go") // the checksum database's state is stored there
	if !c.Layout.Network {
		// A module cache is also a module proxy. With network, its version lists would hide newer releases.
		c.Env["GOPROXY"] = (&url.URL{Scheme: "file", Path: filepath.Join(userDir, "cache", "download")}).String()
		c.Env["GONOPROXY"] = "none"
	}
}

// GetGoSetting returns the value that the go command uses for name in env, which `go env -w` may have stored.
func GetGoSetting(env map[string]string, name string) string {
	if env[name] != "" {
		return env[name]
	}
	configDir, _ := os.UserConfigDir()
	text, _ := os.ReadFile(cmp.Or(env["GOENV"], filepath.Join(configDir, "go", "env"))) // most users have no such file
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, name+"="); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (c Command) redirectNpm() {
	const variable = "npm_config_cache"
	if value, isSet := c.Env["NPM_CONFIG_CACHE"]; isSet { // npm reads either spelling
		c.Env[variable] = cmp.Or(c.Env[variable], value)
		delete(c.Env, "NPM_CONFIG_CACHE")
	}
	userDir, isRedirected := c.redirect(variable, c.joinHome(".npm"), "npm")
	if isRedirected && !c.Layout.Network && strings.Contains(c.Script, "np") && getNpmInstallPattern().MatchString(c.Script) {
		c.mirrorTree(userDir, "npm", "_cacache/content-v2", linkFiles)
		c.mirrorTree(userDir, "npm", "_cacache/index-v5", copyFiles) // npm appends to these
	}
}

func (c Command) redirectCargo() {
	if !c.canDownload("cargo/registry") || c.Layout.Rules[c.joinHome(".cargo/registry")] == sandbox.Write {
		return
	}
	userDir, isRedirected := c.redirect("CARGO_HOME", c.joinHome(".cargo"), "cargo")
	if !isRedirected {
		return
	}
	c.linkEntries(userDir, "cargo", "config.toml", "config", "credentials.toml", "env")
	if !c.Layout.Network && strings.Contains(c.Script, "cargo") {
		c.mirrorTree(userDir, "cargo", "registry/cache", linkFiles)
		c.mirrorTree(userDir, "cargo", "registry/index", copyFiles)
		c.mirrorTree(userDir, "cargo", "git/db", copyFiles)
	}
}

// RemoveUnused removes the caches in the $CODEX_HOME home that no command has used for maxUnusedAge.
func RemoveUnused(home string) error {
	root, err := os.OpenRoot(getParentDir(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		info, statErr := entry.Info()
		if statErr != nil || time.Since(info.ModTime()) < maxUnusedAge {
			continue
		}
		_ = fs.WalkDir(root.FS(), entry.Name(), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // Go's modules are read-only; RemoveAll reports what remains
			}
			return nil
		})
		err = errors.Join(err, root.RemoveAll(entry.Name()))
	}
	return err
}
