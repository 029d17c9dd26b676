package codex

import (
	"bytes"
	"testing"

	"spindle/sdk/protocol"
)

// FuzzRollout checks that any log converts to turns and items that a client can decode.
func FuzzRollout(f *testing.F) {
	event := func(members string) string { return `{"type":"event_msg","payload":{` + members + "}}\n" }
	item := func(members string) string {
		return event(`"type":"item_completed","turn_id":"t","item":{"id":"i",` + members + `}`)
	}
	f.Add(event(`"type":"task_started","turn_id":"t"`) + item(`"type":"UserMessage","content":[{"type":"image","image_url":"u"}]`) +
		event(`"type":"task_complete","error":{"message":"m"}`))
	f.Add(item(`"type":"CommandExecution","command":["sh","a b"],"cwd":"file:///w",` +
		`"parsed_cmd":[{"type":"unknown","cmd":"a"}],"status":"completed","duration":{"secs":1}`))
	f.Add(item(`"type":"FileChange","status":"completed","changes":{"/a":{"type":"update","unified_diff":"@@","move_path":"/b"}}`))
	f.Add(item(`"type":"CollabAgentToolCall","tool":"wait","status":"completed","sender_thread_id":"s",` +
		`"receiver_thread_ids":[],"agents_states":{"x":{"completed":"done"}}`))
	f.Add(event(`"type":"user_message","message":"m"`) + `{"type":"compacted","payload":{"message":"s"}}` + "\n" +
		event(`"type":"thread_rolled_back","num_turns":7`))
	f.Add(`{"type":"response_item","payload":{"type":"message","role":"user"}}` + "\n" +
		event(`"type":"token_count","info":{"total_token_usage":{}}`))
	f.Add(`{"type":"turn_context","payload":{"cwd":"/w","approval_policy":"on-failure","sandbox_policy":{"mode":"workspace-write"}}}`)
	f.Fuzz(func(t *testing.T, log string) {
		c := newConversation("id", meta{})
		for line := range bytes.Lines([]byte(log)) {
			c.addLine(line, true)
		}
		read, err := c.buildThread()
		if err != nil {
			t.Fatal(err)
		}
		history := 0
		for i, entry := range read.transcript {
			switch {
			case entry.Ordinal != int64(i+1):
				t.Fatalf("entry %d has ordinal %d", i, entry.Ordinal)
			case entry.Turn != nil:
				err = protocol.Decode(entry.Turn.Body, new(protocol.Turn))
			case entry.Item != nil:
				err = protocol.Decode(entry.Item.Body, new(protocol.ThreadItem))
			default:
				history++
				_, err = parseObject(entry.History)
			}
			if err != nil {
				t.Fatalf("entry %d: %v", i, err)
			}
		}
		if length := read.head.Context.HistoryLength; length > history {
			t.Fatalf("a history of %d items has only %d stored", length, history)
		}
	})
}

func TestSettings_RestrictedAfterLastTurn(t *testing.T) {
	t.Parallel()
	c := newConversation("id", meta{})
	c.addLine([]byte(`{"type":"turn_context","payload":{"permission_profile":{"type":"disabled"},`+
		`"sandbox_policy":{"type":"danger-full-access"}}}`), true)
	c.addLine([]byte(`{"type":"event_msg","payload":{"type":"thread_settings_applied",`+
		`"thread_settings":{"permission_profile":{"type":"managed"}}}}`), true)
	policy := c.settings.buildSeed(&c.meta).SandboxPolicy
	if _, isReadOnly := policy.(*protocol.SandboxPolicyReadOnly); !isReadOnly {
		t.Errorf("the sandbox is %T", policy)
	}
}
