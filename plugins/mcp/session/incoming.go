package session

import (
	"context"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
)

// EventStream is the method that opens a stream of events.
const EventStream = "events/stream"

// Some servers list the roots although the roots capability is not declared.
const (
	methodListRoots = "roots/list"
	emptyRoots      = `{"roots":[]}`
)

// maxIncoming limits a server's pending requests, each of which may open a dialog in the client.
const maxIncoming = 64

// RequestHandler handles a server's request for user input. ctx is cancelled if the server cancels the request.
type RequestHandler func(ctx context.Context, method string, params protocol.Raw) (protocol.Raw, error)

// SetRequestHandler sets the handler for the server's requests that belong to no call.
func (s *Session) SetRequestHandler(handler RequestHandler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = handler
}

func (s *Session) handleNotification(message *jsonrpc.Request) {
	params := message.Params
	switch method := message.Method; {
	case method == "notifications/progress":
		s.deliverMessage(parseCallID(protocol.Member(params, "progressToken")), message)
	case strings.HasPrefix(method, "notifications/events/"):
		s.deliverMessage(s.findStreamID(EventStream, params), message)
	case method == subscriptionAcknowledged:
		s.deliverMessage(s.findStreamID(methodListen, params), message)
	case method == "notifications/tools/list_changed":
		s.RefreshTools()
	case method == "notifications/cancelled":
		var cancelled struct {
			RequestID any `json:"requestId"`
		}
		if err := protocol.Unmarshal(params, &cancelled); err == nil {
			id, _ := jsonrpc.MakeID(cancelled.RequestID) // a malformed id matches no request
			s.cancelIncoming(id)
		}
	}
}

func parseCallID(value protocol.Raw) int64 {
	id, _ := strconv.ParseInt(strings.Trim(string(value), `"`), 10, 64) // no call has the id 0
	return id
}

// findStreamID returns the call id of a notification's stream: its subscriptionId, or else the only pending call of method, or else 0.
func (s *Session) findStreamID(method string, params protocol.Raw) (id int64) {
	if subscriptionID := protocol.Member(protocol.Member(params, "_meta"), mcp.MetaKeySubscriptionID); subscriptionID != nil {
		return parseCallID(subscriptionID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		if c.Method == method {
			if id != 0 {
				return 0
			}
			id = c.id
		}
	}
	return id
}

func (s *Session) cancelIncoming(id jsonrpc.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.incoming[id]; cancel != nil {
		cancel()
	}
}

// handleRequest runs on the reader goroutine, so that a request is attributed to the calls that were pending on its arrival.
func (s *Session) handleRequest(request *jsonrpc.Request) {
	switch request.Method {
	case "ping":
		s.sendResponse(request, protocol.Raw("{}"), nil)
	case methodListRoots:
		s.sendResponse(request, protocol.Raw(emptyRoots), nil)
	default:
		s.dispatchToHandler(request)
	}
}

func (s *Session) dispatchToHandler(request *jsonrpc.Request) {
	s.mu.Lock()
	handler, originatingCall := s.handler, s.findOriginatingCall()
	if originatingCall != nil {
		handler = originatingCall.Handler
	}
	if handler == nil || len(s.incoming) >= maxIncoming || s.incoming[request.ID] != nil {
		s.mu.Unlock()
		s.sendResponse(request, nil, newNoUserError(request.Method))
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.incoming[request.ID] = cancel
	s.updateTimers()
	s.mu.Unlock()

	go func() {
		defer cancel()
		if originatingCall != nil {
			defer context.AfterFunc(originatingCall.abandoned, cancel)()
		}
		result, err := panics.CatchValue(func() (protocol.Raw, error) { return handler(ctx, request.Method, request.Params) })
		s.mu.Lock()
		delete(s.incoming, request.ID)
		s.updateTimers()
		s.mu.Unlock()
		s.sendResponse(request, result, err)
	}()
}

func newNoUserError(method string) error {
	return &protocol.Error{Code: protocol.CodeInvalidRequest, Message: "no user can answer " + method + " now"}
}

// findOriginatingCall infers which call caused a server request, because MCP does not identify it.
// It returns nil if the pending calls have different origins, because the request could go to the wrong client.
func (s *Session) findOriginatingCall() (newest *call) {
	for _, c := range s.calls {
		switch {
		case c.Handler == nil:
		case newest != nil && c.Origin != newest.Origin:
			return nil
		case newest == nil || c.id > newest.id:
			newest = c
		}
	}
	return newest
}

// updateTimers pauses the calls' timers while any server request is pending, and resumes them otherwise.
func (s *Session) updateTimers() {
	for _, c := range s.calls {
		c.timeout.pause()
		if len(s.incoming) == 0 {
			c.timeout.resume()
		}
	}
}

func (s *Session) sendResponse(request *jsonrpc.Request, result protocol.Raw, err error) {
	response := &jsonrpc.Response{ID: request.ID, Result: []byte(result)}
	if err != nil {
		failure := protocol.AsError(err)
		response.Error = &jsonrpc.Error{Code: failure.Code, Message: failure.Message}
	}
	// Write on another goroutine, because the server may not be reading. responseSlots limits the number of these goroutines.
	select {
	case s.responseSlots <- struct{}{}:
	case <-s.ctx.Done():
		return
	}
	go func() {
		_ = panics.Catch(func() error { return s.write(s.ctx, response) }) // the server's own timeout covers a lost response
		<-s.responseSlots
	}()
}
