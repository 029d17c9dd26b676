package sdk_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// The notifications of testdata/probe.
var (
	closedEvent  = protocol.Notification[uint64]{Name: "probe/closed"}
	watchedEvent = protocol.Notification[sdk.Event]{Name: "probe/watched"}
)

func newProbeOptions() sdktest.Options {
	return sdktest.Options{Plugins: map[string]string{"probe": "./testdata/probe"}}
}

func TestConnectionContext_CancelledOnlyForClosedConnection(t *testing.T) {
	server := sdktest.Listen(t, newProbeOptions())
	server.MustCallJSON("probe/track", "{}")
	second := server.Connect(sdktest.Options{})
	secondID := string(second.MustCallJSON("probe/track", "{}"))
	second.Close()
	assert.Equal(t, "closed connection", fmt.Sprint(sdktest.Await(server, closedEvent)), secondID)

	// A new process has not received the ConnectionClosed event.
	server.KillPlugin("probe")
	server.MustCallJSON("probe/track", "{}")
	server.MustCallJSON("probe/track", `{"second":`+secondID+`}`)
	assert.Equal(t, "previously closed connection", fmt.Sprint(sdktest.Await(server, closedEvent)), secondID)
	server.MustCallJSON("probe/load", "{}")
	assert.Equal(t, "cancellation count", len(sdktest.Notifications(server, closedEvent)), 2)
}

func TestHostState_SurvivesPluginRestart(t *testing.T) {
	server := sdktest.Start(t, newProbeOptions())
	server.MustCallJSON("probe/save", `{"a":"1","b":{},"c":"3","d":"4"}`)
	server.MustCallJSON("probe/save", `{"a":"2","c":null}`)
	assert.Equal(t, "before the restart", string(server.MustCallJSON("probe/load", "{}")), `[]`)
	server.KillPlugin("probe")
	assert.Equal(t, "after the restart", string(server.MustCallJSON("probe/load", "{}")), `["a=2","b=error","d=4"]`)
}

func TestWatchAll_ReceivesClientNotificationsInOrder(t *testing.T) {
	server := sdktest.StartWithModel(t, newProbeOptions())
	server.Model.Reply(scripted.Say("done"))
	threadID := server.StartThread(protocol.ThreadStartParams{})
	turn := server.RunTurn(threadID, "go")
	completed := sdktest.Await(server, watchedEvent, func(event sdk.Event) bool { return event.Method == protocol.TurnCompletedEvent.Name })
	assert.Equal(t, "topic", completed.Topic, threadID)
	assert.Contains(t, completed.Params, turn.ID)

	var expected, actual []string
	for _, message := range server.Messages() {
		if strings.HasPrefix(message.Method, "turn/") || strings.HasPrefix(message.Method, "item/") {
			expected = append(expected, message.Method)
		}
	}
	for _, event := range sdktest.Notifications(server, watchedEvent) {
		assert.NotContains(t, event.Method, "probe/", "private/", "spindle/")
		if slices.Contains(expected, event.Method) {
			actual = append(actual, event.Method)
		}
	}
	assert.Equal(t, "turn and item notifications", actual, expected)
}
