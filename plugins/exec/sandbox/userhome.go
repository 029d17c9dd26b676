package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/gitcmd"
)

// startupFilePaths and startupDirPaths are executed or read as configuration by a shell, git or the login session. See
// [expandPaths].
const (
	startupFilePaths = `
.profile .bash_profile .bash_login .bashrc .bash_aliases .bash_logout .zshenv .zprofile .zshrc .zlogin .zlogout
$ZDOTDIR/.zshenv $ZDOTDIR/.zprofile $ZDOTDIR/.zshrc $ZDOTDIR/.zlogin $BASH_ENV $ENV
.gitconfig $GIT_CONFIG_GLOBAL .xprofile .xsessionrc .pam_environment .npmrc .vimrc .tmux.conf`
	startupDirPaths = `
.ssh .config .local bin $XDG_CONFIG_HOME .config/git .config/fish .config/autostart .config/systemd .config/environment.d
.local/bin .local/share/systemd .local/share/applications .agents .codex`
)

// cachePaths stay writable in a writable $HOME.
var cachePaths = []string{".cache", ".npm", ".cargo/registry", ".cargo/git"}

var (
	startupFileList = newPathList(startupFilePaths)
	startupDirList  = newPathList(startupDirPaths)
)

// protectUserHome protects the files that configure the user's programs. Outside a writable
// $HOME, that concerns only those that are symlinks into a writable directory.
func (b *builder) protectUserHome(roots []string) {
	for _, path := range slices.Concat(startupFileList.getCandidates(), startupDirList.getCandidates()) {
		b.protectExisting(path)
	}
	b.protectGitPaths(gitcmd.Repository{})
	isInRoot := slices.ContainsFunc(roots, func(root string) bool { return isWithin(b.userHome, b.resolvePath(root)) })
	if b.userHome == "" || !isInRoot || b.Access(b.userHome) != Write {
		return
	}
	var writableCaches []string
	for _, name := range cachePaths {
		path := filepath.Join(b.userHome, name)
		realPath, exists := b.findPath(path)
		if exists && realPath == path && b.Access(path) == Write {
			writableCaches = append(writableCaches, path)
		}
	}
	b.protectDotFiles()
	for _, path := range writableCaches {
		b.Rules[path] = Write
	}
}

// protectDotFiles protects every dot entry of a writable $HOME, since any program may have its configuration there, and
// prevents a command from creating a startup file.
func (b *builder) protectDotFiles() {
	names, err := listNames(b.userHome, -1)
	if err != nil {
		b.err = newUnavailableError("cannot list the writable home directory: %v", err)
	}
	for _, name := range names {
		// A placeholder of another command must not get a placeholder of a different type.
		if strings.HasPrefix(name, ".") && !strings.HasPrefix(name, ".git-placeholder") {
			b.protectPath(filepath.Join(b.userHome, name))
		}
	}
	for _, path := range startupDirList.getAll() {
		b.protectPath(path)
	}
	for _, path := range startupFileList.getAll() {
		b.protectFile(path)
	}
	b.protectExisting(filepath.Join(b.userHome, "Library"))
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			b.protectExisting(filepath.Clean(dir))
		}
	}
}
