package history

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"spindle/sdk/protocol"
)

// Values of [Part.Type].
const (
	PartInputText     = "input_text"
	PartOutputText    = "output_text"
	PartReasoningText = "reasoning_text"
	PartSummaryText   = "summary_text"
	PartInputImage    = "input_image"
)

// Part is a content part of a message, a reasoning item or a tool output.
type Part struct {
	Type     string                `json:"type"`
	Text     string                `json:"text,omitzero"`
	Refusal  string                `json:"refusal,omitzero"`
	ImageURL string                `json:"image_url,omitzero"`
	FileID   string                `json:"file_id,omitzero"`
	Detail   *protocol.ImageDetail `json:"detail,omitzero"`
}

// NewTextPart returns a part of type [PartInputText].
func NewTextPart(text string) Part { return Part{Type: PartInputText, Text: text} }

// NewImagePart returns a part of type [PartInputImage].
func NewImagePart(url string) Part { return Part{Type: PartInputImage, ImageURL: url} }

// IsText reports whether the part has type [PartInputText].
func (p Part) IsText() bool { return p.Type == PartInputText }

// IsFile reports whether the part refers to a file that the provider stores.
func (p Part) IsFile() bool { return p.FileID != "" }

// TextOrRefusal returns the text of a text part or of a refusal part.
func (p Part) TextOrRefusal() string { return p.Text + p.Refusal }

// MarshalJSONTo implements [json.MarshalerTo]. Providers require the text member of a text part even if it is empty.
func (p Part) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if p == (Part{Type: p.Type}) && strings.HasSuffix(p.Type, "text") {
		return json.MarshalEncode(encoder, struct {
			Type string `json:"type"`
			Text string `json:"text"`
		}{Type: p.Type})
	}
	type partWithoutMethods Part
	return json.MarshalEncode(encoder, partWithoutMethods(p))
}

// ExtractTexts returns the text of each part, and "" for a part without text.
func ExtractTexts(parts []Part) []string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.TextOrRefusal()
	}
	return texts
}

// Parts is a list of content parts. It decodes from a JSON array, or from a string as one text part.
type Parts []Part

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (p *Parts) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '"' {
		return json.UnmarshalDecode(decoder, (*[]Part)(p))
	}
	token, err := decoder.ReadToken()
	if err == nil {
		*p = Parts{NewTextPart(token.String())}
	}
	return err
}

// JoinText joins the non-empty texts of the parts with newlines.
func (p Parts) JoinText() string {
	var texts []string
	for _, part := range p {
		if text := part.TextOrRefusal(); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

// Images returns the parts that have an image URL.
func (p Parts) Images() Parts {
	var images Parts
	for _, part := range p {
		if part.ImageURL != "" {
			images = append(images, part)
		}
	}
	return images
}
