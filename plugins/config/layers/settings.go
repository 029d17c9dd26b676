package layers

import (
	"spindle/sdk/protocol"
)

// Settings holds the keys that the config plugin itself uses.
type Settings struct {
	Model                 *string                     `json:"model"`
	ModelProvider         *string                     `json:"model_provider"`
	Effort                *string                     `json:"model_reasoning_effort"`
	Summary               *protocol.ReasoningSummary  `json:"model_reasoning_summary"`
	ServiceTier           *string                     `json:"service_tier"`
	Personality           *protocol.Personality       `json:"personality"`
	ApprovalPolicy        ApprovalPolicy              `json:"approval_policy"`
	ApprovalsReviewer     *protocol.ApprovalsReviewer `json:"approvals_reviewer"`
	SandboxMode           *protocol.SandboxMode       `json:"sandbox_mode"`
	WorkspaceWrite        WorkspaceWrite              `json:"sandbox_workspace_write"`
	DefaultPermissions    *string                     `json:"default_permissions"`
	Permissions           map[string]Profile          `json:"permissions"`
	Instructions          *string                     `json:"instructions"`
	ModelInstructionsFile string                      `json:"model_instructions_file"`
	DeveloperInstructions *string                     `json:"developer_instructions"`
	UnloadDelaySecs       *uint32                     `json:"thread_unload_delay_secs"`

	ProjectDocMaxBytes          *uint64  `json:"project_doc_max_bytes"`
	ProjectDocFallbackFilenames []string `json:"project_doc_fallback_filenames"`

	ModelProviders map[string]struct{}   `json:"model_providers"`
	McpServers     map[string]Switchable `json:"mcp_servers"`
	Bundles        map[string]Switchable `json:"plugins"`

	Features struct {
		NetworkProxy ProxyFeature `json:"network_proxy"`
	} `json:"features"`
}

// Switchable is a table with an `enabled` key, which defaults to true.
type Switchable struct {
	Enabled *bool `json:"enabled"`
}

// WorkspaceWrite is [sandbox_workspace_write].
type WorkspaceWrite struct {
	WritableRoots       []string `json:"writable_roots"`
	NetworkAccess       bool     `json:"network_access"`
	ExcludeTmpdirEnvVar bool     `json:"exclude_tmpdir_env_var"`
	ExcludeSlashTmp     bool     `json:"exclude_slash_tmp"`
}

// Profile is [permissions.NAME].
type Profile struct {
	Description    *string         `json:"description"`
	Extends        *string         `json:"extends"`
	WorkspaceRoots map[string]bool `json:"workspace_roots"`

	// Filesystem maps a path to an access level, or to a table of access levels by relative path.
	Filesystem map[string]protocol.Raw `json:"filesystem"`
	Network    ProxySettings           `json:"network"`
	Other      map[string]protocol.Raw `json:",embed"`
}

// ApprovalPolicy decodes approval_policy. Value is nil if the key is not set.
type ApprovalPolicy struct{ Value protocol.AskForApproval }

// UnmarshalJSON maps "on-failure", which the protocol no longer has, to "on-request".
func (p *ApprovalPolicy) UnmarshalJSON(data []byte) error {
	if protocol.Text(data) == "on-failure" {
		p.Value = protocol.AskForApprovalOnRequest
		return nil
	}
	return protocol.Decode(data, &p.Value)
}

// DecodeSettings decodes the keys that the layer itself sets.
func (l *Layer) DecodeSettings() (settings Settings, err error) {
	err = l.decode(&settings)
	return settings, err
}
