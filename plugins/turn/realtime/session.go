package realtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coder/websocket"

	"spindle/internal/panics"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The cancellation causes of a session that ends normally.
var (
	errStopRequested  = errors.New("the client ended the conversation")
	errClosedByServer = errors.New("the voice model ended the conversation")
)

const (
	// maxQueuedTasks corresponds to several seconds of audio. While the queue is full, the client's next append blocks.
	maxQueuedTasks = 512

	// stopTimeout is how long a stop waits for the queued tasks to be sent.
	stopTimeout = time.Second
)

// session is one realtime conversation. Only the goroutine of [session.run] accesses the fields after tasks.
type session struct {
	notifier
	id      string
	params  protocol.ThreadRealtimeStartParams
	handOff func(ctx context.Context, threadID, text string) (string, error)
	ctx     context.Context
	cancel  context.CancelCauseFunc
	done    chan struct{}
	tasks   chan func(*session)

	provider          services.Provider
	socket            *websocket.Conn
	transcript        transcript
	isConfigured      bool // the server has accepted the session settings
	isResponding      bool // a response is in progress; the server rejects a concurrent one
	isResponsePending bool // another response must be requested when the current one ends
	lastCallID        string
}

func newSession(s *server, params protocol.ThreadRealtimeStartParams) *session {
	created := &session{
		notifier: notifier{s.plugin, params.ThreadID}, id: cmp.Or(protocol.Deref(params.RealtimeSessionID), protocol.NewID()),
		params: params, handOff: s.handOff, done: make(chan struct{}), tasks: make(chan func(*session), maxQueuedTasks),
	}
	created.transcript = transcript{notifier: created.notifier, sessionID: created.id}
	created.ctx, created.cancel = context.WithCancelCause(s.plugin.Context())
	return created
}

// enqueueTask queues task for the session's goroutine. It returns false if the session has ended, unless the client requested that.
func (s *session) enqueueTask(task func(*session)) bool {
	select {
	case s.tasks <- task:
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil || errors.Is(context.Cause(s.ctx), errStopRequested)
}

func (s *session) stop() {
	stopTimer := time.AfterFunc(stopTimeout, func() { s.cancel(errStopRequested) })
	defer stopTimer.Stop()
	s.enqueueTask(func(s *session) { s.cancel(errStopRequested) })
	<-s.done
}

func (s *session) run(thread services.ThreadState) {
	settings, err := s.connect(thread)
	if err != nil {
		s.cancel(err)
		if errors.Is(context.Cause(s.ctx), errStopRequested) {
			s.notifyClosed(reasonRequested)
		} else {
			s.notifyError(model.RedactCredentials(s.provider, err.Error()))
		}
		return
	}
	s.sendEvent(clientEvent{Type: "session.update", Session: settings})
	s.injectInstructions(s.params.RealtimeStartInstructions)
	s.notifyInstantItem(&protocol.ThreadRealtimeItemRealtimeSessionStarted{ID: protocol.NewID(), RealtimeSessionID: s.id})
	s.notify(protocol.ThreadRealtimeStartedEvent, protocol.ThreadRealtimeStartedNotification{
		ThreadID: s.threadID, RealtimeSessionID: &s.id, Version: protocol.RealtimeConversationVersionV2,
	})
	go s.readEvents()
	for s.ctx.Err() == nil {
		select {
		case task := <-s.tasks:
			if err := panics.Run(func() { task(s) }); err != nil {
				s.cancel(err)
			}
		case <-s.ctx.Done():
		}
	}
	go s.socket.Close(websocket.StatusNormalClosure, "") // Close blocks on the closing handshake, and the server may be unreachable
	s.reportEnd(context.Cause(s.ctx))
}

func (s *session) readEvents() {
	for {
		// Canceling s.ctx would drop the connection without a closing handshake, so the read uses the plugin's context.
		_, data, err := s.socket.Read(s.plugin.Context())
		if err == nil {
			s.enqueueTask(func(s *session) { s.handleEvent(data) })
			continue
		}
		cause := fmt.Errorf("the realtime connection was lost: %w", err)
		if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
			cause = errClosedByServer
		}
		s.enqueueTask(func(s *session) { s.cancel(cause) })
		return
	}
}

func (s *session) reportEnd(cause error) {
	s.transcript.completeOpenSegments()
	outcome, reason := protocol.ThreadRealtimeSessionOutcomeEnded, reasonRequested
	if errors.Is(cause, errClosedByServer) {
		reason = reasonTransportClosed
	} else if !errors.Is(cause, errStopRequested) {
		outcome, reason = protocol.ThreadRealtimeSessionOutcomeFailed, reasonError
		s.notifyError(model.RedactCredentials(s.provider, cause.Error()))
	}
	s.injectInstructions(s.params.RealtimeEndInstructions)
	s.notifyInstantItem(&protocol.ThreadRealtimeItemRealtimeSessionClosed{ID: protocol.NewID(), RealtimeSessionID: s.id, Outcome: outcome})
	s.notifyClosed(reason)
	s.handOffRemainingTranscript()
}

// clientEvent has the members of every event that is sent to the server.
type clientEvent struct {
	Type    string            `json:"type"`
	Session *sessionSettings  `json:"session,omitzero"`
	Item    *conversationItem `json:"item,omitzero"`
	Audio   *string           `json:"audio,omitzero"`
}

// conversationItem is an item of the Realtime API. A thread's history items have the same format.
type conversationItem struct {
	ID        string         `json:"id,omitzero"`
	Type      string         `json:"type"`
	Role      string         `json:"role,omitzero"`
	Content   []history.Part `json:"content,omitzero"`
	CallID    string         `json:"call_id,omitzero"`
	Name      string         `json:"name,omitzero"`
	Arguments string         `json:"arguments,omitzero"`
	Output    string         `json:"output,omitzero"`
}

func newMessageItem(role protocol.ConversationTextRole, text string) *conversationItem {
	part := history.NewTextPart(text)
	if role == protocol.ConversationTextRoleAssistant {
		part.Type = history.PartOutputText
	}
	return &conversationItem{Type: history.TypeMessage, Role: string(role), Content: []history.Part{part}}
}

// sendEvent writes event to the socket, and cancels the session if that fails.
func (s *session) sendEvent(event clientEvent) {
	ctx, cancel := context.WithTimeout(s.ctx, networkTimeout)
	defer cancel()
	data, err := protocol.Marshal(event)
	if err == nil {
		err = s.socket.Write(ctx, websocket.MessageText, data)
	}
	if err != nil {
		s.cancel(fmt.Errorf("the realtime connection was lost: %w", err))
	}
}

func (s *session) addItem(item *conversationItem) {
	s.sendEvent(clientEvent{Type: "conversation.item.create", Item: item})
}

func (s *session) sendMessage(role protocol.ConversationTextRole, text string) {
	s.addItem(newMessageItem(role, text))
}

// requestResponse requests a response from the voice model, after the current response if there is one.
func (s *session) requestResponse() {
	s.isResponsePending = s.isResponding
	if !s.isResponding {
		s.isResponding = true
		s.sendEvent(clientEvent{Type: "response.create"})
	}
}
