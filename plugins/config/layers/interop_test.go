//go:build interop && linux

package layers

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/config/tomldoc"
)

func getCodexBinary(t *testing.T) string {
	t.Helper()
	path := os.Getenv("SPINDLE_PEER")
	if path == "" {
		t.Fatal("SPINDLE_PEER is not set; .ci/run installs Codex")
	}
	return path
}

// listCodexFeatures runs `codex features list`, which fails if config does not load.
func listCodexFeatures(t *testing.T, config string) (output string, err error) {
	t.Helper()
	home := t.TempDir()
	assert.NoError(t, os.WriteFile(filepath.Join(home, fileName), []byte(config), 0o600))
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), getCodexBinary(t), "features", "list")
	cmd.Dir, cmd.Env, cmd.Stderr = home, []string{"HOME=" + home, "CODEX_HOME=" + home}, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %.2000s", err, stderr.String())
	}
	return string(stdout), nil
}

// listCandidateNames returns each identifier that a string slice in the binary's
// constant data points to. Codex ships no schema of config.toml, but the names of its fields are among these.
func listCandidateNames(t *testing.T) []string {
	t.Helper()
	file, err := elf.Open(getCodexBinary(t))
	assert.NoError(t, err)
	defer file.Close()
	textSection := file.Section(".rodata")
	text, err := textSection.Data()
	assert.NoError(t, err)
	pointers, err := file.Section(".data.rel.ro").Data()
	assert.NoError(t, err)

	identifier, names := regexp.MustCompile(`^[A-Za-z]\w+$`), map[string]bool{}
	for ; len(pointers) >= 16; pointers = pointers[8:] {
		offset, length := binary.LittleEndian.Uint64(pointers)-textSection.Addr, binary.LittleEndian.Uint64(pointers[8:])
		if offset < uint64(len(text)) && length < 80 && offset+length <= uint64(len(text)) && identifier.Match(text[offset:offset+length]) {
			names[string(text[offset:offset+length])] = true
		}
	}
	if !names["model_provider"] || !names["disabled_tools"] || !names["collab"] {
		t.Fatalf("the %d names found in the binary lack known config keys", len(names))
	}
	return slices.Sorted(maps.Keys(names))
}

func formatAssignments(names []string, value string) string {
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "%s = %s\n", name, value)
	}
	return text.String()
}

func TestInteropKeyTable_CoversCodexFeatures(t *testing.T) {
	defaults, err := listCodexFeatures(t, "")
	assert.NoError(t, err)
	assert.Contains(t, defaults, "shell_tool")
	for line := range strings.Lines(defaults) {
		name := strings.Fields(line)[0]
		assert.Equal(t, name+" is classified", IsFeature(name), true)
	}

	// An alias that the table lacks would switch a listed feature.
	unclassified := slices.DeleteFunc(listCandidateNames(t), IsFeature)
	for _, value := range []string{"true", "false"} {
		actual, err := listCodexFeatures(t, "[features]\n"+formatAssignments(unclassified, value))
		assert.NoError(t, err)
		assert.Equal(t, "features with every unclassified name "+value, actual, defaults)
	}

	for name, node := range getKeyTree().children["features"].children {
		if node.class != classAlias || ResolveFeatureAlias(name) == "unified_exec" { // Codex cannot disable unified_exec
			continue
		}
		isOn := regexp.MustCompile(`(?m)^` + node.value + ` .* true$`).MatchString
		actual, err := listCodexFeatures(t, fmt.Sprintf("features.%s = %t", name, !isOn(defaults)))
		assert.NoError(t, err)
		assert.Equal(t, name+" switches "+node.value, isOn(actual), !isOn(defaults))
	}
}

// requiredMembers are what a table needs for Codex to load it.
var requiredMembers = map[string]string{
	"agents.*":                  "description = 'x'",
	"agents.default":            "description = 'x'",
	"approval_policy.granular":  "sandbox_approval = true\nrules = true\nmcp_elicitations = true",
	"experimental_thread_store": "type = 'local'",
	"hooks.PreToolUse.hooks":    "type = 'command'\ncommand = 'true'",
	"mcp_servers.*":             "url = 'http://127.0.0.1:1/'",
	"model_providers.*":         "name = 'x'",
	"model_providers.*.auth":    "command = 'true'",
	"permissions.*":             "extends = ':read-only'",
	"skills.config":             "name = 'x'\nenabled = true",
}

// formatHeader opens the table at path, with the required members of it and of its parents.
func formatHeader(path []string) string {
	header := ""
	if len(path) > 0 && path[0] == "permissions" {
		header = "default_permissions = ':read-only'\n"
	}
	for length := 1; length <= len(path); length++ {
		pattern := strings.Join(path[:length], ".")
		name := strings.ReplaceAll(pattern, "*", "x")
		if pattern == "skills.config" || strings.HasPrefix(pattern, "hooks.PreToolUse") {
			name = "[" + name + "]"
		}
		header += "[" + name + "]\n" + requiredMembers[pattern] + "\n"
	}
	return header
}

// Codex ignores an unknown key, and fails on a known one whose value has the wrong type.
// So a table that loads with every unclassified name set to such a value has no other key.
func TestInteropKeyTable_CoversCodexKeys(t *testing.T) {
	candidates := listCandidateNames(t)
	checkTable := func(path []string, node *keyNode) {
		pattern, value := strings.Join(path, "."), "[[[1.5]]]"
		switch {
		case node.children == nil, strings.HasPrefix(pattern, "features"):
			return
		case slices.Contains([]string{"approval_policy", "tools.view_image"}, pattern): // these are not tables in Codex
			return
		case len(path) > 1 && path[0] == "hooks" && path[1] != "state" && path[1] != "PreToolUse": // same keys as PreToolUse
			return
		case pattern == "agents":
			value = "{description = 'x'}" // a valid value for an agent role
		case node.children["*"] != nil:
			return
		}
		unclassified := slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return node.children[name] != nil })
		_, err := listCodexFeatures(t, formatHeader(path)+formatAssignments(unclassified, value))
		if err == nil {
			return
		}
		// A table that rejects unknown keys lists the known ones.
		expected := regexp.MustCompile("unknown field `\\w+`, expected (.*)").FindStringSubmatch(err.Error())
		if expected == nil {
			t.Errorf("[%s] has a key that keys.txt lacks: %v", tomldoc.JoinPath(path...), err)
			return
		}
		for _, match := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(expected[1], -1) {
			assert.Equal(t, pattern+"."+match[1]+" is classified", node.children[match[1]] != nil, true)
		}
	}
	checkTable(nil, getKeyTree())
	walkKeys(getKeyTree(), nil, checkTable)

	_, err := listCodexFeatures(t, "[skills]\n"+formatAssignments(candidates, "[[[1.5]]]"))
	if err == nil {
		t.Error("Codex loaded known keys with a value of the wrong type, so this test cannot find unclassified ones")
	}
}
