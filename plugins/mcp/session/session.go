// Package session is the client side of a connection to one MCP server.
//
// It uses the Go SDK's transports and message types, but not its ClientSession. That type decodes schemas and results
// into maps, which loses the order of a form's fields and the precision of large integers, and it drops
// unknown methods such as those of event streams.
package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
)

// maxMessageBytes limits the size of one message from a server.
const maxMessageBytes = 64 << 20

var errClosed = errors.New("the server was stopped")

// ErrNotDelivered matches the error of a request that the server cannot have executed because the session had ended.
// The request is safe to resend on a new session.
var ErrNotDelivered = errors.New("the session had ended")

type notDeliveredError struct{ error }

func (notDeliveredError) Is(target error) bool { return target == ErrNotDelivered }

// Transport connects to a server. It is a [Process] or an [Endpoint].
type Transport interface {
	connect(ctx context.Context) (mcp.Connection, error)
}

// Options configure a session. Both callbacks are required.
type Options struct {
	// Extensions is a JSON object of the client's non-standard capabilities.
	Extensions protocol.Raw

	// IsHandshakeOnly excludes protocol version 2026-07-28.
	IsHandshakeOnly bool

	// OnToolsChanged is called when [Session.Tools] has a new result.
	OnToolsChanged func()

	// OnInvalidTool is called for a tool that is omitted from the list.
	OnInvalidTool func(name string, err error)
}

// Session is an initialized connection. It ends when [Session.Close] is called or the server exits.
type Session struct {
	Info         *protocol.McpServerInfo
	Capabilities protocol.Raw
	Instructions string

	options Options
	conn    mcp.Connection
	remote  *httpConn // conn, or nil on stdio
	ctx     context.Context
	cancel  context.CancelCauseFunc
	closed  chan struct{}
	tools   toolCache

	// statelessMeta is the _meta of every request under statelessVersion, and nil under an older version.
	statelessMeta atomic.Pointer[map[string]protocol.Raw]

	isListenWaitOver atomic.Bool // whether the tools may have been listed without an open listening stream

	responseSlots chan struct{} // semaphore that limits concurrent response writes

	mu             sync.Mutex
	lastID         int64
	calls          map[int64]*call
	incoming       map[jsonrpc.ID]context.CancelFunc
	handler        RequestHandler
	timedCallCount int  // pending calls with a timeout, including those that wait for user input between rounds
	closeWhenIdle  bool // close after the last call
}

// Open starts a session and lists its tools. ctx limits only the startup.
func Open(ctx context.Context, transport Transport, options Options) (*Session, error) {
	s := &Session{
		options: options, closed: make(chan struct{}), responseSlots: make(chan struct{}, maxIncoming),
		calls: map[int64]*call{}, incoming: map[jsonrpc.ID]context.CancelFunc{},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	var err error
	s.conn, err = transport.connect(s.ctx)
	if err != nil {
		return nil, err
	}
	s.remote, _ = s.conn.(*httpConn)
	context.AfterFunc(s.ctx, func() {
		_ = s.conn.Close() // the session has ended regardless
		close(s.closed)
	})
	go func() { s.cancel(panics.Catch(s.readLoop)) }()
	err = panics.Catch(func() error { // caught here so that a panic also stops the server
		if err := s.negotiateVersion(ctx); err != nil {
			return err
		}
		s.startListening()
		return s.fetchTools(ctx)
	})
	if err != nil {
		s.cancel(err)
		return nil, err
	}
	return s, nil
}

// HasCapability reports whether the server declared a capability, such as "resources".
func (s *Session) HasCapability(capability string) bool {
	return !protocol.IsNull(protocol.Member(s.Capabilities, capability))
}

// Err returns the error that ended the session, or nil while it is open.
func (s *Session) Err() error { return context.Cause(s.ctx) }

// Closed returns a channel that is closed when the session has ended and its server has exited.
func (s *Session) Closed() <-chan struct{} { return s.closed }

// Close fails the pending calls and stops the server. It does not block.
func (s *Session) Close() { s.cancel(errClosed) }

// Retire calls [Session.Close] as soon as no call with a timeout is pending.
func (s *Session) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeWhenIdle = true
	s.closeIfIdle()
}

// addTimedCalls adds delta to timedCallCount.
func (s *Session) addTimedCalls(delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timedCallCount += delta
	s.closeIfIdle()
}

func (s *Session) closeIfIdle() {
	if s.closeWhenIdle && s.timedCallCount == 0 {
		s.Close()
	}
}

// readLoop handles the server's messages, and returns the error that ends the session.
func (s *Session) readLoop() error {
	for {
		message, err := s.conn.Read(s.ctx)
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *jsonrpc.Response:
			id, _ := message.ID.Raw().(int64)
			s.deliverMessage(id, message)
		case *jsonrpc.Request:
			if message.IsCall() {
				s.handleRequest(message)
			} else {
				s.handleNotification(message)
			}
		}
	}
}

func (s *Session) write(ctx context.Context, message jsonrpc.Message) error {
	err := s.conn.Write(ctx, message)
	if errors.Is(err, ErrNotDelivered) {
		s.cancel(errors.New(err.Error())) // drop ErrNotDelivered: the other pending calls may have been executed
	}
	return err
}
