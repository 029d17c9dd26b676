package model

import (
	"cmp"
	"crypto/rand"
	"slices"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model/schema"
	"spindle/sdk/protocol"
)

// ReasonOutputLimit is the argument of [NewIncompleteFailure] for a response that reached the output token limit.
const ReasonOutputLimit = "max_output_tokens"

// NewContextFullFailure returns the failure of a response that stopped at the end of the context window.
func NewContextFullFailure() *Failure {
	return &Failure{Message: "the response filled the model's context window", Info: protocol.CodexErrorInfoContextWindowExceeded}
}

// Output emits the events of one response for a [Decoder]. It maintains the
// invariants of [Event] even if the provider omits events or ids.
type Output struct {
	request   *PreparedRequest
	emit      func(Event)
	openItems []*OpenItem
	callIDs   []string
}

// OpenItem is an item that has started and not completed.
type OpenItem struct {
	Type, ID                          string
	ReasoningFormat, EncryptedContent string       // see history.Item
	ProviderData                      protocol.Raw // see history.Item

	text, summary []byte
}

// HasSummary reports whether the item has received summary text.
func (i *OpenItem) HasSummary() bool { return len(i.summary) > 0 }

// marshalItem returns a history item with the content that has been streamed so far.
func (i *OpenItem) marshalItem() protocol.Raw {
	item := history.Item{
		Type: i.Type, ID: i.ID, ReasoningFormat: i.ReasoningFormat, EncryptedContent: i.EncryptedContent, ProviderData: i.ProviderData,
	}
	textType := history.PartReasoningText
	switch i.Type {
	case history.TypeMessage:
		item.Role, item.Content = history.RoleAssistant, history.Parts{}
		textType = history.PartOutputText
	case history.TypeReasoning:
		item.Summary = history.Parts{}
	}
	if len(i.text) > 0 {
		item.Content = history.Parts{{Type: textType, Text: string(i.text)}}
	}
	if len(i.summary) > 0 {
		item.Summary = history.Parts{{Type: history.PartSummaryText, Text: string(i.summary)}}
	}
	return protocol.MustMarshal(&item)
}

// NewItemID returns a random id with the conventional prefix for itemType.
func NewItemID(itemType string) string {
	switch itemType {
	case history.TypeMessage:
		return "msg_" + rand.Text()
	case history.TypeReasoning:
		return "rs_" + rand.Text()
	case history.TypeWebSearchCall:
		return "ws_" + rand.Text()
	default:
		return "call_" + rand.Text()
	}
}

// Origin returns the value of history.Item.Origin for the items of this response.
func (o *Output) Origin() string { return o.request.Target.Origin }

// Request returns the request that the response answers.
func (o *Output) Request() *PreparedRequest { return o.request }

// ResolveCall reverses the conversions of a declaration: it returns the namespace and name of the tool that
// was declared as functionName, and arguments with the tool's own property names. An unknown name is returned unchanged.
func (o *Output) ResolveCall(functionName, arguments string) (namespace, name, restoredArguments string) {
	for _, tool := range o.request.Tools {
		if joinToolName(tool.Namespace, tool.Name) == functionName {
			restored := schema.RestoreNames(protocol.Raw(arguments), tool.Parameters, o.request.Target.ToolSchema)
			return tool.Namespace, tool.Name, string(restored)
		}
	}
	return "", functionName, arguments
}

// StartItem emits [ItemAdded]. It generates id and raw if they are empty.
func (o *Output) StartItem(itemType, id string, raw protocol.Raw) *OpenItem {
	if id == "" {
		id = NewItemID(itemType)
	}
	item := &OpenItem{Type: itemType, ID: id}
	if raw == nil {
		raw = item.marshalItem()
	}
	o.openItems = append(o.openItems, item)
	o.emit(Event{Kind: ItemAdded, ItemID: id, Item: raw})
	return item
}

// FindOpenItem returns the open item of itemType that has id, or else the newest one of itemType, or nil.
func (o *Output) FindOpenItem(itemType string, id []byte) *OpenItem {
	var newest *OpenItem
	for _, item := range o.openItems {
		if item.Type != itemType {
			continue
		}
		if item.ID == string(id) {
			return item
		}
		newest = item
	}
	return newest
}

// ItemType returns the type of the item that a delta of kind k belongs to.
func (k EventKind) ItemType() string {
	if k == TextDelta {
		return history.TypeMessage
	}
	return history.TypeReasoning
}

// AppendDeltaByID appends a delta to the item that [Output.FindOpenItem] returns. It starts an item if there is none.
func (o *Output) AppendDeltaByID(itemID []byte, kind EventKind, index int64, text string) *OpenItem {
	item := o.FindOpenItem(kind.ItemType(), itemID)
	if item == nil {
		item = o.StartItem(kind.ItemType(), string(itemID), nil)
	}
	o.AppendDelta(item, kind, index, text)
	return item
}

// AppendDelta appends text to item and emits the delta.
func (o *Output) AppendDelta(item *OpenItem, kind EventKind, index int64, text string) {
	if kind == SummaryDelta {
		item.summary = append(item.summary, text...)
	} else {
		item.text = append(item.text, text...)
	}
	o.emit(Event{Kind: kind, ItemID: item.ID, Index: index, Delta: text})
}

// CompleteItem emits [ItemDone] for raw. The item need not be open.
func (o *Output) CompleteItem(itemType, id string, raw protocol.Raw) {
	o.openItems = slices.DeleteFunc(o.openItems, func(item *OpenItem) bool { return item.ID == id })
	if itemType == history.TypeReasoning {
		raw = SetMember(raw, history.OriginMember, protocol.MustMarshal(o.Origin()))
	}
	o.emit(Event{Kind: ItemDone, ItemID: id, Item: raw})
}

// CompleteOpenItem completes item with the content of its deltas.
func (o *Output) CompleteOpenItem(item *OpenItem) {
	o.CompleteItem(item.Type, item.ID, item.marshalItem())
}

// CompleteOpenItems completes every open item, oldest first.
func (o *Output) CompleteOpenItems() {
	for len(o.openItems) > 0 {
		o.CompleteOpenItem(o.openItems[0])
	}
}

// PendingCall is a tool call whose arguments arrive in fragments.
type PendingCall struct {
	Index        int
	ID, Name     string
	Arguments    []byte
	ProviderData protocol.Raw // see history.Item
}

// CompleteCall emits [ItemDone] for call. It replaces an empty or duplicate
// id, since some servers number the calls of each response from 0.
func (o *Output) CompleteCall(call *PendingCall) {
	id := call.ID
	isInHistory := slices.ContainsFunc(o.request.Items, func(item EncodedItem) bool { return item.CallID == id })
	if id == "" || isInHistory || slices.Contains(o.callIDs, id) {
		id = NewItemID(history.TypeFunctionCall)
	}
	o.callIDs = append(o.callIDs, id)
	namespace, name, arguments := o.ResolveCall(call.Name, cmp.Or(string(call.Arguments), "{}"))
	item := history.Item{
		Type: history.TypeFunctionCall, CallID: id, Namespace: namespace, Name: name, Arguments: protocol.MustMarshal(arguments),
	}
	if call.ProviderData != nil {
		item.Origin, item.ProviderData = o.Origin(), call.ProviderData
	}
	o.CompleteItem(history.TypeFunctionCall, id, protocol.MustMarshal(&item))
}
