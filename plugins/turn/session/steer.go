package session

import (
	"context"

	"spindle/sdk/protocol"
)

// SteerTurn adds input to the active turn. It calls onAccepted once the input is durable, and before any event that results from it.
func (m *Manager) SteerTurn(ctx context.Context, params protocol.TurnSteerParams, onAccepted func()) error {
	if params.ExpectedTurnID == "" {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "expectedTurnId must not be empty")
	}
	message, err := newPrompt(params.Input, params.ClientUserMessageID)
	if err != nil {
		return err
	}
	s := m.lockAfterCancelledTurn(params.ThreadID)
	defer m.unlockSession(s)
	t, err := s.requireActiveTurn(ctx, "steer")
	if err != nil {
		return err
	}
	if t.id != params.ExpectedTurnID {
		return protocol.InvalidRequest(kindTurnMismatch, "expected active turn id `%s` but found `%s`", params.ExpectedTurnID, t.id)
	}
	if err := t.checkSteerable(); err != nil {
		return err
	}
	if message == nil {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "input must not be empty")
	}
	err = t.acceptInput(clientInput{
		Prompt: message, context: params.AdditionalContext,
		metadata: params.ResponsesapiClientMetadata, metadataPatch: params.ResponsesapiClientMetadataPatch,
	})
	if err != nil {
		return err
	}
	return t.acknowledgeInput(onAccepted)
}

func (t *turn) checkSteerable() error {
	if t.nonSteerableKind == "" {
		return nil
	}
	info := &protocol.CodexErrorInfoActiveTurnNotSteerable{
		ActiveTurnNotSteerable: protocol.CodexErrorInfoActiveTurnNotSteerableValue{TurnKind: t.nonSteerableKind},
	}
	// Clients decode the error's data as a TurnError.
	failure := protocol.InvalidRequest(kindNotSteerable, "cannot steer a %s turn", t.nonSteerableKind)
	return failure.With("message", failure.Message).With("additionalDetails", nil).With("misalignment", nil).With("codexErrorInfo", info)
}

// InterruptTurn interrupts the active turn and calls onStopped just before turn/completed. It returns
// after the turn has ended, so that the thread's next request finds it idle. An empty turn id matches any turn, or none.
func (m *Manager) InterruptTurn(ctx context.Context, params protocol.TurnInterruptParams, onStopped func()) error {
	t, err := m.cancelActiveTurn(ctx, params, onStopped)
	switch {
	case err == nil:
		<-t.done
	case params.TurnID == "" && protocol.HasKind(err, kindNoActiveTurn):
		onStopped()
	default:
		return err
	}
	return nil
}

func (m *Manager) cancelActiveTurn(ctx context.Context, params protocol.TurnInterruptParams, onStopped func()) (*turn, error) {
	s := m.lockSession(params.ThreadID)
	defer m.unlockSession(s)
	t, err := s.requireActiveTurn(ctx, "interrupt")
	if err != nil {
		return nil, err
	}
	if params.TurnID != "" && params.TurnID != t.id {
		return nil, protocol.InvalidRequest(kindTurnMismatch, "expected active turn id %s but found %s", params.TurnID, t.id)
	}
	t.interruptReplies = append(t.interruptReplies, onStopped)
	t.cancel(errInterrupted)
	return t, nil
}
