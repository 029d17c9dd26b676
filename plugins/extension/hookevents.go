package extension

import (
	"fmt"
	"time"
	"uuid"

	"spindle/plugins/extension/hook"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// newRunState returns the host state of the running hooks, from which a restarted plugin sends their completion notifications.
func newRunState(p *sdk.Plugin) sdk.HostState[protocol.HookCompletedNotification] {
	return sdk.NewHostState[protocol.HookCompletedNotification](p, "hookRun/")
}

func (r *hookRun) notifyStarted() {
	notification := r.newNotification()
	r.stateID = uuid.New().String()
	newRunState(r.plugin).Save(r.stateID, notification)
	sdk.Notify(r.plugin, sdk.ToTopic(notification.ThreadID), protocol.HookStartedEvent, protocol.HookStartedNotification(notification))
}

func (r *hookRun) notifyCompleted() { completeRun(r.plugin, r.stateID, r.newNotification()) }

func completeRun(p *sdk.Plugin, stateID string, notification protocol.HookCompletedNotification) {
	sdk.Notify(p, sdk.ToTopic(notification.ThreadID), protocol.HookCompletedEvent, notification)
	newRunState(p).Delete(stateID)
}

// failOrphanedRuns reports as failed the hooks that were running when the previous plugin process exited.
func failOrphanedRuns(p *sdk.Plugin) error {
	for entry, err := range newRunState(p).LoadAll() {
		if err != nil {
			return err
		}
		failure, run := hook.NewFailure("the plugin that ran the hook died"), &entry.Value.Run
		run.Status, run.Entries, run.CompletedAt = failure.Status, failure.Entries, new(time.Now().Unix())
		completeRun(p, entry.ID, entry.Value)
	}
	return nil
}

func (r *hookRun) newNotification() protocol.HookCompletedNotification {
	run := protocol.HookRunSummary{
		ID:        fmt.Sprintf("%s:%d:%s", r.Event.FormatLowerCase('-'), r.displayOrder, r.Source.Path),
		EventName: r.Event.Name, Scope: r.Event.Scope(), Source: r.Source.Kind, SourcePath: r.Source.Path, DisplayOrder: r.displayOrder,
		HandlerType: protocol.HookHandlerTypeMcpTool, ExecutionMode: protocol.HookExecutionModeSync,
		Status: protocol.HookRunStatusRunning, StatusMessage: r.StatusMessage, StartedAt: r.startedAt.Unix(),
	}
	if r.IsCommand() {
		run.HandlerType = protocol.HookHandlerTypeCommand
	}
	if r.event.ToolUseID != "" {
		run.ID += ":" + r.event.ToolUseID
	}
	if !r.endedAt.IsZero() {
		run.Status, run.Entries = r.result.Status, r.result.Entries
		run.CompletedAt, run.DurationMs = new(r.endedAt.Unix()), new(r.endedAt.Sub(r.startedAt).Milliseconds())
	}
	return protocol.HookCompletedNotification{ThreadID: r.event.ThreadID, TurnID: protocol.NullIfZero(r.event.TurnID), Run: run}
}
