// Package responses implements OpenAI's Responses API, without server-side state.
package responses

import (
	"maps"
	"slices"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// NewProvider returns the provider for wire_api = "responses".
func NewProvider() model.Provider { return model.NewHTTPProvider(Codec{}) }

// Codec implements [model.Codec]. The JSON of an encoded item is one input item.
type Codec struct{}

// Path implements [model.Codec].
func (Codec) Path() string { return "/responses" }

// EncodeItem implements [model.Codec].
func (Codec) EncodeItem(item *model.InputItem, target model.Target) model.EncodedItem {
	switch item.Type {
	case history.TypeMessage:
		return encodeMessage(item, target)
	case history.TypeFunctionCall:
		if item.Origin != "" {
			item.Origin, item.ProviderData, item.Raw = "", nil, nil
		}
		return model.EncodedItem{Kind: model.KindCall, CallID: item.CallID, JSON: item.JSON()}
	case history.TypeFunctionCallOutput:
		return encodeCallOutput(item, target)
	case history.TypeReasoning:
		if isReplayable(item, target) {
			return model.EncodedItem{Kind: model.KindReasoning, JSON: model.SetMember(item.JSON(), history.OriginMember, nil)}
		}
	case history.TypeWebSearchCall:
		if target.HasWebSearch && item.Origin == "" { // only the searches of other APIs have an origin
			return model.EncodedItem{Kind: model.KindAssistantMessage, JSON: item.JSON()}
		}
	default:
		if item.IsEncryptedSummary() && target.EncryptedItems {
			return model.EncodedItem{Kind: model.KindUserMessage, JSON: item.JSON()}
		}
	}
	return model.EncodedItem{}
}

// encodeMessage gives a developer message the user role if the target lacks the developer role. Chat
// templates skip a role that they do not know, and some reject a system message at any index but 0.
func encodeMessage(item *model.InputItem, target model.Target) model.EncodedItem {
	encoded := model.EncodedItem{Kind: model.GetMessageKind(item.Role)}
	if encoded.Kind == model.KindDeveloperMessage && !target.DeveloperRole {
		encoded.Text = item.Content.JoinText()
		if len(item.Content.Images()) > 0 {
			encoded.Kind = model.KindUserMessage // the instructions are only text
		}
		item = model.NewInputMessage(history.RoleUser, item.Content...)
	}
	encoded.JSON = item.JSON()
	return encoded
}

func isReplayable(reasoning *model.InputItem, target model.Target) bool {
	if reasoning.Origin == "" { // it comes from an imported thread
		return target.EncryptedItems && reasoning.EncryptedContent != ""
	}
	// The server would look up the id of an item that has no content, and it has stored nothing.
	isReference := target.EncryptedItems && reasoning.EncryptedContent == "" && len(reasoning.Content) == 0
	return reasoning.Origin == target.Origin && !isReference
}

// encodeCallOutput moves the images of an output to a user message, if the target accepts only a string as the output.
func encodeCallOutput(item *model.InputItem, target model.Target) model.EncodedItem {
	encoded := model.EncodedItem{Kind: model.KindCallOutput, CallID: item.CallID}
	images := item.Output.Images()
	if len(images) > 0 && target.ToolOutputImages || len(images) == 0 && item.Raw != nil {
		encoded.JSON = item.JSON()
		return encoded
	}
	encoded.JSON = protocol.MustMarshal(struct {
		Type   string `json:"type"`
		CallID string `json:"call_id"`
		Output string `json:"output"`
	}{history.TypeFunctionCallOutput, item.CallID, item.OutputText()})
	if len(images) > 0 {
		encoded.Images = model.NewInputMessage(history.RoleUser, images...).JSON()
	}
	return encoded
}

type functionTool struct {
	Type string `json:"type"`
	*model.Function
	Strict bool `json:"strict"`
}

// DeclareTool implements [model.Codec]. It disables strict mode, which is the default and would make every parameter required.
func (Codec) DeclareTool(function model.Function) any {
	return functionTool{Type: "function", Function: &function, Strict: false}
}

type searchTool struct {
	Type              string `json:"type"`
	ExternalWebAccess bool   `json:"external_web_access"`
	Filters           struct {
		AllowedDomains []string `json:"allowed_domains"`
	} `json:"filters,omitzero"`
	ContextSize  string               `json:"search_context_size,omitzero"`
	UserLocation model.SearchLocation `json:"user_location,omitzero"`
}

// encodeSearchTool returns the declaration of the web search tool, or nil if it is disabled.
func encodeSearchTool(request *model.PreparedRequest) protocol.Raw {
	if !request.IsWebSearchEnabled() {
		return nil
	}
	tool := searchTool{
		Type: "web_search", ExternalWebAccess: request.WebSearch == protocol.WebSearchModeLive,
		ContextSize: request.Search.ContextSize, UserLocation: request.Search.UserLocation(),
	}
	if len(request.Search.AllowedDomains) > 0 {
		tool.Filters.AllowedDomains = request.Search.AllowedDomains
	}
	return protocol.MustMarshal(tool)
}

// requestSettings has the members of the request body other than the tools and the input.
type requestSettings struct {
	Model             string            `json:"model"`
	Instructions      string            `json:"instructions,omitzero"`
	ToolChoice        string            `json:"tool_choice,omitzero"`
	ParallelToolCalls bool              `json:"parallel_tool_calls,omitzero"`
	Reasoning         reasoningSettings `json:"reasoning,omitzero"`
	Store             bool              `json:"store"`
	Stream            bool              `json:"stream"`
	Include           []string          `json:"include,omitzero"`
	PromptCacheKey    string            `json:"prompt_cache_key,omitzero"`
	ServiceTier       string            `json:"service_tier,omitzero"`
	Text              textSettings      `json:"text,omitzero"`
	ClientMetadata    map[string]string `json:"client_metadata,omitzero"`
}

type reasoningSettings struct {
	Effort  string `json:"effort,omitzero"`
	Summary string `json:"summary,omitzero"`
}

type textSettings struct {
	Verbosity string              `json:"verbosity,omitzero"`
	Format    *model.SchemaFormat `json:"format,omitzero"`
}

func buildSettings(request *model.PreparedRequest) requestSettings {
	settings := requestSettings{
		Model: request.Model, Stream: true, ClientMetadata: buildClientMetadata(&request.Request),
		PromptCacheKey: request.ThreadID, ServiceTier: request.ServiceTier,
		Reasoning: reasoningSettings{Effort: request.EffectiveEffort()},
		Text:      textSettings{Verbosity: request.EffectiveVerbosity()},
	}
	if len(request.Tools) > 0 || request.IsWebSearchEnabled() {
		settings.ToolChoice, settings.ParallelToolCalls = "auto", true
		if request.DisableToolCalls {
			settings.ToolChoice = "none"
		}
	}
	if request.AcceptsReasoning() {
		settings.Include = []string{"reasoning.encrypted_content"}
		if request.Summary != "none" {
			settings.Reasoning.Summary = request.Summary
		}
	}
	if outputSchema := request.ConvertOutputSchema(); outputSchema != nil {
		settings.Text.Format = model.NewSchemaFormat(outputSchema)
		settings.Text.Format.Type = "json_schema"
	}
	return settings
}

// buildClientMetadata returns nil unless the client has supplied metadata, since not every server accepts the member.
func buildClientMetadata(request *model.Request) map[string]string {
	supplied := request.Metadata
	if len(supplied.Client) == 0 && supplied.ParentTurnID == "" && supplied.Trigger == "" {
		return nil
	}
	// The client cannot set these keys, even where Spindle has no value for one.
	reserved := map[string]string{
		"session_id": request.SessionID, "thread_id": request.ThreadID, "turn_id": request.TurnID, "window_id": "",
		"parent_turn_id": supplied.ParentTurnID, "root_turn_id": supplied.RootTurnID, "turn_trigger": supplied.Trigger,
	}
	turnMetadata := map[string]string{}
	maps.Copy(turnMetadata, supplied.Client)
	metadata := map[string]string{}
	for name, value := range reserved {
		if value == "" {
			delete(turnMetadata, name)
		} else {
			turnMetadata[name], metadata[name] = value, value
		}
	}
	delete(metadata, "turn_trigger")
	metadata["x-codex-turn-metadata"] = string(protocol.MustMarshal(turnMetadata))
	return metadata
}

// extractInstructions joins the instructions with the leading developer messages, and returns the other items.
func extractInstructions(request *model.PreparedRequest) (instructions string, rest []model.EncodedItem) {
	leading, rest := model.SplitPrefix(request.Items, func(kind model.ItemKind) bool { return kind == model.KindDeveloperMessage })
	if len(rest) == 0 { // the input must not be empty
		return request.Instructions, leading
	}
	texts := []string{request.Instructions}
	for _, item := range leading {
		texts = append(texts, item.Text)
	}
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n"), rest
}

// EncodeBody implements [model.Codec].
func (Codec) EncodeBody(request *model.PreparedRequest) ([]byte, error) {
	settings, items := buildSettings(request), request.Items
	if !request.Target.DeveloperRole {
		settings.Instructions, items = extractInstructions(request)
	}
	body, err := request.StartBody(settings, encodeSearchTool(request))
	if err != nil {
		return nil, err
	}
	body = append(body, `,"input":[`...)
	if request.Instructions != "" && request.Target.DeveloperRole {
		body = model.AppendElements(body, model.NewInputMessage(history.RoleDeveloper, history.NewTextPart(request.Instructions)).JSON())
	}
	for rest := items; len(rest) > 0; {
		var outputs []model.EncodedItem
		outputs, rest = model.SplitPrefix(rest, model.ItemKind.IsCallOutput)
		if len(outputs) == 0 {
			body = model.AppendElements(body, rest[0].JSON)
			rest = rest[1:]
		}
		// Consecutive outputs must stay adjacent, so their image messages follow the last one.
		for _, output := range outputs {
			body = model.AppendElements(body, output.JSON)
		}
		for _, output := range outputs {
			body = model.AppendElements(body, output.Images)
		}
	}
	return append(body, "]}"...), nil
}
