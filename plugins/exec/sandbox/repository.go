package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/internal/filecache"
	"spindle/internal/gitcmd"
)

// maxIncludeDepth is git's own limit.
const maxIncludeDepth = 10

// gitCommandKeys are the config keys whose value git runs, in any section.
var gitCommandKeys = []string{
	"fsmonitor", "editor", "pager", "askpass", "sshcommand", "gitproxy", "alternaterefscommand", "external", "command", "textconv",
	"clean", "smudge", "process", "driver", "cmd", "path", "program", "defaultkeycommand", "helper", "difffilter", "browser",
	"uploadpack", "receivepack", "packobjectshook", "recentobjectshook", "update", "tunnel", "httpd",
	"tocmd", "cccmd", "headercmd", "sendmailcmd", "smtpserver",
}

// hookManagerFiles list the commands that an installed hook runs.
var hookManagerFiles = []string{
	".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml", ".lefthook", ".overcommit.yml",
}

var (
	globalGitConfigList = newPathList(".gitconfig .config/git/config $GIT_CONFIG_GLOBAL $GIT_CONFIG_SYSTEM")
	getShellWordPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"[^"]*"|'[^']*'|[^\s;|&()<>=!"']+`) })
)

// protectRepository protects the repository whose working tree starts at root, unless the policy makes it writable.
func (b *builder) protectRepository(root string) {
	root, _ = b.findPath(root)
	if b.repositories[root] {
		return
	}
	b.repositories[root] = true
	if !b.protectPath(filepath.Join(root, ".git")) {
		return
	}
	repository := locateRepository(root)
	if b.protectPath(repository.CommonDir) && b.protectPath(repository.GitDir) {
		b.protectGitPaths(repository)
	}
}

// locateRepository follows a .git file, which a worktree or a submodule has. Unlike [gitcmd.Open], it accepts a missing HEAD.
func locateRepository(root string) gitcmd.Repository {
	gitDir := cmp.Or(readGitPointer(root, ".git", "gitdir: "), filepath.Join(root, ".git"))
	return gitcmd.Repository{Root: root, GitDir: gitDir, CommonDir: cmp.Or(readGitPointer(gitDir, "commondir", ""), gitDir)}
}

var gitPathCache filecache.Cache[gitcmd.Repository, *gitPaths]

// protectGitPaths protects the paths that git's config names. For a zero repository, it reads only the global config.
func (b *builder) protectGitPaths(repository gitcmd.Repository) {
	paths := findGitPaths(repository)
	for _, path := range paths.dirs {
		b.protectPath(path)
	}
	for _, path := range slices.Concat(paths.files, paths.configs) {
		b.protectFile(path)
	}
	for _, path := range paths.submodules {
		// Git fails on an empty .git, so an uninitialized submodule is protected as a whole.
		names, _ := listNames(path, 1)
		if len(names) == 0 {
			b.protectPath(path)
		} else if b.exists(filepath.Join(path, ".git")) {
			b.protectRepository(path)
		}
	}
}

// findGlobalGitPaths reads only the system's and the user's config.
func findGlobalGitPaths() *gitPaths { return findGitPaths(gitcmd.Repository{}) }

// gitPaths are the paths that git executes or reads as configuration for one repository. They need not exist.
type gitPaths struct {
	dirs, files, configs, submodules, signingKeys []string
}

// gitPathFinder collects gitPaths.
type gitPathFinder struct {
	gitPaths
	reads      *filecache.Reads
	root       string
	configRead map[string]bool
}

func findGitPaths(repository gitcmd.Repository) *gitPaths {
	return gitPathCache.Get(nil, repository, func(reads *filecache.Reads) *gitPaths {
		finder := &gitPathFinder{reads: reads, root: repository.Root, configRead: map[string]bool{}}
		configFiles := append([]string{"/etc/gitconfig"}, globalGitConfigList.getAll()...)
		if repository.Root != "" {
			configFiles = append(configFiles, repository.CommonDir+"/config", repository.GitDir+"/config.worktree")
			finder.addHooks(repository.CommonDir + "/hooks")
			finder.addSubmodules()
		}
		for _, path := range configFiles {
			finder.addConfig(path, 0)
		}
		return new(finder.gitPaths)
	})
}

// expandGitPath returns "" for a relative path without a base. It does not clean
// the result, since ".." after a symlink must be resolved as the kernel does.
func expandGitPath(base, path string) string {
	for _, prefix := range []string{"~/", "$HOME/", "${HOME}/"} {
		if relativePath, ok := strings.CutPrefix(path, prefix); ok {
			base, path = os.Getenv("HOME"), relativePath
		}
	}
	switch {
	case filepath.IsAbs(path):
		return path
	case base == "" || path == "":
		return ""
	}
	return base + "/" + path
}

func (f *gitPathFinder) addConfig(path string, depth int) {
	if depth > maxIncludeDepth || f.configRead[filepath.Clean(path)] {
		return
	}
	f.configRead[filepath.Clean(path)] = true
	text, err := f.reads.Text(path)
	if err == nil || depth > 0 {
		f.configs = append(f.configs, path)
	}
	for _, setting := range parseGitConfig(string(text)) {
		switch {
		case setting.key == "path" && (setting.section == "include" || setting.section == "includeif"):
			dir, _ := filepath.Split(path)
			f.addConfig(expandGitPath(dir, setting.value), depth+1)
		case setting.key == "hookspath":
			f.addHooks(expandGitPath(f.root, setting.value))
		case setting.key == "templatedir":
			f.dirs = append(f.dirs, expandGitPath(f.root, setting.value))
		case setting.key == "signingkey":
			f.signingKeys = append(f.signingKeys, expandGitPath("", strings.TrimSuffix(setting.value, ".pub")))
		case setting.section == "alias" && strings.HasPrefix(setting.value, "!"):
			f.addScripts(setting.value, true)
		case setting.section == "pager" || slices.Contains(gitCommandKeys, setting.key):
			f.addScripts(setting.value, false)
		}
	}
}

// addHooks adds a hook directory, the targets of its symlinks, and the files that hook managers read.
func (f *gitPathFinder) addHooks(dir string) {
	f.dirs = append(f.dirs, dir)
	if filepath.Base(dir) == "_" { // Husky's hooks run the scripts of the parent directory.
		f.dirs = append(f.dirs, filepath.Dir(filepath.Clean(dir)))
	}
	entries, _ := f.reads.Dir(dir) // git runs no hook from an unreadable directory
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), ".sample") })
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			f.files = append(f.files, dir+"/"+entry.Name())
		}
	}
	if len(entries) == 0 || f.root == "" {
		return
	}
	for _, name := range hookManagerFiles {
		path := filepath.Join(f.root, name)
		if f.reads.IsFile(path) || f.reads.IsDir(path) {
			f.files = append(f.files, path)
		}
	}
}

// addScripts adds the files that a shell command names. An alias also names
// ordinary files, so only its words that look like programs count.
func (f *gitPathFinder) addScripts(command string, isAlias bool) {
	words := getShellWordPattern().FindAllString(command, -1)
	if len(words) > 1 && !isAlias {
		words = append(words, command) // some keys are one path, which may have spaces
	}
	for index, word := range words {
		word = strings.Trim(word, `"'`)
		hasSlash := strings.Contains(word, "/")
		if isAlias && !hasSlash && !slices.Contains([]string{".sh", ".py", ".js", ".rb", ".pl"}, filepath.Ext(word)) {
			continue
		}
		path := expandGitPath(f.root, word)
		isProgram := index == 0 && hasSlash && !strings.ContainsAny(strings.TrimPrefix(word, "$HOME"), "$`")
		if path != "" && (f.reads.IsFile(path) || isProgram) {
			f.files = append(f.files, path)
		}
		// In "$(git rev-parse --show-toplevel)/script" and "$ROOT/script", the prefix is the working tree.
		_, relativePath, _ := strings.Cut(word, "/")
		path = expandGitPath(f.root, relativePath)
		if strings.ContainsAny(word[:min(1, len(word))], "$/") && path != "" && f.reads.IsFile(path) {
			f.files = append(f.files, path)
		}
	}
}

// addSubmodules also protects .gitmodules, or a command could remove an entry from it.
func (f *gitPathFinder) addSubmodules() {
	path := filepath.Join(f.root, ".gitmodules")
	text, err := f.reads.Text(path)
	if err != nil {
		return
	}
	f.files = append(f.files, path)
	for _, setting := range parseGitConfig(string(text)) {
		if setting.key == "path" && filepath.IsLocal(setting.value) {
			f.submodules = append(f.submodules, filepath.Join(f.root, setting.value))
		}
	}
}

// HasGitPlaceholder reports whether a command in dir sees an empty .git directory, and no repository.
func (l *Layout) HasGitPlaceholder(dir string) bool {
	if l == nil || l.Escalated || !l.hasWriteRule() {
		return false
	}
	_, isRepository := gitcmd.Find(dir)
	return !isRepository
}
