package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"spindle/internal/jsonscan"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	defaultStartupTimeout = 30 * time.Second
	defaultToolTimeout    = 5 * time.Minute
	defaultGraceMs        = 1000

	// maxTimeout prevents a large setting from overflowing time.Duration.
	maxTimeout = 365 * 24 * time.Hour
)

// settings is the MCP configuration from config.toml and the bundles.
type settings struct {
	Tables           map[string]protocol.Raw `json:"mcp_servers"`
	GraceMs          *int64                  `json:"mcp_optional_startup_grace_ms"`
	CredentialsStore string                  `json:"mcp_oauth_credentials_store"`
	CallbackPort     int                     `json:"mcp_oauth_callback_port"`
	CallbackURL      string                  `json:"mcp_oauth_callback_url"`

	servers []*server // sorted by name
}

// server is one [mcp_servers.NAME] table.
type server struct {
	launchSettings
	policy

	Enabled           *bool       `json:"enabled"`
	Required          bool        `json:"required"`
	StartupTimeoutSec float64     `json:"startup_timeout_sec"`
	StartupTimeoutMs  float64     `json:"startup_timeout_ms"`
	ToolTimeoutSec    float64     `json:"tool_timeout_sec"`
	Scopes            []string    `json:"scopes"`
	OAuthResource     string      `json:"oauth_resource"`
	OAuth             oauthClient `json:"oauth"`

	name, bundleID string

	// extensions are the client capabilities that are advertised to the server.
	extensions protocol.Raw

	// isHandshakeOnly is true if the feature mcp_2026_07_28 is disabled.
	isHandshakeOnly bool

	// configErr is the table's validation error. It affects only this server.
	configErr error

	// launchKey is equal for servers with equal launch settings, and policyKey for those that filter and approve tools equally.
	launchKey, policyKey string
}

// launchSettings are the settings whose change requires a restart of the server.
type launchSettings struct {
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	EnvVars []protocol.Raw    `json:"env_vars"` // names, or tables with a name
	Cwd     string            `json:"cwd"`

	URL               string            `json:"url"`
	BearerTokenEnvVar string            `json:"bearer_token_env_var"`
	HTTPHeaders       map[string]string `json:"http_headers"`
	EnvHTTPHeaders    map[string]string `json:"env_http_headers"`
}

// policy is the settings that select the enabled tools and their approval modes.
type policy struct {
	EnabledTools  protocol.NullList[string] `json:"enabled_tools"`
	DisabledTools []string                  `json:"disabled_tools"`
	ApprovalMode  string                    `json:"default_tools_approval_mode"`
	Tools         map[string]toolPolicy     `json:"tools"`
}

type toolPolicy struct {
	Enabled      *bool  `json:"enabled"`
	ApprovalMode string `json:"approval_mode"`
}

type oauthClient struct {
	ClientID          string `json:"client_id"`
	ClientSecret      string `json:"client_secret"`
	ClientMetadataURL string `json:"client_metadata_url"`
	CallbackPort      int    `json:"callback_port"`
	CallbackURL       string `json:"callback_url"`
}

// resolveSettings reads a thread's MCP settings. A server in config.toml takes precedence over a bundle's with the same name.
func (m *manager) resolveSettings(ctx context.Context, scope services.McpThread, extensions protocol.Raw) (*settings, error) {
	config, err := sdk.Invoke(ctx, m.plugin, services.ConfigResolve, scope.Scope)
	if err != nil {
		return nil, err
	}
	resolved := &settings{}
	if err := protocol.Unmarshal(config.Effective, resolved); err != nil {
		return nil, protocol.Internal("invalidConfig", "invalid MCP settings: %v", jsonscan.SanitizeError(err))
	}
	var bundled []services.BundleServer
	config.Instructions = nil
	if config.UsesMcp {
		scope := services.ExtensionScope{Cwd: scope.Scope.Cwd, Config: config, DisabledBundles: scope.DisabledBundles}
		bundled, err = sdk.Invoke(ctx, m.plugin, services.ExtensionMcpServers, scope)
	}
	if err != nil && !protocol.HasKind(err, protocol.KindPluginNotLoaded) {
		return nil, err
	}
	declared := map[string]services.BundleServer{}
	for _, entry := range slices.Backward(bundled) {
		declared[entry.Name] = entry
	}
	for name, table := range resolved.Tables {
		// A table with neither command nor url only overrides settings of a bundle's server.
		if _, ok := declared[name]; !ok || protocol.Member(table, "command") != nil || protocol.Member(table, "url") != nil {
			declared[name] = services.BundleServer{Name: name}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		entry := &server{name: name, bundleID: declared[name].BundleID, extensions: extensions}
		entry.isHandshakeOnly = !config.Features["mcp_2026_07_28"]
		entry.mergeTables(cmp.Or(scope.Scope.Cwd, m.cwd), declared[name].Config, resolved.Tables[name])
		if !entry.isAllowedBy(config.Required.McpServers) {
			entry.Enabled = new(false)
		}
		resolved.servers = append(resolved.servers, entry)
	}
	return resolved, nil
}

// mergeTables merges tables into the server, later ones taking precedence, and validates the result.
func (s *server) mergeTables(cwd string, tables ...protocol.Raw) {
	for _, table := range tables {
		if !protocol.IsNull(table) {
			s.configErr = cmp.Or(s.configErr, jsonscan.SanitizeError(protocol.Unmarshal(table, s)), checkUnsupportedKeys(table))
		}
	}
	s.configErr = cmp.Or(s.configErr, s.validate())
	if s.configErr != nil {
		s.configErr = fmt.Errorf("invalid settings in mcp_servers.%s: %w", s.name, s.configErr)
	}
	if s.Command != "" && !filepath.IsAbs(s.Cwd) {
		s.Cwd = filepath.Join(cwd, s.Cwd)
	}
	s.launchKey = computeKey(s.name, s.launchSettings, s.extensions, s.isHandshakeOnly, fmt.Sprint(s.configErr))
	s.policyKey = computeKey(s.bundleID, s.policy)
}

// isAllowedBy reports whether the server is in the administrator's allowlist. A nil allowlist allows every server.
func (s *server) isAllowedBy(allowed map[string]services.AllowedServer) bool {
	identity := allowed[s.name].Identity
	return allowed == nil || s.Command != "" && s.Command == identity.Command || s.URL != "" && s.URL == identity.URL
}

func (s *server) validate() error {
	if (s.Command == "") == (s.URL == "") {
		return errors.New("set either command or url")
	}
	if min(s.StartupTimeoutSec, s.StartupTimeoutMs, s.ToolTimeoutSec) < 0 {
		return errors.New("a timeout is negative: startup_timeout_sec, startup_timeout_ms and tool_timeout_sec must be 0 or more")
	}
	modes := []string{s.ApprovalMode}
	for _, tool := range s.Tools {
		modes = append(modes, tool.ApprovalMode)
	}
	for _, mode := range modes {
		if !slices.Contains([]string{"", "auto", "prompt", "writes", "approve"}, mode) {
			return fmt.Errorf("unknown approval mode %q", mode)
		}
	}
	return nil
}

// checkUnsupportedKeys rejects each key that is unsafe to ignore: the server would run in the wrong environment,
// without its credentials, or with tools that the user has hidden.
func checkUnsupportedKeys(table protocol.Raw) error {
	for _, key := range []string{"environment_id", "experimental_environment", "bearer_token", "http_headers_helper", "omit_tools_from"} {
		value := protocol.Member(table, key)
		if !protocol.IsNull(value) && protocol.Text(value) != services.LocalEnvironmentID && string(value) != "[]" {
			return fmt.Errorf("%s is not supported", key)
		}
	}
	return nil
}

// computeKey returns a string that is equal for equal values.
func computeKey(values ...any) string {
	encoded, _ := protocol.Marshal(values) // cannot fail: the values were decoded from JSON
	return string(encoded)
}

func (s *server) isEnabled() bool { return s.Enabled == nil || *s.Enabled }

func (s *server) getStartupTimeout() time.Duration {
	return cmp.Or(secondsToDuration(s.StartupTimeoutSec), secondsToDuration(s.StartupTimeoutMs/1000), defaultStartupTimeout)
}

func (s *server) getToolTimeout() time.Duration {
	return cmp.Or(secondsToDuration(s.ToolTimeoutSec), defaultToolTimeout)
}

func secondsToDuration(seconds float64) time.Duration {
	return time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second))
}

// getGracePeriod returns how long a turn waits for a server that is not required. A setting of 0 means no limit.
func (s *settings) getGracePeriod() time.Duration {
	return cmp.Or(secondsToDuration(float64(*cmp.Or(s.GraceMs, new(int64(defaultGraceMs))))/1000), maxTimeout)
}

func (p *policy) allowsTool(tool string) bool {
	enabled := p.Tools[tool].Enabled
	isListed := p.EnabledTools == nil || slices.Contains(p.EnabledTools, tool)
	return isListed && !slices.Contains(p.DisabledTools, tool) && (enabled == nil || *enabled)
}

// getApprovalMode returns the value for [services.McpTool].Approval.
func (p *policy) getApprovalMode(tool string, readOnly, lowRisk bool) string {
	switch mode := cmp.Or(p.Tools[tool].ApprovalMode, p.ApprovalMode, "auto"); {
	case mode == "auto" && lowRisk:
		return "approve"
	case mode != "writes":
		return mode
	case readOnly:
		return "approve"
	default:
		return "prompt"
	}
}
