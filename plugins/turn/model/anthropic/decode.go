package anthropic

import (
	"cmp"
	"maps"
	"slices"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

type decoder struct {
	output    *model.Output
	openItems map[int]*model.OpenItem    // by block index
	openCalls map[int]*model.PendingCall // by block index

	// deferredCall is a call whose block has stopped. It is emitted only when a later
	// event shows that max_tokens did not truncate its arguments.
	deferredCall *model.PendingCall

	// message spans consecutive text blocks, since each citation starts a new block.
	message         *model.OpenItem
	citedURLs       []string
	emittedURLCount int // how many of citedURLs have been appended to message

	pendingSearches   []*model.PendingCall // those that have no result yet
	searchResultBytes int

	usage              tokenUsage
	initialInputTokens int64 // of the first model call; each search adds another call to usage
	stopReason         string
	stopDetails        stopDetails
	isStopped          bool
}

type streamEvent struct {
	Type  string `json:"type"`
	Index int    `json:"index"`
	Delta struct {
		Text        string       `json:"text"`
		Thinking    string       `json:"thinking"`
		Signature   string       `json:"signature"`
		PartialJSON string       `json:"partial_json"`
		StopReason  string       `json:"stop_reason"`
		StopDetails *stopDetails `json:"stop_details"`
		Citation    struct {
			URL string `json:"url"`
		} `json:"citation"`
	} `json:"delta"`
	ContentBlock *contentBlock `json:"content_block"`
	Message      struct {
		Usage *tokenUsage `json:"usage"`
	} `json:"message"`
	Usage *tokenUsage  `json:"usage"`
	Error protocol.Raw `json:"error"`
}

// stopDetails describes a refusal.
type stopDetails struct {
	Category    string `json:"category"`
	Explanation string `json:"explanation"`
}

// tokenUsage is the API's usage object. Input excludes the tokens that were read from or written to the cache.
type tokenUsage struct {
	Input         int64 `json:"input_tokens"`
	CacheRead     int64 `json:"cache_read_input_tokens"`
	CacheWrite    int64 `json:"cache_creation_input_tokens"`
	Output        int64 `json:"output_tokens"`
	OutputDetails struct {
		Thinking int64 `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
}

func (u *tokenUsage) sumInputTokens() int64 { return u.Input + u.CacheRead + u.CacheWrite }

// updateTotals copies the non-zero counts of latest. The counts are cumulative, and an event may omit any of them.
func (u *tokenUsage) updateTotals(latest *tokenUsage) {
	u.Input = cmp.Or(latest.Input, u.Input)
	u.CacheRead = cmp.Or(latest.CacheRead, u.CacheRead)
	u.CacheWrite = cmp.Or(latest.CacheWrite, u.CacheWrite)
	u.Output = cmp.Or(latest.Output, u.Output)
	u.OutputDetails = cmp.Or(latest.OutputDetails, u.OutputDetails)
}

// NewDecoder implements [model.Codec].
func (Codec) NewDecoder(output *model.Output) model.Decoder {
	d := &decoder{output: output, openItems: map[int]*model.OpenItem{}, openCalls: map[int]*model.PendingCall{}}
	if pause := output.Request().FindPause(); pause != nil {
		var blocks []contentBlock
		_ = protocol.Unmarshal(slices.Concat([]byte("["), pause.JSON, []byte("]")), &blocks) // the result of an unknown search is ignored
		for _, block := range blocks {
			d.pendingSearches = append(d.pendingSearches, &model.PendingCall{ID: block.ID, Name: block.Name, Arguments: block.Input})
		}
	}
	return d
}

func (d *decoder) DecodeEvent(data []byte) (isLast bool, err error) {
	var event streamEvent
	if err := protocol.Unmarshal(data, &event); err != nil {
		return true, model.NewMalformedEventFailure(err)
	}
	if !protocol.IsNull(event.Error) {
		return true, model.ParseErrorEvent(data)
	}
	switch event.Type {
	case "content_block_start":
		d.startBlock(event.Index, protocol.Deref(event.ContentBlock))
	case "content_block_delta":
		d.appendBlockDelta(&event)
	case "content_block_stop":
		d.stopBlock(event.Index)
	case "message_start", "message_delta":
		d.stopReason = cmp.Or(event.Delta.StopReason, d.stopReason)
		d.stopDetails = cmp.Or(protocol.Deref(event.Delta.StopDetails), d.stopDetails)
		if usage := cmp.Or(event.Usage, event.Message.Usage); usage != nil {
			d.usage.updateTotals(usage)
			d.initialInputTokens = cmp.Or(d.initialInputTokens, usage.sumInputTokens())
		}
	case "message_stop":
		d.isStopped = true
		if d.output.Request().Target.NoFinishReason {
			d.stopReason = cmp.Or(d.stopReason, "end_turn")
		}
	}
	return d.isStopped, nil
}

func (d *decoder) startBlock(index int, block contentBlock) {
	d.emitDeferredCall()
	if block.Type != blockText {
		d.completeMessage()
	}
	switch block.Type {
	case blockServerToolUse:
		d.openCalls[index] = &model.PendingCall{ID: block.ID, Name: block.Name}
		d.pendingSearches = append(d.pendingSearches, d.openCalls[index])
	case "web_search_tool_result":
		d.completeSearch(block)
	case blockToolUse:
		d.openCalls[index] = &model.PendingCall{ID: block.ID, Name: block.Name}
	case blockText:
		if d.message == nil {
			d.message = d.output.StartItem(history.TypeMessage, "", nil)
		}
		d.openItems[index] = d.message
		d.appendContent(d.message, block.Text, "")
	case blockThinking, blockRedactedThinking:
		item := d.output.StartItem(history.TypeReasoning, "", nil)
		item.ReasoningFormat = block.Type
		d.openItems[index] = item
		d.appendContent(item, protocol.Deref(block.Thinking), protocol.Deref(block.Signature)+block.Data)
	}
}

func (d *decoder) appendBlockDelta(event *streamEvent) {
	delta := &event.Delta
	if call := d.openCalls[event.Index]; call != nil {
		call.Arguments = append(call.Arguments, delta.PartialJSON...)
	} else if item := d.openItems[event.Index]; item != nil {
		d.appendContent(item, delta.Text+delta.Thinking, delta.Signature)
		if url := delta.Citation.URL; url != "" && !slices.Contains(d.citedURLs, url) {
			d.citedURLs = append(d.citedURLs, url)
		}
	}
}

func (d *decoder) stopBlock(index int) {
	d.emitDeferredCall()
	if item := d.openItems[index]; item != nil && item == d.message {
		d.appendCitations()
	} else if item != nil {
		d.output.CompleteOpenItem(item)
	}
	if call := d.openCalls[index]; call != nil && !slices.Contains(d.pendingSearches, call) {
		d.deferredCall = call
	}
	delete(d.openItems, index)
	delete(d.openCalls, index)
}

// appendContent appends text and signature to a message or reasoning item. Thinking text becomes the reasoning summary.
func (d *decoder) appendContent(item *model.OpenItem, text, signature string) {
	item.EncryptedContent += signature
	switch {
	case text == "":
	case item.Type == history.TypeMessage:
		d.output.AppendDelta(item, model.TextDelta, 0, text)
	default:
		if !item.HasSummary() {
			d.output.AppendDelta(item, model.SummaryPartAdded, 0, "")
		}
		d.output.AppendDelta(item, model.SummaryDelta, 0, text)
	}
}

// appendCitations appends to the message each cited URL that it does not list yet.
func (d *decoder) appendCitations() {
	for _, url := range d.citedURLs[d.emittedURLCount:] {
		d.appendContent(d.message, " <"+url+">", "")
	}
	d.emittedURLCount = len(d.citedURLs)
}

func (d *decoder) completeMessage() {
	if d.message != nil {
		d.output.CompleteOpenItem(d.message)
		maps.DeleteFunc(d.openItems, func(_ int, item *model.OpenItem) bool { return item == d.message })
	}
	d.message, d.citedURLs, d.emittedURLCount = nil, nil, 0
}

// completeSearch emits one item for a search and its result, since the API rejects either block without the other.
func (d *decoder) completeSearch(result contentBlock) {
	index := slices.IndexFunc(d.pendingSearches, func(call *model.PendingCall) bool { return call.ID == result.ToolUseID })
	if index < 0 {
		return
	}
	toolUse := newSearchBlock(d.pendingSearches[index])
	d.pendingSearches = slices.Delete(d.pendingSearches, index, index+1)
	d.searchResultBytes += len(result.Content)
	item := history.Item{
		Type: history.TypeWebSearchCall, ID: model.NewItemID(history.TypeWebSearchCall),
		Action: protocol.MustMarshal(map[string]string{"type": "search", "query": model.GetStringMember(toolUse.Input, "query")}),
		Origin: d.output.Origin(), ProviderData: protocol.MustMarshal([]contentBlock{toolUse, result}),
	}
	d.output.CompleteItem(item.Type, item.ID, protocol.MustMarshal(&item))
}

func newSearchBlock(call *model.PendingCall) contentBlock {
	block := contentBlock{Type: blockServerToolUse, ID: call.ID, Name: call.Name, Input: protocol.Raw("{}")}
	if model.IsJSONObject(string(call.Arguments)) {
		block.Input = call.Arguments
	}
	return block
}

// emitPause emits the item with which the next request resumes the response.
func (d *decoder) emitPause() {
	blocks := []contentBlock{}
	for _, call := range d.pendingSearches {
		blocks = append(blocks, newSearchBlock(call))
	}
	item := history.Item{Type: itemTypePause, Origin: d.output.Origin(), ProviderData: protocol.MustMarshal(blocks)}
	d.output.CompleteItem(item.Type, model.NewItemID(history.TypeWebSearchCall), protocol.MustMarshal(&item))
}

func (d *decoder) emitDeferredCall() {
	if d.deferredCall != nil {
		d.output.CompleteCall(d.deferredCall)
		d.deferredCall = nil
	}
}

func (d *decoder) buildResult() (result model.Result) {
	if d.usage == (tokenUsage{}) {
		return result
	}
	inputDetails := model.TokenDetails{Cached: d.usage.CacheRead, CacheWrite: d.usage.CacheWrite}
	outputDetails := model.TokenDetails{Reasoning: d.usage.OutputDetails.Thinking}
	result.Usage = model.NewUsage(d.usage.sumInputTokens(), d.usage.Output, inputDetails, outputDetails)
	if d.searchResultBytes > 0 {
		const bytesPerToken = 4
		result.ContextTokens = min(d.initialInputTokens+int64(d.searchResultBytes/bytesPerToken)+d.usage.Output, result.Usage.TotalTokens)
	}
	return result
}

func newRefusalFailure(details stopDetails) *model.Failure {
	reason := "refusal"
	if details.Category != "" {
		reason += " (" + details.Category + ")"
	}
	if details.Explanation != "" {
		reason += ": " + details.Explanation
	}
	failure := model.NewIncompleteFailure(reason)
	if details.Category == "cyber" {
		failure.Info = protocol.CodexErrorInfoCyberPolicy
	}
	return failure
}

// Finish accepts only the stop reasons that are known to mean success. The open message of a response that is retried is discarded.
func (d *decoder) Finish() (model.Result, error) {
	if !d.isStopped || len(d.openCalls) > 0 && d.stopReason == "tool_use" {
		return model.Result{}, model.NewDisconnectFailure("stream closed before message_stop")
	}
	result := d.buildResult()
	switch d.stopReason {
	case "end_turn", "stop_sequence", "tool_use", "pause_turn":
	case "": // Anthropic's SDK documents that only message_start has none
		return result, model.NewDisconnectFailure("stream closed before a stop_reason")
	case "max_tokens":
		d.completeMessage()
		result.HasTruncatedCall = d.deferredCall != nil || len(d.openCalls) > 0
		return result, model.NewIncompleteFailure(model.ReasonOutputLimit)
	case "refusal":
		d.completeMessage()
		return result, newRefusalFailure(d.stopDetails)
	case "model_context_window_exceeded":
		d.completeMessage()
		return result, model.NewContextFullFailure()
	default: // such as schema_enforcement_failed, for which Anthropic advises a retry
		return result, model.NewDisconnectFailure("the provider stopped with stop_reason " + d.stopReason)
	}
	d.output.CompleteOpenItems()
	d.emitDeferredCall()
	if d.stopReason == "pause_turn" {
		d.emitPause()
		result.NeedsFollowUp = true
	}
	return result, nil
}
