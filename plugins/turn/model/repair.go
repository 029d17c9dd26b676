package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// repairAction is how a [repair] changes later requests.
type repairAction string

const (
	omitImages    repairAction = "omit_images"    // replaces the images and files of the items with placeholders
	omitReasoning repairAction = "omit_reasoning" // omits the reasoning among the items, and what refers to it
	omitItems     repairAction = "omit_items"     // replaces the items with placeholders
	omitTool      repairAction = "omit_tool"
	applyRules    repairAction = "apply_rules"
	limitContext  repairAction = "limit_context" // read by [FindContextLimit]
)

// repair records how to avoid a rejection by one model of one provider. It is stored as a history item
// that is never sent, so it follows the thread through restarts, forks and reverts. It holds no text of the thread.
type repair struct {
	Type     string       `json:"type"` // first, as [history.IsRepair] requires
	Provider string       `json:"provider"`
	Model    string       `json:"model"`
	Action   repairAction `json:"action"`

	// Offsets are the distances from this item back to the items that it applies to. If it is empty, it applies to all earlier items.
	Offsets []int `json:"offsets,omitzero"`

	ToolDigest string `json:"tool_digest,omitzero"`
	Rules      Rules  `json:"rules,omitzero"`

	// TokenLimit applies only while the model's configured context window equals ContextWindow.
	TokenLimit    int64 `json:"token_limit,omitzero"`
	ContextWindow int64 `json:"context_window,omitzero"`

	index int // of this item in the history
}

type repairList []repair

// findRepairs returns the repairs in items that apply to a model.
func findRepairs(items []protocol.Raw, access services.Access, modelName string) (repairs repairList) {
	for i, raw := range items {
		if !history.IsRepair(raw) {
			continue
		}
		parsed := repair{index: i}
		err := protocol.Unmarshal(raw, &parsed)
		if err == nil && parsed.Provider == access.Provider.ID && parsed.Model == modelName {
			repairs = append(repairs, parsed)
		}
	}
	return repairs
}

// marshalItem returns r as a history item for a model.
func (r repair) marshalItem(access services.Access, modelName string) protocol.Raw {
	r.Type, r.Provider, r.Model = history.TypeRepair, access.Provider.ID, modelName
	return protocol.MustMarshal(r)
}

// covers reports whether a repair with action applies to the history item at index.
func (l repairList) covers(action repairAction, index int) bool {
	return slices.ContainsFunc(l, func(r repair) bool {
		return r.Action == action && index < r.index && (len(r.Offsets) == 0 || slices.Contains(r.Offsets, r.index-index))
	})
}

// applyToRequest returns a copy of request that has the repairs' rules, and lacks the rejected tools.
func (l repairList) applyToRequest(request Request) *Request {
	rejectedDigests := map[string]bool{}
	for _, r := range l {
		request.Rules = request.Rules.Merge(r.Rules)
		if r.Action == omitTool {
			rejectedDigests[r.ToolDigest] = true
		}
	}
	if len(rejectedDigests) > 0 {
		isRejected := func(tool Tool) bool { return rejectedDigests[tool.computeDigest()] }
		request.Tools = slices.DeleteFunc(slices.Clone(request.Tools), isRejected)
		if rejectedDigests[request.computeSearchDigest()] {
			request.WebSearch = protocol.WebSearchModeDisabled
		}
	}
	return &request
}

// computeDigest identifies the tool's declaration, so that a rejected tool is declared again once it has changed.
func (t Tool) computeDigest() string {
	digest := sha256.Sum256(bytes.Join([][]byte{[]byte(t.Namespace), []byte(t.Name), []byte(t.Description), t.Parameters}, []byte{0}))
	return hex.EncodeToString(digest[:16])
}

// applyToItem returns the item at index as the repairs change it, or nil if they omit it. It may modify item.
func (l repairList) applyToItem(item *InputItem, index int) *InputItem {
	if l.covers(omitItems, index) {
		return newItemPlaceholder(item)
	}
	if l.covers(omitImages, index) {
		item.removeImages()
	}
	if !l.covers(omitReasoning, index) {
		return item
	}
	switch {
	case item.Type == history.TypeReasoning, item.Type == history.TypeWebSearchCall:
		return nil
	case item.IsCall(), item.Role == history.RoleAssistant: // OpenAI requires the reasoning of an item that has an id
		item.ID, item.ProviderData, item.Raw = "", nil, nil
	}
	return item
}

// newItemPlaceholder returns the item that replaces a rejected one, or nil if it is omitted.
func newItemPlaceholder(item *InputItem) *InputItem {
	note := history.NewTextPart("[Content was here. The model's provider rejected it.]")
	switch item.Type {
	case history.TypeMessage:
		return NewInputMessage(item.Role, note)
	case history.TypeFunctionCallOutput:
		return newFunctionOutput(item.CallID, history.Parts{note})
	}
	return nil
}

// SelectLastingRepairs returns the repairs in items that refer to no other item, and so remain valid after a compaction.
func SelectLastingRepairs(items []protocol.Raw) (lasting []protocol.Raw) {
	for _, raw := range items {
		if !history.IsRepair(raw) {
			continue
		}
		switch repairAction(GetStringMember(raw, "action")) {
		case omitTool, applyRules, limitContext:
			lasting = append(lasting, raw)
		}
	}
	return lasting
}

// SelectAcceptedItems returns items without those that a model has rejected, which a compaction must not retain.
func SelectAcceptedItems(items []protocol.Raw, access services.Access, modelName string) (accepted []protocol.Raw) {
	repairs := findRepairs(items, access, modelName)
	for i, raw := range items {
		if !repairs.covers(omitItems, i) {
			accepted = append(accepted, raw)
		}
	}
	return accepted
}

// NewContextLimit returns the history item that records that a model rejects requests of tokenLimit tokens.
func NewContextLimit(access services.Access, modelName string, tokenLimit int64) protocol.Raw {
	return repair{Action: limitContext, TokenLimit: tokenLimit, ContextWindow: access.Model.ContextWindow}.marshalItem(access, modelName)
}

// FindContextLimit returns the latest limit that [NewContextLimit] has recorded in items, or else the model's context window.
func FindContextLimit(items []protocol.Raw, access services.Access, modelName string) int64 {
	for _, r := range slices.Backward(findRepairs(items, access, modelName)) {
		if r.Action == limitContext && r.ContextWindow == access.Model.ContextWindow && r.TokenLimit > 0 {
			return r.TokenLimit
		}
	}
	return access.Model.ContextWindow
}
