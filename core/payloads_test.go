package core_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// Large payload buffers are pooled. None may be reused before every recipient's copy has been written.
func TestPayload_PropertyPooledBuffersAreNotShared(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	clients := connectClients(s, 3)
	random := rand.New(rand.NewPCG(1, 2))
	sent := make([]map[string]bool, len(clients))
	for i := range sent {
		sent[i] = map[string]bool{}
	}
	echoes := map[string]client.Pending{}
	var notifyCalls []client.Pending
	for i := range 90 {
		text := strings.Repeat(fmt.Sprintf("%03d ", i), []int{8 << 10, 64 << 10, 200 << 10}[random.IntN(3)]+random.IntN(16)-8)
		senderIndex, audience := random.IntN(len(clients)), []string{"", "caller", "all"}[random.IntN(3)]
		if audience == "" {
			echoes[text] = startCall(t, clients[senderIndex], probe.Echo, probe.Text{Text: text})
			continue
		}
		notifyCalls = append(notifyCalls, startCall(t, clients[senderIndex], probe.Notify, probe.NotifyParams{To: audience, Text: text}))
		for clientIndex := range clients {
			if audience == "all" || clientIndex == senderIndex {
				sent[clientIndex][text] = true
			}
		}
	}
	for text, pending := range echoes {
		actual := awaitResult(t, pending)
		if actual != sdktest.JSON(t, probe.Text{Text: text}) {
			t.Errorf("echo %.3s differs from its request", text)
		}
	}
	for _, pending := range notifyCalls {
		awaitResult(t, pending)
	}
	for clientIndex, conn := range clients {
		sdktest.Call(conn, probe.Journal, noParams)
		received := sdktest.Notifications(conn, probe.TextEvent)
		assert.Equal(t, "notifications", len(received), len(sent[clientIndex]))
		for _, event := range received {
			if !sent[clientIndex][event.Text] {
				t.Errorf("client %d received an unexpected or duplicate notification: %.20s", clientIndex, event.Text)
			}
			delete(sent[clientIndex], event.Text)
		}
	}
}

func TestPayload_PartialReplyBecomesError(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig)
	for _, size := range []int{10, 3 << 20} {
		failure := sdktest.CallErrorKind(s, probe.WriteIncrementally, probe.WriteParams{Bytes: size, Fails: true},
			protocol.KindInternal, "failed on purpose")
		assert.Equal(t, "code", failure.Code, protocol.CodeInternal)
		next := sdktest.Call(s, probe.WriteIncrementally, probe.WriteParams{Bytes: size})
		assert.Equal(t, "the next reply is complete", next == strings.Repeat("a", size), true)
	}
}
