package subprocess_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/internal/subprocess"
)

func TestFindExecutable_SearchOrder(t *testing.T) {
	root := t.TempDir()
	for name, mode := range map[string]fs.FileMode{"bin/tool": 0o755, "data/tool": 0o644, "dirs/tool/file": 0o755} {
		path := filepath.Join(root, name)
		assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		assert.NoError(t, os.WriteFile(path, nil, mode))
	}
	for _, test := range []struct {
		list, name    string
		allowRelative bool
		expectedPath  string
		expectedErr   error
	}{
		{list: root + "/dirs:" + root + "/data:" + root + "/bin", name: "tool", expectedPath: root + "/bin/tool"},
		{list: root + "/data", name: "tool", expectedErr: syscall.EACCES},
		{list: root + "/dirs", name: "tool", expectedErr: syscall.ENOENT},
		{list: "bin", name: "tool", expectedErr: syscall.ENOENT},
		{list: "bin", name: "tool", allowRelative: true, expectedPath: root + "/bin/tool"},
		{name: "./tool", expectedPath: "./tool"},
	} {
		searchPath := subprocess.SearchPath{List: test.list, AllowRelative: test.allowRelative, WorkingDir: root}
		path, err := searchPath.FindExecutable(test.name)
		assert.Equal(t, "path in "+test.list, path, test.expectedPath)
		assert.Equal(t, "error in "+test.list, err, test.expectedErr, cmpopts.EquateErrors())
	}
}
