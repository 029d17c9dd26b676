package responses

import (
	"bytes"
	"cmp"
	"strconv"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

type decoder struct {
	output           *model.Output
	result           model.Result
	isCompleted      bool
	incompleteReason string
	openCallCount    int // of the calls that have started and have not completed

	// deferredItems is a reasoning item that lacks its encrypted content, and the items after it. They complete with the response.
	deferredItems []protocol.Raw
}

// NewDecoder implements [model.Codec].
func (Codec) NewDecoder(output *model.Output) model.Decoder { return &decoder{output: output} }

func (d *decoder) DecodeEvent(data []byte) (isLast bool, err error) {
	var eventType, itemID, delta, index, item, response protocol.Raw
	err = protocol.Members(data, func(name []byte, value protocol.Raw) bool {
		switch string(name) {
		case "type":
			eventType = value
		case "item_id":
			itemID = value
		case "delta":
			delta = value
		case "summary_index", "content_index":
			index = value
		case "item":
			item = value
		case "response":
			response = value
		}
		return true
	})
	if err != nil {
		if string(data) == model.EndOfStream {
			return true, nil
		}
		return true, model.NewMalformedEventFailure(err)
	}

	switch string(model.TrimQuotes(eventType)) {
	case "response.output_text.delta", "response.refusal.delta":
		d.output.AppendDeltaByID(model.TrimQuotes(itemID), model.TextDelta, 0, protocol.Text(delta))
	case "response.reasoning_summary_part.added":
		d.output.AppendDeltaByID(model.TrimQuotes(itemID), model.SummaryPartAdded, parseIndex(index), "")
	case "response.reasoning_summary_text.delta":
		d.output.AppendDeltaByID(model.TrimQuotes(itemID), model.SummaryDelta, parseIndex(index), protocol.Text(delta))
	case "response.reasoning_text.delta":
		d.output.AppendDeltaByID(model.TrimQuotes(itemID), model.ReasoningDelta, parseIndex(index), protocol.Text(delta))
	case "response.output_item.added":
		d.startItem(item)
	case "response.output_item.done":
		d.completeOrDeferItem(item)
	case "response.completed":
		return true, d.completeResponse(response)
	case "response.incomplete":
		d.incompleteReason = "unknown"
		return true, d.completeResponse(response)
	case "codex.rate_limits":
		d.output.ReportRateLimits(data)
	case "response.failed":
		return true, model.ParseErrorEvent(response)
	case "error":
		return true, model.ParseErrorEvent(data)
	case "":
		if !protocol.IsNull(protocol.Member(data, "error")) {
			return true, model.ParseErrorEvent(data)
		}
	}
	return false, nil
}

// parseIndex returns 0 if value is missing or outside 0 to 4095. The limit bounds the parts that a consumer allocates.
func parseIndex(value protocol.Raw) int64 {
	if len(value) == 0 {
		return 0
	}
	const bitSize = 12
	index, err := strconv.ParseUint(string(value), 10, bitSize)
	if err != nil {
		return 0
	}
	return int64(index)
}

func (d *decoder) startItem(item protocol.Raw) {
	itemType, id := model.GetStringMember(item, "type"), model.GetStringMember(item, "id")
	if (history.Item{Type: itemType}).IsCall() {
		d.openCallCount++
	}
	if itemType != history.TypeMessage && itemType != history.TypeReasoning && itemType != history.TypeWebSearchCall {
		return
	}
	if id == "" {
		id = model.NewItemID(itemType)
		item = model.SetMember(item, "id", protocol.MustMarshal(id))
	}
	d.output.StartItem(itemType, id, bytes.Clone(item))
}

func (d *decoder) completeOrDeferItem(item protocol.Raw) {
	itemType := model.GetStringMember(item, "type")
	if (history.Item{Type: itemType}).IsCall() {
		d.openCallCount = max(0, d.openCallCount-1)                // some servers send only the completion
		if model.GetStringMember(item, "status") == "incomplete" { // its arguments are truncated, so it must not run
			d.result.HasTruncatedCall = true
			return
		}
	}
	awaitsContent := itemType == history.TypeReasoning && d.output.Request().Target.LateEncryptedContent &&
		model.GetStringMember(item, encryptedContentMember) == ""
	if awaitsContent || len(d.deferredItems) > 0 {
		d.deferredItems = append(d.deferredItems, bytes.Clone(item))
		return
	}
	d.completeItem(item)
}

const encryptedContentMember = "encrypted_content"

// completeDeferredItems completes the deferred items with the encrypted content that the response's output has for them.
func (d *decoder) completeDeferredItems(response protocol.Raw) {
	if len(d.deferredItems) == 0 {
		return
	}
	var output []protocol.Raw
	_ = protocol.Unmarshal(protocol.Member(response, "output"), &output) // without it, the reasoning is not replayed
	for _, item := range d.deferredItems {
		for _, finalItem := range output {
			content := protocol.Member(finalItem, encryptedContentMember)
			if content.Kind() == '"' && model.GetStringMember(finalItem, "id") == model.GetStringMember(item, "id") {
				item = model.SetMember(item, encryptedContentMember, content)
			}
		}
		d.completeItem(item)
	}
}

func (d *decoder) completeItem(item protocol.Raw) {
	itemType, providerID := model.GetStringMember(item, "type"), model.GetStringMember(item, "id")
	id := providerID
	switch itemType {
	case "":
		return
	case history.TypeFunctionCall, history.TypeCustomToolCall:
		item = d.normalizeCall(item)
		id = cmp.Or(id, model.GetStringMember(item, "call_id"))
	default:
		if openItem := d.output.FindOpenItem(itemType, []byte(id)); openItem != nil {
			id = openItem.ID
		} else if id == "" {
			id = model.NewItemID(itemType)
		}
		if providerID == "" {
			item = model.SetMember(item, "id", protocol.MustMarshal(id))
		}
	}
	d.output.CompleteItem(itemType, id, bytes.Clone(item))
}

// normalizeCall generates a missing call id, and restores the tool's namespace, name and property names.
func (d *decoder) normalizeCall(call protocol.Raw) protocol.Raw {
	if model.GetStringMember(call, "call_id") == "" {
		call = model.SetMember(call, "call_id", protocol.MustMarshal(model.NewItemID(history.TypeFunctionCall)))
	}
	functionName, arguments := model.GetStringMember(call, "name"), model.GetStringMember(call, "arguments")
	namespace, name, restoredArguments := d.output.ResolveCall(functionName, arguments)
	if restoredArguments != arguments {
		call = model.SetMember(call, "arguments", protocol.MustMarshal(restoredArguments))
	}
	if name != functionName {
		call = model.SetMember(call, "name", protocol.MustMarshal(name))
		if namespace != "" {
			call = model.SetMember(call, "namespace", protocol.MustMarshal(namespace))
		}
	}
	return call
}

func (d *decoder) completeResponse(raw protocol.Raw) error {
	var response struct {
		Status            string `json:"status"`
		IncompleteDetails struct {
			Reason string `json:"reason"`
		} `json:"incomplete_details"`
		EndTurn *bool `json:"end_turn"`
		Usage   *struct {
			InputTokens   int64              `json:"input_tokens"`
			InputDetails  model.TokenDetails `json:"input_tokens_details"`
			OutputTokens  int64              `json:"output_tokens"`
			OutputDetails model.TokenDetails `json:"output_tokens_details"`
			TotalTokens   int64              `json:"total_tokens"`
		} `json:"usage"`
	}
	if err := protocol.Unmarshal(raw, &response); raw != nil && err != nil {
		return model.NewMalformedEventFailure(err)
	}
	switch response.Status { // some servers end every stream with response.completed
	case "failed", "cancelled":
		return model.ParseErrorEvent(raw)
	case "incomplete":
		d.incompleteReason = "unknown"
	}
	if d.incompleteReason != "" || d.result.HasTruncatedCall {
		d.incompleteReason = cmp.Or(response.IncompleteDetails.Reason, d.incompleteReason, model.ReasonOutputLimit)
	}
	d.completeDeferredItems(raw)
	d.isCompleted = true
	d.result.NeedsFollowUp = response.EndTurn != nil && !*response.EndTurn
	if usage := response.Usage; usage != nil {
		d.result.Usage = model.NewUsage(usage.InputTokens, usage.OutputTokens, usage.InputDetails, usage.OutputDetails)
		d.result.Usage.TotalTokens = cmp.Or(usage.TotalTokens, d.result.Usage.TotalTokens)
	}
	return nil
}

func (d *decoder) Finish() (model.Result, error) {
	if !d.isCompleted {
		return model.Result{}, model.NewDisconnectFailure("stream closed before response.completed")
	}
	if d.incompleteReason == "" && d.openCallCount > 0 {
		return model.Result{}, model.NewDisconnectFailure("the response completed before its tool call did")
	}
	if d.incompleteReason == "" {
		d.output.CompleteOpenItems()
		return d.result, nil
	}
	if message := d.output.FindOpenItem(history.TypeMessage, nil); message != nil && d.incompleteReason == model.ReasonOutputLimit {
		d.output.CompleteOpenItem(message)
	}
	result := model.Result{Usage: d.result.Usage, HasTruncatedCall: d.result.HasTruncatedCall || d.openCallCount > 0}
	return result, model.NewIncompleteFailure(d.incompleteReason)
}
