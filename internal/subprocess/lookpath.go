package subprocess

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// SearchPath is the PATH of a child process. [os/exec.LookPath] can search only the PATH of this process.
type SearchPath struct {
	List string // the value of PATH

	// AllowRelative resolves relative entries against WorkingDir. By default they are skipped,
	// because they would let the working directory supply the program.
	AllowRelative bool
	WorkingDir    string
}

// FindExecutable returns the first executable file with this name. A name that contains a slash
// is returned unchanged. As with execvp, the error is [syscall.EACCES] if a file was found but
// none was executable, and [syscall.ENOENT] otherwise.
func (s SearchPath) FindExecutable(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	errno := syscall.ENOENT
	for _, dir := range filepath.SplitList(s.List) {
		if !filepath.IsAbs(dir) {
			if !s.AllowRelative {
				continue
			}
			dir = filepath.Join(s.WorkingDir, dir)
		}
		path := filepath.Join(dir, name)
		info, err := os.Stat(path)
		if err != nil || info.IsDir() {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		errno = syscall.EACCES
	}
	return "", errno
}
