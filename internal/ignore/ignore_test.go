package ignore_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/ignore"
)

var (
	names            = []string{"a", "b", "ab", "a.go", "B", "é", "a b", "a ", "#a", "!a", "*", "[a]", "{a,b}", "1", "-", "]", `\`}
	patternFragments = []string{
		"a", "a", "b", "b", "*", "*", "?", ".go", "é", "??", " ", `\ `, `\*`, `\#`, `\!`, `\[a]`, "{a,b}", "#", "!", `\\`, "1", "B",
		"[ab]", "[!a]", "[^b]", "[a-c]", "[]]", "[a-]", "[b-a]", `[\]]`, "[[:digit:]]", "[![:alpha:]]",
		"[[:punct:]1]", "[[:no:]]", "[a/]", "[a", "[[:a]", "[!]]",
	}
)

func pickRandom(random *rand.Rand, choices ...string) string {
	return choices[random.IntN(len(choices))]
}

func generateRules(random *rand.Rand) (text string) {
	for range 1 + random.IntN(5) {
		var parts []string
		for range 1 + random.IntN(2)*random.IntN(4) {
			// git before 2.52 parses "a**/b" as "a" followed by "**/b", contrary to its manual.
			part := pickRandom(random, patternFragments...) + pickRandom(random, "", "", pickRandom(random, patternFragments...))
			part = strings.ReplaceAll(part, "**", "*")
			parts = append(parts, pickRandom(random, part, part, part, "*", "**", pickRandom(random, "a", "b", "***")))
		}
		text += pickRandom(random, "", "", "!") + pickRandom(random, "", "", "/") + strings.Join(parts, "/")
		text += pickRandom(random, "", "", "", "", "/", "/", "  ", `\`) + "\n"
	}
	return text
}

// createRandomTree creates random files and ignore files, and records in ignoredByPath whether [ignore.Rules] ignores
// each path.
func createRandomTree(
	t *testing.T, random *rand.Rand, root, dir string, rules *ignore.Rules, isParentIgnored bool, ignoredByPath map[string]bool,
) {
	assert.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	depth := strings.Count(dir, "/")
	if depth == 1 || random.IntN(5) == 0 {
		text := generateRules(random)
		assert.WriteFile(t, filepath.Join(root, dir, ".gitignore"), text)
		rules = rules.Push(dir, text, false)
	}
	for range 5 {
		path := dir + pickRandom(random, "a", "b", pickRandom(random, names...), pickRandom(random, names...))
		if _, exists := ignoredByPath[path]; exists {
			continue
		}
		isDir := depth < 4 && random.IntN(2) == 0
		ignored, _ := rules.Match(path, isDir)
		ignoredByPath[path] = isParentIgnored || ignored
		if isDir {
			createRandomTree(t, random, root, path+"/", rules, ignoredByPath[path], ignoredByPath)
		} else {
			assert.WriteFile(t, filepath.Join(root, path), "")
		}
	}
}

func TestRules_AgreeWithGit(t *testing.T) {
	t.Parallel()
	root, ignoredByPath := t.TempDir(), map[string]bool{}
	for seed := range uint64(400) {
		createRandomTree(t, rand.New(rand.NewPCG(seed, 0)), root, fmt.Sprintf("seed%d/", seed), nil, false, ignoredByPath)
	}
	var input strings.Builder
	for path := range ignoredByPath {
		input.WriteString(path + "\x00")
	}
	const script = "git init -q; git -c core.excludesFile=/dev/null -c core.ignoreCase=false check-ignore --no-index -v -n -z --stdin"
	git := exec.Command("sh", "-ec", script)
	git.Dir, git.Stdin = root, strings.NewReader(input.String())
	output, err := git.Output()
	assert.NoError(t, err)

	fields, ignoredCount := strings.Split(string(output), "\x00"), 0
	if len(fields) != 4*len(ignoredByPath)+1 {
		t.Fatalf("git printed %d fields for %d paths", len(fields), len(ignoredByPath))
	}
	for ; len(fields) >= 4; fields = fields[4:] {
		pattern, path := fields[2], fields[3]
		expected := pattern != "" && pattern[0] != '!'
		if ignoredByPath[path] != expected {
			t.Errorf("%q: ignored is %v, but git reports %v because of %q in %s", path, !expected, expected, pattern, fields[0])
		}
		if expected {
			ignoredCount++
		}
	}
	if ignoredCount < len(ignoredByPath)/10 || ignoredCount > len(ignoredByPath)*9/10 {
		t.Errorf("%d of %d paths are ignored: expected between 10%% and 90%%", ignoredCount, len(ignoredByPath))
	}
}

// FuzzRules checks that matching terminates, and that a later rule for the exact path takes precedence over any other.
func FuzzRules(f *testing.F) {
	f.Add("**/a/**\n![[:alpha:]-z]\\", "a/b c/[d]", true)
	f.Add(strings.Repeat("*a", 50)+"b", strings.Repeat("a", 200), false)
	f.Add(strings.Repeat("**/a/", 30)+"b", strings.Repeat("a/", 100)+"a", false)
	f.Fuzz(func(t *testing.T, text, path string, foldCase bool) {
		path = strings.TrimPrefix(filepath.Clean("/"+strings.ReplaceAll(path, "\n", "")+"x"), "/")
		rules := (*ignore.Rules)(nil).Push("", text, foldCase)
		if ignored, matched := rules.Match(path, true); ignored && !matched {
			t.Error("the path is ignored, but no rule matched")
		}
		literal := "/"
		for _, c := range []byte(path) {
			literal += string([]byte{'\\', c})
		}
		for prefix, expected := range map[string]bool{"": true, "!": false} {
			if ignored, matched := rules.Push("", prefix+literal, foldCase).Match(path, false); !matched || ignored != expected {
				t.Errorf("%q on %q: ignored %v, matched %v", prefix+literal, path, ignored, matched)
			}
		}
	})
}
