package turn

import (
	"context"
	"strings"
	"sync"
	"time"

	"spindle/plugins/turn/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// defaultUserCommandTimeout applies to a thread/shellCommand without timeoutMs.
const defaultUserCommandTimeout = time.Hour

// handlers adapts requests to calls of the session manager. A deferred handler
// replies from a callback, which orders the reply among the turn's notifications.
type handlers struct {
	plugin  *sdk.Plugin
	manager *session.Manager
}

func (h handlers) registerMethods() {
	sdk.HandleDeferred(h.plugin, protocol.TurnStart, h.startTurn)
	sdk.HandleDeferred(h.plugin, protocol.TurnSteer, h.steerTurn)
	sdk.HandleDeferred(h.plugin, protocol.TurnInterrupt, h.interruptTurn)
	sdk.HandleDeferred(h.plugin, protocol.ThreadQueueStart, h.startQueuedTurn)
	sdk.HandleDeferred(h.plugin, protocol.ThreadCompactStart, h.startCompaction)
	sdk.HandleDeferred(h.plugin, protocol.ThreadShellCommand, h.startUserCommand)
	sdk.HandleDeferred(h.plugin, protocol.ReviewStart, h.startReview)
	sdk.HandleDeferred(h.plugin, protocol.ThreadSettingsUpdate, h.updateThreadSettings)
	sdk.Handle(h.plugin, rawTurnSettingsUpdate, h.updateTurnSettings)
	sdk.Handle(h.plugin, protocol.ThreadEnvironmentAttach, h.attachEnvironment)
	sdk.Handle(h.plugin, protocol.ThreadInjectItems, h.injectItems)
	sdk.Handle(h.plugin, protocol.CollaborationModeList, listCollaborationModes)

	sdk.Handle(h.plugin, services.TurnWake, h.scheduleNextTurn)
	sdk.Handle(h.plugin, services.TurnStop, h.stopTurn)
	sdk.Handle(h.plugin, services.TurnRunning, h.listRunningTurns)
	sdk.Handle(h.plugin, services.TurnReviewHost, h.reviewHost)
}

func (h handlers) reviewHost(ctx context.Context, _ *sdk.Call, params services.HostReviewParams) (services.HostDecision, error) {
	return h.manager.ReviewHost(ctx, params), nil
}

func (h handlers) startTurn(
	ctx context.Context, _ *sdk.Call, params protocol.TurnStartParams, reply *sdk.Reply[protocol.TurnStartResponse],
) error {
	return h.manager.SubmitInput(ctx, params, func(turn protocol.Turn) { reply.Send(protocol.TurnStartResponse{Turn: turn}) })
}

func (h handlers) steerTurn(
	ctx context.Context, _ *sdk.Call, params protocol.TurnSteerParams, reply *sdk.Reply[protocol.TurnSteerResponse],
) error {
	return h.manager.SteerTurn(ctx, params, func() { reply.Send(protocol.TurnSteerResponse{TurnID: params.ExpectedTurnID}) })
}

func (h handlers) interruptTurn(
	ctx context.Context, _ *sdk.Call, params protocol.TurnInterruptParams, reply *sdk.Reply[protocol.TurnInterruptResponse],
) error {
	return h.manager.InterruptTurn(ctx, params, func() { reply.Send(protocol.TurnInterruptResponse{}) })
}

func (h handlers) startQueuedTurn(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadQueueStartParams, reply *sdk.Reply[protocol.ThreadQueueStartResponse],
) error {
	return h.manager.StartQueuedTurn(ctx, params, func(turn protocol.Turn) { reply.Send(protocol.ThreadQueueStartResponse{Turn: turn}) })
}

func (h handlers) startReview(
	ctx context.Context, _ *sdk.Call, params protocol.ReviewStartParams, reply *sdk.Reply[protocol.ReviewStartResponse],
) error {
	return h.manager.StartReview(ctx, params, func(turn protocol.Turn) {
		reply.Send(protocol.ReviewStartResponse{Turn: turn, ReviewThreadID: params.ThreadID})
	})
}

func (h handlers) startCompaction(
	ctx context.Context, call *sdk.Call, params protocol.ThreadCompactStartParams, reply *sdk.Reply[protocol.ThreadCompactStartResponse],
) error {
	sendReply := sync.OnceFunc(func() { reply.Send(protocol.ThreadCompactStartResponse{}) })
	replacesTurn := h.manager.HasActiveTurn(params.ThreadID)
	if replacesTurn { // the reply must precede the end of that turn
		sendReply()
	}
	err := h.manager.StartCompaction(ctx, params.ThreadID, sendReply)
	if err != nil && replacesTurn { // the reply can no longer carry err
		h.plugin.Log().Warn("cannot start a compaction", "thread", params.ThreadID, "error", err)
		warning := protocol.WarningNotification{Message: "The compaction did not start: " + err.Error(), ThreadID: &params.ThreadID}
		sdk.Notify(h.plugin, call.Caller(), protocol.WarningEvent, warning)
	}
	return err
}

func (h handlers) startUserCommand(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadShellCommandParams, reply *sdk.Reply[protocol.ThreadShellCommandResponse],
) error {
	command := session.UserCommand{Script: strings.TrimSpace(params.Command), TimeoutMs: defaultUserCommandTimeout.Milliseconds()}
	if command.Script == "" {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "command must not be empty")
	}
	if params.TimeoutMs != nil {
		if *params.TimeoutMs < 0 {
			return protocol.InvalidParams(protocol.KindInvalidParams, "timeoutMs must be non-negative, got %d", *params.TimeoutMs)
		}
		command.TimeoutMs = max(*params.TimeoutMs, 1) // 0 would disable the timeout
	}
	return h.manager.StartUserCommand(ctx, params.ThreadID, command, func() { reply.Send(protocol.ThreadShellCommandResponse{}) })
}

func (h handlers) injectItems(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadInjectItemsParams,
) (response protocol.ThreadInjectItemsResponse, err error) {
	if len(params.Items) == 0 {
		return response, protocol.InvalidRequest(protocol.KindInvalidParams, "items must not be empty")
	}
	for i, raw := range params.Items {
		var item protocol.ResponseItem
		if err := protocol.Decode(raw, &item); err != nil {
			cause := strings.TrimPrefix(err.Error(), "Invalid request: ")
			return response, protocol.InvalidRequest(protocol.KindInvalidParams, "items[%d] is not a valid response item: %s", i, cause)
		}
		if item == nil {
			return response, protocol.InvalidRequest(protocol.KindInvalidParams, "items[%d] is not a valid response item: it is null", i)
		}
	}
	return response, h.manager.InjectItems(ctx, params.ThreadID, params.Items)
}

func (h handlers) scheduleNextTurn(_ context.Context, _ *sdk.Call, ref services.ThreadRef) (protocol.Empty, error) {
	h.manager.ScheduleNextTurn(ref.ThreadID)
	return protocol.Empty{}, nil
}

func (h handlers) stopTurn(_ context.Context, _ *sdk.Call, ref services.ThreadRef) (protocol.Empty, error) {
	h.manager.InterruptAndWait(ref.ThreadID)
	return protocol.Empty{}, nil
}

func (h handlers) listRunningTurns(context.Context, *sdk.Call, protocol.Empty) ([]string, error) {
	return h.manager.ListRunningTurns(), nil
}
