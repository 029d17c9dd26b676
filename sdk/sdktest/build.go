package sdktest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Binary returns the path of a spindle binary built from the source that the test's
// module uses. With SPINDLE_TEST_RACE=1, it has the race detector.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "spindle/cmd/spindle")
}

var builds sync.Map // package pattern to func() (string, error)

// Build compiles a main package, such as ".", and returns the program's path.
func Build(t testing.TB, pattern string) string {
	t.Helper()
	buildOnce, _ := builds.LoadOrStore(pattern, sync.OnceValues(func() (string, error) { return buildProgram(pattern) }))
	program, err := buildOnce.(func() (string, error))()
	if err != nil {
		t.Fatalf("cannot build %s: %v", pattern, err)
	}
	return program
}

// buildProgram writes the program to the user's cache directory, where `go build` skips linking if nothing has changed.
// All test packages therefore share one build.
func buildProgram(pattern string) (string, error) {
	listing, err := runGo("", "list", "-e", "-find", "-f", "{{.Dir}}\n{{.Module.Dir}}", pattern)
	if err != nil {
		return "", err
	}
	dir, moduleDir, _ := strings.Cut(listing, "\n")
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	usesRaceDetector := os.Getenv("SPINDLE_TEST_RACE") == "1"
	outputDir := filepath.Join(cacheDir, "spindle-test", fmt.Sprintf("%.8x-%t", sha256.Sum256([]byte(dir)), usesRaceDetector))
	if err := errors.Join(os.MkdirAll(outputDir, 0o755), registerTestInputs(moduleDir)); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(outputDir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	program := filepath.Join(outputDir, filepath.Base(dir))
	_, err = runGo(dir, "build", "-ldflags=-s -w", fmt.Sprintf("-race=%t", usesRaceDetector), "-o", program, ".")
	return program, errors.Join(err, lock.Unlock())
}

// registerTestInputs stats each source file. `go test` records these accesses, and invalidates a cached result when one
// of the files changes.
func registerTestInputs(moduleDir string) error {
	return filepath.WalkDir(moduleDir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" || entry.Name() == "node_modules":
			return filepath.SkipDir
		}
		_, err = os.Lstat(path)
		return err
	})
}

func runGo(dir string, args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
