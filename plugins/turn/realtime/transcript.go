package realtime

import (
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// maxEntries limits the transcript entries for the next handoff. The oldest are discarded.
const maxEntries = 200

// transcript notifies clients of recognized speech, and records it for the next handoff.
type transcript struct {
	notifier
	sessionID    string
	openSegments []*segment // at most one for each role, since both may speak at once
	entries      []transcriptEntry
}

type segment struct {
	id   string
	role protocol.ThreadRealtimeTranscriptRole
	text strings.Builder
}

type transcriptEntry struct {
	Role protocol.ThreadRealtimeTranscriptRole `json:"role"`
	Text string                                `json:"text"`
}

func (t *transcript) newSegmentItem(s *segment, text string) protocol.ThreadRealtimeItem {
	return &protocol.ThreadRealtimeItemTranscriptSegment{ID: s.id, RealtimeSessionID: t.sessionID, Role: s.role, Text: text}
}

// getOrStartSegment returns the open segment of role, and starts one if there is none.
func (t *transcript) getOrStartSegment(role protocol.ThreadRealtimeTranscriptRole) *segment {
	for _, s := range t.openSegments {
		if s.role == role {
			return s
		}
	}
	s := &segment{id: protocol.NewID(), role: role}
	t.openSegments = append(t.openSegments, s)
	t.notifyItemStarted(t.newSegmentItem(s, ""))
	return s
}

func (t *transcript) extendSegment(s *segment, text string) {
	s.text.WriteString(text)
	t.notify(protocol.ThreadRealtimeItemTranscriptDeltaEvent, protocol.ThreadRealtimeItemTranscriptDeltaNotification{
		ThreadID: t.threadID, ItemID: s.id, Delta: text,
	})
}

func (t *transcript) appendDelta(role protocol.ThreadRealtimeTranscriptRole, text string) {
	t.extendSegment(t.getOrStartSegment(role), text)
	t.notify(protocol.ThreadRealtimeTranscriptDeltaEvent, protocol.ThreadRealtimeTranscriptDeltaNotification{
		ThreadID: t.threadID, Role: string(role), Delta: text,
	})
}

func (t *transcript) finishUtterance(role protocol.ThreadRealtimeTranscriptRole, text string) {
	s := t.getOrStartSegment(role)
	if rest, ok := strings.CutPrefix(text, s.text.String()); ok && rest != "" {
		t.extendSegment(s, rest)
	}
	t.completeSegment(s, text)
	t.notify(protocol.ThreadRealtimeTranscriptDoneEvent, protocol.ThreadRealtimeTranscriptDoneNotification{
		ThreadID: t.threadID, Role: string(role), Text: text,
	})
}

func (t *transcript) completeSegment(s *segment, text string) {
	t.openSegments = slices.DeleteFunc(t.openSegments, func(open *segment) bool { return open == s })
	t.notifyItemCompleted(t.newSegmentItem(s, text))
	if text != "" {
		t.entries = append(t.entries[max(0, len(t.entries)+1-maxEntries):], transcriptEntry{s.role, text})
	}
}

// completeOpenSegments completes the segments that have no final text.
func (t *transcript) completeOpenSegments() {
	for len(t.openSegments) > 0 {
		t.completeSegment(t.openSegments[0], t.openSegments[0].text.String())
	}
}

// takeEntries returns the entries that were recorded since its last call.
func (t *transcript) takeEntries() []transcriptEntry {
	entries := t.entries
	t.entries = nil
	return entries
}
