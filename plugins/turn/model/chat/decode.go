package chat

import (
	"cmp"
	"slices"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

type decoder struct {
	output       *model.Output
	calls        []*model.PendingCall
	details      detailBuffer
	finishReason string
	result       model.Result
}

type streamChunk struct {
	Choices []struct {
		Delta struct {
			Content          protocol.Raw      `json:"content"`
			Refusal          string            `json:"refusal"`
			Reasoning        string            `json:"reasoning"`
			ReasoningContent string            `json:"reasoning_content"`
			ReasoningDetails []reasoningDetail `json:"reasoning_details"`
			ToolCalls        []toolCall        `json:"tool_calls"`
		} `json:"delta"`
		FinishReason       string       `json:"finish_reason"`
		NativeFinishReason string       `json:"native_finish_reason"` // that of a gateway's upstream provider
		Error              protocol.Raw `json:"error"`
	} `json:"choices"`
	Usage *struct {
		InputTokens   int64              `json:"prompt_tokens"`
		InputDetails  model.TokenDetails `json:"prompt_tokens_details"`
		OutputTokens  int64              `json:"completion_tokens"`
		OutputDetails model.TokenDetails `json:"completion_tokens_details"`
	} `json:"usage"`
	Error protocol.Raw `json:"error"`
}

// NewDecoder implements [model.Codec].
func (Codec) NewDecoder(output *model.Output) model.Decoder { return &decoder{output: output} }

func (d *decoder) DecodeEvent(data []byte) (isLast bool, err error) {
	if string(data) == model.EndOfStream {
		if d.output.Request().Target.NoFinishReason {
			d.finishReason = cmp.Or(d.finishReason, "stop")
		}
		return true, nil
	}
	var chunk streamChunk
	if err := protocol.Unmarshal(data, &chunk); err != nil {
		return true, model.NewMalformedEventFailure(err)
	}
	if !protocol.IsNull(chunk.Error) {
		return true, model.ParseErrorEvent(data)
	}
	if usage := chunk.Usage; usage != nil {
		d.result.Usage = model.NewUsage(usage.InputTokens, usage.OutputTokens, usage.InputDetails, usage.OutputDetails)
	}
	for _, choice := range chunk.Choices {
		if !protocol.IsNull(choice.Error) {
			return true, model.ParseErrorEvent(choice.Error)
		}
		delta := &choice.Delta
		if delta.ReasoningContent != "" {
			d.appendReasoning(delta.ReasoningContent, formatReasoningContent)
		} else {
			d.appendReasoning(delta.Reasoning, formatReasoning)
		}
		for _, fragment := range delta.ReasoningDetails {
			d.details.appendFragment(fragment)
		}
		if err := d.appendContent(delta.Content); err != nil {
			return true, model.NewMalformedEventFailure(err)
		}
		d.appendText(delta.Refusal)
		for _, fragment := range delta.ToolCalls {
			d.appendCallFragment(fragment)
		}
		d.finishReason = cmp.Or(choice.FinishReason, d.finishReason)
		if choice.NativeFinishReason == "MALFORMED_FUNCTION_CALL" {
			d.finishReason = choice.NativeFinishReason
		}
	}
	return false, nil
}

// appendContent appends a string, or an array of text and thinking parts.
func (d *decoder) appendContent(content protocol.Raw) error {
	if content.Kind() != '[' {
		d.appendText(protocol.Text(content))
		return nil
	}
	var parts []struct {
		Text     string        `json:"text"`
		Refusal  string        `json:"refusal"`
		Thinking history.Parts `json:"thinking"`
	}
	err := protocol.Unmarshal(content, &parts)
	for _, part := range parts {
		d.appendReasoning(strings.Join(history.ExtractTexts(part.Thinking), ""), formatThinkingPart)
		d.appendText(part.Text + part.Refusal)
	}
	return err
}

func (d *decoder) appendText(text string) {
	if text != "" {
		d.output.AppendDelta(d.ensureOpenItem(history.TypeMessage), model.TextDelta, 0, text)
	}
}

func (d *decoder) appendReasoning(text, format string) {
	if text != "" {
		item := d.ensureOpenItem(history.TypeReasoning)
		item.ReasoningFormat = format
		d.output.AppendDelta(item, model.ReasoningDelta, 0, text)
	}
}

// ensureOpenItem returns the open item of itemType. The API has no item boundaries, so a change of type starts a new item.
func (d *decoder) ensureOpenItem(itemType string) *model.OpenItem {
	if item := d.output.FindOpenItem(itemType, nil); item != nil {
		return item
	}
	d.completeOpenItems()
	return d.output.StartItem(itemType, "", nil)
}

func (d *decoder) completeOpenItems() {
	if reasoning := d.output.FindOpenItem(history.TypeReasoning, nil); reasoning != nil {
		d.details.moveTo(reasoning)
	}
	d.output.CompleteOpenItems()
}

// startsNewCall reports whether fragment, which has the same index as call, belongs to another call.
// Some servers send every call with index 0 or with no index or id, and others repeat the name in each fragment.
func startsNewCall(fragment toolCall, call *model.PendingCall) bool {
	name := fragment.Function.Name
	if name == "" || call.Name == "" {
		return false
	}
	if name != call.Name || fragment.ID != "" && fragment.ID != call.ID {
		return true
	}
	mayBeRepetition := strings.TrimSpace(fragment.Function.Arguments) == "" && (fragment.Index != nil || fragment.ID != "")
	return !mayBeRepetition && model.IsJSONObject(string(call.Arguments))
}

func (d *decoder) appendCallFragment(fragment toolCall) {
	index := protocol.Deref(fragment.Index)
	var call *model.PendingCall
	for _, candidate := range slices.Backward(d.calls) {
		if candidate.Index == index && (call == nil || fragment.ID != "" && fragment.ID == candidate.ID && fragment.ID != call.ID) {
			call = candidate
		}
	}
	if call == nil || startsNewCall(fragment, call) {
		call = &model.PendingCall{Index: index}
		d.calls = append(d.calls, call)
	}
	call.ID, call.Name = cmp.Or(call.ID, fragment.ID), cmp.Or(call.Name, fragment.Function.Name)
	call.Arguments = append(call.Arguments, fragment.Function.Arguments...)
	if !protocol.IsNull(fragment.ExtraContent) {
		call.ProviderData = fragment.ExtraContent
	}
}

// Finish accepts only the finish reasons that are known to mean success, since vendors add their own for failures.
func (d *decoder) Finish() (model.Result, error) {
	switch strings.ToLower(d.finishReason) {
	case "stop", "tool_calls", "function_call", "eos", "eos_token", "end", "end_turn", "stop_sequence", "tool_use":
	case "": // also after [DONE], as in OpenAI's SDK: a gateway may send that when its upstream connection breaks
		return model.Result{}, model.NewDisconnectFailure("stream closed before a finish_reason")
	case "length", "max_tokens":
		d.completeOpenItems()
		return model.Result{Usage: d.result.Usage, HasTruncatedCall: len(d.calls) > 0}, model.NewIncompleteFailure(model.ReasonOutputLimit)
	case "model_length", "model_context_window_exceeded":
		return d.result, model.NewContextFullFailure()
	case "content_filter", "safety", "sensitive", "recitation", "refusal":
		return d.result, model.NewIncompleteFailure(d.finishReason)
	default:
		return d.result, model.NewDisconnectFailure("the provider stopped with finish_reason " + d.finishReason)
	}
	if len(d.details.details) > 0 && len(d.calls) > 0 {
		d.ensureOpenItem(history.TypeReasoning) // the signature of the calls may arrive with no reasoning text
	}
	d.completeOpenItems()
	for _, call := range d.calls {
		d.output.CompleteCall(call)
	}
	return d.result, nil
}
