package model

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"spindle/plugins/turn/model/schema"
	"spindle/sdk/services"
)

// Rules is how an endpoint and a model deviate from their wire API. The zero value suits most servers.
// The JSON names are the keys of [model_providers.ID.profile].
type Rules struct {
	DeveloperRole    bool `json:"developer_role"`     // Responses: instructions are developer messages, at any index
	ToolOutputImages bool `json:"tool_output_images"` // Responses: a tool's output may contain images
	EncryptedItems   bool `json:"encrypted_items"`    // Responses: the reasoning and summaries that OpenAI encrypted are readable

	PromptCacheKey bool `json:"prompt_cache_key"` // Chat: the member of that name is accepted
	CacheMarks     bool `json:"cache_marks"`      // Chat: only a prefix that ends with cache_control is cached

	MaxTools     int            `json:"max_tools"` // 0 is unlimited
	ToolSchema   schema.Dialect `json:"tool_schema"`
	OutputSchema schema.Dialect `json:"output_schema"`

	CallIDs            CallIDFormat `json:"call_ids"`
	CallSignatures     bool         `json:"call_signatures"`      // Chat: the first call of a message needs a thought signature
	AssistantAfterTool bool         `json:"assistant_after_tool"` // Chat: a user message must not directly follow a tool message
	NoStreamOptions    bool         `json:"no_stream_options"`    // Chat: stream_options is rejected

	NoFinishReason bool `json:"no_finish_reason"` // Chat, Anthropic: the last event alone means that the response is complete

	ReasoningReplay      ReasoningReplay `json:"reasoning_replay"`
	StrictReasoning      bool            `json:"strict_reasoning"`       // a model without reasoning rejects the reasoning parameters
	LateEncryptedContent bool            `json:"late_encrypted_content"` // Responses: encrypted_content may be only in response.completed
	NoEffortWithTools    bool            `json:"no_effort_with_tools"`   // Chat: tools require the effort "none"

	Thinking          ThinkingMode `json:"thinking"`            // Anthropic
	NoXHighEffort     bool         `json:"no_xhigh_effort"`     // Anthropic: "high" replaces "xhigh"
	DropStaleThinking bool         `json:"drop_stale_thinking"` // Anthropic: thinking is bound to its prefix, and the server can drop it
}

// CallIDFormat is the format that the ids of past tool calls must have.
type CallIDFormat string

// The call id formats. The zero value is [CallIDsAny].
const (
	CallIDsAny           CallIDFormat = "any" // within the limits of the wire API
	CallIDsAlphanumeric9 CallIDFormat = "alphanumeric9"
)

// ReasoningReplay determines which past reasoning a request contains.
type ReasoningReplay string

// The replay modes. The zero value is [ReplayOwn].
const (
	ReplayOwn      ReasoningReplay = "own"      // what the same provider returned, in the format in which it returned it
	ReplayRequired ReasoningReplay = "required" // Chat: also an empty reasoning_content in each assistant message that has none
	ReplayNone     ReasoningReplay = "none"
)

// ThinkingMode is how a request to the Anthropic API encodes the reasoning effort.
type ThinkingMode string

// The thinking modes. The zero value is [ThinkingBudget].
const (
	ThinkingBudget   ThinkingMode = "budget"
	ThinkingAdaptive ThinkingMode = "adaptive"
)

// Merge returns r with each field replaced that is not zero in overrides.
func (r Rules) Merge(overrides Rules) Rules {
	if overrides == (Rules{}) {
		return r
	}
	target, source := reflect.ValueOf(&r).Elem(), reflect.ValueOf(overrides)
	for i := range source.NumField() {
		if !source.Field(i).IsZero() {
			target.Field(i).Set(source.Field(i))
		}
	}
	return r
}

func (r Rules) validate() error {
	if r.MaxTools < 0 {
		return fmt.Errorf("max_tools is %d; expected 0 or more", r.MaxTools)
	}
	return cmp.Or(
		checkOneOf("tool_schema", r.ToolSchema, schema.Standard, schema.Anthropic, schema.Gemini),
		checkOneOf("output_schema", r.OutputSchema, schema.Standard, schema.Anthropic),
		checkOneOf("call_ids", r.CallIDs, CallIDsAny, CallIDsAlphanumeric9),
		checkOneOf("reasoning_replay", r.ReasoningReplay, ReplayOwn, ReplayRequired, ReplayNone),
		checkOneOf("thinking", r.Thinking, ThinkingBudget, ThinkingAdaptive),
	)
}

func checkOneOf[T ~string](key string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q; expected one of %q", key, value, allowed)
}

// Profile is the result of applying [profileTable] and the configuration to one endpoint and model.
type Profile struct {
	Name string `json:"name"` // one of [ListProfileNames]
	Rules
	OverflowTexts []string `json:"overflow_texts"` // configured, in addition to those of the table
}

// ListProfileNames returns the names of the profiles, sorted.
func ListProfileNames() []string {
	var names []string
	for i := range profileTable {
		names = append(names, profileTable[i].names...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SelectProfile returns the profile of a model. It fails only if the provider's profile table in config.toml is invalid.
func SelectProfile(access services.Access, modelName string) (Profile, error) {
	var configured Profile
	err := applyConfiguredProfile(&configured, access.Provider)
	if err != nil {
		return Profile{}, fmt.Errorf("invalid [model_providers.%s.profile] in config.toml: %w", access.Provider.ID, err)
	}
	name := cmp.Or(configured.Name, detectProfileName(access))
	normalizedModel := normalizeModelName(modelName)
	var profile Profile
	for i := range profileTable {
		if profileTable[i].matches(name, access.Provider.WireAPI, normalizedModel) {
			profile.Rules = profile.Merge(profileTable[i].rules)
		}
	}
	err = applyConfiguredProfile(&profile, access.Provider) // unlike Merge, this also applies false and 0
	profile.Name = name
	return profile, err
}

func applyConfiguredProfile(profile *Profile, provider services.Provider) error {
	if len(provider.Profile) == 0 {
		return nil
	}
	err := json.Unmarshal(provider.Profile, profile, json.RejectUnknownMembers(true))
	if err != nil {
		return err
	}
	return cmp.Or(checkOneOf("name", profile.Name, ListProfileNames()...), profile.validate())
}

// detectProfileName selects a profile by the host of the base URL, or else by the provider's id.
func detectProfileName(access services.Access) string {
	var host string
	endpoint, err := url.Parse(access.Provider.BaseURL)
	if err == nil { // an invalid URL is reported when the request is sent
		host = "." + strings.ToLower(endpoint.Host)
	}
	name := genericProfile
	if access.Model.WebSearch && access.Provider.WireAPI == services.WireResponses {
		name = "openai" // a proxy that runs OpenAI's search tool
	}
	for i := range profileTable {
		row := &profileTable[i]
		if slices.ContainsFunc(row.hosts, func(suffix string) bool { return strings.HasSuffix(host, suffix) }) {
			return row.names[0]
		}
		if slices.Contains(row.names, access.Provider.ID) {
			name = access.Provider.ID
		}
	}
	return name
}

// normalizeModelName returns name in lower case, with "-" as its only separator and as its last character.
func normalizeModelName(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("./:@_", r) {
			return '-'
		}
		return r
	}, strings.ToLower(name)) + "-"
}

// profileRow is one row of [profileTable]. An empty condition matches everything.
type profileRow struct {
	names   []string         // the profiles that the row applies to
	hosts   []string         // suffixes of "." + HOST[:PORT] that select the profile names[0]
	wireAPI services.WireAPI // the API that the row applies to
	models  []string         // patterns of [path.Match] for the result of normalizeModelName

	rules         Rules
	overflowTexts []string // in lower case; "*" matches any text
}

func (r *profileRow) matches(name string, wireAPI services.WireAPI, normalizedModel string) bool {
	if r.names != nil && !slices.Contains(r.names, name) || r.wireAPI != "" && r.wireAPI != wireAPI {
		return false
	}
	return r.models == nil || slices.ContainsFunc(r.models, func(pattern string) bool {
		isMatch, _ := path.Match(pattern, normalizedModel) // the patterns are constants
		return isMatch
	})
}

// IsOverflow reports whether an error body says that the request exceeds the context window.
// It tests the texts of every profile, since a gateway relays the errors of its upstream providers.
func (p Profile) IsOverflow(body string) bool {
	body = strings.ToLower(body)
	isInBody := func(text string) bool { return text != "" && containsInOrder(body, strings.ToLower(text)) }
	return slices.ContainsFunc(p.OverflowTexts, isInBody) ||
		slices.ContainsFunc(profileTable, func(row profileRow) bool { return slices.ContainsFunc(row.overflowTexts, isInBody) })
}

// containsInOrder reports whether text contains the parts of pattern, which are separated by "*", in order.
func containsInOrder(text, pattern string) bool {
	for part := range strings.SplitSeq(pattern, "*") {
		_, rest, found := strings.Cut(text, part)
		if !found {
			return false
		}
		text = rest
	}
	return true
}
