package chat

import (
	"cmp"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// Values of history.Item.ReasoningFormat: the member of a message, or the type of content part, that holds reasoning text.
const (
	formatReasoningContent = "reasoning_content"
	formatReasoning        = "reasoning"
	formatThinkingPart     = "thinking"
)

// reasoningDetail is an element of reasoning_details, which has the signatures that a gateway's upstream provider requires.
type reasoningDetail struct {
	Type      string       `json:"type"`
	Index     *int         `json:"index,omitzero"`
	Text      *string      `json:"text,omitzero"`
	Summary   *string      `json:"summary,omitzero"`
	Signature string       `json:"signature,omitzero"`
	Other     protocol.Raw `json:",embed"`
}

// isContinuedBy reports whether fragment is more of the same text block. A signature ends a block.
func (d *reasoningDetail) isContinuedBy(fragment *reasoningDetail) bool {
	isText := d.Type == "reasoning.text" || d.Type == "reasoning.summary"
	hasSameIndex := d.Index == nil || fragment.Index == nil || *d.Index == *fragment.Index
	return isText && d.Type == fragment.Type && hasSameIndex && d.Signature == ""
}

// detailBuffer joins the streamed fragments of reasoning_details, since a signature is valid only with its whole text.
type detailBuffer struct {
	details []reasoningDetail
	texts   [][]byte // texts[i] is the text or summary of details[i]
}

func (b *detailBuffer) appendFragment(fragment reasoningDetail) {
	last := len(b.details) - 1
	if last < 0 || !b.details[last].isContinuedBy(&fragment) {
		b.details, b.texts = append(b.details, fragment), append(b.texts, nil)
		last++
	}
	b.details[last].Signature = fragment.Signature
	b.details[last].Text = cmp.Or(b.details[last].Text, fragment.Text)
	b.texts[last] = append(b.texts[last], protocol.Deref(cmp.Or(fragment.Text, fragment.Summary))...)
}

// moveTo stores the details in item, and empties the buffer.
func (b *detailBuffer) moveTo(item *model.OpenItem) {
	if len(b.details) == 0 {
		return
	}
	for i, detail := range b.details {
		if text := cmp.Or(detail.Text, detail.Summary); text != nil {
			*text = string(b.texts[i])
		}
	}
	item.ProviderData = protocol.MustMarshal(b.details)
	*b = detailBuffer{}
}
