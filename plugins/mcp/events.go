package mcp

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"spindle/internal/panics"
	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	maxStreams        = 64 // per connection
	activationTimeout = 90 * time.Second
	maxReopenCount    = 3 // consecutive attempts, after 1, 2 and 4 seconds

	eventsActive     = "notifications/events/active"
	eventsTerminated = "notifications/events/terminated"
)

var (
	errStopped    = errors.New("the stream was stopped before it became active")
	errTerminated = errors.New("the server terminated the stream")
)

// streamRegistry holds the event streams by connection id and subscription id.
type streamRegistry struct {
	mu   sync.Mutex
	open map[uint64]map[string]*stream
}

// stream is one subscription of one client.
type stream struct {
	manager *manager
	client  *client
	params  protocol.McpServerEventStreamStartParams
	reply   *sdk.Reply[protocol.McpServerEventStreamStartResponse]
	cancel  context.CancelCauseFunc
	done    chan struct{}

	startupTimer *time.Timer
	active       bool
	reopenCount  int
	cursor       protocol.Raw
}

func (r *streamRegistry) reserveID(added *stream) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	connection, id := added.client.id, added.params.SubscriptionID
	if r.open[connection][id] != nil {
		return protocol.InvalidRequest("duplicateSubscription", "MCP event subscription '%s' already exists", id)
	}
	if len(r.open[connection]) >= maxStreams {
		return protocol.NewError(protocol.CodeOverloaded, protocol.KindOverloaded, "MCP event subscription limit of %d reached", maxStreams)
	}
	if r.open == nil {
		r.open = map[uint64]map[string]*stream{}
	}
	if r.open[connection] == nil {
		r.open[connection] = map[string]*stream{}
	}
	r.open[connection][id] = added
	return nil
}

func (r *streamRegistry) findStream(connection uint64, id string) *stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open[connection][id]
}

func (r *streamRegistry) releaseID(ended *stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	connection := ended.client.id
	delete(r.open[connection], ended.params.SubscriptionID)
	if len(r.open[connection]) == 0 {
		delete(r.open, connection)
	}
}

// startStream reserves the subscription id before it releases the serialization queue, so that a later stop request finds it.
func (m *manager) startStream(
	_ context.Context,
	call *sdk.Call,
	params protocol.McpServerEventStreamStartParams,
	reply *sdk.Reply[protocol.McpServerEventStreamStartResponse],
) error {
	if call.Client == nil {
		return protocol.InvalidRequest(protocol.KindNoClient, "only a client can start an MCP event stream")
	}
	s := &stream{manager: m, client: m.getOrAddClient(*call.Client), params: params, reply: reply, done: make(chan struct{})}
	var ctx context.Context
	ctx, s.cancel = context.WithCancelCause(s.client.ctx)
	if err := m.streams.reserveID(s); err != nil {
		s.cancel(err)
		return err
	}
	s.startupTimer = time.AfterFunc(
		activationTimeout,
		func() { s.cancel(protocol.Internal(kindTimeout, "MCP event stream startup timed out")) },
	)
	go s.serve(ctx)
	return nil
}

// stopStream replies after the stream has sent its last notification.
func (m *manager) stopStream(
	ctx context.Context,
	call *sdk.Call,
	params protocol.McpServerEventStreamStopParams,
) (response protocol.McpServerEventStreamStopResponse, err error) {
	if call.Client == nil {
		return response, nil
	}
	if s := m.streams.findStream(call.Client.Connection, params.SubscriptionID); s != nil {
		s.cancel(errStopped)
		err = awaitClosed(ctx, s.done)
	}
	return response, err
}

// cancelUnsubscribedStreams checks every stream of the connection, because unsubscribing from a thread also
// unsubscribes from its sub-agents.
func (m *manager) cancelUnsubscribedStreams(ctx context.Context, connection uint64) {
	m.streams.mu.Lock()
	openStreams := slices.Collect(maps.Values(m.streams.open[connection]))
	m.streams.mu.Unlock()
	for _, s := range openStreams {
		if err := s.checkSubscribed(ctx); err != nil {
			s.cancel(err)
		}
	}
}

func (s *stream) serve(ctx context.Context) {
	defer close(s.done)
	err := panics.Catch(func() error { return s.openWithRetry(ctx) })
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	s.startupTimer.Stop()
	s.cancel(err)
	s.manager.streams.releaseID(s)
	switch _, isProtocolError := errors.AsType[*protocol.Error](err); {
	case !s.active && isProtocolError:
		s.reply.Fail(err)
	case !s.active:
		s.reply.Fail(protocol.Internal(getErrorKind(err, kindStreamFailed), "MCP event stream failed: %v", err))
	case !errors.Is(err, errStopped) && !errors.Is(err, errTerminated):
		s.forwardEvent(eventsTerminated, protocol.Raw("{}"))
	}
}

// openWithRetry reopens the stream when it ends, and returns the error that ended the last attempt.
func (s *stream) openWithRetry(ctx context.Context) error {
	v, err := s.manager.getLoadedView(ctx, s.params.ThreadID)
	if err != nil {
		return err
	}
	if err := s.checkSubscribed(ctx); err != nil {
		return err
	}
	b, err := v.getBinding(s.params.Server)
	if err != nil {
		return err
	}
	t := b.thread
	defer context.AfterFunc(t.ctx, func() { s.cancel(context.Cause(t.ctx)) })()
	for {
		err := s.openStream(ctx, t.getCurrentView())
		isPermanent := ctx.Err() != nil || errors.Is(err, errTerminated) || protocol.HasKind(err, kindUnknownServer)
		if !s.active || isPermanent || s.reopenCount == maxReopenCount {
			return err
		}
		select {
		case <-time.After(time.Second << s.reopenCount):
			s.reopenCount++
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *stream) checkSubscribed(ctx context.Context) error {
	subscribers, err := s.manager.plugin.Subscribers(ctx, s.params.ThreadID)
	if err == nil && !slices.Contains(subscribers, s.client.id) {
		err = protocol.InvalidRequest(kindNotSubscribed, "connection is not subscribed to thread '%s'", s.params.ThreadID)
	}
	return err
}

// openStream requests the events after s.cursor, and blocks until the stream ends.
func (s *stream) openStream(ctx context.Context, v *view) error {
	b, err := v.getBinding(s.params.Server)
	if err != nil {
		return err
	}
	meta, err := decodeMeta(s.params.Meta)
	if err != nil {
		return err
	}
	params := struct {
		Name      string       `json:"name"`
		Arguments protocol.Raw `json:"arguments"`
		Cursor    protocol.Raw `json:"cursor,omitzero"`
	}{s.params.Name, s.params.Arguments, s.cursor}
	request := session.Request{Method: session.EventStream, Params: params, Meta: meta, OnNotification: s.handleEvent}
	if err := b.call(ctx, request, new(protocol.Raw)); err != nil {
		return err
	}
	return errors.New("the server ended the stream")
}

func (s *stream) handleEvent(method string, params protocol.Raw) error {
	if cursor := protocol.Member(params, "cursor"); !protocol.IsNull(cursor) {
		s.cursor = cursor.Clone()
	}
	s.forwardEvent(method, params)
	switch method {
	case eventsActive:
		s.startupTimer.Stop()
		s.active, s.reopenCount = true, 0
		s.reply.Send(protocol.McpServerEventStreamStartResponse{})
	case eventsTerminated:
		return errTerminated
	}
	return nil
}

func (s *stream) forwardEvent(method string, params protocol.Raw) {
	sdk.Notify(
		s.manager.plugin,
		sdk.ToConnection(s.client.id),
		protocol.McpServerEventStreamNotificationEvent,
		protocol.McpServerEventStreamNotification{
			SubscriptionID: s.params.SubscriptionID, Notification: protocol.McpServerEventNotification{Method: method, Params: params},
		},
	)
}
