package realtime

import (
	"cmp"
	"context"
	"strings"

	"spindle/internal/panics"
	"spindle/plugins/turn/history"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// maxAnswerBytes limits the agent's answer, so that it cannot fill the voice model's context window.
const maxAnswerBytes = 8 << 10

type handOffRequest struct {
	Type       string            `json:"type"`
	ID         string            `json:"handoff_id"`
	ItemID     string            `json:"item_id"`
	Input      string            `json:"input_transcript"`
	Transcript []transcriptEntry `json:"active_transcript"`
}

// delegateCall runs the voice model's tool call as a turn of the agent.
func (s *session) delegateCall(call conversationItem) {
	prompt := protocol.Text(protocol.Member([]byte(call.Arguments), "prompt"))
	if call.Name != agentToolName || prompt == "" {
		s.sendCallOutput(call.CallID, "The only tool is "+agentToolName+", and it needs a prompt.")
		return
	}
	entries := s.transcript.takeEntries()
	promptEntry := transcriptEntry{protocol.ThreadRealtimeTranscriptRoleUser, prompt}
	if len(entries) == 0 || entries[len(entries)-1] != promptEntry {
		entries = append(entries, promptEntry)
	}
	s.notifyItemAdded(handOffRequest{"handoff_request", call.CallID, call.ID, prompt, entries})
	s.lastCallID = call.CallID
	go func() {
		answer, err := s.callAgent(s.ctx, formatDelegation(prompt, entries))
		if err != nil {
			answer = "The agent failed: " + err.Error()
		}
		s.enqueueTask(func(s *session) { s.reportAnswer(call.CallID, answer) })
	}()
}

// callAgent runs prompt as a turn, and returns its answer.
func (s *session) callAgent(ctx context.Context, prompt string) (string, error) {
	return panics.CatchValue(func() (string, error) { return s.handOff(ctx, s.threadID, prompt) })
}

// formatDelegation returns the agent's prompt, in the tags by which clients recognize a voice request.
func formatDelegation(prompt string, entries []transcriptEntry) string {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	lines := make([]string, len(entries))
	for i, entry := range entries {
		lines[i] = string(entry.Role) + ": " + entry.Text
	}
	return "<realtime_delegation>\n  <input>" + escape(prompt) + "</input>\n  <transcript_delta>" +
		escape(strings.Join(lines, "\n")) + "</transcript_delta>\n</realtime_delegation>"
}

func (s *session) reportAnswer(callID, answer string) {
	if len(answer) > maxAnswerBytes {
		answer = answer[:maxAnswerBytes] + " [the rest is on the developer's screen]"
	}
	answer = cmp.Or(answer, "The agent stopped without an answer.")
	switch {
	case protocol.Deref(s.params.ClientManagedHandoffs):
		s.sendCallOutput(callID, "The agent has finished. The app will say what to tell the developer.")
	case callID != s.lastCallID: // a later call steered the same turn, and receives the same answer
		s.sendCallOutput(callID, "A later request took this one over.")
	case protocol.Deref(s.params.CodexResponsesAsItems):
		s.sendMessage(protocol.ConversationTextRoleDeveloper,
			strings.TrimSpace(protocol.Deref(s.params.CodexResponseItemPrefix)+"\n\n"+answer))
		s.sendCallOutput(callID, "The agent has finished; its answer is above.")
	default:
		s.sendMessage(protocol.ConversationTextRoleUser, backendPrefix+answer)
		s.sendCallOutput(callID, "The agent has finished; its answer is above.")
		s.requestResponse()
	}
}

func (s *session) sendCallOutput(callID, output string) {
	s.addItem(&conversationItem{Type: history.TypeFunctionCallOutput, CallID: callID, Output: output})
}

// handOffRemainingTranscript sends the transcript since the last handoff to the agent, if the client requested that.
func (s *session) handOffRemainingTranscript() {
	entries := s.transcript.takeEntries()
	if len(entries) == 0 || !protocol.Deref(s.params.FlushTranscriptTailOnSessionEnd) {
		return
	}
	go func() {
		text := formatDelegation("The voice conversation has ended. This is its last part: act on it only if it asks for something.",
			entries)
		if _, err := s.callAgent(s.plugin.Context(), text); err != nil {
			s.notifyError("the end of the conversation did not reach the agent: " + err.Error())
		}
	}()
}

// injectInstructions appends a developer message to the thread's history.
func (s *session) injectInstructions(text *string) {
	if protocol.Deref(text) == "" {
		return
	}
	item, err := protocol.Marshal(newMessageItem(protocol.ConversationTextRoleDeveloper, *text))
	if err == nil {
		_, err = sdk.Invoke(s.plugin.Context(), s.plugin, protocol.ThreadInjectItems, protocol.ThreadInjectItemsParams{
			ThreadID: s.threadID, Items: []protocol.Raw{item},
		})
	}
	if err != nil {
		s.notifyError("the realtime instructions did not reach the agent: " + err.Error())
	}
}
