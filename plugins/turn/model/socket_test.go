package model_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// frameReply answers one response.create event.
type frameReply func(socket *websocket.Conn, responseID string)

// socketServer is the WebSocket side of a provider. It answers POST with a complete response.
type socketServer struct {
	replies []frameReply // one for each frame; later frames get a complete response

	mu     sync.Mutex
	frames []protocol.Raw
	log    []string // "dial", "post", and "PREVIOUS_ID+ITEM_COUNT" for each frame
}

func (s *socketServer) record(entry string, frames ...protocol.Raw) (frameCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log, s.frames = append(s.log, entry), append(s.frames, frames...)
	return len(s.frames)
}

func (s *socketServer) formatLog() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.log, " ")
}

func (s *socketServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost {
		s.record("post")
		replyOK(services.WireResponses)(w, r)
		return
	}
	s.record("dial")
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer dropConnection(socket, "")
	for {
		_, frame, err := socket.Read(context.Background())
		if err != nil {
			return
		}
		var input []protocol.Raw
		if err := protocol.Unmarshal(protocol.Member(frame, "input"), &input); err != nil {
			return
		}
		frameCount := s.record(fmt.Sprint(model.GetStringMember(frame, "previous_response_id"), "+", len(input)), frame)
		reply := completeResponse
		if frameCount <= len(s.replies) {
			reply = s.replies[frameCount-1]
		}
		reply(socket, fmt.Sprint("r", frameCount))
	}
}

func sendFrames(frames ...string) frameReply {
	return func(socket *websocket.Conn, _ string) {
		for _, frame := range frames {
			_ = socket.Write(context.Background(), websocket.MessageText, []byte(frame)) // the client may have disconnected
		}
	}
}

func completeResponse(socket *websocket.Conn, id string) {
	sendFrames(
		`{"type":"response.output_item.done","item":{"type":"reasoning","id":"rs_`+id+`","summary":[],"encrypted_content":"x"}}`,
		`{"type":"response.output_item.done","item":`+assistantMessage+`}`,
		`{"type":"response.completed","response":{"id":"`+id+`"}}`,
	)(socket, id)
}

func dropConnection(socket *websocket.Conn, _ string) { _ = socket.CloseNow() }

func dropDuringResponse(socket *websocket.Conn, id string) {
	sendFrames(newTextEvents(services.WireResponses, 1)[0])(socket, id)
	_ = socket.Close(websocket.StatusGoingAway, "")
}

func (f *fixture) enableSocket() *fixture {
	f.access.Provider.SupportsWebSockets, f.request.Socket = true, new(model.Socket)
	f.t.Cleanup(f.request.Socket.Close)
	return f
}

func (f *fixture) runTurns(count int) {
	f.t.Helper()
	for range count {
		f.mustStream()
		f.appendInput(newUserMessage("more"))
	}
}

func TestSocket_SendsOnlyNewInput(t *testing.T) {
	t.Parallel()
	server := &socketServer{}
	f := newFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
	f.request.Tools, f.access.Provider.Headers = []model.Tool{{Name: "run"}}, map[string]string{"Authorization": "Bearer first"}
	f.runTurns(3)
	assert.Equal(t, "log", server.formatLog(), "dial +1 r1+1 r2+1")
	assert.Contains(t, server.frames[2], `"type":"response.create"`, `"store":false`, `"name":"run"`, `"text":"more"`)
	assert.NotContains(t, server.frames[2], `"stream"`)
	assert.Contains(t, fmt.Sprint(f.getRequests()[0].Header), "responses_websockets=", "Bearer first")

	f.request.Input[0] = protocol.Raw(newUserMessage("ho"))
	f.runTurns(1)
	f.request.Model = "other"
	f.runTurns(2)
	f.access.Provider.Headers = map[string]string{"Authorization": "Bearer second"}
	f.runTurns(1)
	assert.Equal(t, "log after an edit, another model and another key", server.formatLog(), "dial +1 r1+1 r2+1 +10 +13 r5+1 dial +19")
}

func TestSocket_Recovery(t *testing.T) {
	t.Parallel()
	sendError := func(status int, code string) frameReply {
		return sendFrames(fmt.Sprintf(`{"type":"error","status":%d,"error":{"code":%q,"message":"no"}}`, status, code))
	}
	for name, test := range map[string]struct {
		replies    []frameReply
		log        string
		retryCount int
	}{
		"lost response":    {[]frameReply{sendError(400, "previous_response_not_found")}, "dial +4 r3+1", 0},
		"connection limit": {[]frameReply{sendError(400, "websocket_connection_limit_reached")}, "dial +4 r3+1", 0},
		"stale connection": {[]frameReply{dropConnection}, "dial +4 r3+1", 0},
		"server error":     {[]frameReply{sendError(500, "server_error")}, "dial +4 r3+1", 1},
		"broken once":      {[]frameReply{dropDuringResponse}, "dial +4 r3+1", 1},
		"broken twice":     {[]frameReply{dropDuringResponse, dropDuringResponse}, "dial +4 post post", 2},
		"rejected frame":   {[]frameReply{sendError(400, "invalid_type"), sendError(400, "invalid_type")}, "dial +4 post post", 0},
		"never answered":   {[]frameReply{dropConnection, dropConnection}, "dial +4 post post", 0},
	} {
		server := &socketServer{replies: append([]frameReply{completeResponse}, test.replies...)}
		f := newFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
		f.access.Provider.StreamMaxRetries = 2
		f.runTurns(3)
		assert.Equal(t, name, server.formatLog(), "dial +1 r1+1 "+test.log)
		var retryCount int
		for _, event := range f.events {
			if event.Kind == model.Retrying {
				retryCount++
			}
		}
		assert.Equal(t, name+": retry count", retryCount, test.retryCount)
	}
}

func TestSocket_RejectionIsRepaired(t *testing.T) {
	t.Parallel()
	rejection := sendFrames(`{"type":"error","status":400,"error":{"code":"invalid_image","message":"no"}}`)
	server := &socketServer{replies: []frameReply{completeResponse, rejection, rejection}}
	f := newFixture(t, services.WireResponses, server.ServeHTTP, server.ServeHTTP, replyFailed("invalid_image"), server.ServeHTTP)
	f.enableSocket().mustStream()
	f.appendInput(newImageMessage("AAAA"))
	f.runTurns(2)
	assert.Equal(t, "log", server.formatLog(), "dial +1 r1+1 dial +4 dial +4 r4+1")
	assert.NotContains(t, server.frames[3], "AAAA")
}

func TestSocket_FailedHandshakeFallsBackToPost(t *testing.T) {
	t.Parallel()
	otherOrigin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer otherOrigin.Close()
	for status, warningCount := range map[int]int{http.StatusUpgradeRequired: 0, http.StatusNotFound: 1, http.StatusTemporaryRedirect: 1} {
		handshake := replyStatus(status, "dummy-secret", "Location", otherOrigin.URL)
		f := newFixture(t, services.WireResponses, handshake, replyOK(services.WireResponses)).enableSocket()
		f.access.Provider.Query = map[string]string{"key": "dummy-secret"}
		f.runTurns(2)
		assert.Equal(t, "request count", len(f.getRequests()), 3)
		assert.Equal(t, "warning count", strings.Count(fmt.Sprint(f.events), "uses POST"), warningCount)
		assert.NotContains(t, fmt.Sprint(f.events), "dummy-secret")
	}
}

func TestSocket_ExpiredCredentialDoesNotDisableIt(t *testing.T) {
	t.Parallel()
	server, unauthorized := &socketServer{}, replyStatus(http.StatusUnauthorized, "")
	f := newFixture(t, services.WireResponses, unauthorized, unauthorized, server.ServeHTTP).enableSocket()
	f.access.Credential, f.refresh = "old", func() (services.Access, error) { return f.access, nil }
	f.runTurns(2)
	assert.Equal(t, "log", server.formatLog(), "dial +1 r1+1")
}

func TestSocket_IdleTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &socketServer{replies: []frameReply{sendFrames()}}
		f := newInMemoryFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
		startedAt := time.Now()
		assert.Contains(t, f.mustFail().Message, "idle timeout")
		assert.Equal(t, "wait", time.Since(startedAt), 5*time.Minute)
	})
}

func TestSocket_EventTooLarge(t *testing.T) {
	t.Parallel()
	server := &socketServer{replies: []frameReply{sendFrames(strings.Repeat(" ", model.MaxEventBytes+2))}}
	f := newFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
	f.access.Provider.StreamMaxRetries = 2
	assert.Equal(t, "error", f.mustFail().Message, model.ErrEventTooLarge.Error())
	assert.Equal(t, "log", server.formatLog(), "dial +1")
}

func TestSocket_CancelledResponseIsNotContinued(t *testing.T) {
	t.Parallel()
	server := &socketServer{replies: []frameReply{completeResponse, sendFrames(newTextEvents(services.WireResponses, 1)[0])}}
	f := newFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
	f.runTurns(1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.onEvent = func(model.Event) { cancel() }
	_, err := client.Stream(ctx, f)
	assert.Equal(t, "error", fmt.Sprint(err), context.Canceled.Error())
	f.runTurns(1)
	assert.Equal(t, "log", server.formatLog(), "dial +1 r1+1 dial +4")
}

func TestSocket_ReportsRateLimits(t *testing.T) {
	t.Parallel()
	server := &socketServer{replies: []frameReply{sendFrames(
		`{"type":"codex.rate_limits","rate_limits":{"primary":{"used_percent":7.0,"window_minutes":300,"reset_at":5},"secondary":null}}`,
		`{"type":"codex.rate_limits","metered_limit_name":"other","rate_limits":{"primary":{"used_percent":90}}}`,
		`{"type":"response.completed"}`,
	)}}
	f := newFixture(t, services.WireResponses, server.ServeHTTP).enableSocket()
	f.mustStream()
	primary, secondary := model.ParseRateLimits(f.lastHeaders, time.Now())
	assert.Equal(t, "windows", []*protocol.RateLimitWindow{primary, secondary},
		[]*protocol.RateLimitWindow{{UsedPercent: 7, WindowDurationMins: new(int64(300)), ResetsAt: new(int64(5))}, nil})
}
