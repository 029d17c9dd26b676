package assert

import (
	"os"
	"path/filepath"
	"testing"
)

// WriteFile writes a file and creates its parent directories. It stops the test on an error.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

// ReadFile returns a file's content. It stops the test on an error.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	NoError(t, err)
	return string(content)
}
