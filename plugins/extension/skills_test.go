package extension_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestSkillsList_SearchesEveryRoot(t *testing.T) {
	t.Parallel()
	user := files{".agents/skills/personal/SKILL.md": formatSkill("d")}.write(t, createTempDir(t))
	externalDir := files{"linked/SKILL.md": formatSkill("d")}.write(t, createTempDir(t))
	home := files{
		"skills/same/SKILL.md":                formatSkill("d"),
		"skills/1/2/3/4/5/deep/SKILL.md":      formatSkill("d"),
		"skills/1/2/3/4/5/6/deeper/SKILL.md":  formatSkill("d"),
		"skills/.system/hidden/SKILL.md":      formatSkill("d"),
		"skills/same/node_modules/x/SKILL.md": formatSkill("d"),
	}.write(t, createTempDir(t))
	createSymlink(t, filepath.Join(externalDir, "linked"), filepath.Join(home, "skills/one"))
	createSymlink(t, filepath.Join(externalDir, "linked"), filepath.Join(home, "skills/two"))
	createSymlink(t, "..", filepath.Join(home, "skills/same/loop"))
	work := createTempDir(t)
	files{
		".agents/skills/same/SKILL.md":       formatSkill("d"),
		".codex/skills/untrusted/SKILL.md":   formatSkill("d"),
		"sub/.agents/skills/near/SKILL.md":   formatSkill("d"),
		"other/.agents/skills/away/SKILL.md": formatSkill("d"),
	}.commit(t, work)

	s := startServer(t, sdktest.Options{Home: home, Work: work, Env: []string{"HOME=" + user}})
	entry := listSkills(s, "sub")
	assert.Equal(t, "skills", mapSlice(entry.Skills, func(s protocol.SkillMetadata) string { return string(s.Scope) + " " + s.Name }),
		[]string{"repo near", "repo same", "repo untrusted", "user deep", "user linked", "user personal", "user same"})
	assert.Equal(t, "errors", entry.Errors, nil, equateEmpty)
	assert.Equal(t, "cwd", entry.Cwd, "sub")
	assert.Equal(t, "a linked skill's path", entry.Skills[4].Path, filepath.Join(externalDir, "linked/SKILL.md"))
}

func TestSkillsList_EncodingsAndInvalidFiles(t *testing.T) {
	t.Parallel()
	const clean = "---\nname: café\ndescription: Prépare le café\n---\nBody\n"
	utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	assert.NoError(t, err)
	cases := map[string]struct{ text, expected string }{
		"clean":    {clean, "café: Prépare le café"},
		"windows":  {"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "café: Prépare le café"},
		"wide":     {utf16Text, "café: Prépare le café"},
		"spaced":   {"\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"), "café: Prépare le café"},
		"returns":  {strings.ReplaceAll(clean, "\n", "\r"), "café: Prépare le café"},
		"pasted":   {strings.ReplaceAll(clean, " ", "\u00a0"), "café: Prépare le café"},
		"unended":  {"---\ndescription: d\n---", "unended: d"},
		"folded":   {"---\ndescription: |\n  two\n  lines\n---\n", "folded: two lines"},
		"prose":    {"---\ndescription: Use when: it \"rains\"\nhint: [a] [b]\n---\n", `prose: Use when: it "rains"`},
		"plain":    {"Just text\n", "missing YAML frontmatter delimited by ---"},
		"open":     {"---\ndescription: d\n", "missing YAML frontmatter delimited by ---"},
		"nameless": {"---\nname: n\n---\n", "missing field `description`"},
		"latin":    {"---\ndescription: caf\xe9\n---\n", "the frontmatter is not UTF-8 text"},
		"long": {
			"---\ndescription: d\nname: " + strings.Repeat("n", 65) + "\n---\n", "invalid name: exceeds maximum length of 64 characters",
		},
		"ill-typed": {"---\nname: n\ndescription:\n  - a\n---\n", "line 4"},
		"huge":      {clean + strings.Repeat("x", 8<<20), "larger than 8 MiB"},
		"pipe":      {"", "not a regular file"},
	}
	home := createTempDir(t)
	for name, c := range cases {
		sdktest.WriteFile(t, filepath.Join(home, "skills", name, "SKILL.md"), c.text)
	}
	pipe := filepath.Join(home, "skills/pipe/SKILL.md")
	assert.NoError(t, os.Remove(pipe))
	assert.NoError(t, syscall.Mkfifo(pipe, 0o600))

	entry, actual := listSkills(startServer(t, sdktest.Options{Home: home})), map[string]string{}
	for _, skill := range entry.Skills {
		actual[filepath.Base(filepath.Dir(skill.Path))] = skill.Name + ": " + skill.Description
	}
	for _, loadErr := range entry.Errors {
		actual[filepath.Base(filepath.Dir(loadErr.Path))] = loadErr.Message
	}
	for name, c := range cases {
		assert.Contains(t, actual[name], c.expected)
	}
}

func TestSkillsList_Sidecar(t *testing.T) {
	t.Parallel()
	home := files{
		"skills/a/SKILL.md": "---\ndescription: d\nmetadata:\n  short-description: short\n---\n",
		"skills/a/agents/openai.yaml": "interface:\n  display_name: A\n  icon_small: ./assets/a.png\n  icon_large: ../out.png\n" +
			"dependencies:\n  tools: [{type: mcp, value: docs}]\n",
		"skills/b/SKILL.md":           formatSkill("d"),
		"skills/b/agents/openai.yaml": "interface: [",
	}.write(t, createTempDir(t))
	entry := listSkills(startServer(t, sdktest.Options{Home: home}))
	assert.Equal(t, "skill", entry.Skills[0], protocol.SkillMetadata{
		Name: "a", Description: "d", ShortDescription: new("short"), Path: home + "/skills/a/SKILL.md", Scope: protocol.SkillScopeUser,
		Enabled:      true,
		Interface:    &protocol.SkillInterface{DisplayName: new("A"), IconSmall: new(home + "/skills/a/assets/a.png")},
		Dependencies: &protocol.SkillDependencies{Tools: []protocol.SkillToolDependency{{Type: "mcp", Value: "docs"}}},
	}, equateEmpty)
	assert.Equal(t, "the skill with a broken sidecar", entry.Skills[1].Name, "b")
	assert.Equal(t, "its error", entry.Errors[0].Path, home+"/skills/b/agents/openai.yaml")
}

// Each skills/list follows a change immediately, often within one mtime tick.
func TestSkillsList_IsNeverStale(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	random, expected := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	generatePath := func() string {
		return filepath.Join(s.Home, "skills", fmt.Sprint(random.IntN(2)), fmt.Sprint(random.IntN(3)), "SKILL.md")
	}
	for step := range 300 {
		path, other := generatePath(), generatePath()
		switch random.IntN(5) {
		case 0:
			assert.NoError(t, os.RemoveAll(filepath.Dir(path)))
			delete(expected, path)
		case 1:
			if expected[path] != "" && expected[other] != "" && path != other {
				assert.NoError(t, os.Rename(path, other))
				expected[other] = expected[path]
				delete(expected, path)
			}
		default:
			expected[path] = fmt.Sprintf("step %03d", step) // the size stays the same
			sdktest.WriteFile(t, path, formatSkill(expected[path]))
		}
		actual := map[string]string{}
		for _, skill := range listSkills(s).Skills {
			actual[skill.Path] = skill.Description
		}
		if !maps.Equal(actual, expected) {
			t.Fatalf("step %d: actual %v, expected %v", step, actual, expected)
		}
	}
}

func TestSkillsConfigWrite_TogglesSkills(t *testing.T) {
	t.Parallel()
	home := files{"skills/a/SKILL.md": formatSkill("d"), "skills/b/SKILL.md": formatSkill("d")}.write(t, createTempDir(t))
	s := startServer(t, sdktest.Options{Home: home, Config: "# mine\n"})
	path := filepath.Join(home, "skills/b/SKILL.md")
	for _, step := range []struct {
		params   protocol.SkillsConfigWriteParams
		expected []string
	}{
		{protocol.SkillsConfigWriteParams{Name: new("a")}, []string{"b"}},
		{protocol.SkillsConfigWriteParams{Path: &path}, nil},
		{protocol.SkillsConfigWriteParams{Name: new("a"), Enabled: true}, []string{"a"}},
		{protocol.SkillsConfigWriteParams{Name: new("b"), Enabled: true}, []string{"a", "b"}}, // overrides the earlier toggle by path
	} {
		assert.Equal(t, "effectiveEnabled", sdktest.Call(s, protocol.SkillsConfigWrite, step.params).EffectiveEnabled, step.params.Enabled)
		sdktest.Await(s, protocol.SkillsChangedEvent)
		assert.Equal(t, "enabled", listEnabledSkills(s), step.expected, equateEmpty)
		assert.Equal(t, "listed", len(listSkills(s).Skills), 2)
	}
	assert.Contains(t, sdktest.ReadFile(t, filepath.Join(home, "config.toml")), "# mine")
	failure := sdktest.CallErrorKind(s, protocol.SkillsConfigWrite, protocol.SkillsConfigWriteParams{}, protocol.KindInvalidParams,
		"requires exactly one of path or name")
	assert.Equal(t, "code", failure.Code, protocol.CodeInvalidParams)
}

func TestSkillsChanged_SentForNewFile(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	assert.Equal(t, "skills", listEnabledSkills(s), nil, equateEmpty)
	files{".agents/skills/new/SKILL.md": formatSkill("d")}.write(t, s.Work)
	sdktest.Await(s, protocol.SkillsChangedEvent)
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"new"})
}

func TestExtraRoots_SurvivePluginRestart(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	extra := files{"a/SKILL.md": formatSkill("d")}.write(t, createTempDir(t))
	sdktest.Call(s, protocol.SkillsExtraRootsSet, protocol.SkillsExtraRootsSetParams{ExtraRoots: []string{extra}})
	assert.Equal(t, "notifications before the reply", len(sdktest.Notifications(s, protocol.SkillsChangedEvent)), 1)
	sdktest.Await(s, protocol.SkillsChangedEvent)

	s.KillPlugin("extension")
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"a"})
	sdktest.Await(s, protocol.SkillsChangedEvent) // sent on restart, because changes may have been missed
	files{"b/SKILL.md": formatSkill("d")}.write(t, extra)
	sdktest.Await(s, protocol.SkillsChangedEvent)

	sdktest.Call(s, protocol.SkillsExtraRootsSet, protocol.SkillsExtraRootsSetParams{})
	assert.Equal(t, "skills", listEnabledSkills(s), nil, equateEmpty)
}

func TestSkills_AppearInModelRequest(t *testing.T) {
	t.Parallel()
	a := startAgent(t, files{
		"skills/tea/SKILL.md":             formatSkill("brews tea"),
		"skills/off/SKILL.md":             formatSkill("switched off"),
		"skills/quiet/SKILL.md":           formatSkill("waits to be named"),
		"skills/quiet/agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n",
	}, "[[skills.config]]\nname = \"off\"\nenabled = false\n")
	first := a.runPrompt("hello")
	assert.Contains(t, first, "brews tea", filepath.Join(a.Home, "skills/tea/SKILL.md"))
	assert.NotContains(t, first, "switched off", "waits to be named", "The body of")

	files{".agents/skills/late/SKILL.md": formatSkill("came late")}.write(t, a.Work)
	assert.Contains(t, a.runPrompt("use $quiet"), "came late", "The body of waits to be named")
	sdktest.Await(a, protocol.SkillsChangedEvent) // a thread's roots are watched without a skills/list call
	assert.Equal(t, "enabled", slices.Sorted(slices.Values(listEnabledSkills(a.Server))), []string{"late", "quiet", "tea"})
}
