package services

import "spindle/sdk/protocol"

// Methods of the account plugin.
var (
	// AccountAccess returns the endpoint, credentials and metadata of a model. It is called for each turn, so it
	// should cache what it fetches.
	AccountAccess = newRepeatableMethod[AccessParams, Access]("private/account/access")

	// AccountDefaultModel returns the model for a thread whose settings specify none.
	AccountDefaultModel = newRepeatableMethod[AccessParams, string]("private/account/defaultModel")

	// RateLimitsReceived is sent to plugins when the headers of a model response have rate limits.
	RateLimitsReceived = protocol.Notification[protocol.RateLimitSnapshot]{Name: "private/account/rateLimitsReceived"}
)

// Error kinds of [AccountAccess]. Their messages name the setting that the user must change.
const (
	KindNoCredentials = "noCredentials"
	KindCannotRefresh = "cannotRefresh" // the credential was rejected and cannot be refreshed
	KindRefreshFailed = "refreshFailed" // an I/O error: a retry may succeed
)

// The providers that exist without a table in config.toml.
const (
	ProviderOpenAI   = "openai" // the default
	ProviderOllama   = "ollama"
	ProviderLMStudio = "lmstudio"
)

// ProviderNotConfigured returns the error for an unknown provider id. Clients match its data.type.
func ProviderNotConfigured(id, prefix string) *protocol.Error {
	const kind = "modelProviderNotConfigured"
	return protocol.InvalidRequest(kind, "%sModel provider `%s` not found", prefix, id).With("type", kind).With("modelProvider", id)
}

// AccessParams names a provider and a model.
type AccessParams struct {
	// Config is [Config].Effective of the thread.
	Config   protocol.Raw `json:"config"`
	Provider string       `json:"provider"`
	Model    string       `json:"model"`

	// Rejected is the [Access].Credential for which the provider returned status 401. Callers that report the same
	// credential share one refresh.
	Rejected string `json:"rejected"`
}

// Access has everything that is needed to send a request to a model.
type Access struct {
	Provider Provider  `json:"provider"`
	Model    ModelInfo `json:"model"`

	// Credential identifies the credential in Provider.Headers without revealing it.
	Credential string `json:"credential"`
}

// WireAPI is the format of a provider's requests.
type WireAPI string

// The supported wire APIs.
const (
	WireResponses WireAPI = "responses"
	WireChat      WireAPI = "chat"
	WireAnthropic WireAPI = "anthropic"
)

// Provider is a model endpoint, with defaults applied.
type Provider struct {
	ID      string  `json:"id"`
	Name    string  `json:"name"`
	WireAPI WireAPI `json:"wireApi"`

	// BaseURL has no trailing slash, and lacks only /responses, /chat/completions or /messages.
	BaseURL string            `json:"baseUrl"`
	Query   map[string]string `json:"query"`

	// Headers include the credential, in the form that WireAPI expects. Never log them.
	Headers map[string]string `json:"headers"`

	// Profile is the table [model_providers.ID.profile], which overrides how requests are adapted to the provider.
	Profile protocol.Raw `json:"profile,omitzero"`

	RequestMaxRetries   int   `json:"requestMaxRetries"`
	StreamMaxRetries    int   `json:"streamMaxRetries"`
	StreamIdleTimeoutMs int64 `json:"streamIdleTimeoutMs"`

	// SupportsWebSockets selects the WebSocket transport of the Responses API. A timeout of 0 selects the default.
	SupportsWebSockets        bool  `json:"supportsWebSockets,omitzero"`
	WebSocketConnectTimeoutMs int64 `json:"webSocketConnectTimeoutMs,omitzero"`
}

// TierFast is the provider's name for the service tier that users call fast,
// and TierDefault means no tier.
const (
	TierFast    = "priority"
	TierDefault = "default"
)

// ModelInfo is a model's metadata, from the catalog and the configuration.
type ModelInfo struct {
	Known           bool   `json:"known"`           // false if the other fields are defaults
	ContextWindow   int64  `json:"contextWindow"`   // in tokens; model_context_window overrides it
	MaxOutputTokens int64  `json:"maxOutputTokens"` // for APIs that require a limit
	Reasoning       bool   `json:"reasoning"`       // accepts a reasoning effort and summary
	DefaultEffort   string `json:"defaultEffort"`
	Verbosity       bool   `json:"verbosity"` // accepts text.verbosity
	WebSearch       bool   `json:"webSearch"` // supports the provider's web search tool

	Price *Price `json:"price,omitzero"` // nil if it is unknown

	// TruncatesInput is true for a server that cuts a prompt which is too long, instead of rejecting it.
	TruncatesInput bool `json:"truncatesInput,omitzero"`

	// Warning is shown to the user once for each thread.
	Warning string `json:"warning,omitzero"`
}

// Price is what a model charges, in US dollars for a million tokens.
type Price struct {
	Input       float64 `json:"input"`
	CachedInput float64 `json:"cachedInput"`
	CacheWrite  float64 `json:"cacheWrite"`
	Output      float64 `json:"output"`
}

// ComputeCost returns the cost of one response in US dollars. The input tokens of usage include those
// that were read from the cache or written to it, and its output tokens include reasoning.
func (p Price) ComputeCost(usage protocol.TokenUsageBreakdown) float64 {
	uncachedTokens := max(0, usage.InputTokens-usage.CachedInputTokens-usage.CacheWriteInputTokens)
	inputCost := float64(uncachedTokens)*p.Input + float64(usage.CachedInputTokens)*p.CachedInput
	return (inputCost + float64(usage.CacheWriteInputTokens)*p.CacheWrite + float64(usage.OutputTokens)*p.Output) / 1e6
}
