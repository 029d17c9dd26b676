package core_test

import (
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// listNotificationTexts returns the texts of c's notifications, after a round trip has flushed them.
func listNotificationTexts(c *sdktest.Conn) (texts []string) {
	c.CallJSON(probe.Echo.Name, `{"text":""}`)
	for _, message := range c.Messages() {
		if message.ID == nil {
			texts = append(texts, protocol.Text(protocol.Member(message.Params, "text")))
		}
	}
	return texts
}

func TestNotification_Audience(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	optOut := []string{"probe/noise", "probe/*"}
	stableAPIClient := s.Connect(sdktest.Options{Capabilities: &protocol.InitializeCapabilities{OptOutNotificationMethods: optOut}})
	uninitialized := s.Connect(sdktest.Options{SkipInitialize: true})
	sdktest.Call(stableAPIClient, probe.Subscribe, "parent")
	sdktest.Call(s, probe.Forward, []string{"child", "parent"})
	for _, params := range []probe.NotifyParams{
		{To: "all", Text: "all"},
		{To: "caller", Text: "caller"},
		{To: "parent", Text: "parent"},
		{To: "child", Text: "child"},
		{To: "other", Text: "other"},
		{To: "all", Text: "opted out", Method: "probe/noise"},
		{To: "all", Text: "experimental", Experimental: true},
		{To: "all", Text: "experimental by table", Method: protocol.ProjectChangedEvent.Name},
	} {
		sdktest.Call(s, probe.Notify, params)
	}
	assert.Equal(t, "the caller", listNotificationTexts(s.Conn),
		[]string{"all", "caller", "opted out", "experimental", "experimental by table"})
	assert.Equal(t, "the subscriber", listNotificationTexts(stableAPIClient), []string{"all", "parent", "child"})
	assert.Equal(t, "the uninitialized client", listNotificationTexts(uninitialized), nil)
	stableAPIClient.Close()
	waitForJournalEntry(t, s, "parent", "emptied")
}

func TestServerRequest_FirstRecipientResponseWins(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	first, second := s.Connect(sdktest.Options{}), s.Connect(sdktest.Options{})
	sdktest.Call(first, probe.Subscribe, "t")
	sdktest.Call(second, probe.Subscribe, "t")
	pendingCall := startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "t"})
	firstRequest, secondRequest := sdktest.AwaitRequest(first, probe.Query), sdktest.AwaitRequest(second, probe.Query)
	assert.Equal(t, "the ids", []string{string(firstRequest.Message.ID), string(secondRequest.Message.ID)}, []string{"0", "0"})

	assert.NoError(t, client.Answer(s.Client, firstRequest.Message, probe.Query, probe.Text{Text: "not a recipient"}))
	assert.Equal(t, "pending server requests", readGauge(t, s, "app.server_requests.pending"), 1)
	secondRequest.Answer(probe.Text{Text: "second"})
	assert.Equal(t, "the response", awaitResult(t, pendingCall), `{"text":"second"}`)
	firstRequest.Answer(probe.Text{Text: "too late"})
	resolved := sdktest.Await(first, protocol.ServerRequestResolvedEvent)
	assert.Equal(t, "serverRequest/resolved", sdktest.JSON(t, resolved), `{"requestId":0,"threadId":"t"}`)
	waitForIdleHost(t, first)
}

func TestServerRequest_ReplayedToLaterSubscriber(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	closingClient := s.Connect(sdktest.Options{})
	sdktest.Call(closingClient, probe.Subscribe, "t")
	pendingCall := startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "t"})
	id := sdktest.AwaitRequest(closingClient, probe.Query).Message.ID
	closingClient.Close()
	waitForJournalEntry(t, s, "t", "emptied")

	laterClient := s.Connect(sdktest.Options{})
	sdktest.Call(laterClient, probe.Subscribe, "t")
	serverRequest := sdktest.AwaitRequest(laterClient, probe.Query)
	assert.Equal(t, "the id", serverRequest.Message.ID, id)
	assert.Equal(t, "the message after the two replies", laterClient.Messages()[2].Method, probe.Query.Name)
	serverRequest.Answer(probe.Text{Text: "yes"})
	assert.Equal(t, "the response", awaitResult(t, pendingCall), `{"text":"yes"}`)
}

func TestServerRequest_EndsWithoutResult(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	sdktest.Call(s, probe.Subscribe, "t")
	sdktest.CallErrorKind(s, probe.Ask, probe.AskParams{To: "t", TimeoutMs: 500}, protocol.KindInternal, "deadline")
	sdktest.AwaitRequest(s, probe.Query)
	sdktest.Await(s, protocol.ServerRequestResolvedEvent)

	pendingCall := startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "caller"})
	assert.NoError(t, s.Client.Send([]byte(`{"id":`+string(sdktest.AwaitRequest(s, probe.Query).Message.ID)+`,"result":{"text":`)))
	awaitErrorKind(t, pendingCall, protocol.KindInvalidMessage)

	pendingCall = startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "caller"})
	sdktest.AwaitRequest(s, probe.Query).Reject("no")
	awaitErrorKind(t, pendingCall, "")

	closingClient := s.Connect(sdktest.Options{})
	startCall(t, closingClient, probe.Ask, probe.AskParams{To: "caller"})
	sdktest.AwaitRequest(closingClient, probe.Query)
	closingClient.Close()
	waitForIdleHost(t, s)

	pendingCall = startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "t"})
	sdktest.AwaitRequest(s, probe.Query)
	s.KillPlugin("probe")
	awaitErrorKind(t, pendingCall, protocol.KindPluginDied)
	sdktest.Await(s, protocol.ServerRequestResolvedEvent)
	waitForIdleHost(t, s)
}

func TestServerRequest_RequiresCapability(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	serverRequest := probe.AskParams{To: "all", Method: protocol.AttestationGenerate.Name}
	awaitErrorKind(t, startCall(t, s.Conn, probe.Ask, serverRequest), protocol.KindNoClient)
	capableClient := s.Connect(sdktest.Options{Capabilities: &protocol.InitializeCapabilities{RequestAttestation: true}})
	pendingCall := startCall(t, s.Conn, probe.Ask, serverRequest)
	received := sdktest.AwaitRequest(capableClient, protocol.ServerRequest[probe.Text, probe.Text]{Name: serverRequest.Method})
	received.Answer(probe.Text{Text: "token"})
	awaitResult(t, pendingCall)
	for _, message := range s.Messages() {
		if message.IsRequest() {
			t.Errorf("the other client was sent %s", message.Line)
		}
	}
}
