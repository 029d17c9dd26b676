package secrets

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/internal/fileio"
)

const (
	maxShellFileCount   = 256
	maxStartupFileBytes = 4 << 20
	maxSourcedFileBytes = 64 << 10 // a larger file is a library, such as nvm.sh
)

// listStartupFiles returns the paths of the user's startup files for sh, bash, zsh and fish.
func listStartupFiles(home string) (paths []string) {
	for _, name := range []string{".profile", ".bash_profile", ".bash_login", ".bashrc", ".config/fish/config.fish"} {
		paths = append(paths, filepath.Join(home, name))
	}
	for _, name := range []string{".zshenv", ".zprofile", ".zshrc", ".zlogin"} {
		paths = append(paths, filepath.Join(cmp.Or(os.Getenv("ZDOTDIR"), home), name))
	}
	for _, dir := range []string{".bashrc.d", ".config/fish/conf.d"} {
		entries, _ := os.ReadDir(filepath.Join(home, dir)) // usually absent
		for _, entry := range entries {
			paths = append(paths, filepath.Join(home, dir, entry.Name()))
		}
	}
	return paths
}

type scriptPatterns struct{ source, fishAssignment *regexp.Regexp }

var getScriptPatterns = sync.OnceValue(func() scriptPatterns {
	return scriptPatterns{
		source:         regexp.MustCompile(`(?:^|[\s;&])\\?(?:\.|source)[ \t]+"?(?:~|\$HOME|\$\{HOME\})"?/([^\s;&|"'$]+)`),
		fishAssignment: regexp.MustCompile(`set(?:[ \t]+-[\w-]+)+[ \t]+(\w+)[ \t]+`),
	}
})

// IsInScript reports whether a shell script contains a literal secret.
func IsInScript(script string) bool {
	script = getScriptPatterns().fishAssignment.ReplaceAllString(script, "$1=")
	isSecret := func(name string) bool {
		return isSecretVariableName(name) && name == strings.ToUpper(name) || endsWithSecretWord(name)
	}
	isLiteral := func(value string) bool { return !strings.HasPrefix(value, "$") }
	return slices.ContainsFunc(findCredentials(script), isLiteral) || len(findAssignedValues(script, isSecret)) > 0
}

// ShellFileScanner finds secrets in shell startup files. It reads a file again only after a change.
type ShellFileScanner struct {
	mu    sync.Mutex
	scans map[string]shellFileScan
}

type shellFileScan struct {
	info         os.FileInfo
	hasSecret    bool
	sourcedFiles []string // relative to the home directory
}

// Scan returns the existing files of [listStartupFiles] and those that they source by a path in home.
// secretFiles are the ones that contain a literal secret.
func (s *ShellFileScanner) Scan(home string) (files, secretFiles []string) {
	if !filepath.IsAbs(home) {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	paths := listStartupFiles(home)
	startupFileCount := len(paths)
	for i := 0; i < len(paths) && i < maxShellFileCount; i++ { // the loop appends sourced files to paths
		maxBytes := int64(maxSourcedFileBytes)
		if i < startupFileCount {
			maxBytes = maxStartupFileBytes
		}
		scan := s.scanFile(paths[i], maxBytes)
		if scan.info != nil {
			files = append(files, paths[i])
		}
		if scan.hasSecret {
			secretFiles = append(secretFiles, paths[i])
		}
		for _, name := range scan.sourcedFiles {
			path := filepath.Join(home, name)
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return files, secretFiles
}

func (s *ShellFileScanner) scanFile(path string, maxBytes int64) shellFileScan {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return shellFileScan{}
	}
	if info.Size() > maxBytes {
		return shellFileScan{info: info}
	}
	scan, ok := s.scans[path]
	if ok && os.SameFile(info, scan.info) && info.Size() == scan.info.Size() && info.ModTime().Equal(scan.info.ModTime()) {
		return scan
	}
	content, err := fileio.ReadText(path)
	if err != nil {
		return shellFileScan{info: info} // a command cannot read it either
	}
	scan = shellFileScan{info: info, hasSecret: IsInScript(string(content))}
	for _, match := range getScriptPatterns().source.FindAllStringSubmatch(string(content), -1) {
		scan.sourcedFiles = append(scan.sourcedFiles, match[1])
	}
	if s.scans == nil {
		s.scans = map[string]shellFileScan{}
	}
	s.scans[path] = scan
	return scan
}
