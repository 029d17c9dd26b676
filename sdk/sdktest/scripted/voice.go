package scripted

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"

	"github.com/coder/websocket"

	"spindle/sdk/protocol"
)

// Voice is a fake Realtime API server on a loopback address. It acknowledges session.update automatically; the test
// sends every other event. Close it when done.
type Voice struct {
	server *httptest.Server

	mu       sync.Mutex
	sessions []*VoiceSession
}

// VoiceSession is one connection to a [Voice].
type VoiceSession struct {
	Header http.Header
	URL    *url.URL

	socket *websocket.Conn

	mu     sync.Mutex
	events []protocol.Raw
	ended  bool
}

// StartVoice starts a [Voice].
func StartVoice() *Voice {
	v := &Voice{}
	v.server = httptest.NewServer(http.HandlerFunc(v.serve))
	return v
}

// Close stops the server and drops its sessions.
func (v *Voice) Close() {
	for _, session := range v.Sessions() {
		session.Cut()
	}
	v.server.Close()
}

// Config returns the line of config.toml that selects this server.
func (v *Voice) Config() string {
	return fmt.Sprintf("experimental_realtime_ws_base_url = %q\n", v.server.URL)
}

// Sessions returns the connections so far, oldest first.
func (v *Voice) Sessions() []*VoiceSession {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.sessions)
}

func (v *Voice) serve(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	socket.SetReadLimit(-1)
	session := &VoiceSession{Header: r.Header, URL: r.URL, socket: socket}
	v.mu.Lock()
	v.sessions = append(v.sessions, session)
	v.mu.Unlock()
	for !session.Ended() {
		_, event, err := socket.Read(context.Background())
		session.mu.Lock()
		session.ended = err != nil
		if !session.ended {
			session.events = append(session.events, event)
		}
		session.mu.Unlock()
		if protocol.Text(protocol.Member(event, "type")) == "session.update" {
			session.Send("session.updated", `"session":{"id":"sess_1"}`)
		}
	}
}

// Send sends an event. members is the rest of its JSON object.
func (s *VoiceSession) Send(kind, members string) {
	event := fmt.Appendf(nil, `{"type":%q,%s}`, kind, members)
	_ = s.socket.Write(context.Background(), websocket.MessageText, event) // the client may have disconnected
}

// Events returns the events received from the client.
func (s *VoiceSession) Events() []protocol.Raw {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

// Ended reports whether the connection is closed.
func (s *VoiceSession) Ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
}

// CloseNormally closes the connection with a WebSocket close handshake.
func (s *VoiceSession) CloseNormally() { _ = s.socket.Close(websocket.StatusNormalClosure, "") } // it may be closed already

// Cut drops the connection without a close handshake.
func (s *VoiceSession) Cut() { _ = s.socket.CloseNow() } // it may be closed already
