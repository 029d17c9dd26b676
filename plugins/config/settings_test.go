package config_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/relay"
	"spindle/sdk/services"
)

func TestSettings_NewThread(t *testing.T) {
	s := startFixture(t, nil)
	resolved := s.resolveSettings(nil, `{}`)
	actual := resolved.Settings
	s.assertJSON(newList(actual.ModelProvider, actual.Model != "", actual.Cwd, actual.ApprovalPolicy, actual.SandboxPolicy,
		actual.Environments, resolved.UsesMcp, resolved.UnloadDelaySecs),
		`["openai",true,"$R/work","on-request",`+readOnlyPolicy+
			`,[{"cwd":"$R/work","environmentId":"local","runtimeWorkspaceRoots":["$R/work"]}],false,60]`)

	s.writeFiles(files{"home/base.md": "base\n"})
	s.writeUserConfig("model = 'a'\nmodel_reasoning_effort = 'low'\nmodel_instructions_file = 'base.md'\n" +
		"sandbox_mode = 'workspace-write'\nsandbox_workspace_write.writable_roots = ['out']")
	resolved = s.resolveSettings(nil, `{"change":{"cwd":"sub","serviceTier":null,"environments":[]},
		"overrides":{"model":"b","review_model":null,"mcp_servers":{"x":{"args":[]}},"mcp_servers.x.command":"c","features.cats":true}}`)
	actual = resolved.Settings
	s.assertJSON(newList(actual.CollaborationMode.Settings, actual.BaseInstructions, actual.ServiceTier, actual.Environments,
		actual.WorkspaceRoots, resolved.UsesMcp),
		`[{"developer_instructions":null,"model":"b","reasoning_effort":"low"},"base","default",[],["$R/work/sub"],true]`)
	s.assertJSON(actual.SandboxPolicy.(*protocol.SandboxPolicyWorkspaceWrite).WritableRoots, `["$R/home/out"]`)

	s.writeUserConfig("[projects.\"$R/work\"]\ntrust_level = 'untrusted'")
	s.assertJSON(s.resolveSettings(nil, `{}`).Settings.ApprovalPolicy, `"untrusted"`)
	s.assertRejected(`{"change":{"permissions":":workspace","sandbox":"read-only"}}`, "`permissions` cannot be combined with `sandbox`")
	s.assertRejected(`{"overrides":{"approval_policy":"x"}}`, "failed to load configuration: unknown variant `x`")
}

func TestSettings_UnaffectedByLaterConfigEdits(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'a'"})
	first := s.resolveSettings(nil, `{"change":{"effort":"high","runtimeWorkspaceRoots":["$R/work","$R/extra"]}}`)
	s.writeUserConfig("model = 'b'\nsandbox_mode = 'danger-full-access'")
	s.assertJSON(s.resolveSettings(first, `{"overrides":{"model":"c"}}`).Settings, s.encodeJSON(first.Settings))
	s.assertJSON(s.resolveSettings(first, `{"overrides":{"model":"c"},"reopening":true}`).Settings.Model, `"c"`)

	moved := s.resolveSettings(first, `{"change":{"cwd":"$R/new","collaborationMode":{"mode":"plan","settings":{"model":"d"}}}}`).Settings
	s.assertJSON(newList(moved.WorkspaceRoots, moved.Environments[0].Cwd, moved.Model, moved.Effort, moved.CollaborationMode.Mode),
		`[["$R/new","$R/extra"],"$R/new","d",null,"plan"]`)
}

// Other plugins apply a preference-only change with Settings.Prefer, without calling this plugin.
func TestSettings_PreferMatchesConfigSettle(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'a'\nmodel_reasoning_effort = 'low'"})
	first := s.resolveSettings(nil, `{}`)
	for _, text := range []string{
		`{"model":"b"}`, `{"model":""}`, `{"effort":"high","summary":"none"}`, `{"serviceTier":"fast"}`, `{"serviceTier":null}`,
		`{"personality":"friendly"}`, `{"model":"b","collaborationMode":{"mode":"plan","settings":{"model":""}}}`,
	} {
		var change services.SettingsChange
		assert.NoError(t, protocol.Unmarshal([]byte(text), &change))
		s.assertJSON(newList(change.OnlyPreferences(), first.Settings.Prefer(change)),
			s.encodeJSON(newList(true, s.resolveSettings(first, `{"change":`+text+`}`).Settings)))
	}
	s.assertJSON(services.SettingsChange{Model: new("b"), ApprovalPolicy: protocol.AskForApprovalNever}.OnlyPreferences(), `false`)
}

const profilesConfig = `default_permissions = "dev"
[permissions.base]
extends = ":workspace"
filesystem = { "/private" = "deny", "/cache" = "write", ":slash_tmp" = "read" }
[permissions.dev]
extends = "base"
network.enabled = true
filesystem.":workspace_roots" = { "docs/**" = "read", ".env" = "none" }
[permissions.glob]
extends = ":workspace"
filesystem.":workspace_roots"."**/*.env" = "deny"
[permissions.domains]
extends = "dev"
network.domains."example.com" = "allow"
[permissions.minimal]
filesystem.":minimal" = "read"
[permissions.loop]
extends = "loop"
`

func TestPermissionProfiles_Resolution(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": profilesConfig})
	first := s.resolveSettings(nil, `{}`)
	const policy = `{"type":"workspaceWrite","excludeSlashTmp":true,"excludeTmpdirEnvVar":false,` +
		`"networkAccess":true,"writableRoots":["/cache"]}`
	const paths = `{"write":["/cache"],"readOnly":["/tmp","$R/work/docs"],"deny":["/private","$R/work/.env"]}`
	s.assertJSON(newList(first.Settings.ActivePermissionProfile, first.Settings.SandboxPolicy),
		`[{"extends":"base","id":"dev"},`+policy+`]`)
	s.assertJSON(first.Settings.Paths, paths)
	s.assertJSON(s.resolveSettings(first, `{"change":{"sandboxPolicy":`+policy+`}}`).Settings.Paths, paths)
	s.assertJSON(s.resolveSettings(first, `{"change":{"sandboxPolicy":`+readOnlyPolicy+`}}`).Settings.Paths,
		`{"deny":["/private","$R/work/.env"]}`)
	s.assertJSON(s.resolveSettings(first, `{"change":{"cwd":"$R/new"}}`).Settings.Paths.Deny, `["/private","$R/new/.env"]`)
	s.assertJSON(s.resolveSettings(nil, `{"overrides":{"sandbox_mode":"read-only"}}`).Settings.SandboxPolicy, readOnlyPolicy)

	command, err := relay.Call(t.Context(), s.Client, services.ConfigPermissions, services.PermissionsParams{Cwd: s.Work})
	assert.NoError(t, err)
	s.assertJSON(command.Sandbox, `{"policy":`+policy+`,"roots":["$R/work"],"paths":`+paths+`}`)

	for id, expected := range map[string]string{
		"loop": "extends itself", "gone": "not defined",
	} {
		s.assertRejected(`{"change":{"permissions":"`+id+`"}}`, expected)
	}
	s.assertJSON(s.listAllowedProfiles(), `[":read-only",":workspace",":danger-full-access","base","dev","domains","glob","minimal"]`)
}

func (s *fixture) listAllowedProfiles() (ids []string) {
	for _, profile := range sdktest.Call(s, protocol.PermissionProfileList, protocol.PermissionProfileListParams{}).Data {
		if profile.Allowed {
			ids = append(ids, profile.ID)
		}
	}
	return ids
}

func TestRequirements_LimitSettings(t *testing.T) {
	s := startFixture(t, files{
		"home/config.toml": "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'\nweb_search = 'live'\nfeatures.goals = true",
	})
	s.assertJSON(sdktest.Call(s, protocol.ConfigRequirementsRead, protocol.Empty{}).Requirements,
		sdktest.JSON(t, protocol.ConfigRequirements{
			AllowLocal: true, AllowedApprovalsReviewers: []protocol.ApprovalsReviewer{protocol.ApprovalsReviewerUser},
		}))
	earlier := s.resolveSettings(nil, `{}`)

	s.writeFiles(files{"system/requirements.toml": `allowed_approval_policies = ["on-request", "untrusted"]
allowed_sandbox_modes = ["read-only", "workspace-write"]
allowed_web_search_modes = ["cached"]
allowed_model_providers = ["openai"]
additional_developer_instructions = "Be careful."
features.goals = false`})
	s.assertJSON(sdktest.Call(s, protocol.ConfigRequirementsRead, protocol.Empty{}).Requirements.AllowedSandboxModes,
		`["read-only","workspace-write"]`)
	for _, current := range []*services.Settled{nil, earlier} {
		actual := s.resolveSettings(current, `{}`)
		s.assertJSON(newList(actual.Settings.ApprovalPolicy, actual.Settings.SandboxPolicy, len(actual.Warnings)),
			`["on-request",`+readOnlyPolicy+`,2]`)
		s.assertJSON(s.resolveSettings(actual, `{}`).Settings.DeveloperInstructions, `"Be careful."`)
	}
	for _, change := range []string{
		`"approvalPolicy":"never"`, `"sandbox":"danger-full-access"`, `"permissions":":danger-full-access"`,
		`"sandboxPolicy":{"type":"externalSandbox"}`,
	} {
		started := s.resolveSettings(nil, `{"change":{`+change+`}}`)
		s.assertJSON(newList(started.Settings.ApprovalPolicy, started.Settings.SandboxPolicy, len(started.Warnings)),
			`["on-request",`+readOnlyPolicy+`,2]`)
		_, err := s.tryResolveSettings(started, `{"change":{`+change+`}}`)
		s.assertErrorContains(err, "is not allowed by $R/system/requirements.toml")
	}
	s.assertRejected(`{"change":{"modelProvider":"ollama"}}`, "is not allowed by $R/system/requirements.toml")
	_, err := relay.Call(t.Context(), s.Client, services.ConfigPermissions,
		services.PermissionsParams{Policy: services.Unsandboxed().Policy})
	s.assertErrorContains(err, "is not allowed")
	resolved := s.resolveConfig("")
	s.assertJSON(newList(protocol.Member(resolved.Effective, "web_search"), resolved.Features["goals"], s.listAllowedProfiles()),
		`["cached",false,[":read-only",":workspace"]]`)

	s.writeFiles(files{"system/requirements.toml": "allowed_permission_profiles = { ':workspace' = true }"})
	s.assertJSON(s.resolveSettings(nil, `{}`).Settings.ActivePermissionProfile.ID, `":workspace"`)
	withNetwork := s.resolveSettings(nil, `{"change":{"sandboxPolicy":{"type":"workspaceWrite","networkAccess":true}}}`)
	s.assertJSON(withNetwork.Settings.ActivePermissionProfile.ID, `":workspace"`)
	s.assertRejected(`{"change":{"sandbox":"read-only"}}`, "is not allowed")

	s.writeFiles(files{"system/requirements.toml": `allowed_approval_policies = ["never"]
allowed_sandbox_modes = ["read-only", "external-sandbox"]
allowed_chatgpt_workspaces = ["w"]
feature_requirements.goals = false`})
	s.assertRejected(`{"change":{"approvalPolicy":"untrusted"}}`, "is not allowed")
	s.assertJSON(len(s.resolveSettings(nil, `{"change":{"sandboxPolicy":{"type":"externalSandbox"}}}`).Warnings), `0`)
	resolved = s.resolveConfig("")
	s.assertJSON(newList(protocol.Member(resolved.Effective, "forced_chatgpt_workspace_id"), resolved.Features["goals"]), `[["w"],false]`)

	s.writeFiles(files{"system/requirements.toml": "\n[rules]\nprefix_rules = []"})
	s.assertRejected(`{}`, "requirements.toml:2:1: Spindle cannot enforce the requirement `rules`")
}

func TestRequirements_FromManagedConfig(t *testing.T) {
	s := startFixture(t, files{"system/managed_config.toml": "approval_policy = 'on-request'\nsandbox_mode = 'workspace-write'"})
	required := sdktest.Call(s, protocol.ConfigRequirementsRead, protocol.Empty{}).Requirements
	s.assertJSON(newList(required.AllowedApprovalPolicies, required.AllowedSandboxModes),
		`[["on-request"],["read-only","workspace-write"]]`)
	const change = `{"change":{"approvalPolicy":"never","sandbox":"danger-full-access"}}`
	started := s.resolveSettings(nil, change)
	s.assertJSON(newList(started.Settings.ApprovalPolicy, started.Settings.SandboxPolicy), `["on-request",`+readOnlyPolicy+`]`)
	_, err := s.tryResolveSettings(started, change)
	s.assertErrorContains(err, "is not allowed by $R/system/managed_config.toml")
}

func TestRequirements_FallbackRetainsDenyPaths(t *testing.T) {
	s := startFixture(t, files{
		"system/requirements.toml": "allowed_sandbox_modes = ['read-only']",
		"home/config.toml":         "default_permissions = 'dev'\n[permissions.dev]\nextends = ':workspace'\nfilesystem.'$R/keys' = 'deny'",
	})
	settings := s.resolveSettings(nil, `{}`).Settings
	s.assertJSON(newList(settings.SandboxPolicy, settings.Paths.Deny), `[`+readOnlyPolicy+`,["$R/keys"]]`)
	s.assertJSON(s.resolveSettings(&services.Settled{Settings: settings}, `{"change":{"cwd":"$R"}}`).Settings.Paths.Deny, `["$R/keys"]`)
}

func TestRequirements_AreReloadedForTurnOverrides(t *testing.T) {
	t.Parallel()
	system := t.TempDir()
	s := sdktest.Start(t, sdktest.Options{Model: sdktest.NewModel(t), HostConfig: sdktest.WithSystemDir(system)})
	thread := s.StartThread(protocol.ThreadStartParams{})
	sdktest.WriteFile(t, system+"/requirements.toml", `allowed_model_providers = ["openai"]`)
	params := protocol.TurnStartParams{ThreadID: thread, Input: sdktest.Text("Hello."), Effort: new("high")}
	sdktest.CallErrorKind(s, protocol.TurnStart, params, "forbiddenByRequirements", "model_provider")
}
