//go:build interop

package interop

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// realtimeTranscript has the messages that each side received, without ids and server-specific wording.
type realtimeTranscript struct {
	Address, Key string
	Voices       protocol.RealtimeVoicesList
	Client       []string
	VoiceModel   []string
}

func TestRealtime_MatchesCodex(t *testing.T) {
	fromCodex, fromSpindle := recordRealtimeSession(t, getPeerBinary(t)), recordRealtimeSession(t, "")
	assert.Equal(t, "transcript", fromSpindle, fromCodex)
	if len(fromSpindle.Client) < 15 {
		t.Errorf("received %d notifications, expected at least 15", len(fromSpindle.Client))
	}
}

func recordRealtimeSession(t *testing.T, binary string) realtimeTranscript {
	voice, model := scripted.StartVoice(), sdktest.NewModel(t)
	t.Cleanup(voice.Close)
	model.Reply(scripted.Say("It is fixed."))
	server := sdktest.Start(t, sdktest.Options{
		Binary: binary, Model: model, Env: []string{"VOICE_KEY=voice-key"},
		Config: voice.Config() + "features.plugins = false\nfeatures.apps = false\nmodel_providers.local.env_key = \"VOICE_KEY\"\n",
	})
	threadID := server.StartThread(protocol.ThreadStartParams{})
	call := func(method, members string) {
		t.Helper()
		server.MustCallJSON("thread/realtime/"+method, `{"threadId":"`+threadID+`"`+members+`}`)
	}
	awaitEventCount := func(count int) {
		t.Helper()
		sdktest.WaitUntil(t, "events to reach the voice model",
			func() bool { return len(voice.Sessions()) > 0 && len(voice.Sessions()[0].Events()) >= count })
	}

	call("start", `,"outputModality":"audio"`)
	sdktest.Await(server, protocol.ThreadRealtimeStartedEvent)
	call("appendText", `,"text":"hello"`)
	awaitEventCount(2)
	call("appendAudio", `,"audio":{"data":"AAAA","sampleRate":24000,"numChannels":1}`)
	awaitEventCount(3)
	call("appendSpeech", `,"text":"Welcome."`)
	awaitEventCount(5)
	session := voice.Sessions()[0]
	session.Send("response.created", `"response":{"id":"r1"}`)
	session.Send("input_audio_buffer.speech_started", `"item_id":"u1"`)
	session.Send("conversation.item.input_audio_transcription.delta", `"item_id":"u1","delta":"fix"`)
	session.Send("conversation.item.input_audio_transcription.completed", `"item_id":"u1","transcript":"fix it"`)
	session.Send("response.output_audio.delta", `"item_id":"a1","delta":"AAAA"`)
	session.Send("response.output_audio_transcript.delta", `"item_id":"a1","delta":"On it"`)
	session.Send("response.output_audio_transcript.done", `"item_id":"a1","transcript":"On it"`)
	session.Send("conversation.item.done",
		`"item":{"id":"f1","type":"function_call","name":"background_agent","call_id":"c1","arguments":"{\"prompt\":\"Fix it.\"}"}`)
	sdktest.Await(server, protocol.TurnCompletedEvent)
	awaitEventCount(7)
	session.Send("response.done", `"response":{"id":"r1"}`)
	awaitEventCount(8)
	call("stop", "")
	sdktest.Await(server, protocol.ThreadRealtimeClosedEvent)

	seen := realtimeTranscript{
		Address: session.URL.String(), Key: session.Header.Get("Authorization"),
		Voices: sdktest.Call(server, protocol.ThreadRealtimeListVoices, protocol.ThreadRealtimeListVoicesParams{}).Voices,
	}
	variablePattern := regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|"observedAtMs":null,|"output":"[^"]*"`)
	normalize := func(value protocol.Raw) string {
		value = slices.Clone(value)
		assert.NoError(t, value.Canonicalize())
		return variablePattern.ReplaceAllString(string(value), "")
	}
	for _, message := range server.Messages() {
		if strings.HasPrefix(message.Method, "thread/realtime/") {
			seen.Client = append(seen.Client, message.Method+" "+normalize(message.Params))
		}
	}
	seen.VoiceModel = []string{normalize(protocol.Member(protocol.Member(session.Events()[0], "session"), "audio"))}
	for _, event := range session.Events()[1:] {
		seen.VoiceModel = append(seen.VoiceModel, normalize(event))
	}
	return seen
}
