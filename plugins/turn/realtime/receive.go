package realtime

import (
	"cmp"
	"errors"
	"fmt"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// serverEvent has the members of every event that is received from the server.
type serverEvent struct {
	Type       string       `json:"type"`
	ItemID     *string      `json:"item_id"`
	Delta      string       `json:"delta"`
	Text       string       `json:"text"`
	Transcript string       `json:"transcript"`
	Item       protocol.Raw `json:"item"`
	Error      serverError  `json:"error"`
	Response   struct {
		ID      *string `json:"id"`
		Details struct {
			Error serverError `json:"error"`
		} `json:"status_details"`
	} `json:"response"`
}

type serverError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// playbackEvent is forwarded to clients as an item, so that they can stop audio playback.
type playbackEvent struct {
	Type       string  `json:"type"`
	ItemID     *string `json:"item_id,omitzero"`
	ResponseID *string `json:"response_id,omitzero"`
}

func (s *session) handleEvent(data []byte) {
	const user, assistant = protocol.ThreadRealtimeTranscriptRoleUser, protocol.ThreadRealtimeTranscriptRoleAssistant
	var event serverEvent
	if err := protocol.Unmarshal(data, &event); err != nil {
		s.notifyError(fmt.Sprintf("the voice model sent a malformed event: %v", err))
		return
	}
	switch event.Type {
	case "session.updated":
		s.isConfigured = true
	case "conversation.item.input_audio_transcription.delta":
		s.transcript.appendDelta(user, event.Delta)
	case "conversation.item.input_audio_transcription.completed":
		s.transcript.finishUtterance(user, event.Transcript)
	case "response.output_audio_transcript.delta", "response.output_text.delta":
		s.transcript.appendDelta(assistant, event.Delta)
	case "response.output_audio_transcript.done", "response.output_text.done":
		s.transcript.finishUtterance(assistant, event.Transcript+event.Text)
	case "response.output_audio.delta":
		s.notify(protocol.ThreadRealtimeOutputAudioDeltaEvent, protocol.ThreadRealtimeOutputAudioDeltaNotification{
			ThreadID: s.threadID,
			Audio:    protocol.ThreadRealtimeAudioChunk{Data: event.Delta, ItemID: event.ItemID, NumChannels: 1, SampleRate: sampleRate},
		})
	case "input_audio_buffer.speech_started":
		s.notifyItemAdded(playbackEvent{Type: event.Type, ItemID: event.ItemID})
	case "conversation.item.added":
		s.notifyItemAdded(event.Item)
	case "conversation.item.done":
		var item conversationItem
		decodeErr := protocol.Unmarshal(event.Item, &item)
		if decodeErr == nil && item.Type == history.TypeFunctionCall {
			s.delegateCall(item)
		}
	case "response.created":
		s.isResponding = true
	case "response.done", "response.cancelled":
		s.handleResponseEnd(event)
	case "error":
		s.handleError(event.Error)
	}
}

func (s *session) handleResponseEnd(event serverEvent) {
	if event.Type == "response.cancelled" {
		s.notifyItemAdded(playbackEvent{Type: event.Type, ResponseID: event.Response.ID})
	}
	if serverErr := event.Response.Details.Error; serverErr != (serverError{}) {
		s.notifyError(model.RedactCredentials(s.provider, cmp.Or(serverErr.Message, serverErr.Code)))
	}
	s.isResponding = false
	if s.isResponsePending {
		s.requestResponse()
	}
}

// handleError handles an error event. The API leaves the session open, but a session whose
// settings were rejected has no agent tool, so it is canceled.
func (s *session) handleError(serverErr serverError) {
	text := cmp.Or(serverErr.Message, serverErr.Code, "the voice model reported an error")
	switch {
	case !s.isConfigured:
		s.cancel(errors.New(text))
	case serverErr.Code == "conversation_already_has_active_response": // the user's speech started a response first
		s.isResponsePending = true
	default:
		s.isResponding = false // the error may be the rejection of response.create, after which no response.done arrives
		s.notifyError(model.RedactCredentials(s.provider, text))
	}
}
