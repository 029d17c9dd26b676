package model

import (
	"slices"

	"spindle/plugins/turn/history"
)

// ItemKind classifies an [EncodedItem] for ordering and grouping.
type ItemKind int

// The item kinds.
const (
	KindOmitted ItemKind = iota
	KindDeveloperMessage
	KindUserMessage
	KindAssistantMessage // also a web search that the provider ran
	KindReasoning
	KindCall
	KindCallOutput
)

// IsFromModel reports whether the model produces items of kind k.
func (k ItemKind) IsFromModel() bool {
	return k == KindAssistantMessage || k == KindReasoning || k == KindCall
}

// IsCallOutput reports whether k is [KindCallOutput].
func (k ItemKind) IsCallOutput() bool { return k == KindCallOutput }

// GetMessageKind returns the kind of a message that has role.
func GetMessageKind(role string) ItemKind {
	switch role {
	case history.RoleAssistant:
		return KindAssistantMessage
	case history.RoleDeveloper, history.RoleSystem:
		return KindDeveloperMessage
	default:
		return KindUserMessage
	}
}

// EncodedItem is a history item in the format of one API.
type EncodedItem struct {
	Kind       ItemKind
	CallID     string
	JSON       []byte
	Images     []byte // images that the API does not accept within JSON, and that are sent in a user message
	MemberName string // the name of the member whose value is JSON, if it depends on the provider
	Details    []byte // of reasoning: comma-separated values that the API accepts only outside JSON
	Text       string // of a developer message that may become part of the instructions

	// IsPause marks the end of a response that the provider paused, and resumes if no item follows. Otherwise the item is omitted.
	IsPause bool

	hasImage             bool // JSON or Images contains an image
	hasFile              bool // the item refers to a file that the provider stores
	isEncryptedSummary   bool
	isSummaryPlaceholder bool // the item replaces an encrypted summary that the provider cannot read
}

// findOutputIndexes returns, at the index of each call, the index of its output. The
// other elements are 0, which is no output's index because an output follows its call.
func findOutputIndexes(items []EncodedItem) []int {
	outputIndexes := make([]int, len(items))
	pendingCalls := map[string]int{}
	for i := range items {
		callID := items[i].CallID
		if items[i].Kind == KindCall {
			pendingCalls[callID] = i
		} else if callIndex, ok := pendingCalls[callID]; ok && items[i].Kind == KindCallOutput {
			outputIndexes[callIndex] = i
			delete(pendingCalls, callID)
		}
	}
	return outputIndexes
}

// pairCallsWithOutputs returns items in the order that every API accepts: each sequence
// of model items is directly followed by one output for each of its calls. A call
// without an output gets the output "aborted", and an output without a call is omitted.
func pairCallsWithOutputs(codec Codec, target Target, items []EncodedItem) []EncodedItem {
	outputIndexes := findOutputIndexes(items)
	ordered := make([]EncodedItem, 0, len(items))
	var outputs []EncodedItem
	for i, item := range items {
		isStalePause := item.IsPause && i < len(items)-1
		if item.Kind == KindOmitted || isStalePause || item.Kind == KindReasoning && target.ReasoningReplay == ReplayNone {
			continue
		}
		if !item.Kind.IsFromModel() {
			ordered = append(ordered, outputs...)
			outputs = outputs[:0]
		}
		if item.Kind != KindCallOutput {
			ordered = append(ordered, item)
		}
		if outputIndexes[i] > 0 {
			outputs = append(outputs, items[outputIndexes[i]])
		} else if item.Kind == KindCall {
			aborted := newFunctionOutput(item.CallID, history.Parts{history.NewTextPart("aborted")})
			outputs = append(outputs, codec.EncodeItem(aborted, target))
		}
	}
	return append(ordered, outputs...)
}

// SplitPrefix splits items after the longest prefix whose kinds satisfy matches.
func SplitPrefix(items []EncodedItem, matches func(ItemKind) bool) (prefix, rest []EncodedItem) {
	count := 0
	for count < len(items) && matches(items[count].Kind) {
		count++
	}
	return items[:count], items[count:]
}

func encodeTextMessage(codec Codec, target Target, role, text string) EncodedItem {
	return codec.EncodeItem(NewInputMessage(role, history.NewTextPart(text)), target)
}

// FindPause returns the last item if it has [EncodedItem].IsPause, or else nil.
func (r *PreparedRequest) FindPause() *EncodedItem {
	if len(r.Items) == 0 || !r.Items[len(r.Items)-1].IsPause {
		return nil
	}
	return &r.Items[len(r.Items)-1]
}

// GroupByRole groups the items for an API that requires a system prompt followed by
// alternating user and assistant messages. The first group is a user message, and so is the last, unless it is paused.
func (r *PreparedRequest) GroupByRole() (system []EncodedItem, groups [][]EncodedItem) {
	system, rest := SplitPrefix(r.Items, func(kind ItemKind) bool { return kind == KindDeveloperMessage })
	instructions := encodeTextMessage(r.codec, r.Target, history.RoleDeveloper, r.Instructions)
	if instructions.Kind != KindOmitted {
		system = slices.Concat([]EncodedItem{instructions}, system)
	}
	placeholder := []EncodedItem{encodeTextMessage(r.codec, r.Target, history.RoleUser, "Continue.")}
	for len(rest) > 0 {
		var userItems, modelItems []EncodedItem
		userItems, rest = SplitPrefix(rest, func(kind ItemKind) bool { return !kind.IsFromModel() })
		modelItems, rest = SplitPrefix(rest, ItemKind.IsFromModel)
		// Providers reject a message that ends with reasoning, as it can after an interrupt.
		for len(modelItems) > 0 && modelItems[len(modelItems)-1].Kind == KindReasoning {
			modelItems = modelItems[:len(modelItems)-1]
		}
		switch {
		case len(groups)%2 == 1: // the last group is a user message too
			groups[len(groups)-1] = slices.Concat(groups[len(groups)-1], userItems)
		case len(userItems) > 0:
			groups = append(groups, userItems)
		default:
			groups = append(groups, placeholder)
		}
		if len(modelItems) > 0 {
			groups = append(groups, modelItems)
		}
	}
	if len(groups)%2 == 0 && r.FindPause() == nil {
		groups = append(groups, placeholder)
	}
	return system, groups
}
