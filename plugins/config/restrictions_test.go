package config_test

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/config"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// agentFixture is a [fixture] with every plugin and a scripted model.
type agentFixture struct {
	*fixture
	model *scripted.Model
}

func startAgent(t *testing.T, userConfig string, contents files, env ...string) *agentFixture {
	t.Helper()
	t.Parallel()
	root, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	f := &agentFixture{fixture: &fixture{t: t, root: root}, model: sdktest.NewModel(t)}
	f.writeFiles(files{"work/.git/HEAD": ""})
	f.writeFiles(contents)
	f.Server = sdktest.Start(t, sdktest.Options{
		Home: f.joinPath("home"), Work: f.joinPath("work"), Model: f.model, Config: f.expandRoot(userConfig), Env: env,
	})
	return f
}

// openThread calls thread/start, thread/resume or thread/fork.
func (f *agentFixture) openThread(method, params string) (response protocol.ThreadStartResponse) {
	f.t.Helper()
	result, failure := f.CallJSON(method, f.expandRoot(params))
	if failure != nil {
		f.t.Fatalf("%s: %v", method, failure)
	}
	assert.NoError(f.t, protocol.Unmarshal(result, &response))
	return response
}

// runTurn returns the body of the turn's last model request.
func (f *agentFixture) runTurn(threadID string, steps ...scripted.Step) string {
	f.t.Helper()
	for _, step := range append(steps, scripted.Say("done")) {
		f.model.Reply(step)
	}
	assert.Equal(f.t, "turn status", f.RunTurn(threadID, "go").Status, protocol.TurnStatusCompleted)
	requests := f.model.Requests()
	return string(requests[len(requests)-1].Body)
}

func (f *agentFixture) runNewThread(params string, steps ...scripted.Step) string {
	f.t.Helper()
	return f.runTurn(f.openThread("thread/start", params).Thread.ID, steps...)
}

func (f *agentFixture) awaitWarning(text string) {
	f.t.Helper()
	sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool {
		return strings.Contains(n.Message, f.expandRoot(text))
	})
}

const skillFile = "---\nname: deploy\ndescription: SKILL-CATALOG-ENTRY\n---\nbody\n"

func TestRestrictingKeys_RemoveContentFromModelRequest(t *testing.T) {
	f := startAgent(t, "features.default_mode_request_user_input = true\n", files{"home/skills/deploy/SKILL.md": skillFile})
	unrestricted := f.runNewThread(`{}`)
	for override, removed := range map[string]string{
		`"agents.enabled":false`:                                                 "spawn_agent",
		`"features.collab":false`:                                                "spawn_agent",
		`"features":{"collab":false,"multi_agent":true}`:                         "spawn_agent",
		`"features.multi_agent_v2":{"enabled":true,"disable_native_tools":true}`: "spawn_agent",
		`"skills.include_instructions":false`:                                    "SKILL-CATALOG-ENTRY",
		`"features.skip_host_skill_discovery":true`:                              "SKILL-CATALOG-ENTRY",
		`"include_environment_context":false`:                                    f.joinPath("work"),
		`"include_environment_context_time":false`:                               "Date: ",
		`"include_permissions_instructions":false`:                               "Commands run in a sandbox",
		`"tools.experimental_request_user_input.enabled":false`:                  `"request_user_input"`,
	} {
		assert.Contains(t, unrestricted, removed)
		assert.NotContains(t, f.runNewThread(`{"config":{`+override+`}}`), removed)
	}
}

func TestRestrictingKeys_FastMode(t *testing.T) {
	f := startAgent(t, "service_tier = 'fast'\n", nil)
	assert.Contains(t, f.runNewThread(`{}`), `"service_tier":"priority"`)
	assert.NotContains(t, f.runNewThread(`{"config":{"features.fast_mode":false}}`), `"service_tier"`)
	assert.Contains(t, f.runNewThread(`{"serviceTier":"flex","config":{"features.fast_mode":false}}`), `"service_tier":"flex"`)
}

func TestRestrictingKeys_WebSearchOptions(t *testing.T) {
	f := startAgent(t, `web_search = "live"
tools.web_search = {allowed_domains = ["example.com"], context_size = "low", location = {country = "NZ"}}
`, nil)
	canSearch := `"model_providers.` + f.openThread("thread/start", `{}`).ModelProvider + `.capabilities":{"web_search":true`
	assert.Contains(t, f.runNewThread(`{"config":{`+canSearch+`}}}`), `{"type":"web_search","external_web_access":true,`+
		`"filters":{"allowed_domains":["example.com"]},"search_context_size":"low","user_location":{"type":"approximate","country":"NZ"}}`)
	assert.Contains(t, f.runNewThread(`{"config":{`+canSearch+`,"external_web_access":false}}}`), `"external_web_access":false`)
}

func TestRestrictingKeys_AnthropicSearchDomains(t *testing.T) {
	f := startAgent(t, "web_search = 'live'\ntools.web_search.allowed_domains = ['example.com']\n", nil)
	bodies := make(chan []byte, 1)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			body, _ := io.ReadAll(r.Body) // a short body fails the assertion
			bodies <- body
		}
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer api.Close()
	provider := `{"base_url":"` + api.URL + `","wire_api":"anthropic","capabilities":{"web_search":true}}`
	id := f.openThread("thread/start", `{"modelProvider":"other","config":{"model_providers.other":`+provider+`}}`).Thread.ID
	f.AwaitTurn(f.StartTurn(id, "go"))
	assert.Equal(t, "request count", len(bodies), 1)
	close(bodies)
	assert.Contains(t, <-bodies, `"name":"web_search","allowed_domains":["example.com"]`)
}

func TestRestrictingKeys_SubAgentLimit(t *testing.T) {
	f := startAgent(t, "agents.max_threads = 5\n", nil)
	for _, override := range []string{
		`"agents.max_concurrent_threads_per_session":0`,
		`"features.multi_agent_v2":{"enabled":true,"max_concurrent_threads_per_session":0}`,
	} {
		request := f.runNewThread(`{"config":{`+override+`}}`, scripted.CallTool("spawn_agent", `{"message":"help"}`))
		assert.Contains(t, request, "function_call_output")
		assert.NotContains(t, request, "agent_id")
	}
}

func TestRestrictingKeys_UnifiedExecTty(t *testing.T) {
	f := startAgent(t, "features.unified_exec_tty = false\n", nil)
	call := scripted.CallTool("exec_command", `{"cmd":"test -t 0 && touch has-tty","tty":true}`)
	f.runNewThread(`{"sandbox":"danger-full-access"}`, call)
	_, err := os.Stat(f.joinPath("work/has-tty"))
	assert.Equal(t, "the command had no terminal", os.IsNotExist(err), true)
}

func TestRestrictingKeys_SubAgentDefaultModel(t *testing.T) {
	f := startAgent(t, "agents.default_subagent_model = 'small-model'\n", nil)
	f.model.Script(func(request scripted.Request) []scripted.Step {
		if request.Last().Text() == "go" {
			return []scripted.Step{scripted.CallTool("spawn_agent", `{"message":"help"}`)}
		}
		return []scripted.Step{scripted.Say("done")}
	})
	f.RunTurn(f.openThread("thread/start", `{}`).Thread.ID, "go")
	sdktest.WaitUntil(t, "a request for the sub-agent's model", func() bool {
		for _, request := range f.model.Requests() {
			if protocol.Text(protocol.Member(request.Body, "model")) == "small-model" {
				return true
			}
		}
		return false
	})
}

func TestFeatureAliases_FollowLayerOrder(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "[features]\nmulti_agent = true\nconnectors = false\ncodex_hooks = false"},
		"--disable", "collab", "--enable", "hooks")
	features := s.resolveConfig("").Features
	assert.Equal(t, "multi_agent, apps, hooks", []bool{features["multi_agent"], features["apps"], features["hooks"]},
		[]bool{false, false, true})
	s.writeFiles(files{"system/requirements.toml": "features.codex_hooks = false"})
	assert.Equal(t, "hooks under the requirement", s.resolveConfig("").Features["hooks"], false)
}

func TestUnusedKeys_WarnAtEveryDepth(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": `notify = ["say"]
analytics.enabled = false
[sandbox_workspace_write]
streamable_shell = true
[mcp_servers.db]
command = "db"
enabled = false
disable_tools = ["drop"]
[[skills.config]]
name = "a"
enable = false
[tui]
animations = false
[features]
memories = true
image_generation = false
`})
	sdktest.Await(s, protocol.RemoteControlStatusChangedEvent)
	var summaries []string
	for _, warning := range sdktest.Notifications(s, protocol.ConfigWarningEvent) {
		summaries = append(summaries, warning.Summary)
	}
	assert.Equal(t, "warnings", summaries, []string{
		"Ignoring an unknown configuration field `mcp_servers.db.disable_tools`.",
		"Ignoring an unknown configuration field `sandbox_workspace_write.streamable_shell`.",
		"Ignoring an unknown configuration field `skills.config.enable`.",
		"These settings have no effect in Spindle: `features.memories`, `notify`.",
	})
	resolved := s.resolveSettings(nil, `{"overrides":{"agents.max_thread":1,"skills":{"max_context_tokens":1}}}`)
	assert.Equal(t, "thread warnings", resolved.Warnings, []string{
		"Ignoring an unknown configuration field `agents.max_thread`.",
		"These settings have no effect in Spindle: `skills.max_context_tokens`.",
	})

	listed, err := config.ListWarnings(s.Home, s.Work, nil)
	assert.NoError(t, err)
	assert.Equal(t, "warning count", len(listed), 6)
	assert.Contains(t, strings.Join(listed, "\n"), "config.toml:1:10: `notify` has no effect", "`tui` has no effect",
		"config.toml:8:17: unknown configuration field `mcp_servers.db.disable_tools`")
}

func TestRejectedKeys_OnlyWithARestrictingValue(t *testing.T) {
	s := startFixture(t, nil)
	for restricting, neutral := range map[string]string{
		`"features.rollout_budget":{"enabled":true,"limit_tokens":5}`: `"features.rollout_budget":{"limit_tokens":5}`,
		`"features.credential_masking":true`:                          `"features.credential_masking":false`,
		`"experimental_thread_store.type":"in_memory"`:                `"experimental_thread_store.type":"local"`,
		`"goals.max_goal_token_budget":5`:                             `"goals":{}`,
		`"agents.default.config_file":"a.toml"`:                       `"agents.reviewer.config_file":"a.toml"`,
		`"shell_environment_policy.excludes":["A"]`:                   `"shell_environment_policy.streamable_shell":true`,
	} {
		s.assertRejected(`{"overrides":{`+restricting+`}}`, "Spindle cannot enforce")
		s.resolveSettings(nil, `{"overrides":{`+neutral+`}}`)
	}
}

func TestProfile_UnixSockets(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": `default_permissions = "dev"
[permissions.dev]
extends = ":workspace"
network = {enabled = true, unix_sockets = {"$R/a.sock" = "allow", "$R/b.sock" = "deny"}}
`})
	assert.Equal(t, "sockets", s.resolveSettings(nil, `{}`).Settings.Paths.UnixSockets, []string{s.joinPath("a.sock")})
	offline := s.resolveSettings(nil, `{"overrides":{"permissions.dev.network.enabled":false}}`)
	assert.Equal(t, "sockets without network", len(offline.Settings.Paths.UnixSockets), 0)
}

func TestStoredRestrictions_SurviveRestart(t *testing.T) {
	f := startAgent(t, "", nil, "PRIVATE_NOTE=note-value", "PUBLIC_NOTE=public-value")
	id := f.openThread("thread/start", `{"sandbox":"danger-full-access","config":{`+
		`"shell_environment_policy":{"exclude":["PRIVATE_*"],"set":{"OTHER":"dummy-secret"}},"agents.enabled":false}}`).Thread.ID
	f.runTurn(id)
	checkRestrictions := func(threadID string) {
		t.Helper()
		request := f.runTurn(threadID, scripted.Run(`echo "$PRIVATE_NOTE $PUBLIC_NOTE"`))
		assert.Contains(t, request, "public-value")
		assert.NotContains(t, request, "note-value", "spawn_agent")
	}
	for _, members := range []string{``, `,"config":{"model_verbosity":"low"}`} {
		f.Server = f.Restart()
		checkRestrictions(f.openThread("thread/fork", `{"threadId":"`+id+`"`+members+`}`).Thread.ID)
		checkRestrictions(f.openThread("thread/resume", `{"threadId":"`+id+`"`+members+`}`).Thread.ID)
	}

	f.Server = f.Restart()
	f.openThread("thread/resume", `{"threadId":"`+id+`","config":{"agents":{"enabled":true}}}`)
	request := f.runTurn(id, scripted.Run(`echo "$PRIVATE_NOTE"`))
	assert.Contains(t, request, "spawn_agent")
	assert.NotContains(t, request, "note-value")

	f.Stop()
	assert.NoError(t, filepath.WalkDir(f.Home, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			assert.Equal(t, path+" has the secret", strings.Contains(sdktest.ReadFile(t, path), "dummy-secret"), false)
		}
		return err
	}))
}

func TestStoredRestrictions_HoldOnlyRestrictions(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "mcp_servers.'my.db'.command = 'db'"})
	resolved := s.resolveSettings(nil, `{"overrides":{
		"mcp_servers":{"my.db":{"disabled_tools":["drop"],"env":{"K":"secret"}},"own":{"url":"http://u:secret@h","enabled_tools":["a"]}},
		"tools.web_search":{"enabled":false,"allowed_domains":["a.example"]},
		"web_search":"live","agents.max_depth":4,"features.collab":false}}`)
	const expected = `{"features.collab":false,"mcp_servers.\"my.db\".disabled_tools":["drop"],` +
		`"tools.web_search.allowed_domains":["a.example"],"tools.web_search.enabled":false}`
	reopened := s.resolveSettings(resolved, `{"reopening":true}`)
	for _, actual := range []map[string]protocol.Raw{resolved.Settings.Restrictions, reopened.Settings.Restrictions, reopened.Overrides} {
		encoded, err := json.Marshal(actual, json.Deterministic(true))
		assert.NoError(t, err)
		assert.Equal(t, "restrictions", string(encoded), expected)
	}
}

func TestStoredRestrictions_BlockingHookMustBeResent(t *testing.T) {
	f := startAgent(t, "", nil)
	const hooks = `"hooks.PreToolUse":[{"hooks":[{"type":"command","command":"echo HOOK-REASON >&2; exit 2"}]}]`
	probeID := f.openThread("thread/start", `{"config":{`+hooks+`}}`).Thread.ID
	hook := sdktest.Call(f, protocol.HooksList, protocol.HooksListParams{ThreadID: &probeID}).Data[0].Hooks[0]
	trust := `"hooks.state":{"` + hook.GetKey() + `":{"trusted_hash":"` + hook.GetCurrentHash() + `"}}`
	id := f.openThread("thread/start", `{"config":{`+hooks+`,`+trust+`}}`).Thread.ID
	countBlockedCalls := func(threadID string) int {
		return strings.Count(f.runTurn(threadID, scripted.Run("true")), "HOOK-REASON")
	}
	assert.Equal(t, "blocked calls", countBlockedCalls(id), 1)
	assert.Equal(t, "blocked calls in a fork", countBlockedCalls(f.openThread("thread/fork", `{"threadId":"`+id+`"}`).Thread.ID), 2)

	f.Server = f.Restart()
	for _, method := range []string{"thread/resume", "thread/fork"} {
		for _, members := range []string{``, `,"config":{"model_verbosity":"low"}`} {
			_ = f.CallJSONErrorKind(method, `{"threadId":"`+id+`"`+members+`}`, "invalidConfig", "`hooks.PreToolUse`")
		}
	}
	f.openThread("thread/resume", `{"threadId":"`+id+`","config":{`+hooks+`}}`)
	assert.Equal(t, "blocked calls with the stored trust", countBlockedCalls(id), 2)

	for _, members := range []string{`,"config":{"hooks.PreToolUse":[]}`, ``} {
		f.Server = f.Restart()
		f.openThread("thread/resume", `{"threadId":"`+id+`"`+members+`}`)
		assert.Equal(t, "blocked calls after the hook is removed", countBlockedCalls(id), 2)
	}
}
