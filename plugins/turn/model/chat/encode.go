// Package chat implements the Chat Completions API.
package chat

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// NewProvider returns the provider for wire_api = "chat".
func NewProvider() model.Provider { return model.NewHTTPProvider(Codec{}) }

// Codec implements [model.Codec]. Many servers require one system message followed by
// alternating roles, so adjacent items are merged into one message. To allow that, the
// JSON of an encoded message or reasoning item is a JSON string without its quotes.
type Codec struct{}

// Path implements [model.Codec].
func (Codec) Path() string { return "/chat/completions" }

// toolCall is a tool call in a request, or a fragment of one in a response.
type toolCall struct {
	Index    *int   `json:"index,omitzero"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
	ExtraContent protocol.Raw `json:"extra_content,omitzero"` // Gemini's signature, which it requires in later requests
}

// EncodeItem implements [model.Codec].
func (Codec) EncodeItem(item *model.InputItem, target model.Target) model.EncodedItem {
	switch item.Type {
	case history.TypeMessage:
		text, images := item.Content.JoinText(), encodeImages(item.Content)
		if text != "" || images != nil {
			return model.EncodedItem{Kind: model.GetMessageKind(item.Role), JSON: escapeText(text), Images: images}
		}
	case history.TypeReasoning:
		if item.Origin == target.Origin {
			return encodeReasoning(item)
		}
	case history.TypeFunctionCall:
		call := toolCall{ID: formatCallID(item.CallID, target.CallIDs), Type: "function"}
		call.Function.Name, call.Function.Arguments = item.Name, protocol.Text(item.Arguments)
		if item.Origin == target.Origin {
			call.ExtraContent = item.ProviderData
		}
		return model.EncodedItem{Kind: model.KindCall, CallID: item.CallID, JSON: protocol.MustMarshal(call)}
	case history.TypeFunctionCallOutput:
		message := append([]byte(`{"role":"tool","tool_call_id":`), protocol.MustMarshal(formatCallID(item.CallID, target.CallIDs))...)
		text := []model.EncodedItem{{Kind: model.KindCallOutput, JSON: escapeText(item.OutputText())}}
		message = append(appendTextContent(message, text, target.CacheMarks, model.KindCallOutput), '}')
		return model.EncodedItem{Kind: model.KindCallOutput, CallID: item.CallID, JSON: message, Images: encodeImages(item.Output)}
	}
	return model.EncodedItem{}
}

func encodeReasoning(item *model.InputItem) model.EncodedItem {
	encoded := model.EncodedItem{Kind: model.KindReasoning, JSON: escapeText(item.Content.JoinText()), MemberName: item.ReasoningFormat}
	if details := item.ProviderData; details.Kind() == '[' {
		encoded.Details = details[1 : len(details)-1]
	}
	return encoded
}

// escapeText returns text as a JSON string without the quotes.
func escapeText(text string) []byte { return model.TrimQuotes(protocol.MustMarshal(text)) }

// formatCallID returns id unchanged if the provider accepts it, and otherwise an id that is derived from it.
func formatCallID(id string, format model.CallIDFormat) string {
	const maxLength, fixedLength = 40, 9
	switch {
	case format == model.CallIDsAlphanumeric9:
		if len(id) == fixedLength && sdk.HasOnlyToolNameRunes(id) && !strings.ContainsAny(id, "_-") {
			return id
		}
		digest := sha256.Sum256([]byte(id))
		return base32.StdEncoding.EncodeToString(digest[:])[:fixedLength]
	case len(id) > maxLength:
		return sdk.NormalizeToolName(id, maxLength)
	default:
		return id
	}
}

// encodeImages returns the images of content as comma-separated content parts, or nil if it has none.
func encodeImages(content history.Parts) (elements []byte) {
	type imageURL struct {
		URL    string `json:"url"`
		Detail string `json:"detail,omitzero"`
	}
	for _, image := range content.Images() {
		detail := strings.Replace(string(protocol.Deref(image.Detail)), "original", "high", 1)
		elements = model.AppendElements(elements, protocol.MustMarshal(struct {
			Type     string   `json:"type"`
			ImageURL imageURL `json:"image_url"`
		}{"image_url", imageURL{image.ImageURL, detail}}))
	}
	return elements
}

// DeclareTool implements [model.Codec].
func (Codec) DeclareTool(function model.Function) any {
	return struct {
		Type     string         `json:"type"`
		Function model.Function `json:"function"`
	}{"function", function}
}

// requestSettings has the members of the request body other than the tools and the messages.
type requestSettings struct {
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options,omitzero"`
	ToolChoice      string          `json:"tool_choice,omitzero"`
	ReasoningEffort string          `json:"reasoning_effort,omitzero"`
	Verbosity       string          `json:"verbosity,omitzero"`
	ServiceTier     string          `json:"service_tier,omitzero"`
	PromptCacheKey  string          `json:"prompt_cache_key,omitzero"`
	ResponseFormat  *responseFormat `json:"response_format,omitzero"`
}

type responseFormat struct {
	Type       string              `json:"type"`
	JSONSchema *model.SchemaFormat `json:"json_schema"`
}

func buildSettings(request *model.PreparedRequest) requestSettings {
	settings := requestSettings{
		Model: request.Model, Stream: true, ServiceTier: request.ServiceTier,
		ReasoningEffort: request.EffectiveEffort(), Verbosity: request.EffectiveVerbosity(),
	}
	settings.StreamOptions.IncludeUsage = !request.Target.NoStreamOptions
	if len(request.Tools) > 0 && request.DisableToolCalls {
		settings.ToolChoice = "none"
	}
	if len(request.Tools) > 0 && request.Target.NoEffortWithTools && settings.ReasoningEffort != "none" {
		settings.ReasoningEffort = "none"
		request.AddWarning("With wire_api = \"chat\", " + request.Model + " accepts tools only without reasoning, " +
			"so its effort is \"none\". Set wire_api = \"responses\" in the provider's table to use reasoning.")
	}
	if request.Target.PromptCacheKey {
		settings.PromptCacheKey = request.ThreadID
	}
	if outputSchema := request.ConvertOutputSchema(); outputSchema != nil {
		settings.ResponseFormat = &responseFormat{"json_schema", model.NewSchemaFormat(outputSchema)}
	}
	return settings
}

// EncodeBody implements [model.Codec].
func (Codec) EncodeBody(request *model.PreparedRequest) ([]byte, error) {
	body, err := request.StartBody(buildSettings(request), nil)
	if err != nil {
		return nil, err
	}
	return append(appendMessages(append(body, `,"messages":[`...), request), "]}"...), nil
}
