package account

import (
	"context"
	"slices"
	"strings"

	"spindle/internal/jsonscan"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// settings are the keys of config.toml that this plugin uses.
type settings struct {
	Prices map[string]*configuredPrice `json:"model_prices"`

	Model          string                   `json:"model"`
	Provider       string                   `json:"model_provider"`
	Providers      map[string]providerTable `json:"model_providers"`
	OpenAIBaseURL  string                   `json:"openai_base_url"`
	ChatgptBaseURL string                   `json:"chatgpt_base_url"`

	CatalogFile     string `json:"model_catalog_json"`
	ContextWindow   int64  `json:"model_context_window"`
	MaxOutputTokens int64  `json:"model_max_output_tokens"`
	Effort          string `json:"model_reasoning_effort"`
	Reasoning       *bool  `json:"model_supports_reasoning_summaries"`

	Store       protocol.CliAuthCredentialsStoreMode `json:"cli_auth_credentials_store"`
	LoginMethod protocol.ForcedLoginMethod           `json:"forced_login_method"`
	Workspaces  workspaces                           `json:"forced_chatgpt_workspace_id"`

	required services.RequiredProviders
}

// workspaces is one id or a list of ids. An empty list allows every workspace.
type workspaces []string

func (w *workspaces) UnmarshalJSON(data []byte) error {
	if id := protocol.Raw(data); id.Kind() == '"' {
		*w = strings.Fields(protocol.Text(id)) // a blank id is no restriction
		return nil
	}
	return protocol.Unmarshal(data, (*[]string)(w))
}

func (w workspaces) allows(id string) bool { return len(w) == 0 || slices.Contains(w, id) }

func parseSettings(effective protocol.Raw) (*settings, error) {
	s := &settings{Provider: services.ProviderOpenAI}
	if protocol.IsNull(effective) {
		return s, nil
	}
	if err := protocol.Unmarshal(effective, s); err != nil {
		return nil, protocol.InvalidRequest(
			services.KindInvalidConfig,
			"invalid model or account setting in config.toml: %v",
			jsonscan.SanitizeError(err),
		)
	}
	return s, nil
}

// loadSettings reads the configuration layers that apply outside any project.
func (svc *service) loadSettings(ctx context.Context) (*settings, error) {
	config, err := sdk.Invoke(ctx, svc.plugin, services.ConfigResolve, services.ConfigScope{})
	if err != nil {
		return nil, err
	}
	s, err := parseSettings(config.Effective)
	if err == nil {
		s.required = config.Required.Providers
	}
	return s, err
}

// loadProvider loads the settings and one provider. A nil id selects the default provider.
func (svc *service) loadProvider(ctx context.Context, id *string) (*settings, *provider, error) {
	s, err := svc.loadSettings(ctx)
	if err != nil {
		return nil, nil, err
	}
	p, err := s.resolveProvider(protocol.Deref(id))
	return s, p, err
}
