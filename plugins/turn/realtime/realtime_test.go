package realtime_test

import (
	"fmt"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const apiKeyConfig = "model_providers.local.experimental_bearer_token = \"dummy-secret\"\n"

type fixture struct {
	*sdktest.Server
	t        *testing.T
	voice    *scripted.Voice
	threadID string
}

func newFixture(t *testing.T, config string) *fixture {
	t.Parallel()
	f := &fixture{t: t, voice: scripted.StartVoice()}
	t.Cleanup(f.voice.Close)
	f.Server = sdktest.StartWithModel(t, sdktest.Options{Config: f.voice.Config() + config})
	f.threadID = f.StartThread(protocol.ThreadStartParams{})
	return f
}

func (f *fixture) callMethod(method, members string) {
	f.t.Helper()
	f.MustCallJSON("thread/realtime/"+method, `{"threadId":"`+f.threadID+`"`+members+`}`)
}

func (f *fixture) startSession(members string) *scripted.VoiceSession {
	f.t.Helper()
	previousCount := len(f.voice.Sessions())
	f.callMethod("start", `,"outputModality":"audio"`+members)
	sdktest.Await(f, protocol.ThreadRealtimeStartedEvent)
	sdktest.WaitUntil(f.t, "a session", func() bool { return len(f.voice.Sessions()) > previousCount })
	session := f.voice.Sessions()[previousCount]
	f.awaitSentEvent(session, "session.update")
	return session
}

func formatEvents(session *scripted.VoiceSession) string { return fmt.Sprintf("%s", session.Events()) }

func (f *fixture) awaitSentEvent(session *scripted.VoiceSession, text string) {
	f.t.Helper()
	sdktest.WaitUntil(f.t, "an event that contains "+text, func() bool { return strings.Contains(formatEvents(session), text) })
}

func (f *fixture) awaitClosed(reason string) {
	f.t.Helper()
	assert.Equal(f.t, "close reason", protocol.Deref(sdktest.Await(f, protocol.ThreadRealtimeClosedEvent).Reason), reason)
}

func (f *fixture) awaitError(text string) {
	f.t.Helper()
	assert.Contains(f.t, sdktest.Await(f, protocol.ThreadRealtimeErrorEvent).Message, text)
}

func sendAgentCall(session *scripted.VoiceSession, callID string) {
	session.Send("conversation.item.done", `"item":{"type":"function_call","name":"background_agent",`+
		`"call_id":"`+callID+`","arguments":"{\"prompt\":\"fix <b>\"}"}`)
}

func TestHandOff_RunsTurnAndReturnsAnswer(t *testing.T) {
	f := newFixture(t, apiKeyConfig+"realtime.voice = \"cedar\"\n")
	f.Model.Reply(scripted.Say("Noted."))
	f.Model.Reply(scripted.Say("Fixed."))
	f.RunTurn(f.threadID, "The parser is broken.")
	session := f.startSession(`,"model":"other","realtimeStartInstructions":"Be terse."`)
	assert.Equal(t, "URL", session.URL.String(), "/v1/realtime?model=other")
	assert.Equal(t, "Authorization", session.Header.Get("Authorization"), "Bearer dummy-secret")
	f.awaitSentEvent(session, `"voice":"cedar"`)
	f.awaitSentEvent(session, `user: The parser is broken.\nassistant: Noted.`)

	session.Send("response.created", `"response":{"id":"r"}`)
	session.Send("conversation.item.input_audio_transcription.completed", `"transcript":"it drops commas"`)
	sendAgentCall(session, "c1")
	f.awaitSentEvent(session, "[BACKEND] Fixed.")
	f.callMethod("appendText", `,"text":"marker"`)
	f.awaitSentEvent(session, "[USER] marker")
	assert.NotContains(t, formatEvents(session), "response.create") // the first response is still in progress
	assert.Contains(t, formatEvents(session), `"call_id":"c1"`)
	session.Send("response.done", `"response":{"id":"r"}`)
	f.awaitSentEvent(session, "response.create")
	assert.Contains(t, f.Model.Requests()[1].Body, "fix &lt;b&gt;", "user: it drops commas", "Be terse.")
}

func TestHandOff_ReportsFailedTurn(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	session := f.startSession("")
	sendAgentCall(session, "c1")
	f.awaitSentEvent(session, "[BACKEND] The agent failed")
}

func TestHandOff_ClientManaged(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	f.Model.Reply(scripted.Say("Fixed."))
	session := f.startSession(`,"clientManagedHandoffs":true`)
	sendAgentCall(session, "c1")
	f.awaitSentEvent(session, "function_call_output")
	assert.NotContains(t, formatEvents(session), "Fixed.")
}

func TestHandOff_AnswerAsItemAndTranscriptFlush(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	f.Model.Reply(scripted.Say("Fixed."))
	f.Model.Reply(scripted.Say("Noted."))
	session := f.startSession(`,"codexResponsesAsItems":true,"codexResponseItemPrefix":"Agent:",` +
		`"flushTranscriptTailOnSessionEnd":true,"realtimeEndInstructions":"Voice is off."`)
	sendAgentCall(session, "c1")
	f.awaitSentEvent(session, `"role":"developer","content":[{"type":"input_text","text":"Agent:\n\nFixed."}]`)
	session.Send("conversation.item.input_audio_transcription.completed", `"transcript":"and add a test"`)
	sdktest.Await(f, protocol.ThreadRealtimeTranscriptDoneEvent)
	f.callMethod("stop", "")
	sdktest.WaitUntil(t, "a second turn", func() bool { return len(f.Model.Requests()) == 2 })
	assert.Contains(t, f.Model.Requests()[1].Body, "user: and add a test", "Voice is off.")
}

func TestStop_CompletesItemsWithoutInterruptingTurn(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	release := make(chan struct{})
	f.Model.Reply(scripted.Hold(release), scripted.Say("Fixed."))
	session := f.startSession("")
	sendAgentCall(session, "c1")
	turn := sdktest.Await(f, protocol.TurnStartedEvent).Turn
	session.Send("response.output_audio_transcript.delta", `"delta":"On i"`)
	sdktest.Await(f, protocol.ThreadRealtimeTranscriptDeltaEvent)
	f.callMethod("stop", "")
	f.awaitClosed("requested")
	sdktest.WaitUntil(t, "the socket to close", session.Ended)
	assert.Equal(t, "started item count", len(sdktest.Notifications(f, protocol.ThreadRealtimeItemStartedEvent)), 3)
	assert.Equal(t, "completed item count", len(sdktest.Notifications(f, protocol.ThreadRealtimeItemCompletedEvent)), 3)
	close(release)
	assert.Equal(t, "turn status", f.AwaitTurn(turn.ID).Status, protocol.TurnStatusCompleted)
}

func TestSession_CloseReasons(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	first := f.startSession("")
	second := f.startSession("")
	f.awaitClosed("requested")
	sdktest.WaitUntil(t, "the replaced socket to close", first.Ended)
	second.CloseNormally()
	f.awaitClosed("transport_closed")

	f.startSession("").Cut()
	f.awaitError("connection was lost")
	f.awaitClosed("error")

	f.startSession("")
	f.KillPlugin("turn")
	f.awaitError("restarted")
	f.awaitClosed("error")

	last := f.startSession("")
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: f.threadID})
	sdktest.WaitUntil(t, "the deleted thread's socket to close", last.Ended)
}

func TestSession_StaysOpenAfterErrorEvent(t *testing.T) {
	f := newFixture(t, apiKeyConfig)
	session := f.startSession("")
	session.Send("session.updated", `"session":{"id":"s"}`)
	session.Send("error", `"error":{"message":"too short for dummy-secret"}`)
	f.awaitError("too short for [redacted]")
	f.callMethod("appendAudio", `,"audio":{"data":"AAAA","sampleRate":24000,"numChannels":1}`)
	f.awaitSentEvent(session, `"audio":"AAAA"`)
}

func TestSession_InvalidRequests(t *testing.T) {
	f := newFixture(t, "")
	for members, expected := range map[string]string{
		"": "requires API key auth", `,"version":"v3"`: "not supported", `,"transport":{"type":"webrtc","sdp":"x"}`: "only the websocket",
	} {
		f.callMethod("start", `,"outputModality":"text"`+members)
		f.awaitError(expected)
	}
	f.callMethod("appendText", `,"text":"x"`)
	assert.Equal(t, "error", sdktest.Await(f, protocol.ErrorEvent).Error.Message, "conversation is not running")
	assert.Equal(t, "status change count", len(sdktest.Notifications(f, protocol.ThreadStatusChangedEvent)), 0)
	stereo := protocol.ThreadRealtimeAudioChunk{SampleRate: 48000, NumChannels: 2}
	appendParams := protocol.ThreadRealtimeAppendAudioParams{ThreadID: f.threadID, Audio: stereo}
	sdktest.CallErrorKind(f, protocol.ThreadRealtimeAppendAudio, appendParams, "unsupportedAudio", "mono", "24000")
	unknownThread := protocol.ThreadRealtimeStopParams{ThreadID: "01a2d6ee-3013-7aa2-a2f4-b52e5c39f0fa"}
	sdktest.CallError(f, protocol.ThreadRealtimeStop, unknownThread, "thread not found")
}
