package sandbox

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func TestParseGitConfig_AgreesWithGit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var text strings.Builder
	for range 500 {
		text.WriteString(pick("[core]", "[Include]", `[includeIf "onbranch:a]\"b"]`, "[filter.old]") + pick("\n", " ", "\r\n", " # [x]\n"))
		text.WriteString(pick("", "\t") + pick("path", "hooksPath", "a-b") + pick("=", " = "))
		for range random.IntN(5) {
			text.WriteString(pick("a", "é/b", " ", `" x ; #"`, `\"`, `\\`, `\t`, "\\\n", "=", "[k]", `""`))
		}
		text.WriteString(pick("\n", "\r\n", " ; path = x\n", "\n#path = y\n"))
	}
	path := filepath.Join(t.TempDir(), "config")
	assert.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	output, err := exec.Command("git", "config", "--file", path, "--no-includes", "--null", "--list").Output()
	assert.NoError(t, err)
	var expected, actual [][3]string
	for entry := range strings.SplitSeq(strings.TrimSuffix(string(output), "\x00"), "\x00") {
		name, value, _ := strings.Cut(entry, "\n")
		section, _, _ := strings.Cut(name, ".")
		expected = append(expected, [3]string{section, name[strings.LastIndex(name, ".")+1:], value})
	}
	for _, setting := range parseGitConfig(text.String()) {
		actual = append(actual, [3]string{setting.section, setting.key, setting.value})
	}
	assert.Equal(t, "settings", actual, expected)
}
