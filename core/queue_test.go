package core_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestQueue_WaitingWriterBlocksReaders(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig)
	startCall(t, s.Conn, probe.Read, probe.Work{Tag: "reader", Gate: "g"})
	waitForJournalEntry(t, s, "reader", "started")
	sdktest.Call(s, probe.Read, probe.Work{Tag: "joins"})
	startCall(t, s.Conn, probe.Write, probe.Work{Tag: "writer"})
	lateCall := startCall(t, s.Conn, probe.Read, probe.Work{Tag: "late"})
	assert.Equal(t, "queued requests", readGauge(t, s, "app.requests.queued"), 2)
	sdktest.Call(s, probe.OpenGate, "g")
	awaitResult(t, lateCall)
	assert.Equal(t, "the order", listJournalTags(s, "started"), []string{"reader", "joins", "writer", "late"})
}

func TestQueue_ReleasedWhenHandlerReturns(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig)
	lateCall := startCall(t, s.Conn, probe.Keyed, probe.Work{Key: "k", Gate: "late", Mode: "late"})
	sdktest.Call(s, probe.Keyed, probe.Work{Key: "k", Gate: "early", Mode: "early"})
	queued := startCall(t, s.Conn, probe.Keyed, probe.Work{Key: "k", Mode: "error"})
	sdktest.Call(s, probe.Keyed, probe.Work{Key: "another"})
	s.MustCallJSON(probe.Keyed.Name, `{"key":"k","key":"the last duplicate applies"}`)
	assert.Equal(t, "requests queued behind the early reply", readGauge(t, s, "app.requests.queued"), 1)
	sdktest.Call(s, probe.OpenGate, "early")
	awaitErrorKind(t, queued, protocol.KindInternal)
	sdktest.Call(s, probe.OpenGate, "late")
	awaitResult(t, lateCall)
	waitForIdleHost(t, s)
}

func TestQueue_SkipsClosedConnection(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	closingClient := s.Connect(sdktest.Options{})
	startCall(t, closingClient, probe.Keyed, probe.Work{Key: "k", Tag: "running", Gate: "g"})
	startCall(t, closingClient, probe.Keyed, probe.Work{Key: "k", Tag: "skipped"})
	startCall(t, closingClient, probe.PerConnection, probe.Work{Key: "k", Tag: "closing client", Gate: "g"})
	waitForJournalEntry(t, s, "closing client", "started")
	sdktest.Call(s, probe.PerConnection, probe.Work{Key: "k", Tag: "other client"})
	remaining := startCall(t, s.Conn, probe.Keyed, probe.Work{Key: "k", Tag: "waiting"})
	closingClient.Close()
	waitForJournalEntry(t, s, "sdktest", "closed")
	sdktest.Call(s, probe.OpenGate, "g")
	awaitResult(t, remaining)
	waitForIdleHost(t, s)
	ended := slices.Sorted(slices.Values(listJournalTags(s, "ended")))
	assert.Equal(t, "ended work", ended, []string{"closing client", "other client", "running", "waiting"})
	assert.Equal(t, "cancelled work", listJournalTags(s, "cancelled"), nil)
}

// sentRequest is one request of the property test.
type sentRequest struct {
	client int
	key    string // "" if it is not queued
	shared bool
}

func TestQueue_PropertyOrderAndSingleReply(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 1))
		s := startListeningHost(t, probeConfig)
		conns := connectClients(s, 4)
		var requests []sentRequest
		pending := make([][]client.Pending, len(conns))
		for i := range 600 {
			if i%200 == 199 {
				conns[i/200].Close()
				conns[i/200] = nil
			}
			clientIndex := random.IntN(len(conns))
			if conns[clientIndex] == nil {
				clientIndex = len(conns) - 1
			}
			request, pendingCall := sendRandomRequest(t, random, conns[clientIndex], strconv.Itoa(i))
			request.client = clientIndex
			requests = append(requests, request)
			pending[clientIndex] = append(pending[clientIndex], pendingCall)
		}
		remainingConn := conns[len(conns)-1]
		for _, pendingCall := range pending[len(conns)-1] {
			if _, err := pendingCall.Wait(t.Context()); err != nil && !protocol.HasKind(err, protocol.KindInternal) {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		waitForIdleHost(t, remainingConn)
		replied := map[string]bool{}
		for _, message := range remainingConn.Messages() {
			if id := string(message.ID); message.Method == "" && replied[id] {
				t.Fatalf("seed %d: request %s got two replies", seed, id)
			}
			replied[string(message.ID)] = true
		}
		if err := checkJournal(sdktest.Call(s, probe.Journal, noParams), requests); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func sendRandomRequest(t *testing.T, random *rand.Rand, c *sdktest.Conn, tag string) (sentRequest, client.Pending) {
	work := probe.Work{Tag: tag, Key: strconv.Itoa(random.IntN(3)), DelayUs: random.IntN(300)}
	work.Mode = []string{"", "error", "early", "late"}[random.IntN(4)]
	switch random.IntN(7) {
	case 0:
		return sentRequest{}, startCall(t, c, probe.Free, work)
	case 1:
		work.Gate, work.Mode = "never", ""
		params := probe.RelayParams{Method: probe.Write.Name, Params: protocol.Raw(sdktest.JSON(t, work)), TimeoutMs: 1 + random.IntN(5)}
		return sentRequest{}, startCall(t, c, probe.Relay, params)
	case 2:
		return sentRequest{key: "global"}, startCall(t, c, probe.Write, work)
	case 3, 4:
		return sentRequest{key: "global", shared: true}, startCall(t, c, probe.Read, work)
	}
	return sentRequest{key: work.Key}, startCall(t, c, probe.Keyed, work)
}

// checkJournal returns an error if an exclusive request ran concurrently with another of its key, or if a client's
// requests for one key started out of order, unless both are shared.
func checkJournal(journal []probe.Entry, requests []sentRequest) error {
	var started []int
	running := map[int]bool{}
	for _, entry := range journal {
		i, err := strconv.Atoi(entry.Tag)
		if err != nil || entry.Event != "started" {
			running[i] = running[i] && (err != nil || entry.Event != "ended")
			continue
		}
		for _, j := range started {
			conflict := requests[i].key != "" && requests[i].key == requests[j].key && (!requests[i].shared || !requests[j].shared)
			if conflict && (running[j] || j > i && requests[i].client == requests[j].client) {
				return fmt.Errorf("%d %+v started after or concurrently with %d %+v", i, requests[i], j, requests[j])
			}
		}
		started = append(started, i)
		running[i] = true
	}
	if len(started) < len(requests)/4 {
		return fmt.Errorf("only %d of %d requests ran", len(started), len(requests))
	}
	return nil
}

func TestRelay_QueueBypassCancellationAndStreams(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig)
	startCall(t, s.Conn, probe.Write, probe.Work{Tag: "holder", Gate: "never"})
	waitForJournalEntry(t, s, "holder", "started")
	sdktest.Call(s, probe.Relay, probe.RelayParams{Method: probe.Write.Name, Params: protocol.Raw(`{"tag":"skips the queue"}`)})
	slowParams := probe.RelayParams{Method: probe.Free.Name, Params: protocol.Raw(`{"tag":"slow","gate":"never"}`), TimeoutMs: 500}
	sdktest.CallErrorKind(s, probe.Relay, slowParams, protocol.KindInternal, "deadline")
	waitForJournalEntry(t, s, "slow", "cancelled")
	unservedParams := probe.RelayParams{Method: "fs/readFile", Params: protocol.Raw("{}")}
	sdktest.CallErrorKind(s, probe.Relay, unservedParams, protocol.KindPluginNotLoaded, "fs plugin")
	assert.Equal(t, "events in order, through several windows of credit", sdktest.Call(s, probe.ConsumeStream, 1000), 1000)
}
