package history

import (
	"bytes"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// BytesPerToken is the ratio for estimating a token count that the provider has not reported.
const BytesPerToken = 4

// Log is the history of one conversation. It is append-only, so that the provider's prompt cache stays valid.
type Log struct {
	items        []protocol.Raw
	sentSections map[string]string // the latest text of each section, by its opening tag

	// TokenCount is the provider's last count, plus an estimate for the items appended since.
	TokenCount int64
}

// Items returns the items. Later appends do not modify the returned slice.
func (l *Log) Items() []protocol.Raw { return slices.Clip(l.items) }

// Append appends items that the running turn has created.
func (l *Log) Append(items ...protocol.Raw) {
	l.items = append(l.items, items...)
	l.TokenCount += EstimateTokens(items...)
}

// AppendStored appends items from the thread store, and records the sections among them as sent.
func (l *Log) AppendStored(items ...protocol.Raw) {
	l.Append(items...)
	for _, raw := range items {
		if !bytes.Contains(raw, []byte("context name=")) { // avoids decoding every item of a long history
			continue
		}
		if item := ParseItem(raw); item.IsSection() {
			l.recordSection(item.Text())
		}
	}
}

// Section is persistent context, such as the sandbox policy. It is sent to the
// model once, and again whenever its text changes.
type Section struct{ Name, Role, Text string }

const (
	sectionTagPrefix   = `<context name="`
	removedSectionText = "This no longer applies."
)

// IsSection reports whether the item is a [Section]. The text is examined only if the item was stored without a [Kind].
func (i Item) IsSection() bool {
	if i.Kind != "" {
		return i.Kind == KindSection
	}
	return i.Role != RoleAssistant && strings.HasPrefix(i.Text(), sectionTagPrefix)
}

// DiffSections returns a message for each section whose text differs from the last
// one sent, and records it as sent. A section with empty text revokes an earlier one.
func (l *Log) DiffSections(sections []Section) []protocol.Raw {
	var updates []protocol.Raw
	for _, section := range sections {
		tag := sectionTagPrefix + section.Name + `">`
		if section.Text == "" {
			if l.sentSections[tag] == "" {
				continue
			}
			section.Text = removedSectionText
		}
		text := tag + "\n" + section.Text + "\n</context>"
		if text != l.sentSections[tag] {
			l.recordSection(text)
			updates = append(updates, NewMessageOfKind(KindSection, section.Role, NewTextPart(text)))
		}
	}
	return updates
}

func (l *Log) recordSection(text string) {
	if l.sentSections == nil {
		l.sentSections = map[string]string{}
	}
	tag, _, _ := strings.Cut(text, "\n")
	l.sentSections[tag] = text
}

// EstimateTokens estimates the token count of items. An image counts as a constant, which is far below its byte count.
func EstimateTokens(items ...protocol.Raw) (tokenCount int64) {
	const tokensPerImage = 1500
	for _, item := range items {
		for {
			before, rest, found := bytes.Cut(item, []byte(`"image_url":"`))
			tokenCount += int64(len(before)) / BytesPerToken
			if !found {
				break
			}
			tokenCount += tokensPerImage
			_, item, _ = bytes.Cut(rest, []byte(`"`))
		}
	}
	return tokenCount
}
