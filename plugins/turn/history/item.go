// Package history defines the items that a model receives as input, in the
// format of the Responses API, and the append-only log that holds them.
package history

import (
	"bytes"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// Values of [Item.Type].
const (
	TypeMessage              = "message"
	TypeReasoning            = "reasoning"
	TypeFunctionCall         = "function_call"
	TypeFunctionCallOutput   = "function_call_output"
	TypeCustomToolCall       = "custom_tool_call"
	TypeCustomToolCallOutput = "custom_tool_call_output"
	TypeWebSearchCall        = "web_search_call"

	// TypeRepair is Spindle's record of how to avoid a provider's rejection. It is stored, and never sent to a model.
	TypeRepair = "spindle_repair"
)

// Values of [Item.Role].
const (
	RoleUser      = "user"
	RoleAssistant = "assistant"
	RoleDeveloper = "developer"
	RoleSystem    = "system"
)

// Kind classifies a user or developer message independently of its text. It is
// stored with the item and never sent to a model. Items stored by earlier versions have none.
type Kind string

// Values of [Item.Kind].
const (
	KindText    Kind = "text"    // a prompt, or any message that has none of the other kinds
	KindSection Kind = "section" // a [Section]
	KindSummary Kind = "summary" // the summary that a compaction replaced the history with
	KindAborted Kind = "aborted" // the marker that follows an interrupted prompt
)

// JSON names of [Item.Kind] and [Item.Origin], for code that edits an encoded item.
const (
	KindMember   = "spindle_kind"
	OriginMember = "spindle_origin"
)

// Item has the fields of a history item that Spindle reads or writes. The log
// holds items as JSON, which preserves the members that Item lacks.
type Item struct {
	Type             string                 `json:"type"`
	ID               string                 `json:"id,omitzero"`
	Role             string                 `json:"role,omitzero"`
	Phase            *protocol.MessagePhase `json:"phase,omitzero"`
	Content          Parts                  `json:"content,omitzero"`
	Summary          Parts                  `json:"summary,omitzero"`
	EncryptedContent string                 `json:"encrypted_content,omitzero"`
	CallID           string                 `json:"call_id,omitzero"`
	Namespace        string                 `json:"namespace,omitzero"`
	Name             string                 `json:"name,omitzero"`
	Arguments        protocol.Raw           `json:"arguments,omitzero"` // a JSON string that contains a JSON object
	Input            string                 `json:"input,omitzero"`     // the text of a custom tool call
	Output           Parts                  `json:"output,omitzero"`
	Action           protocol.Raw           `json:"action,omitzero"` // the action of a web search

	// The remaining members are Spindle's extensions. They are stored, and removed from requests.

	// Origin is "WIRE_API/PROVIDER_ID" of the provider that produced the item, if only that provider can read it.
	Origin string `json:"spindle_origin,omitzero"`
	// ReasoningFormat is the field name or block type in which the origin returned the reasoning.
	ReasoningFormat string `json:"spindle_form,omitzero"`
	// ProviderData is opaque JSON that the origin requires in later requests.
	ProviderData protocol.Raw `json:"spindle_extra,omitzero"`
	Kind         Kind         `json:"spindle_kind,omitzero"`
}

// ParseItem decodes raw. If raw does not match [Item], the result has the fields that precede the mismatch.
func ParseItem(raw protocol.Raw) (item Item) {
	_ = protocol.Unmarshal(raw, &item) // an item of an unknown shape stays in the log, uninterpreted
	return item
}

// IsRepair reports whether raw has type [TypeRepair], without decoding it. The type is the first member of such an item.
func IsRepair(raw protocol.Raw) bool { return bytes.HasPrefix(raw, []byte(`{"type":"`+TypeRepair+`"`)) }

// Text returns the concatenated text of a message's parts.
func (i Item) Text() string { return strings.Join(ExtractTexts(i.Content), "") }

// IsCall reports whether the item is a tool call, which requires an output.
func (i Item) IsCall() bool { return i.Type == TypeFunctionCall || i.Type == TypeCustomToolCall }

// NewTextMessage returns a message that has a single text part.
func NewTextMessage(role, text string) protocol.Raw {
	if role == RoleAssistant {
		return NewMessage(role, Part{Type: PartOutputText, Text: text})
	}
	return NewMessage(role, NewTextPart(text))
}

// NewMessage returns a message. Its kind is [KindText] unless role is [RoleAssistant].
func NewMessage(role string, parts ...Part) protocol.Raw {
	if role == RoleAssistant {
		return NewMessageOfKind("", role, parts...)
	}
	return NewMessageOfKind(KindText, role, parts...)
}

// NewMessageOfKind returns a message of the given kind.
func NewMessageOfKind(kind Kind, role string, parts ...Part) protocol.Raw {
	return protocol.MustMarshal(Item{Type: TypeMessage, Role: role, Content: removeEmptyText(parts), Kind: kind})
}

// NewCallOutput returns the output item for call.
func NewCallOutput(call Item, parts ...Part) protocol.Raw {
	var output any = removeEmptyText(parts)
	if !slices.ContainsFunc(parts, func(part Part) bool { return !part.IsText() }) {
		output = strings.Join(ExtractTexts(parts), "\n") // every provider accepts a string
	}
	return protocol.MustMarshal(struct {
		Type   string `json:"type"`
		CallID string `json:"call_id"`
		Output any    `json:"output"`
	}{call.Type + "_output", call.CallID, output})
}

// removeEmptyText returns parts without the empty text parts, or a placeholder if no
// part remains. Some providers reject every request whose history has empty text.
func removeEmptyText(parts []Part) []Part {
	parts = slices.DeleteFunc(slices.Clone(parts), func(part Part) bool { return part.IsText() && part.Text == "" })
	if len(parts) == 0 {
		return []Part{NewTextPart("(empty)")}
	}
	return parts
}
