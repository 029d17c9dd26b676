package mcp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func (f *fixture) newStreamParams(id, name string) protocol.McpServerEventStreamStartParams {
	return protocol.McpServerEventStreamStartParams{
		ThreadID:       f.threadID,
		Server:         "s",
		SubscriptionID: id,
		Name:           name,
		Arguments:      protocol.Raw(`{"of":"` + id + `"}`),
	}
}

func (f *fixture) startStream(id, name string) {
	f.t.Helper()
	sdktest.Call(f, protocol.McpServerEventStreamStart, f.newStreamParams(id, name))
}

func (f *fixture) stopStream(id string) {
	f.t.Helper()
	sdktest.Call(f, protocol.McpServerEventStreamStop, protocol.McpServerEventStreamStopParams{SubscriptionID: id})
}

func (f *fixture) awaitEvent(id, kind string) string {
	f.t.Helper()
	return string(sdktest.Await(f, protocol.McpServerEventStreamNotificationEvent, func(n protocol.McpServerEventStreamNotification) bool {
		return n.SubscriptionID == id && n.Notification.Method == "notifications/events/"+kind
	}).Notification.Params)
}

func TestEventStream_StartAndStop(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	f.startStream("a", "steady")
	messages := f.Messages()
	active := slices.IndexFunc(messages, func(m client.Message) bool { return strings.Contains(string(m.Line), "events/active") })
	if active < 0 || !slices.ContainsFunc(messages[active:], func(m client.Message) bool { return m.Method == "" }) {
		t.Fatal("the reply arrived before the activation")
	}
	f.startStream("b", "steady")
	assert.Contains(t, f.awaitEvent("a", "event"), `{"of":"a"}`)
	assert.Contains(t, f.awaitEvent("b", "event"), `{"of":"b"}`)
	sdktest.CallErrorKind(f, protocol.McpServerEventStreamStart, f.newStreamParams("a", "steady"), "duplicateSubscription", "'a'")
	serverError := sdktest.CallError(f, protocol.McpServerEventStreamStart, f.newStreamParams("c", "unknown"), "no such event")
	assert.Equal(t, "error code", serverError.Code, -32023)

	f.stopStream("a")
	f.stopStream("never started")
	sdktest.WaitUntil(t, "the cancellation notification", func() bool { return f.getState("s").Cancelled == 1 })
	f.startStream("a", "terminated")
	f.awaitEvent("a", "terminated")
	f.deleteThread()
	f.awaitEvent("b", "terminated")
	assert.Equal(t, "notification count", len(sdktest.Notifications(f, protocol.McpServerEventStreamNotificationEvent)), 8)
}

func TestEventStream_ResumesAtCursor(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	f.startStream("a", "dropped")
	assert.NotContains(t, string(protocol.Member([]byte(f.awaitEvent("a", "event")), "data")), "cursor")
	assert.Contains(t, string(protocol.Member([]byte(f.awaitEvent("a", "event")), "data")), `"cursor":"c1"`)
}

func TestEventStream_StopIsOrderedAfterStart(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	for range 30 {
		started, err := f.Client.Begin(
			protocol.McpServerEventStreamStart.Name,
			protocol.Raw(sdktest.JSON(t, f.newStreamParams("a", "silent"))),
		)
		sdktest.Must(t, err)
		f.stopStream("a")
		_, err = started.Wait(t.Context())
		assert.Contains(t, fmt.Sprint(err), "stopped before it became active")
	}
}

func TestEventStream_PerConnection(t *testing.T) {
	t.Parallel()
	f := startWithOptions(t, sdktest.Listen, sdktest.Options{Config: formatStdioTable(t, "s", "")})
	for i := range 64 {
		f.startStream(fmt.Sprint(i), "steady")
	}
	limitError := sdktest.CallErrorKind(
		f,
		protocol.McpServerEventStreamStart,
		f.newStreamParams("extra", "steady"),
		protocol.KindOverloaded,
		"64",
	)
	assert.Equal(t, "error code", limitError.Code, -32001)

	other := f.Connect(sdktest.Options{})
	sdktest.CallErrorKind(other, protocol.McpServerEventStreamStart, f.newStreamParams("0", "steady"), "notSubscribed")
	f.Close()
	f.Conn = other
	sdktest.WaitUntil(t, "the streams to end", func() bool { return f.getState("s").Cancelled == 64 })
}

func TestEventStream_EndsOnUnsubscribe(t *testing.T) {
	t.Parallel()
	f := startHost(t, "thread_unload_delay_secs = 3600\n"+formatStdioTable(t, "s", ""))
	other := f.newThread(protocol.ThreadStartParams{})
	f.startStream("unsubscribed", "steady")
	other.startStream("subscribed", "steady")
	sdktest.Call(f, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: f.threadID})
	f.awaitEvent("unsubscribed", "terminated")
	sdktest.WaitUntil(t, "the cancellation notification", func() bool { return f.getState("s").Cancelled == 1 })
	sdktest.CallErrorKind(f, protocol.McpServerEventStreamStart, other.newStreamParams("subscribed", "steady"), "duplicateSubscription")
}
