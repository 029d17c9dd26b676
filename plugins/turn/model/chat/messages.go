package chat

import (
	"slices"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// appendMessages appends the elements of the messages array.
func appendMessages(body []byte, request *model.PreparedRequest) []byte {
	rules := request.Target.Rules
	system, groups := request.GroupByRole()
	if len(system) > 0 {
		body = append(body, `{"role":"system"`...)
		body = append(appendTextContent(body, system, rules.CacheMarks, model.KindDeveloperMessage), '}')
		if rules.CacheMarks {
			body = addCacheMark(body)
		}
	}
	for i, group := range groups {
		if group[0].Kind.IsFromModel() {
			body = appendAssistantMessage(body, group, rules)
			continue
		}
		body = appendUserGroup(body, group, rules)
		if rules.CacheMarks && i >= len(groups)-3 { // the last mark writes the cache, and the one before it reads the previous entry
			body = addCacheMark(body)
		}
	}
	return body
}

// addCacheMark adds cache_control to the last content part of the message that body ends with.
func addCacheMark(body []byte) []byte {
	return append(body[:len(body)-len("}]}")], `,"cache_control":{"type":"ephemeral"}}]}`...)
}

func hasImages(item model.EncodedItem) bool { return len(item.Images) > 0 }

// appendJoinedText appends one JSON string with the text of the items that have one of kinds, separated by blank lines.
func appendJoinedText(body []byte, items []model.EncodedItem, kinds ...model.ItemKind) []byte {
	body = append(body, '"')
	start := len(body)
	for _, item := range items {
		if len(item.JSON) > 0 && slices.Contains(kinds, item.Kind) {
			if len(body) > start {
				body = append(body, `\n\n`...)
			}
			body = append(body, item.JSON...)
		}
	}
	return append(body, '"')
}

func appendTextPart(parts []byte, items []model.EncodedItem, kinds ...model.ItemKind) []byte {
	parts = model.AppendElements(parts, []byte(`{"type":"text","text":`))
	return append(appendJoinedText(parts, items, kinds...), '}')
}

// appendTextContent appends a content member with the joined text of items: a string, or an array of one part if isArray.
func appendTextContent(body []byte, items []model.EncodedItem, isArray bool, kinds ...model.ItemKind) []byte {
	body = append(body, `,"content":`...)
	if !isArray {
		return appendJoinedText(body, items, kinds...)
	}
	return append(appendTextPart(append(body, '['), items, kinds...), ']')
}

// appendUserGroup appends the tool messages of group, and a user message with its other text and all its images.
func appendUserGroup(body []byte, group []model.EncodedItem, rules model.Rules) []byte {
	outputs, messages := model.SplitPrefix(group, model.ItemKind.IsCallOutput)
	for _, output := range outputs {
		body = model.AppendElements(body, output.JSON)
	}
	containsImages := slices.ContainsFunc(group, hasImages)
	if len(messages) == 0 && !containsImages {
		return body
	}
	if len(outputs) > 0 && rules.AssistantAfterTool {
		body = appendAssistantMessage(body, []model.EncodedItem{{Kind: model.KindAssistantMessage, JSON: []byte("...")}}, rules)
	}
	body = model.AppendElements(body, []byte(`{"role":"user"`))
	if !containsImages {
		return append(appendTextContent(body, group, rules.CacheMarks, model.KindUserMessage, model.KindDeveloperMessage), '}')
	}
	body = append(body, `,"content":[`...)
	for i, item := range group {
		if item.Kind != model.KindCallOutput && len(item.JSON) > 0 {
			body = appendTextPart(body, group[i:i+1], item.Kind)
		}
		body = model.AppendElements(body, item.Images)
	}
	return append(body, "]}"...)
}

func appendAssistantMessage(body []byte, group []model.EncodedItem, rules model.Rules) []byte {
	var format string
	var details []byte
	for _, item := range group {
		if format == "" {
			format = item.MemberName
		}
		details = model.AppendElements(details, item.Details)
	}
	if rules.ReasoningReplay == model.ReplayRequired {
		format = formatReasoningContent
	}

	body = model.AppendElements(body, []byte(`{"role":"assistant"`))
	switch format {
	case "":
		body = appendTextContent(body, group, false, model.KindAssistantMessage)
	case formatThinkingPart:
		body = append(body, `,"content":[{"type":"thinking","closed":true,"thinking":[`...)
		body = append(appendTextPart(body, group, model.KindReasoning), "]}"...)
		if slices.ContainsFunc(group, func(item model.EncodedItem) bool { return item.Kind == model.KindAssistantMessage }) {
			body = appendTextPart(body, group, model.KindAssistantMessage)
		}
		body = append(body, ']')
	default:
		body = appendTextContent(body, group, false, model.KindAssistantMessage)
		body = append(append(body, ','), protocol.MustMarshal(format)...)
		body = appendJoinedText(append(body, ':'), group, model.KindReasoning)
	}
	if len(details) > 0 {
		body = append(append(append(body, `,"reasoning_details":[`...), details...), ']')
	}
	return append(appendToolCalls(body, group, rules), '}')
}

// unsignedCallContent has the signature that Gemini documents for a call that another model made.
const unsignedCallContent = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`

// appendToolCalls appends the tool_calls member, if group has calls.
func appendToolCalls(body []byte, group []model.EncodedItem, rules model.Rules) []byte {
	firstIndex := slices.IndexFunc(group, func(item model.EncodedItem) bool { return item.Kind == model.KindCall })
	if firstIndex < 0 {
		return body
	}
	firstCall := group[firstIndex].JSON
	if rules.CallSignatures && protocol.Member(firstCall, "extra_content") == nil {
		firstCall = model.SetMember(firstCall, "extra_content", protocol.Raw(unsignedCallContent))
	}
	body = append(append(body, `,"tool_calls":[`...), firstCall...)
	for _, item := range group[firstIndex+1:] {
		if item.Kind == model.KindCall {
			body = model.AppendElements(body, item.JSON)
		}
	}
	return append(body, ']')
}
