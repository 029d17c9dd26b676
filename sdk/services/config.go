package services

import (
	"slices"

	"spindle/sdk/protocol"
)

// Methods of the config plugin.
var (
	// ConfigResolve reads the current layers and merges them. If a layer is invalid, the error names its file and line.
	ConfigResolve = newRepeatableMethod[ConfigScope, Config]("private/config/resolve")

	// ConfigSettle resolves a thread's settings from defaults, config, overrides,
	// permission profiles and requirements. See also [Adjust].
	ConfigSettle = newRepeatableMethod[SettleParams, Settled]("private/config/settle")

	// ConfigPermissions returns the sandbox of a command outside any thread.
	ConfigPermissions = newRepeatableMethod[PermissionsParams, Permissions]("private/config/permissions")

	// ConfigChanged is sent to plugins after each write to config.toml.
	ConfigChanged = protocol.Notification[protocol.Empty]{Name: "private/config/changed"}
)

// KindInvalidConfig is the error kind for a setting that is malformed or not allowed.
const KindInvalidConfig = "invalidConfig"

// Error kinds of a write to config.toml.
const (
	WriteConflict = "configVersionConflict"
	WriteInvalid  = "configValidationError"
	WriteNotFound = "configPathNotFound"
	WriteReadonly = "configLayerReadonly"
)

// WriteError returns the error for a rejected write to config.toml. Clients read kind from
// data.config_write_error_code.
func WriteError(kind, format string, args ...any) *protocol.Error {
	return protocol.InvalidRequest(kind, format, args...).With("config_write_error_code", kind)
}

// ConfigScope selects the layers that apply.
type ConfigScope struct {
	// Cwd selects the project layers; "" means none.
	Cwd string `json:"cwd"`

	// Overrides is the `config` of thread/start, with nested or dotted keys. It can contain secrets, so only the subset
	// in [Settings].Restrictions is stored.
	Overrides map[string]protocol.Raw `json:"overrides"`
}

// Config is the result of merging the layers. Each plugin decodes the keys that it owns. It omits `projects`, which
// only the config plugin uses.
type Config struct {
	// Effective is the merged config.toml as a JSON object, with its profile applied.
	Effective protocol.Raw `json:"effective"`

	// Layers are in descending order of precedence, and include untrusted layers.
	Layers []Layer `json:"layers"`

	// Features has every feature that Spindle implements, defaults included.
	Features map[string]bool `json:"features"`

	// Instructions are the AGENTS.md files that apply, outermost first.
	Instructions []Instructions `json:"instructions"`

	// UsesMcp reports that an MCP server or a bundle is configured. If it is false, do not call the mcp plugin.
	UsesMcp bool `json:"usesMcp"`

	Required Required `json:"required,omitzero"`
}

// Required is the part of the administrator's requirements that other plugins enforce.
type Required struct {
	// Hooks maps events to managed hooks. HooksSource is the source that defines them.
	Hooks       protocol.Raw `json:"hooks,omitzero"`
	HooksSource string       `json:"hooksSource,omitzero"`

	// ManagedHooksOnly disables all hooks except the administrator's.
	ManagedHooksOnly bool `json:"managedHooksOnly,omitzero"`

	// McpServers are the only servers that may run, by name. Nil allows all.
	McpServers map[string]AllowedServer `json:"mcpServers,omitzero"`

	Providers RequiredProviders `json:"providers,omitzero"`
}

// RequiredProviders limits the model providers.
type RequiredProviders struct {
	Default *string  `json:"default,omitzero"` // if set, the only provider allowed
	Allowed []string `json:"allowed,omitzero"` // nil allows all
	Fixed   []string `json:"fixed,omitzero"`   // providers that the requirements define
}

// Allow reports whether a provider may be used.
func (r RequiredProviders) Allow(id string) bool {
	return (r.Allowed == nil || slices.Contains(r.Allowed, id)) && (r.Default == nil || *r.Default == id)
}

// AllowedServer has the command or the URL that an MCP server must have.
type AllowedServer struct {
	Identity struct {
		Command string `json:"command"`
		URL     string `json:"url"`
	} `json:"identity"`
}

// Layer is one source of settings.
type Layer struct {
	Kind LayerKind `json:"kind"`

	// Dir holds the layer's config.toml, rules/, skills/ and hooks.json, any of
	// which may be missing. It is "" for flags and overrides.
	Dir string `json:"dir"`

	// Trusted is false for a project that the user has not trusted: such a layer
	// is not merged, and its rules and hooks are disabled.
	Trusted bool `json:"trusted"`

	// RestrictOnly marks a project layer that cannot grant anything. Its `prompt`
	// and `forbidden` rules apply whatever Trusted is, and its `allow` rules never do.
	RestrictOnly bool `json:"restrictOnly,omitzero"`

	Config protocol.Raw `json:"config"`
}

// LayerKind identifies the origin of a layer.
type LayerKind string

// The kinds of layer.
const (
	LayerSession LayerKind = "session"
	LayerProject LayerKind = "project"
	LayerUser    LayerKind = "user"
	LayerSystem  LayerKind = "system"
)

// Instructions is one AGENTS.md.
type Instructions struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// Settings is a thread's effective configuration. It is stored with the thread.
type Settings struct {
	protocol.ThreadSettings

	// Paths has the rules that a named permission profile adds to SandboxPolicy.
	Paths PathRules `json:"paths"`

	// Restrictions are the overrides that restrict the thread and hold no secret,
	// by dotted key. They apply until a resume or a fork sets the same key.
	Restrictions map[string]protocol.Raw `json:"restrictions,omitzero"`

	WorkspaceRoots        []string                   `json:"workspaceRoots"`
	InstructionSources    []string                   `json:"instructionSources"`
	BaseInstructions      *string                    `json:"baseInstructions"`
	DeveloperInstructions *string                    `json:"developerInstructions"`
	DynamicTools          []protocol.DynamicToolSpec `json:"dynamicTools"`

	// SkillRoots are local directories with skills for this thread only.
	SkillRoots []string `json:"skillRoots,omitzero"`
}

// Sandbox returns the sandbox of the thread's commands and patches.
func (s *Settings) Sandbox() Sandbox {
	roots := s.WorkspaceRoots
	if len(roots) == 0 {
		roots = []string{s.Cwd}
	}
	return Sandbox{Policy: s.SandboxPolicy, Roots: roots, Paths: s.Paths}
}

// SettingsChange has the setting overrides of a request. A zero field changes nothing.
type SettingsChange struct {
	Model                 *string                          `json:"model,omitzero"`
	ModelProvider         *string                          `json:"modelProvider,omitzero"`
	Cwd                   *string                          `json:"cwd,omitzero"`
	ApprovalPolicy        protocol.AskForApproval          `json:"approvalPolicy,omitzero"`
	ApprovalsReviewer     *protocol.ApprovalsReviewer      `json:"approvalsReviewer,omitzero"`
	SandboxMode           *protocol.SandboxMode            `json:"sandbox,omitzero"`
	SandboxPolicy         protocol.SandboxPolicy           `json:"sandboxPolicy,omitzero"`
	Permissions           *string                          `json:"permissions,omitzero"`
	Effort                *string                          `json:"effort,omitzero"`
	Summary               *protocol.ReasoningSummary       `json:"summary,omitzero"`
	ServiceTier           protocol.Optional[string]        `json:"serviceTier,omitzero"`
	Personality           *protocol.Personality            `json:"personality,omitzero"`
	CollaborationMode     *protocol.CollaborationMode      `json:"collaborationMode,omitzero"`
	MultiAgentMode        protocol.MultiAgentMode          `json:"multiAgentMode,omitzero"`
	Environments          []protocol.TurnEnvironmentParams `json:"environments,omitzero"`
	WorkspaceRoots        []string                         `json:"runtimeWorkspaceRoots,omitzero"`
	DisabledPluginIDs     []string                         `json:"disabledPluginIds,omitzero"`
	BaseInstructions      *string                          `json:"baseInstructions,omitzero"`
	DeveloperInstructions *string                          `json:"developerInstructions,omitzero"`
	DynamicTools          []protocol.DynamicToolSpec       `json:"dynamicTools,omitzero"`
}

// SettleParams applies a change to a thread's settings.
type SettleParams struct {
	// Current is nil for a new thread, whose settings start from config.
	Current   *Settings               `json:"current"`
	Change    SettingsChange          `json:"change"`
	Overrides map[string]protocol.Raw `json:"overrides"` // see ConfigScope

	// Reopening marks the resume or fork of a stored thread. The model, effort, approval and sandbox keys of Overrides
	// are then treated as part of Change.
	Reopening bool `json:"reopening,omitzero"`
}

// Settled is the result of [ConfigSettle]. Its settings always have a model, a provider and an absolute cwd.
type Settled struct {
	Settings Settings `json:"settings"`

	// Overrides replaces the thread's overrides. It has those of [SettleParams],
	// and the restrictions stored in its settings that they do not replace.
	Overrides map[string]protocol.Raw `json:"overrides,omitzero"`

	// Warnings are for the thread's `warning` notification.
	Warnings []string `json:"warnings"`

	UsesMcp         bool  `json:"usesMcp"`
	UnloadDelaySecs int64 `json:"unloadDelaySecs"` // thread_unload_delay_secs
}

// PermissionsParams names a policy, a profile, or neither for the configured default.
type PermissionsParams struct {
	Cwd     string                 `json:"cwd"`
	Policy  protocol.SandboxPolicy `json:"policy"`
	Profile *string                `json:"profile"`
}

// Permissions is a sandbox that the requirements allow.
type Permissions struct {
	Sandbox Sandbox `json:"sandbox"`
}
