package account

import (
	"cmp"
	"maps"
	"net/http"
	"os"
	"strings"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	openAIBaseURL     = "https://api.openai.com/v1"
	chatgptBackendURL = "https://chatgpt.com/backend-api"
	anthropicVersion  = "2023-06-01"
	maxRetries        = 100
)

// providerTable is [model_providers.ID].
type providerTable struct {
	Name           string            `json:"name"`
	BaseURL        string            `json:"base_url"`
	WireAPI        services.WireAPI  `json:"wire_api"`
	Query          map[string]string `json:"query_params"`
	Headers        map[string]string `json:"http_headers"`
	HeaderVars     map[string]string `json:"env_http_headers"`
	RequestRetries *int              `json:"request_max_retries"`
	StreamRetries  *int              `json:"stream_max_retries"`
	IdleTimeoutMs  int64             `json:"stream_idle_timeout_ms"`
	Profile        protocol.Raw      `json:"profile"`

	SupportsWebSockets *bool `json:"supports_websockets"`
	ConnectTimeoutMs   int64 `json:"websocket_connect_timeout_ms"`

	// The sources of a credential. The first that is set is used.
	EnvKey      string        `json:"env_key"`
	BearerToken string        `json:"experimental_bearer_token"`
	Command     *tokenCommand `json:"auth"`
	UsesLogin   *bool         `json:"requires_openai_auth"`

	EnvKeyHelp   string `json:"env_key_instructions"`
	Capabilities struct {
		WebSearch *bool `json:"web_search"`
	} `json:"capabilities"`

	// These ways to authenticate are not supported.
	AWS          protocol.Raw `json:"aws"`
	GatewayOAuth protocol.Raw `json:"gateway_oauth"`
}

type provider struct {
	providerTable
	id string
}

// resolveProvider merges a configured table over the built-in defaults. An empty id selects the default provider.
func (s *settings) resolveProvider(id string) (*provider, error) {
	id = cmp.Or(id, s.Provider)
	table, configured := s.Providers[id]
	var name, baseURL string
	switch id {
	case services.ProviderOpenAI:
		name, baseURL, table.UsesLogin = "OpenAI", s.OpenAIBaseURL, cmp.Or(table.UsesLogin, new(true))
	case services.ProviderOllama:
		name, baseURL = "Ollama", "http://localhost:11434/v1"
	case services.ProviderLMStudio:
		name, baseURL = "LM Studio", "http://localhost:1234/v1"
	default:
		if !configured {
			return nil, services.ProviderNotConfigured(id, "")
		}
	}
	table.Name, table.BaseURL = cmp.Or(table.Name, name, id), cmp.Or(table.BaseURL, baseURL)
	table.WireAPI = cmp.Or(table.WireAPI, services.WireResponses)
	return &provider{table, id}, nil
}

// usesLogin reports whether the provider gets the credentials of account/login/start.
func (p *provider) usesLogin() bool {
	return protocol.Deref(p.UsesLogin) && p.EnvKey == "" && p.BearerToken == "" && p.Command == nil
}

func (p *provider) isOpenAI() bool { return p.id == services.ProviderOpenAI || p.Name == "OpenAI" }

func (p *provider) validate() error {
	switch {
	case p.AWS != nil || p.GatewayOAuth != nil:
		return protocol.InvalidRequest(
			protocol.KindNotSupported,
			"model provider `%s`: `aws` and `gateway_oauth` are not supported; use `env_key` or an `auth` command",
			p.id,
		)
	case p.BaseURL == "" && !p.isOpenAI() && !protocol.Deref(p.UsesLogin): // a missing URL must not default to OpenAI's
		return protocol.InvalidRequest(services.KindInvalidConfig, "model provider `%s` has no `base_url` in config.toml", p.id)
	}
	return nil
}

// newEndpoint applies the defaults, and puts the credential in the header that the wire API requires.
func (p *provider) newEndpoint(s *settings, c credential) services.Provider {
	baseURL := openAIBaseURL
	if c.isChatGPT {
		baseURL = strings.TrimRight(cmp.Or(s.ChatgptBaseURL, chatgptBackendURL), "/") + "/codex"
	}
	headers := map[string]string{}
	setHeader := func(name, value string) {
		value = strings.TrimSpace(value)
		if value != "" {
			headers[http.CanonicalHeaderKey(name)] = value
		}
	}
	if p.WireAPI == services.WireAnthropic {
		setHeader("anthropic-version", anthropicVersion)
	}
	if p.id == services.ProviderOpenAI {
		setHeader("OpenAI-Organization", os.Getenv("OPENAI_ORGANIZATION"))
		setHeader("OpenAI-Project", os.Getenv("OPENAI_PROJECT"))
	}
	for name, value := range p.Headers {
		setHeader(name, value)
	}
	for name, variable := range p.HeaderVars {
		setHeader(name, os.Getenv(variable))
	}
	switch {
	case c.secret == "":
	case p.WireAPI == services.WireAnthropic && c.isAPIKey:
		setHeader("x-api-key", c.secret)
	default:
		setHeader("Authorization", "Bearer "+c.secret)
	}
	setHeader("chatgpt-account-id", c.accountID)
	// Only OpenAI's own endpoints use the WebSocket by default, since a proxy may accept only POST.
	isOwnEndpoint := p.id == services.ProviderOpenAI && p.BaseURL == "" && (!c.isChatGPT || s.ChatgptBaseURL == "")
	return services.Provider{
		ID:                  p.id,
		Name:                p.Name,
		WireAPI:             p.WireAPI,
		BaseURL:             strings.TrimRight(cmp.Or(p.BaseURL, baseURL), "/"),
		Query:               maps.Clone(p.Query),
		Headers:             headers,
		Profile:             p.Profile,
		RequestMaxRetries:   min(*cmp.Or(p.RequestRetries, new(4)), maxRetries),
		StreamMaxRetries:    min(*cmp.Or(p.StreamRetries, new(5)), maxRetries),
		StreamIdleTimeoutMs: cmp.Or(p.IdleTimeoutMs, 300_000),

		SupportsWebSockets:        *cmp.Or(p.SupportsWebSockets, &isOwnEndpoint),
		WebSocketConnectTimeoutMs: p.ConnectTimeoutMs,
	}
}

// supportsWebSearch reports whether the provider is known or configured to run the web search tool.
func (p *provider) supportsWebSearch() bool {
	if p.WireAPI == services.WireAnthropic {
		return *cmp.Or(p.Capabilities.WebSearch, new(strings.HasPrefix(p.BaseURL, "https://api.anthropic.com/")))
	}
	return p.WireAPI == services.WireResponses && *cmp.Or(p.Capabilities.WebSearch, new(p.isOpenAI() || protocol.Deref(p.UsesLogin)))
}
