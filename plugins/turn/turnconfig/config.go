package turnconfig

import (
	"cmp"
	"fmt"

	"spindle/internal/fileio"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Options is the part of config.toml that turns use.
type Options struct {
	CompactAtTokens   int64                  `json:"model_auto_compact_token_limit"`
	CompactPrompt     string                 `json:"compact_prompt"`
	CompactPromptFile string                 `json:"experimental_compact_prompt_file"`
	Verbosity         string                 `json:"model_verbosity"`
	ReviewModel       string                 `json:"review_model"`
	WebSearch         protocol.WebSearchMode `json:"web_search"`
	OutputTokenLimit  int                    `json:"tool_output_token_limit"`
	AllowLoginShell   bool                   `json:"allow_login_shell"`
	Agents            struct {
		Enabled    bool    `json:"enabled"`
		MaxThreads int     `json:"max_threads"`
		MaxDepth   int     `json:"max_depth"`
		Model      *string `json:"default_subagent_model"`
		Effort     *string `json:"default_subagent_reasoning_effort"`
	} `json:"agents"`

	// A limit of zero is no limit.
	TurnLimits struct {
		MaxRequests int     `json:"max_requests"`
		MaxCostUSD  float64 `json:"max_cost_usd"`
	} `json:"turn_limits"`

	IncludeEnvironment bool `json:"include_environment_context"`
	IncludeDate        bool `json:"include_environment_context_time"`
	IncludeMode        bool `json:"include_collaboration_mode_instructions"`
	IncludePermissions bool `json:"include_permissions_instructions"`
	Skills             struct {
		IncludeCatalog bool `json:"include_instructions"`
	} `json:"skills"`

	Providers map[string]struct {
		Capabilities struct {
			ExternalWebAccess *bool `json:"external_web_access"`
		} `json:"capabilities"`
	} `json:"model_providers"`

	// Tools maps each tool name to a boolean or a table with an `enabled` key.
	Tools map[string]protocol.Raw `json:"tools"`
}

// Config is a thread's resolved configuration. It is immutable.
type Config struct {
	services.Config
	Options
	Search model.SearchOptions
	Scope  services.ConfigScope
}

// NewConfig decodes the options of resolved, applies their defaults, and reads the files that they name.
func NewConfig(resolved services.Config, scope services.ConfigScope, providerID string) (*Config, error) {
	config := &Config{Config: resolved, Scope: scope}
	if err := config.decodeOptions(providerID); err != nil {
		return nil, fmt.Errorf("invalid configuration: %w", err)
	}
	if config.CompactPrompt == "" && config.CompactPromptFile != "" {
		content, err := fileio.ReadText(config.CompactPromptFile)
		if err != nil {
			return nil, fmt.Errorf("invalid configuration: experimental_compact_prompt_file: %w", err)
		}
		config.CompactPrompt = string(content)
	}
	return config, nil
}

// IsToolEnabled reports whether the [tools] table leaves the named tool enabled.
func (c *Config) IsToolEnabled(name string) bool {
	setting := c.Tools[name]
	return setting.Kind() != 'f' && protocol.Member(setting, "enabled").Kind() != 'f'
}

func (c *Config) decodeOptions(providerID string) error {
	c.Options = Options{
		WebSearch: protocol.WebSearchModeCached, OutputTokenLimit: 10_000, AllowLoginShell: true,
		IncludeEnvironment: true, IncludeDate: true, IncludeMode: true, IncludePermissions: true,
	}
	c.Agents.Enabled = true
	c.Agents.MaxThreads = 6
	c.Agents.MaxDepth = 1
	c.Skills.IncludeCatalog = true
	if err := protocol.Unmarshal(c.Effective, &c.Options); err != nil {
		return err
	}
	externalAccess := c.Providers[providerID].Capabilities.ExternalWebAccess
	if externalAccess != nil && !*externalAccess && c.WebSearch == protocol.WebSearchModeLive {
		c.WebSearch = protocol.WebSearchModeCached
	}
	var agentLimits struct {
		Disabled   bool `json:"disable_native_tools"`
		MaxThreads *int `json:"max_concurrent_threads_per_session"`
	}
	agentFeature := protocol.Member(protocol.Member(c.Effective, "features"), "multi_agent_v2")
	err := cmp.Or(decodeTable(c.Tools["web_search"], &c.Search), decodeTable(agentFeature, &agentLimits))
	if c.Features["multi_agent_v2"] {
		c.Agents.Enabled = c.Agents.Enabled && !agentLimits.Disabled
		c.Agents.MaxThreads = min(c.Agents.MaxThreads, *cmp.Or(agentLimits.MaxThreads, &c.Agents.MaxThreads))
	}
	return err
}

// decodeTable decodes setting into target if it is a table. It ignores a boolean.
func decodeTable(setting protocol.Raw, target any) error {
	if setting.Kind() != '{' {
		return nil
	}
	return protocol.Unmarshal(setting, target)
}
