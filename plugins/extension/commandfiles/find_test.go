package commandfiles

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func TestFindInScript_NamedFiles(t *testing.T) {
	root := t.TempDir()
	assert.NoError(t, exec.Command("git", "init", "--quiet", root).Run())
	for _, name := range []string{
		"check.sh", "hooks/a b.py", "hooks/lint", "hooks.d/1", "hooks.d/2", "lint.config", "log.txt", "bin/tool",
	} {
		path := filepath.Join(root, name)
		assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		assert.NoError(t, os.WriteFile(path, nil, 0o755))
	}
	t.Setenv("PATH", filepath.Join(root, "bin"))
	for _, test := range []struct{ dir, script, expected string }{
		{"", "./check.sh >>log.txt", "check.sh"},
		{"", `python3 "hooks/a b.py"`, "hooks/a b.py"},
		{"hooks", `"$(git rev-parse --show-toplevel)/check.sh"`, "check.sh"},
		{"", `"$PWD"/check.sh && ~/hooks/lint`, "check.sh,hooks/lint"},
		{"", `dir=hooks; $dir/lint`, "hooks/lint"},
		{"", "cd hooks && ./lint", "hooks/lint"},
		{"", `bash -lc './check.sh | cat'`, "check.sh"},
		{"", `bash -o pipefail -c './check.sh | cat'`, "check.sh"},
		{"", `env -i A=1 timeout 5s sh -ce './check.sh | cat'`, "check.sh"},
		{"", `loop='sh -c "$loop"'; sh -c "$loop"; ./check.sh`, "check.sh"},
		{"", "tool --config=lint.config . hooks", "bin/tool,lint.config"},
		{"", `for hook in hooks.d/*; do "$hook"; done`, "hooks.d/1,hooks.d/2"},
		{"", "sh <check.sh", "check.sh"},
		{"", "exec ./absent; bash missing; uv run new.py", "absent,missing,new.py"},
		{"", "echo done; npx some-package@1.js https://example.com/a.js", ""},
	} {
		var actual []string
		for _, path := range FindInScript(test.script, filepath.Join(root, test.dir), []string{"HOME=" + root}) {
			actual = append(actual, strings.TrimPrefix(path, root+"/"))
		}
		slices.Sort(actual)
		assert.Equal(t, test.script, strings.Join(slices.Compact(actual), ","), test.expected)
	}
}
