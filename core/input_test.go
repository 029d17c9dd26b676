package core_test

import (
	"strings"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestInput_EveryReadableIDGetsReply(t *testing.T) {
	t.Parallel()
	const config = "limits: {message_bytes: 200000}\n" + probeConfig
	echo := `"method":"probe/echo","params":{"text":`
	for _, s := range []*sdktest.Server{startHost(t, config), startListeningHost(t, config)} {
		for _, ignored := range []string{
			"", "nonsense", "[]", `{"id":null,"method":"x"}`, `{"method":"initialized"}`, `{"id":77,"result":{}}`,
		} {
			assert.NoError(t, s.Client.Send([]byte(ignored)))
		}
		cases := []struct{ id, line, expected string }{
			{`"bom"`, "\uFEFF" + `{"id":"bom",` + echo + `"a"}}` + "\r", `"result":{"text":"a"}`},
			{`-5`, `{"id":-5,` + echo + "\"caf\xe9\"}}", "caf\uFFFD"},
			{`"half"`, `{"id":"half",` + echo + `"\ud83d!"}}`, "\uFFFD!"},
			{`"\u2028"`, "{\"id\":\"\u2028\"," + echo + "\"\u2029\"}}", `\u2029`},
			{`"cut"`, `{"id":"cut",` + echo, "Invalid request"},
			{`"alone"`, `{"id":"alone"}`, "`method` must be a string"},
			{`1.5`, `{"id":1.5,` + echo + `""}}`, "`id` must be"},
			{`"two"`, `{"id":"two",` + echo + `""}}{}`, "unexpected text"},
			{`"deep"`, `{"id":"deep",` + echo + strings.Repeat("[", 50_000), "depth"},
			{`"long"`, `{"id":"long",` + echo + `"` + strings.Repeat("x", 1<<20) + `"}}`, "larger than the limit of 200000 bytes"},
			{`-5`, `{"id":-5,` + echo + `"again"}}`, "again"},
		}
		for _, c := range cases {
			assert.NoError(t, s.Client.Send([]byte(c.line)))
			reply := s.AwaitMessage("the reply to "+c.id, func(m client.Message) bool { return string(m.ID) == c.id })
			assert.Contains(t, reply.Line, c.expected)
		}
		assert.Equal(t, "messages, with the reply to initialize", len(s.Messages()), len(cases)+1)
	}
}

func TestInput_LargeMessageRoundTrip(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("0123456789abcdé", 600_000)
	for _, s := range []*sdktest.Server{startHost(t, probeConfig), startListeningHost(t, probeConfig)} {
		echoed := sdktest.Call(s, probe.Echo, probe.Text{Text: text})
		if echoed.Text != text {
			t.Error("the echoed text differs from the request")
		}
	}
}

func TestInput_RequestsBeforeEOFGetReplies(t *testing.T) {
	t.Parallel()
	s := startHost(t, "limits: {open_requests: 16}\n"+probeConfig)
	var pendingCalls []client.Pending
	for range 5000 {
		pendingCalls = append(pendingCalls, startCall(t, s.Conn, probe.Echo, probe.Text{}))
	}
	lastCall := startCall(t, s.Conn, probe.Write, probe.Work{DelayUs: 100_000})
	s.Close()
	for _, pending := range append(pendingCalls, lastCall) {
		awaitResult(t, pending)
	}
	assert.Equal(t, "the exit code", s.ExitCode(), 0)
}

func TestBackpressure_ServerRequestResponseIsRead(t *testing.T) {
	t.Parallel()
	s := startHost(t, "limits: {open_requests: 2}\n"+probeConfig)
	pendingCall := startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "caller"})
	serverRequest := sdktest.AwaitRequest(s, probe.Query)
	startCall(t, s.Conn, probe.Free, probe.Work{Gate: "never"})
	overloadErr := sdktest.CallErrorKind(s, probe.Echo, probe.Text{}, protocol.KindOverloaded, "Server overloaded; retry later.")
	assert.Equal(t, "error code", overloadErr.Code, protocol.CodeOverloaded)
	serverRequest.Answer(probe.Text{})
	awaitResult(t, pendingCall)
}

// connectStalledClient returns a client that stops reading at its first notification, until resume is called.
func connectStalledClient(t *testing.T, address string) (c *client.Client, resume func()) {
	t.Helper()
	transport, err := client.Dial(t.Context(), address, "")
	assert.NoError(t, err)
	resumed := make(chan struct{})
	c = client.New(transport, func(message client.Message) {
		if message.Method != "" {
			select {
			case <-resumed:
			case <-t.Context().Done():
			}
		}
	})
	t.Cleanup(func() { _ = c.Close() })
	_, err = c.Initialize(t.Context(), "stalled", "1")
	assert.NoError(t, err)
	return c, func() { close(resumed) }
}

func TestBackpressure_DisconnectsOnlyStalledClient(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, "limits: {stall_timeout: 3s}\n"+probeConfig)
	connectStalledClient(t, s.Address())
	sdktest.Call(s, probe.Notify, probe.NotifyParams{To: "all", Text: strings.Repeat("x", 100<<10), Count: 200})
	assert.Equal(t, "notifications to the reading client", len(listNotificationTexts(s.Conn)), 200)
	waitForJournalEntry(t, s, "stalled", "closed")
}

func TestBackpressure_SlowClientPausesOnlyItsProducer(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, "limits: {backlog_bytes: 8000000}\n"+probeConfig)
	slowClient, resume := connectStalledClient(t, s.Address())
	params := probe.NotifyParams{To: "caller", Text: strings.Repeat("x", 100<<10), Count: 1000}
	pending, err := slowClient.Begin(probe.Notify.Name, protocol.Raw(sdktest.JSON(t, params)))
	assert.NoError(t, err)
	for range 100 {
		sdktest.Call(s, probe.Notify, probe.NotifyParams{To: "topic"})
	}
	if tags := listJournalTags(s, "notified"); len(tags) != 100 {
		t.Errorf("%d notify calls have finished, expected 100: the slow client's call must be paused", len(tags))
	}
	resume()
	awaitResult(t, pending)
}
