package services

import "spindle/sdk/protocol"

// Methods of the extension plugin.
var (
	// ExtensionOffer returns the skills and hook events that apply to a turn. It is called at the start of each turn.
	ExtensionOffer = newRepeatableMethod[ExtensionScope, Offer]("private/extension/offer")

	// ExtensionRunHooks runs the trusted hooks that match an event, and sends
	// hook/started and hook/completed to the thread's subscribers.
	ExtensionRunHooks = newPrivateMethod[HookParams, HookOutcome]("private/extension/runHooks")

	// ExtensionMcpServers lists the MCP servers of the enabled bundles.
	ExtensionMcpServers = newRepeatableMethod[ExtensionScope, []BundleServer]("private/extension/mcpServers")

	// BundlesChanged is sent to plugins when a bundle is installed, upgraded or removed.
	BundlesChanged = protocol.Notification[protocol.Empty]{Name: "private/extension/bundlesChanged"}
)

// ExtensionScope determines where extensions are discovered.
type ExtensionScope struct {
	Cwd string `json:"cwd"`

	// Config is the result of [ConfigResolve] for Cwd; Instructions may be omitted.
	Config          Config   `json:"config"`
	DisabledBundles []string `json:"disabledBundles"`

	// SkillRoots are the thread's [Settings].SkillRoots.
	SkillRoots []string `json:"skillRoots,omitzero"`
}

// NewExtensionScope returns the scope of a thread that has these settings and config.
func (s *Settings) NewExtensionScope(config Config) ExtensionScope {
	return ExtensionScope{Cwd: s.Cwd, Config: config, DisabledBundles: s.DisabledPluginIDs, SkillRoots: s.SkillRoots}
}

// Offer lists the skills and hooks that are available to a turn.
type Offer struct {
	Skills []Skill `json:"skills"`

	// OnRequest are skills that are not listed in the model's context, but that a user may mention.
	OnRequest []Skill `json:"onRequest,omitzero"`

	// HookEvents are the events that have a runnable hook. Skip [ExtensionRunHooks] for other events.
	HookEvents []protocol.HookEventName `json:"hookEvents"`

	// ProtectedPaths are the absolute paths that trusted hooks and MCP servers run outside
	// the sandbox. Where a sandbox could write one, it must be read-only instead.
	ProtectedPaths []string `json:"protectedPaths,omitzero"`
}

// Skill is an enabled skill.
type Skill struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Path        string `json:"path"` // the path of the skill's SKILL.md
}

// HookParams describes an event of a turn. Which of the optional fields are set depends on Event.
type HookParams struct {
	ExtensionScope
	Event          protocol.HookEventName  `json:"event"`
	ThreadID       string                  `json:"threadId"`
	TurnID         string                  `json:"turnId"`
	Model          string                  `json:"model"`
	ApprovalPolicy protocol.AskForApproval `json:"approvalPolicy"`

	Source               string       `json:"source,omitzero"` // "startup" or "resume"; for compaction "manual" or "auto"
	Prompt               string       `json:"prompt,omitzero"`
	ToolName             string       `json:"toolName,omitzero"` // "Bash" for a command
	ToolUseID            string       `json:"toolUseId,omitzero"`
	ToolInput            protocol.Raw `json:"toolInput,omitzero"`
	ToolResponse         protocol.Raw `json:"toolResponse,omitzero"`
	StopHookActive       bool         `json:"stopHookActive,omitzero"`
	LastAssistantMessage string       `json:"lastAssistantMessage,omitzero"`
}

// HookOutcome is the combined result of an event's hooks.
type HookOutcome struct {
	// Blocked rejects the prompt or the tool call. After a tool call it replaces the output, and at Stop it makes the
	// turn continue. Reason is sent to the model.
	Blocked bool   `json:"blocked"`
	Reason  string `json:"reason"`

	// Stop ends the turn: a hook returned `continue: false`.
	Stop bool `json:"stop"`

	// Allowed approves a permissionRequest without prompting the user.
	Allowed bool `json:"allowed"`

	// Context has texts for the model. Each becomes a developer message.
	Context []string `json:"context"`

	// UpdatedInput replaces the tool's input, unless it is null.
	UpdatedInput protocol.Raw `json:"updatedInput"`
}

// BundleServer is an MCP server that a bundle declares.
type BundleServer struct {
	BundleID string `json:"bundleId"`
	Name     string `json:"name"`

	// Config has the keys of an [mcp_servers.NAME] table, with paths made absolute.
	Config protocol.Raw `json:"config"`
}
