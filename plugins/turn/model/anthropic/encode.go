// Package anthropic implements Anthropic's Messages API.
package anthropic

import (
	"slices"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// NewProvider returns the provider for wire_api = "anthropic".
func NewProvider() model.Provider { return model.NewHTTPProvider(Codec{}) }

// Codec implements [model.Codec]. The JSON of an encoded item is one or more comma-separated content blocks.
type Codec struct{}

// Path implements [model.Codec].
func (Codec) Path() string { return "/messages" }

// contentBlock has the members of every type of content block.
type contentBlock struct {
	Type      string       `json:"type"`
	Text      string       `json:"text,omitzero"`
	Source    *imageSource `json:"source,omitzero"`
	Thinking  *string      `json:"thinking,omitzero"`
	Signature *string      `json:"signature,omitzero"`
	Data      string       `json:"data,omitzero"`
	ID        string       `json:"id,omitzero"`
	Name      string       `json:"name,omitzero"`
	Input     protocol.Raw `json:"input,omitzero"`
	ToolUseID string       `json:"tool_use_id,omitzero"`
	Content   protocol.Raw `json:"content,omitzero"`
}

type imageSource struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type,omitzero"`
	Data      string `json:"data,omitzero"`
	URL       string `json:"url,omitzero"`
}

// Values of contentBlock.Type.
const (
	blockText             = "text"
	blockThinking         = "thinking"
	blockRedactedThinking = "redacted_thinking"
	blockToolUse          = "tool_use"
	blockServerToolUse    = "server_tool_use"
)

// itemTypePause is the type of the history item that ends a paused response. Its provider data has the searches that have not run.
const itemTypePause = "spindle_pause"

const (
	searchToolName  = "web_search"
	maxCallIDLength = 64 // a call id allows the same characters as a tool name
)

// EncodeItem implements [model.Codec].
func (Codec) EncodeItem(item *model.InputItem, target model.Target) model.EncodedItem {
	switch item.Type {
	case history.TypeMessage:
		if blocks := toContentBlocks(item.Content); blocks != nil {
			array := protocol.MustMarshal(blocks)
			return model.EncodedItem{Kind: model.GetMessageKind(item.Role), JSON: array[1 : len(array)-1]}
		}
	case history.TypeReasoning:
		if item.Origin == target.Origin {
			return encodeReasoning(item)
		}
	case history.TypeWebSearchCall, itemTypePause:
		if array := item.ProviderData; item.Origin == target.Origin && array.Kind() == '[' {
			return model.EncodedItem{Kind: model.KindAssistantMessage, JSON: array[1 : len(array)-1], IsPause: item.Type == itemTypePause}
		}
	case history.TypeFunctionCall:
		block := contentBlock{
			Type: blockToolUse, ID: sdk.NormalizeToolName(item.CallID, maxCallIDLength),
			Name: item.Name, Input: protocol.Raw(protocol.Text(item.Arguments)),
		}
		return model.EncodedItem{Kind: model.KindCall, CallID: item.CallID, JSON: protocol.MustMarshal(block)}
	case history.TypeFunctionCallOutput:
		block := contentBlock{Type: "tool_result", ToolUseID: sdk.NormalizeToolName(item.CallID, maxCallIDLength)}
		if content := toContentBlocks(item.Output); content != nil {
			block.Content = protocol.MustMarshal(content)
		}
		return model.EncodedItem{Kind: model.KindCallOutput, CallID: item.CallID, JSON: protocol.MustMarshal(block)}
	}
	return model.EncodedItem{}
}

func encodeReasoning(item *model.InputItem) model.EncodedItem {
	block := contentBlock{Type: item.ReasoningFormat}
	switch block.Type {
	case blockRedactedThinking:
		block.Data = item.EncryptedContent
	case blockThinking:
		block.Thinking, block.Signature = new(item.Summary.JoinText()), &item.EncryptedContent
	default:
		return model.EncodedItem{}
	}
	return model.EncodedItem{Kind: model.KindReasoning, JSON: protocol.MustMarshal(block)}
}

// toContentBlocks converts content parts. It omits blank text, which the API rejects.
func toContentBlocks(parts history.Parts) (blocks []contentBlock) {
	for _, part := range parts {
		if part.ImageURL != "" {
			blocks = append(blocks, contentBlock{Type: "image", Source: newImageSource(part.ImageURL)})
		} else if text := part.TextOrRefusal(); strings.TrimSpace(text) != "" {
			blocks = append(blocks, contentBlock{Type: blockText, Text: text})
		}
	}
	return blocks
}

func newImageSource(url string) *imageSource {
	if prefix, data, ok := strings.Cut(url, ";base64,"); ok && strings.HasPrefix(prefix, "data:") {
		return &imageSource{Type: "base64", MediaType: strings.TrimPrefix(prefix, "data:"), Data: data}
	}
	return &imageSource{Type: "url", URL: url}
}

type toolDeclaration struct {
	Name        string       `json:"name"`
	Description string       `json:"description"`
	Parameters  protocol.Raw `json:"input_schema"`
}

// DeclareTool implements [model.Codec].
func (Codec) DeclareTool(function model.Function) any { return toolDeclaration(function) }

// encodeSearchTool returns the declaration of the web search tool, or nil if it cannot be used:
// the API has only live search, and its citations are incompatible with an output schema.
func encodeSearchTool(request *model.PreparedRequest) protocol.Raw {
	isLive := request.IsWebSearchEnabled() && request.WebSearch == protocol.WebSearchModeLive
	hasNameConflict := slices.ContainsFunc(request.Tools, func(tool model.Tool) bool {
		return tool.Namespace == "" && tool.Name == searchToolName
	})
	if !isLive || hasNameConflict || !protocol.IsNull(request.OutputSchema) {
		return nil
	}
	return protocol.MustMarshal(struct {
		Type           string               `json:"type"`
		Name           string               `json:"name"`
		AllowedDomains []string             `json:"allowed_domains,omitempty"`
		UserLocation   model.SearchLocation `json:"user_location,omitzero"`
	}{"web_search_20250305", searchToolName, request.Search.AllowedDomains, request.Search.UserLocation()})
}

// EncodeBody implements [model.Codec].
func (Codec) EncodeBody(request *model.PreparedRequest) ([]byte, error) {
	searchTool := encodeSearchTool(request)
	body, err := request.StartBody(buildSettings(request, len(request.Tools)+len(searchTool) > 0), searchTool)
	if err != nil {
		return nil, err
	}
	system, groups := request.GroupByRole()
	if len(system) > 0 {
		body = appendBlockArray(append(body, `,"system":`...), system, true)
	}
	body = append(body, `,"messages":[`...)
	for i, group := range groups {
		if group[0].Kind.IsFromModel() {
			body = model.AppendElements(body, []byte(`{"role":"assistant","content":`))
			body = appendBlockArray(body, group, false)
		} else {
			// The last two user messages are cache breakpoints. The last one writes the cache. The other reads
			// the previous request's entry, which the API finds by itself only within 20 blocks of a breakpoint.
			body = model.AppendElements(body, []byte(`{"role":"user","content":`))
			body = appendBlockArray(body, group, i >= len(groups)-3)
		}
		body = append(body, '}')
	}
	return append(body, "]}"...), nil
}

// appendBlockArray appends the blocks of items as an array. If isCacheBreakpoint, the API caches the prompt through the last block.
func appendBlockArray(body []byte, items []model.EncodedItem, isCacheBreakpoint bool) []byte {
	body = append(body, '[')
	for _, item := range items {
		body = model.AppendElements(body, item.JSON)
	}
	if isCacheBreakpoint {
		body = append(body[:len(body)-1], `,"cache_control":{"type":"ephemeral"}}`...)
	}
	return append(body, ']')
}
