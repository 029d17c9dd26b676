package fs

import (
	"context"

	"spindle/plugins/fs/search"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

type sessionService struct {
	plugin   *sdk.Plugin
	sessions *connectionResources[sessionState]
}

type sessionState struct {
	Roots []string `json:"roots"`
	Query string   `json:"query"`
}

func serveSessions(p *sdk.Plugin) {
	s := &sessionService{plugin: p}
	s.sessions = newConnectionResources(p, "search", s.resume)
	sdk.HandleDeferred(p, protocol.FuzzyFileSearchSessionStart, s.start)
	sdk.HandleDeferred(p, protocol.FuzzyFileSearchSessionUpdate, s.update)
	sdk.Handle(p, protocol.FuzzyFileSearchSessionStop, s.stop)
}

func (s *sessionService) start(
	_ context.Context, call *sdk.Call, params protocol.FuzzyFileSearchSessionStartParams,
	reply *sdk.Reply[protocol.FuzzyFileSearchSessionStartResponse],
) error {
	id, err := newResourceID(call, params.SessionID)
	if err != nil {
		return err
	}
	if id.ID == "" {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "sessionId must not be empty")
	}
	return s.replace(id, sessionState{Roots: params.Roots}, func() { reply.Send(protocol.FuzzyFileSearchSessionStartResponse{}) })
}

func (s *sessionService) update(
	_ context.Context, call *sdk.Call, params protocol.FuzzyFileSearchSessionUpdateParams,
	reply *sdk.Reply[protocol.FuzzyFileSearchSessionUpdateResponse],
) error {
	id, err := newResourceID(call, params.SessionID)
	if err != nil {
		return err
	}
	state, ok := s.sessions.get(id)
	if !ok {
		return protocol.InvalidRequest("searchSessionNotFound", "fuzzy file search session not found: %s", id.ID)
	}
	state.Query = params.Query
	return s.replace(id, state, func() { reply.Send(protocol.FuzzyFileSearchSessionUpdateResponse{}) })
}

func (s *sessionService) stop(
	_ context.Context, call *sdk.Call, params protocol.FuzzyFileSearchSessionStopParams,
) (protocol.FuzzyFileSearchSessionStopResponse, error) {
	id, err := newResourceID(call, params.SessionID)
	if err == nil {
		s.sessions.remove(id)
	}
	return protocol.FuzzyFileSearchSessionStopResponse{}, err
}

// replace calls sendReply after the last notification of the old query, and before the first of the new query.
func (s *sessionService) replace(id resourceID, state sessionState, sendReply func()) error {
	start, stop := s.prepareSearch(id, state)
	if err := s.sessions.register(id, state, stop); err != nil {
		return err
	}
	sendReply()
	go start()
	return nil
}

// resume repeats the search after a plugin restart, since the client may still be waiting for results.
func (s *sessionService) resume(id resourceID, state sessionState) (stop func()) {
	start, stop := s.prepareSearch(id, state)
	go start()
	return stop
}

func (s *sessionService) prepareSearch(id resourceID, state sessionState) (start, stop func()) {
	ctx, cancel := context.WithCancel(s.plugin.Context())
	var gate notificationGate
	start = func() {
		defer s.plugin.Busy()()
		recoverFiles(ctx, s.plugin)
		files, err := search.Find(ctx, state.Query, state.Roots)
		gate.send(func() {
			if err != nil {
				sendWarning(s.plugin, id, err.Error())
			}
			audience := sdk.ToConnection(id.Connection)
			sdk.Notify(s.plugin, audience, protocol.FuzzyFileSearchSessionUpdatedEvent,
				protocol.FuzzyFileSearchSessionUpdatedNotification{SessionID: id.ID, Query: state.Query, Files: files})
			sdk.Notify(s.plugin, audience, protocol.FuzzyFileSearchSessionCompletedEvent,
				protocol.FuzzyFileSearchSessionCompletedNotification{SessionID: id.ID})
		})
	}
	return start, func() {
		gate.close()
		cancel()
	}
}
