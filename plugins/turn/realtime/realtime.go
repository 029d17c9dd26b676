// Package realtime serves thread/realtime/*: a conversation with a voice model over the Realtime
// API, in which the voice model delegates tasks to the thread's agent.
package realtime

import (
	"context"
	"sync"

	"spindle/internal/panics"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// server holds the sessions, at most one for each thread.
type server struct {
	plugin  *sdk.Plugin
	handOff func(ctx context.Context, threadID, text string) (string, error)

	// hasSession is keyed by thread id. A restarted plugin finds the sessions of the previous process in it.
	hasSession sdk.HostState[bool]

	mu       sync.Mutex
	sessions map[string]*session
}

// Register adds the realtime methods to p. handOff starts a turn with text, or steers the running turn, and waits for the
// turn's final message. Its ctx is canceled when the session ends, which must not interrupt the turn.
func Register(p *sdk.Plugin, handOff func(ctx context.Context, threadID, text string) (answer string, err error)) {
	s := &server{plugin: p, handOff: handOff, hasSession: sdk.NewHostState[bool](p, "realtime/"), sessions: map[string]*session{}}
	sdk.Handle(p, protocol.ThreadRealtimeStart, s.start)
	sdk.Handle(p, protocol.ThreadRealtimeStop, s.stop)
	sdk.Handle(p, protocol.ThreadRealtimeAppendAudio, s.appendAudio)
	sdk.Handle(p, protocol.ThreadRealtimeAppendText, s.appendText)
	sdk.Handle(p, protocol.ThreadRealtimeAppendSpeech, s.appendSpeech)
	sdk.Handle(p, protocol.ThreadRealtimeListVoices, listVoices)
	sdk.Watch(p, services.ThreadUnloaded, func(_ context.Context, thread services.ThreadRef) {
		if active := s.getSession(thread.ThreadID); active != nil {
			active.cancel(errStopRequested)
		}
	})
	p.OnStart(s.reportLostSessions)
}

func (s *server) reportLostSessions(context.Context) error {
	for entry, err := range s.hasSession.LoadAll() {
		if err != nil { // entry.ID is still set, and the value is not needed
			s.plugin.Log().Warn("cannot decode the host state of a realtime session", "thread", entry.ID, "error", err)
		}
		threadNotifier := notifier{s.plugin, entry.ID}
		threadNotifier.notifyError("the realtime conversation was lost when its plugin restarted")
		threadNotifier.notifyClosed(reasonError)
		s.hasSession.Delete(entry.ID)
	}
	return nil
}

func (s *server) getSession(threadID string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[threadID]
}

func (s *server) start(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRealtimeStartParams,
) (response protocol.ThreadRealtimeStartResponse, err error) {
	thread, err := sdk.Invoke(ctx, s.plugin, services.ThreadLoad, services.LoadParams{
		ThreadID: params.ThreadID, NoHistory: !includesStartupContext(params),
	})
	if err != nil {
		return response, err
	}
	call.After(func() {
		if err := validateStartParams(params); err != nil {
			notifier{s.plugin, params.ThreadID}.notifyError(err.Error())
			return
		}
		s.stopSession(params.ThreadID)
		s.launchSession(newSession(s, params), thread)
	})
	return response, nil
}

// launchSession connects in the background, so that the thread's request queue does not wait for the network.
func (s *server) launchSession(active *session, thread services.ThreadState) {
	threadID := active.threadID
	s.mu.Lock()
	s.sessions[threadID] = active
	s.mu.Unlock()
	s.hasSession.Save(threadID, true)
	unpin := s.plugin.Pin()
	go func() {
		defer unpin()
		if err := panics.Run(func() { active.run(thread) }); err != nil {
			active.cancel(err)
			active.notifyError(err.Error())
		}
		s.hasSession.Delete(threadID)
		s.mu.Lock()
		delete(s.sessions, threadID)
		s.mu.Unlock()
		close(active.done)
	}()
}

// stopSession stops a thread's session, and reports whether it had one.
func (s *server) stopSession(threadID string) bool {
	active := s.getSession(threadID)
	if active != nil {
		active.stop()
	}
	return active != nil
}

// requireLoadedThread returns an error unless the thread is loaded.
func (s *server) requireLoadedThread(ctx context.Context, threadID string) error {
	if s.getSession(threadID) != nil {
		return nil
	}
	_, err := sdk.Invoke(ctx, s.plugin, services.ThreadLoad, services.LoadParams{ThreadID: threadID, NoHistory: true})
	return err
}

func (s *server) stop(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRealtimeStopParams,
) (protocol.ThreadRealtimeStopResponse, error) {
	call.After(func() {
		hadSession := s.stopSession(params.ThreadID)
		if !hadSession {
			notifier{s.plugin, params.ThreadID}.notifyClosed(reasonRequested)
		}
	})
	return protocol.ThreadRealtimeStopResponse{}, s.requireLoadedThread(ctx, params.ThreadID)
}

// enqueueTask queues task on a thread's session after the reply to call has been sent.
func (s *server) enqueueTask(ctx context.Context, call *sdk.Call, threadID string, task func(*session)) error {
	call.After(func() {
		active := s.getSession(threadID)
		isQueued := active != nil && active.enqueueTask(task)
		if !isQueued {
			notifier{s.plugin, threadID}.notifyNotRunning()
		}
	})
	return s.requireLoadedThread(ctx, threadID)
}

func (s *server) appendAudio(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRealtimeAppendAudioParams,
) (response protocol.ThreadRealtimeAppendAudioResponse, err error) {
	if audio := params.Audio; audio.SampleRate != sampleRate || audio.NumChannels != 1 {
		return response, protocol.InvalidParams("unsupportedAudio", "realtime audio must be mono at %d Hz, not %d channels at %d Hz",
			sampleRate, audio.NumChannels, audio.SampleRate)
	}
	return response, s.enqueueTask(ctx, call, params.ThreadID, func(active *session) {
		active.sendEvent(clientEvent{Type: "input_audio_buffer.append", Audio: &params.Audio.Data})
	})
}

func (s *server) appendText(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRealtimeAppendTextParams,
) (protocol.ThreadRealtimeAppendTextResponse, error) {
	return protocol.ThreadRealtimeAppendTextResponse{}, s.enqueueTask(ctx, call, params.ThreadID, func(active *session) {
		if params.Role == "" || params.Role == protocol.ConversationTextRoleUser {
			active.sendMessage(protocol.ConversationTextRoleUser, userPrefix+params.Text)
		} else {
			active.sendMessage(params.Role, params.Text)
		}
	})
}

func (s *server) appendSpeech(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRealtimeAppendSpeechParams,
) (protocol.ThreadRealtimeAppendSpeechResponse, error) {
	return protocol.ThreadRealtimeAppendSpeechResponse{}, s.enqueueTask(ctx, call, params.ThreadID, func(active *session) {
		active.sendMessage(protocol.ConversationTextRoleUser, backendPrefix+params.Text)
		active.requestResponse()
	})
}
