package extension_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// files maps a relative path to a file's content.
type files map[string]string

func (f files) write(t *testing.T, dir string) string {
	t.Helper()
	for name, content := range f {
		sdktest.WriteFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

// createTempDir returns a new temporary directory, with symbolic links in its path resolved.
func createTempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	return dir
}

func startServer(t *testing.T, options sdktest.Options) *sdktest.Server {
	t.Helper()
	if options.Home == "" {
		options.Home = createTempDir(t)
	}
	if options.Work == "" {
		options.Work = createTempDir(t)
	}
	return sdktest.Start(t, options)
}

func createSymlink(t *testing.T, target, path string) {
	t.Helper()
	assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	assert.NoError(t, os.Symlink(target, path))
}

func runGit(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// commit writes f to the repository in dir, which it creates if necessary, commits, and returns the repository's URL.
func (f files) commit(t *testing.T, dir string) string {
	t.Helper()
	runGit(t, f.write(t, dir), "init", "--quiet", "--initial-branch=main")
	runGit(t, dir, "add", "--all")
	runGit(t, dir, "commit", "--quiet", "--message=change")
	return "file://" + dir
}

// equateEmpty makes assert.Equal treat nil and empty slices as equal, because responses encode both as [].
var equateEmpty = cmpopts.EquateEmpty()

func mapSlice[T, U any](items []T, transform func(T) U) (results []U) {
	for _, item := range items {
		results = append(results, transform(item))
	}
	return results
}

func formatSkill(description string) string {
	return "---\ndescription: " + description + "\n---\nThe body of " + description + ".\n"
}

func listSkills(s *sdktest.Server, cwds ...string) protocol.SkillsListEntry {
	return sdktest.Call(s, protocol.SkillsList, protocol.SkillsListParams{Cwds: cwds}).Data[0]
}

func listEnabledSkills(s *sdktest.Server) []string {
	enabled := slices.DeleteFunc(listSkills(s).Skills, func(skill protocol.SkillMetadata) bool { return !skill.Enabled })
	return mapSlice(enabled, func(skill protocol.SkillMetadata) string { return skill.Name })
}

func listHooks(s *sdktest.Server) protocol.HooksListEntry {
	return sdktest.Call(s, protocol.HooksList, protocol.HooksListParams{}).Data[0]
}

func listTrustStatuses(s *sdktest.Server) []protocol.HookTrustStatus {
	return mapSlice(listHooks(s).Hooks, protocol.HookMetadata.GetTrustStatus)
}

func writeSetting(t *testing.T, s *sdktest.Server, keyPath string, value any) {
	t.Helper()
	sdktest.Call(s, protocol.ConfigBatchWrite, protocol.ConfigBatchWriteParams{
		Edits: []protocol.ConfigEdit{
			{KeyPath: keyPath, MergeStrategy: protocol.MergeStrategyUpsert, Value: protocol.Raw(sdktest.JSON(t, value))},
		},
	})
}

// trustHooks stores the current hash of every hook as trusted, as a client does.
func trustHooks(t *testing.T, s *sdktest.Server) {
	t.Helper()
	states := map[string]map[string]string{}
	for _, h := range listHooks(s).Hooks {
		states[h.GetKey()] = map[string]string{"trusted_hash": h.GetCurrentHash()}
	}
	writeSetting(t, s, "hooks.state", states)
}

// formatHooks returns the content of a hooks.json. pairs alternates between an event name and a command.
func formatHooks(t *testing.T, pairs ...string) string {
	t.Helper()
	type group map[string][]map[string]string
	events := map[string][]group{}
	for pair := range slices.Chunk(pairs, 2) {
		events[pair[0]] = append(events[pair[0]], group{"hooks": {{"type": "command", "command": pair[1]}}})
	}
	return `{"hooks":` + sdktest.JSON(t, events) + `}`
}

// agentFixture is a server with a scripted model and one thread.
type agentFixture struct {
	*sdktest.Server
	model    *scripted.Model
	threadID string
}

// startAgent runs commands without a sandbox or approval, unless config says otherwise.
func startAgent(t *testing.T, home files, config string, env ...string) *agentFixture {
	t.Helper()
	if !strings.Contains(config, "approval_policy") {
		config = "approval_policy = \"never\"\nsandbox_mode = \"danger-full-access\"\n" + config
	}
	a := &agentFixture{model: sdktest.NewModel(t)}
	a.model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("done")} })
	a.Server = startServer(t, sdktest.Options{Home: home.write(t, createTempDir(t)), Model: a.model, Config: config, Env: env})
	a.threadID = a.StartThread(protocol.ThreadStartParams{})
	return a
}

// runPrompt runs a turn, and returns all the text of the model's last request.
func (a *agentFixture) runPrompt(prompt string) string {
	a.RunTurn(a.threadID, prompt)
	requests := a.model.Requests()
	if len(requests) == 0 {
		return ""
	}
	return strings.Join(mapSlice(requests[len(requests)-1].Input(), scripted.Item.Text), "\n")
}

// listHookRuns returns each completed hook run as "event status kind=text...".
func (a *agentFixture) listHookRuns() []string {
	return mapSlice(sdktest.Notifications(a, protocol.HookCompletedEvent), func(n protocol.HookCompletedNotification) string {
		entries := mapSlice(n.Run.Entries, func(entry protocol.HookOutputEntry) string { return string(entry.Kind) + "=" + entry.Text })
		return strings.Join(append([]string{string(n.Run.EventName), string(n.Run.Status)}, entries...), " ")
	})
}
