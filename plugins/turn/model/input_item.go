package model

import (
	"cmp"
	"slices"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

// InputItem is a history item that has been normalized for a request.
type InputItem struct {
	history.Item

	// Raw is the stored JSON, which may have members that Item lacks. Code that changes a field sets it to nil.
	Raw protocol.Raw
}

// JSON returns the item in the format of the Responses API.
func (i *InputItem) JSON() protocol.Raw {
	if i.Raw != nil {
		return i.Raw
	}
	return protocol.MustMarshal(&i.Item)
}

// IsEncryptedSummary reports whether the item is a compaction summary that only OpenAI can decrypt.
func (i *InputItem) IsEncryptedSummary() bool {
	return i.EncryptedContent != "" && (i.Type == "compaction" || i.Type == "context_compaction")
}

// OutputText returns the text of a tool output whose images are sent in the following user message.
func (i *InputItem) OutputText() string {
	if len(i.Output.Images()) == 0 {
		return i.Output.JoinText()
	}
	return cmp.Or(i.Output.JoinText(), "The image follows.")
}

// removeImages replaces each image and file with a text placeholder.
func (i *InputItem) removeImages() {
	for _, parts := range [...]history.Parts{i.Content, i.Output} {
		for index, part := range parts {
			if part.ImageURL != "" || part.IsFile() {
				parts[index] = history.NewTextPart("[An image was here. The model's provider rejected it.]")
				i.Raw = nil
			}
		}
	}
}

// normalizeItem decodes a history item, and converts the types that only some servers
// support to plain messages and function calls. It returns nil if raw is malformed.
func normalizeItem(raw protocol.Raw) *InputItem {
	item := &InputItem{Raw: raw}
	if err := protocol.Unmarshal(raw, &item.Item); err != nil {
		return nil
	}
	if item.Kind != "" {
		item.Kind, item.Raw = "", SetMember(raw, history.KindMember, nil)
	}
	switch item.Type {
	case "":
		return NewInputMessage(item.Role, item.Content...)
	case history.TypeMessage:
		if !isWellFormedMessage(item.Role, item.Content) {
			return NewInputMessage(item.Role, item.Content...)
		}
	case "agent_message":
		return NewInputMessage(history.RoleUser, history.NewTextPart(item.Content.JoinText()))
	case history.TypeCustomToolCall:
		arguments := protocol.MustMarshal(map[string]string{"input": item.Input})
		return &InputItem{Item: history.Item{
			Type: history.TypeFunctionCall, CallID: item.CallID, Name: joinToolName(item.Namespace, item.Name),
			Arguments: protocol.MustMarshal(string(arguments)),
		}}
	case history.TypeCustomToolCallOutput:
		return newFunctionOutput(item.CallID, item.Output)
	case history.TypeFunctionCall:
		if name := joinToolName(item.Namespace, item.Name); name != item.Name {
			item.Namespace, item.Name, item.Raw = "", name, nil
		}
		// Servers parse the arguments of past calls, so invalid arguments would fail every later request.
		if !IsJSONObject(protocol.Text(item.Arguments)) {
			item.Arguments, item.Raw = protocol.Raw(`"{}"`), nil
		}
	}
	return item
}

func newFunctionOutput(callID string, output history.Parts) *InputItem {
	return &InputItem{Item: history.Item{Type: history.TypeFunctionCallOutput, CallID: callID, Output: output}}
}

var validRoles = []string{history.RoleUser, history.RoleAssistant, history.RoleDeveloper, history.RoleSystem}

// isWellFormedMessage reports whether providers accept role, and the type of each text part in a message of that role.
func isWellFormedMessage(role string, content history.Parts) bool {
	invalidType := history.PartOutputText
	if role == history.RoleAssistant {
		invalidType = history.PartInputText
	}
	hasInvalidPart := slices.ContainsFunc(content, func(part history.Part) bool { return part.Type == invalidType })
	return slices.Contains(validRoles, role) && !hasInvalidPart
}

// NewInputMessage returns a well-formed message, or nil if role is empty. It corrects
// the role and, in place, the part types, since a client can inject arbitrary ones.
func NewInputMessage(role string, content ...history.Part) *InputItem {
	switch role {
	case "":
		return nil
	case history.RoleAssistant:
		content = history.Parts{{Type: history.PartOutputText, Text: history.Parts(content).JoinText()}}
	default:
		if !slices.Contains(validRoles, role) {
			role = history.RoleUser
		}
		for i := range content {
			if content[i].Type == history.PartOutputText {
				content[i].Type = history.PartInputText
			}
		}
	}
	return &InputItem{Item: history.Item{Type: history.TypeMessage, Role: role, Content: content}}
}
