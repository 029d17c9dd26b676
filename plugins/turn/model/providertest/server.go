// Package providertest has a strict scripted server for each provider profile.
//
// A server rejects what the real service is known to reject, and each rule cites its source. The rules are
// written independently of the encoders. A source that is an issue is a user's report, and the error texts are approximate.
package providertest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Service is a provider's endpoint for one API and model.
type Service struct {
	ID      string // unique; usable as a provider id
	Profile string
	WireAPI services.WireAPI
	Model   string

	rules []rule
	style streamStyle
}

// rule is one check that a service applies to a request.
type rule struct {
	source string
	check  func(request *Request) (violation string)
}

// Reply is one scripted response. It begins with reasoning, in the service's format, unless NoReasoning is set.
type Reply struct {
	Text        string
	Calls       []string // declared tool names; each string property at the top level of a tool's schema gets the value "x"
	NoReasoning bool

	// Handler, if set, writes the response instead.
	Handler http.HandlerFunc
}

// Server is a running [Service].
type Server struct {
	Service
	URL string // the provider's base_url

	mu         sync.Mutex
	replies    []Reply
	requests   []*Request
	rejections []string
	signatures map[string]signedState
}

// Start runs service on loopback until the test ends.
func Start(t testing.TB, service Service) *Server {
	s := &Server{Service: service, signatures: map[string]signedState{}}
	server := httptest.NewServer(http.HandlerFunc(s.serveRequest))
	t.Cleanup(server.Close)
	s.URL = server.URL + "/v1"
	return s
}

// FormatConfig returns the provider's table for config.toml, as dotted keys. Its id is [Service].ID.
func (s *Server) FormatConfig() string {
	return fmt.Sprintf("model_providers.%s = { base_url = %q, wire_api = %q, profile.name = %q }\n", s.ID, s.URL, s.WireAPI, s.Profile)
}

// NewAccess returns the access to the server, for a test that calls package model directly.
func (s *Server) NewAccess() services.Access {
	profile := protocol.MustMarshal(map[string]string{"name": s.Profile})
	return services.Access{Provider: services.Provider{ID: s.ID, WireAPI: s.WireAPI, BaseURL: s.URL, Profile: profile}}
}

// Enqueue adds replies for the next accepted requests. Without one, the server replies "done".
func (s *Server) Enqueue(replies ...Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies = append(s.replies, replies...)
}

// ListRequests returns the accepted requests.
func (s *Server) ListRequests() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// ListRejections returns the violation and the source of the rule for each rejected request.
func (s *Server) ListRejections() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.rejections)
}

func (s *Server) serveRequest(w http.ResponseWriter, r *http.Request) {
	paths := map[services.WireAPI]string{
		services.WireResponses: "/v1/responses", services.WireChat: "/v1/chat/completions", services.WireAnthropic: "/v1/messages",
	}
	if r.Method != http.MethodPost || r.URL.Path != paths[s.WireAPI] {
		http.NotFound(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body) // a truncated body is rejected as malformed
	s.prepareResponse(r.Header, body)(w, r)
}

// prepareResponse validates and records a request, and returns the handler that writes its response.
func (s *Server) prepareResponse(header http.Header, body []byte) http.HandlerFunc {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := &Request{Header: header, Body: body, signatures: s.signatures}
	if err := protocol.Unmarshal(body, &request.fields); err != nil {
		return s.rejectRequest("malformed body: "+err.Error(), "the API's types")
	}
	for _, rule := range s.rules {
		violation := rule.check(request)
		if violation != "" {
			return s.rejectRequest(violation, rule.source)
		}
	}
	s.requests = append(s.requests, request)
	reply := Reply{Text: "done"}
	if len(s.replies) > 0 {
		reply, s.replies = s.replies[0], s.replies[1:]
	}
	if reply.Handler != nil {
		return reply.Handler
	}
	events := s.buildEvents(request, reply)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			fmt.Fprintf(w, "data: %s\n\n", event)
		}
	}
}

func (s *Server) rejectRequest(violation, source string) http.HandlerFunc {
	s.rejections = append(s.rejections, violation+" ["+source+"]")
	body := fmt.Sprintf(`{"error":{"type":"invalid_request_error","message":%s}}`, protocol.MustMarshal(violation))
	if s.style.hasArrayErrors {
		body = "[" + body + "]"
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, body)
	}
}
