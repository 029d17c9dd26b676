package core_test

import (
	"fmt"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// listenWithSample starts a host with testdata/sample running.
func listenWithSample(t *testing.T) *sdktest.Server {
	t.Parallel()
	config := fmt.Sprintf("plugins:\n  sample: {command: [%q]}\n", sdktest.Build(t, "spindle/core/testdata/sample"))
	s := sdktest.Listen(t, sdktest.Options{HostConfig: config})
	sdktest.Call(s, sampleEcho, map[string]string{})
	return s
}

var sampleEcho = protocol.Method[map[string]string, map[string]string]{Name: "sample/echo"}

func TestThreadID_CanonicalForThirdPartyPlugin(t *testing.T) {
	s := listenWithSample(t)
	id := protocol.NewID()
	upperCaseID := strings.ToUpper(id)
	actual := sdktest.Call(s, sampleEcho, map[string]string{"threadId": upperCaseID, "target": upperCaseID, "text": upperCaseID})
	assert.Equal(t, "from a client", actual, map[string]string{"threadId": id, "target": id, "text": upperCaseID})
	actual = sdktest.Call(s, protocol.Method[string, map[string]string]{Name: "sample/forward"}, upperCaseID)
	assert.Equal(t, "from a plugin", actual, map[string]string{"threadId": id})
}

func TestPanic_InWatcherLeavesPluginRunning(t *testing.T) {
	s := listenWithSample(t)
	pid := s.PluginPID("sample")
	for range 2 {
		sdktest.Await(s.Connect(sdktest.Options{}), protocol.Notification[protocol.Raw]{Name: "sample/opened"})
	}
	assert.Equal(t, "pid", s.PluginPID("sample"), pid)
	sdktest.WaitUntil(t, "the panic in the log", func() bool { return strings.Contains(s.Stderr(), "in a watcher") })
}

func TestPanic_InStreamCallbackCancelsHandler(t *testing.T) {
	s := listenWithSample(t)
	s.CallJSONErrorKind("sample/consume", "{}", protocol.KindInternal, "in onEvent")
	sdktest.Await(s, protocol.Notification[protocol.Empty]{Name: "sample/stopped"})
}
