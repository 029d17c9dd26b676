// Package model streams responses from model providers.
//
// A [Client] selects a [Provider] by wire API and applies the retry policy. Input
// and output are history items for every API, so that a thread can change provider.
// An API that uses HTTP and server-sent events implements [Codec] in a package of
// its own, as the subpackages do, and passes it to [NewHTTPProvider].
package model

import (
	"context"
	"net/http"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Provider implements one wire API.
type Provider interface {
	// Stream makes one attempt at a response, and calls emit for each event, in order, before
	// it returns. The client retries only an error of type [*Failure], as its fields allow.
	Stream(ctx context.Context, access services.Access, request *Request, emit func(Event)) (Result, error)
}

// ProviderFunc adapts a function to [Provider].
type ProviderFunc func(ctx context.Context, access services.Access, request *Request, emit func(Event)) (Result, error)

// Stream calls f.
func (f ProviderFunc) Stream(ctx context.Context, access services.Access, request *Request, emit func(Event)) (Result, error) {
	return f(ctx, access, request, emit)
}

// Request is the input for one model response.
type Request struct {
	Model            string
	Instructions     string
	Input            []protocol.Raw // history items; each request extends the previous one, so that prompt caches hit
	Tools            []Tool
	DisableToolCalls bool                   // declares Tools, so that the cached prefix is unchanged, but sets tool_choice to "none"
	WebSearch        protocol.WebSearchMode // "" disables it; ignored if the provider has no web search
	Search           SearchOptions

	Effort, Summary, Verbosity, ServiceTier string // "" selects the provider's default
	OutputSchema                            protocol.Raw

	ThreadID, SessionID, TurnID, Originator string
	SubAgent                                string // the kind of sub-agent, such as "review"
	Metadata                                Metadata

	// Rules is merged over the provider's profile. It holds the rules that a rejection has revealed.
	Rules Rules

	// Socket, if not nil, is used instead of POST for a provider that supports WebSockets.
	Socket *Socket

	// Cache avoids encoding Input again in each request of a conversation. If it is nil, [Client.Stream] supplies a temporary one.
	Cache *EncodingCache
}

// SearchOptions is the tools.web_search table of config.toml.
type SearchOptions struct {
	AllowedDomains []string       `json:"allowed_domains"` // empty allows every domain
	ContextSize    string         `json:"context_size"`
	Location       SearchLocation `json:"location"`
}

// SearchLocation is the user's approximate location. The Responses and Anthropic APIs accept the same members.
type SearchLocation struct {
	Type     string `json:"type,omitzero"`
	Country  string `json:"country,omitzero"`
	Region   string `json:"region,omitzero"`
	City     string `json:"city,omitzero"`
	Timezone string `json:"timezone,omitzero"`
}

// UserLocation returns the value of a search tool's user_location member, which is zero if no location is configured.
func (o SearchOptions) UserLocation() SearchLocation {
	location := o.Location
	if location != (SearchLocation{}) {
		location.Type = "approximate"
	}
	return location
}

// Metadata is the client-supplied metadata of a turn, which is forwarded to the provider.
type Metadata struct {
	ParentTurnID, RootTurnID, Trigger string
	Client                            map[string]string
}

// Tool is a function that the model may call.
type Tool struct {
	// Namespace groups tools. It is joined with Name in a request, and split from it again in a call.
	Namespace, NamespaceDescription string

	Name, Description string
	Parameters        protocol.Raw // a JSON Schema
}

// EventKind determines which fields of an [Event] are set.
type EventKind int

// The event kinds, each with the fields that it sets.
const (
	ItemAdded        EventKind = iota // ItemID, Item: a message, reasoning item or web search has started
	TextDelta                         // ItemID, Delta
	SummaryPartAdded                  // ItemID, Index
	SummaryDelta                      // ItemID, Index, Delta
	ReasoningDelta                    // ItemID, Index, Delta: raw reasoning text
	ItemDone                          // ItemID, Item: Item can be appended to the history unchanged
	Retrying                          // Err: the open items are discarded, and the response restarts
	Warning                           // Delta: a message for the user, which may be emitted repeatedly
	Repaired                          // Item: must be appended to the history, to avoid a rejection; Delta: a message for the user, or ""
	ResponseHeaders                   // Headers: of an HTTP response, which may be an error
)

// Event is one event of a response. A delta always follows its item's ItemAdded.
// An ItemDone may have no ItemAdded. Item ids and call ids are never empty.
type Event struct {
	Kind   EventKind
	ItemID string
	Item   protocol.Raw
	Index  int64
	Delta  string
	Err    *Error

	Headers http.Header
}

// Result describes a completed response.
type Result struct {
	Usage *protocol.TokenUsageBreakdown // nil if the provider reported none

	// ContextTokens is the size of the context after the response, if Usage is the sum of several model calls. Otherwise it is 0.
	ContextTokens int64

	// HasTruncatedCall accompanies the failure of a response that reached the output limit within a tool call, which is discarded.
	HasTruncatedCall bool

	// NeedsFollowUp is true if the provider expects another request even without a tool call.
	NeedsFollowUp bool
}

// Error is a failure in the form that is reported to clients.
type Error struct {
	protocol.TurnError

	// IsOutputLimit is true if the response was cut by the model's output limit. The error then accompanies a valid [Result].
	IsOutputLimit bool

	// IsRequestTooLarge is true for a limit on the request's bytes or on tokens per minute, as opposed to the context window.
	IsRequestTooLarge bool

	// ExcessTokens is the amount by which the request alone exceeds a limit of tokens per minute, or 0.
	ExcessTokens int64

	// IsMalformedCall is true if the provider rejected a tool call that the model made.
	IsMalformedCall bool
}

func (e *Error) Error() string { return e.Message }
