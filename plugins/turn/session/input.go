package session

import (
	"maps"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The methods of turn in this file expect the caller to hold the session's
// mutex, which gives the inbox the same order as the store.

// newPrompt validates a client's input and returns it as a user message, or nil if it is empty.
func newPrompt(content []protocol.UserInput, clientID *string) (*protocol.ThreadItemUserMessage, error) {
	for _, part := range content {
		switch part.(type) {
		case *protocol.UserInputAudio, *protocol.UserInputLocalAudio:
			const message = "audio input is not supported in a turn: use thread/realtime/start"
			return nil, protocol.InvalidRequest(protocol.KindNotSupported, message)
		}
	}
	if err := services.CheckInputSize(content); err != nil {
		return nil, err
	}
	if len(content) == 0 {
		return nil, nil
	}
	return &protocol.ThreadItemUserMessage{ID: protocol.NewID(), ClientID: clientID, Content: content}, nil
}

func newTextContent(text string) []protocol.UserInput {
	return []protocol.UserInput{&protocol.UserInputText{Text: text}}
}

// newToolOutputInput validates the toolOutput of turn/start. The model never made
// the call, so the input holds both a call and its output. It is empty if params has no toolOutput.
func newToolOutputInput(params protocol.TurnStartParams) (loop.Input, error) {
	output := params.ToolOutput
	switch {
	case output == nil:
		return loop.Input{}, nil
	case len(params.Input) > 0:
		return loop.Input{}, protocol.InvalidRequest(protocol.KindInvalidParams, "`toolOutput` cannot be combined with nonempty `input`")
	case output.Name == "":
		return loop.Input{}, protocol.InvalidRequest(protocol.KindInvalidParams, "`toolOutput.name` must not be empty")
	}
	id := protocol.NewID()
	callItem := protocol.MustMarshal(history.Item{
		Type: history.TypeFunctionCall, CallID: id, Name: output.Name, Namespace: protocol.Deref(output.Namespace),
		Arguments: protocol.MustMarshal("{}"),
	})
	outputItem, err := media.ConvertItemImages(
		protocol.MustMarshal(&protocol.ResponseItemFunctionCallOutput{CallID: &id, Output: output.Output}))
	if err != nil {
		return loop.Input{}, protocol.InvalidRequest(protocol.KindInvalidParams, "`toolOutput`: %v", err)
	}
	return loop.Input{
		Items:      []protocol.Raw{callItem, outputItem},
		ToolOutput: &protocol.ThreadItemFunctionCallOutput{ID: id, Name: output.Name, Namespace: output.Namespace, Output: output.Output},
	}, nil
}

func (t *turn) storeInput(input loop.Input) error {
	switch {
	case input.Prompt != nil:
		return t.events.Commit(services.Event{StorePrompt: input.Prompt})
	case input.Items != nil:
		return t.events.Commit(services.Event{Hold: input.Items})
	}
	return nil
}

// addItems stores history items and queues them for the turn's next model request.
func (t *turn) addItems(items []protocol.Raw) error {
	input := loop.Input{Items: items}
	if err := t.storeInput(input); err != nil {
		return err
	}
	t.inbox.Add(input)
	return nil
}

// clientInput is the input of turn/start or turn/steer.
type clientInput struct {
	loop.Input
	context       clientContext     // replaces the session's, unless it is nil
	metadata      map[string]string // replaces the client's request metadata, unless it is nil
	metadataPatch map[string]string // is added to that metadata
}

// acceptInput stores input and queues it for the loop. If it succeeds, the journal is paused and
// the caller must call acknowledgeInput. The turn's events then follow the reply, while the model request waits for neither.
func (t *turn) acceptInput(input clientInput) error {
	if err := t.storeInput(input.Input); err != nil {
		return err
	}
	if input.context != nil {
		t.session.hostState.saveClientContext(input.context)
	}
	t.config.Update(func(next *turnconfig.Snapshot) {
		next.ClientContext = t.session.hostState.getClientContext()
		if input.metadata == nil {
			input.metadata = next.Metadata.Client
		}
		next.Metadata.Client = maps.Collect(maps.All(input.metadata))
		maps.Copy(next.Metadata.Client, input.metadataPatch)
	})
	t.session.journal.Pause()
	t.inbox.Add(input.Input)
	return nil
}

// acknowledgeInput calls reply once the stored input would survive a power failure, and resumes the journal.
// If durability cannot be ensured, the turn fails, since the client will assume that the input was lost.
func (t *turn) acknowledgeInput(reply func()) error {
	s := t.session
	defer s.journal.Resume()
	if !t.config.Load().Thread.Ephemeral {
		if err := s.manager.host.syncThread(s.manager.Plugin.Context(), s.threadID); err != nil {
			t.cancel(err)
			return err
		}
	}
	reply()
	return nil
}
