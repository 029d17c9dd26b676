package config_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/config"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestLayers_Precedence(t *testing.T) {
	s := startFixture(t, files{
		"system/config.toml": "model = 's'\nreview_model = 's'\ncompact_prompt = 's'\ninstructions = 's'\n" +
			"service_tier = 's'\n[tui]\na = 1",
		"home/config.toml": "model = 'u'\nreview_model = 'u'\ncompact_prompt = 'u'\ninstructions = 'u'\n" +
			"bogus = 1\n[tui]\nb = 2\n" + trustedConfig,
		"work/.codex/config.toml":     "model = 'p'\nreview_model = 'p'\ncompact_prompt = 'p'\nmodel_provider = 'evil'\nnotify = ['evil']",
		"work/sub/.codex/config.toml": "model = 'q'\nreview_model = 'q'",
	}, "-c", "model=flag", "-c", `notify=["a"]`, "--disable", "hooks")
	read := s.readConfig("sub")
	var values []any
	const keys = "model review_model compact_prompt instructions service_tier tui model_provider bogus project_doc_max_bytes"
	for key := range strings.FieldsSeq(keys) {
		values = append(values, protocol.Member(read.Config, key))
	}
	s.assertJSON(values, `["flag","q","p","u","s",{"a":1,"b":2},null,null,32768]`)
	s.assertJSON(newList(read.Origins["notify.0"].Name, read.Origins["review_model"].Name, read.Origins["tui.a"].Name),
		`[{"type":"sessionFlags"},{"type":"project","dotCodexFolder":"$R/work/sub/.codex"},`+
			`{"type":"system","file":"$R/system/config.toml"}]`)
	s.assertJSON(newList(len(read.Layers), len(s.readConfig("").Layers), s.resolveConfig("").Features["hooks"]), `[5,3,false]`)

	s.writeFiles(files{"system/managed_config.toml": "model = 'managed'"})
	s.assertJSON(s.readSetting("sub", "model"), `"managed"`)
}

func TestLayers_ProjectsTableIsMergedButNotExported(t *testing.T) {
	s := startFixture(t, files{
		"system/config.toml": "projects.'/a'.trust_level = 'untrusted'", "home/config.toml": "projects.'/b'.trust_level = 'trusted'",
	})
	read := s.readConfig("")
	s.assertJSON(protocol.Member(read.Config, "projects"), `{"/a":{"trust_level":"untrusted"},"/b":{"trust_level":"trusted"}}`)
	s.assertJSON(newList(read.Layers[0].Config, read.Layers[1].Config),
		`[{"projects":{"/b":{"trust_level":"trusted"}}},{"projects":{"/a":{"trust_level":"untrusted"}}}]`)
	s.assertJSON(s.resolveConfig("").Effective, `{}`)
}

func TestConfigRead_IsNeverStale(t *testing.T) {
	s := startFixture(t, nil)
	s.assertJSON(s.readConfig(".").Layers[0].Version, `"sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"`)
	for _, model := range []string{"a", "b", "a"} { // equal sizes, probably within one mtime tick
		s.writeUserConfig("model = '" + model + "'\n" + trustedConfig)
		s.assertJSON(s.readSetting(".", "model"), `"`+model+`"`)
	}
	s.writeFiles(files{"work/.codex/config.toml": "model = 'c'"})
	s.assertJSON(s.readSetting(".", "model"), `"c"`)
	assert.NoError(t, os.Remove(s.joinPath("home/config.toml")))
	s.assertJSON(s.readSetting(".", "model"), `null`)
}

func TestConfigRead_BOMAndCRLF(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "instructions = '''\né\nb'''\n"})
	expected := s.readConfig("").Layers[0].Version
	s.writeUserConfig("\ufeff\r\n# note\r\ninstructions = '''\r\né\r\nb'''")
	s.assertJSON(newList(s.readSetting("", "instructions"), s.readConfig("").Layers[0].Version == expected), `["é\nb",true]`)
}

func TestTrust_ProjectCannotTrustItself(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'u'\n", "work/.codex/config.toml": "model = 'p'\n" + trustedConfig})
	warning := sdktest.Await(s, protocol.ConfigWarningEvent)
	if !strings.Contains(warning.Summary, s.joinPath("work/.codex")) {
		t.Errorf("warning: %s", warning.Summary)
	}
	s.resolveSettings(nil, `{"change":{"sandbox":"workspace-write"}}`)
	s.assertJSON(newList(s.readSetting(".", "model"), s.resolveConfig(".").Layers[0].Trusted,
		sdktest.ReadFile(t, s.joinPath("home/config.toml"))), `["u",false,"model = 'u'\n"]`)
	s.assertJSON(s.readConfig(".").Layers[0].DisabledReason,
		`"To load project-local config, hooks, and exec policies, add $R/work as a trusted project in $R/home/config.toml."`)

	s.writeFiles(files{"work/.codex/config.toml": "= broken"})
	s.resolveSettings(nil, `{}`)
	s.writeUserConfig(trustedConfig)
	s.assertRejected(`{}`, "$R/work/.codex/config.toml:1:1")
}

func TestTrust_SymlinksAndWorktrees(t *testing.T) {
	s := startFixture(t, files{
		"home/config.toml": trustedConfig, "work/.git/worktrees/w/gitdir": "$R/tree/.git\n", "work/nested/.git/HEAD": "",
		"tree/.git": "gitdir: $R/work/.git/worktrees/w\n", "pretender/.git": "gitdir: $R/work/.git/worktrees/w\n",
	})
	assert.NoError(t, os.Symlink(s.joinPath("work"), s.joinPath("link")))
	for dir, expected := range map[string]string{
		"work/a/b": ":workspace", "tree": ":workspace", "link": ":workspace", "pretender": ":read-only", "work/nested": ":read-only",
	} {
		s.assertJSON(newList(dir, s.resolveSettings(nil, `{"change":{"cwd":"$R/`+dir+`"}}`).Settings.ActivePermissionProfile.ID),
			`["`+dir+`","`+expected+`"]`)
	}
}

func TestInvalidConfig_ReportsPositionAndBlocksThreads(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "\nx = = 1\n"})
	sdktest.Await(s, protocol.RemoteControlStatusChangedEvent)
	warning := sdktest.Notifications(s, protocol.ConfigWarningEvent)[0]
	s.assertJSON(newList(warning.Path, warning.Range.Start.Line), `["$R/home/config.toml",2]`)
	failure := sdktest.CallErrorKind(s, protocol.ConfigRead, protocol.ConfigReadParams{}, "invalidConfig", "config.toml:2:5")
	s.assertJSON(failure.Code, "-32603")

	for content, expected := range map[string]string{
		strings.Repeat("[[a]]\n", 20_001): "more than 20000 keys",
		"[shell_environment_policy]\nhide = []": "config.toml:2:8: Spindle cannot enforce " +
			"`shell_environment_policy.hide`",
		"a = 1\na = 2":           "config.toml:2:",
		"\nmodel = 5":            "config.toml:2:9: expected a string in `model`",
		"\nsandbox_mode = 'all'": "config.toml:2:16: unknown variant `all`",
		"[approval_policy.granular]\nrules = true":         "config.toml:1:1: missing field",
		"[mcp_servers.a]\nargs = 'x'":                      "config.toml:2:8: expected a list of strings in `mcp_servers.a.args`",
		"[sandbox_workspace_write]\nnetwork_access = 'no'": "config.toml:2:18: expected a boolean",
		"[features]\ncredential_masking = true": "config.toml:2:22: Spindle cannot enforce " +
			"`features.credential_masking`",
		"model_instructions_file = 'gone.md'":                      "$R/home/gone.md",
		"profile = 'gone'":                                         "config.toml:1:11: config profile `gone` not found",
		"model_provider = 'gone'":                                  "failed to load configuration: Model provider `gone` not found",
		"a = " + strings.Repeat("[", 99) + strings.Repeat("]", 99): "nested more than 64",
		"#" + strings.Repeat("x", 4<<20):                           "larger than 4 MiB",
	} {
		s.writeUserConfig(content)
		s.assertRejected(`{}`, expected)
	}
	s.writeUserConfig("approval_policy = 'on-failure'")
	s.assertJSON(s.resolveSettings(nil, `{}`).Settings.ApprovalPolicy, `"on-request"`)
}

func TestConfigResolve_ExportsEnvironmentFiltersAsLists(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "shell_environment_policy.filters = { 'A_*' = 'include', A_B = 'exclude' }"}, "-c",
		"shell_environment_policy.exclude=['C']")
	policy := protocol.Member(s.resolveConfig("").Effective, "shell_environment_policy")
	s.assertJSON(newList(protocol.Member(policy, "exclude"), protocol.Member(policy, "include_only")), `[["C","A_B"],["A_*"]]`)
}

func TestConfigProfile_FileOverridesTable(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'u'\n[profiles.fast]\nmodel = 'table'"}, "-c", "profile=fast")
	s.assertJSON(s.readSetting("", "model"), `"table"`)
	s.writeFiles(files{"home/fast.config.toml": "model = 'file'"})
	s.assertJSON(newList(s.readSetting("", "model"), s.readConfig("").Origins["model"].Name),
		`["file",{"type":"user","file":"$R/home/fast.config.toml","profile":"fast"}]`)
}

func TestInstructions_DiscoveryAndTruncation(t *testing.T) {
	s := startFixture(t, files{
		"home/config.toml": "project_doc_fallback_filenames = ['NOTES.md']\nproject_doc_max_bytes = 12",
		"home/AGENTS.md":   "\ufeffhome\r\n", "home/auth.json": "{}",
		"AGENTS.md": "outside", "work/AGENTS.md": "root", "work/a/AGENTS.md": "hidden", "work/a/AGENTS.override.md": "over",
		"work/a/b/AGENTS.md": " \n", "work/a/b/NOTES.md": "abcéé", "work/pipe/x": "", "work/leak/x": "",
	})
	s.assertJSON(s.resolveConfig("a/b").Instructions,
		`[{"path":"$R/home/AGENTS.md","text":"home\n"},{"path":"$R/work/AGENTS.md","text":"root"},`+
			`{"path":"$R/work/a/AGENTS.override.md","text":"over"},{"path":"$R/work/a/b/NOTES.md","text":"abc"}]`)

	assert.NoError(t, syscall.Mkfifo(s.joinPath("work/pipe/AGENTS.md"), 0o600))
	assert.NoError(t, os.Symlink(s.joinPath("home/auth.json"), s.joinPath("work/leak/AGENTS.md")))
	for dir, expected := range map[string]string{"a/b": "[4,1]", "pipe": "[2,1]", "leak": "[2,1]", "a": "[3,0]"} {
		resolved := s.resolveSettings(nil, `{"change":{"cwd":"`+dir+`"}}`)
		s.assertJSON(newList(len(resolved.Settings.InstructionSources), len(resolved.Warnings)), expected)
	}
}

func TestInstructions_ExternalLinkRequiresTrust(t *testing.T) {
	s := startFixture(t, files{"shared.md": "outside", "work/docs/agents.txt": "inside"})
	assert.NoError(t, os.Symlink("../shared.md", s.joinPath("work/AGENTS.md")))
	assert.NoError(t, os.Symlink("agents.txt", s.joinPath("work/docs/AGENTS.md")))
	s.assertJSON(s.resolveConfig("docs").Instructions, `[{"path":"$R/work/docs/AGENTS.md","text":"inside"}]`)
	s.assertJSON(s.resolveSettings(nil, `{}`).Warnings, `["$R/work/AGENTS.md is skipped: it links out of a project that is not trusted"]`)
	s.writeUserConfig(trustedConfig)
	s.assertJSON(len(s.resolveConfig("docs").Instructions), `2`)
}

func TestProjectRoot_IgnoresEmptyGitDirectory(t *testing.T) {
	s := startFixture(t, files{"work/AGENTS.md": "root"})
	assert.NoError(t, os.MkdirAll(s.joinPath("work/sub/.git"), 0o755))
	s.assertJSON(s.resolveConfig("sub").Instructions, `[{"path":"$R/work/AGENTS.md","text":"root"}]`)
}

func TestFeatureOverrides_SurvivePluginRestart(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "features.goals = true\nfeatures.pets = false"})
	accepted := sdktest.Call(s, protocol.ExperimentalFeatureEnablementSet, protocol.ExperimentalFeatureEnablementSetParams{
		Enablement: map[string]bool{"request_permissions_tool": true, "goals": false, "pets": true},
	})
	s.assertJSON(accepted.Enablement, `{"goals":false,"request_permissions_tool":true}`)
	s.KillPlugin("config")
	enabled := map[string]bool{}
	for _, feature := range sdktest.Call(s, protocol.ExperimentalFeatureList, protocol.ExperimentalFeatureListParams{}).Data {
		enabled[feature.Name] = feature.Enabled
		assert.NoError(t, config.CheckFeature(feature.Name))
	}
	_, listed := enabled["pets"]
	s.assertJSON(newList(enabled["request_permissions_tool"], enabled["goals"], listed), `[true,true,false]`)
	s.assertJSON(newList(len(sdktest.Notifications(s, protocol.RemoteControlStatusChangedEvent)),
		len(sdktest.Notifications(s, protocol.ConfigWarningEvent))), `[1,0]`)
}

func TestCheck_StrictModeFlagsAndFeatures(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "\nbogus = 'a'"})
	s.assertJSON(sdktest.Await(s, protocol.ConfigWarningEvent).Summary, "\"Ignoring an unknown configuration field `bogus`.\"")
	assert.NoError(t, config.Check(s.Home, s.Work, nil, false))
	s.assertErrorContains(config.Check(s.Home, s.Work, nil, true), "$R/home/config.toml:2:9: unknown configuration field `bogus`")
	s.assertErrorContains(config.Check(s.Home, s.Work, []string{"model"}, false), "invalid override `model`")
	assert.NoError(t, config.CheckFeature("pets"))
	s.assertErrorContains(config.CheckFeature("cats"), "Unknown feature flag: cats")
}

func TestRemoteControl_IsDisabled(t *testing.T) {
	const id = "82503b86-312b-4081-8e96-21372d0a78b9"
	s := startFixture(t, files{"home/installation_id": id})
	status := sdktest.Call(s, protocol.RemoteControlStatusRead, protocol.Empty{})
	s.assertJSON(newList(status.Status, status.InstallationID), `["disabled","`+id+`"]`)
	for _, method := range []string{"enable", "disable", "pairing/start", "pairing/status", "client/list", "client/revoke"} {
		_, err := s.CallJSON("remoteControl/"+method, `{"environmentId":"e","clientId":"c"}`)
		s.assertErrorContains(err, "remote control")
	}
}

func TestProjectLayer_IgnoresEmptyDirectory(t *testing.T) {
	s := startFixture(t, files{"work/file": ""})
	assert.NoError(t, os.Mkdir(s.joinPath("work/.codex"), 0o700))
	before := len(s.readConfig(s.joinPath("work")).Layers)
	s.writeFiles(files{"work/.codex/config.toml": ""})
	s.assertJSON(len(s.readConfig(s.joinPath("work")).Layers)-before, "1")
}
