package loop

import (
	"context"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/prompt"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// RunReview runs task in a temporary conversation. The thread's history receives
// only the findings. promptID is the id of the stored prompt that holds the task's request.
func (r *Runner) RunReview(ctx context.Context, promptID string, task prompt.ReviewTask) error {
	r.Events.Enqueue(services.Event{SendPrompt: promptID})
	report, err := r.runReviewer(ctx, task)
	if err != nil {
		const message = "The review ended before it had a result."
		r.Events.EmitCompletedItem(&protocol.ThreadItemExitedReviewMode{ID: protocol.NewID(), Review: message})
		return err
	}
	r.finalMessage = prompt.FormatReview(report)
	r.Events.EmitCompletedItem(&protocol.ThreadItemExitedReviewMode{ID: protocol.NewID(), Review: r.finalMessage})
	r.Events.EmitCompletedItem(&protocol.ThreadItemAgentMessage{ID: "msg_" + protocol.NewID(), Text: r.finalMessage})
	r.appendThreadHistory(
		history.NewTextMessage(history.RoleUser, "Code review: "+task.Label),
		history.NewTextMessage(history.RoleAssistant, r.finalMessage),
	)
	return nil
}

// runReviewer returns the reviewer's final message.
func (r *Runner) runReviewer(ctx context.Context, task prompt.ReviewTask) (string, error) {
	if err := r.prepareTurn(ctx); err != nil {
		return "", err
	}
	reviewer := &conversation{
		runner: r, history: &cachedHistory{}, instructions: prompt.GetReviewInstructions(),
		modelName: r.Config.Load().Config.ReviewModel, subAgentKind: "review", addTools: r.Toolset.AddReviewTools,
	}
	reviewer.appendContextUpdates()
	reviewer.appendHistory(history.NewTextMessage(history.RoleUser, task.Request))
	for {
		needsFollowUp, err := reviewer.runStep(ctx)
		if err == nil && needsFollowUp {
			err = reviewer.compactIfNeeded(ctx)
		}
		if err != nil || !needsFollowUp || r.Interceptors.IsStopRequested() {
			return reviewer.lastMessage, err
		}
	}
}
