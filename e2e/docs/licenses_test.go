package docs

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestLicenses_ListEveryLinkedModule(t *testing.T) {
	t.Parallel()
	var linked, listed []string
	for _, system := range []string{"linux", "darwin"} {
		cmd := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", "spindle/cmd/spindle")
		cmd.Env, cmd.Stderr = append(cmd.Environ(), "GOOS="+system, "CGO_ENABLED=0"), t.Output()
		output, err := cmd.Output()
		assert.NoError(t, err)
		linked = append(linked, strings.Fields(string(output))...)
	}
	table := sdktest.ReadFile(t, filepath.Join(getRepositoryRoot(t), "docs", "licenses.md"))
	for _, row := range regexp.MustCompile("(?m)^\\| `(.+?)` \\| \\w.* \\|$").FindAllStringSubmatch(table, -1) {
		listed = append(listed, row[1])
	}
	slices.Sort(linked)
	assert.Equal(t, "modules in docs/licenses.md", listed, slices.Compact(linked))
}
