package live

import (
	"context"
	"strings"
	"unicode/utf8"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const maxObjectiveRunes = 4000

func isGoalActive(goal *protocol.ThreadGoal) bool {
	return goal != nil && goal.Status == protocol.ThreadGoalStatusActive
}

func enforceBudget(goal *protocol.ThreadGoal) {
	if isGoalActive(goal) && goal.TokenBudget != nil && goal.TokensUsed >= *goal.TokenBudget {
		goal.Status = protocol.ThreadGoalStatusBudgetLimited
	}
}

// chargeGoal adds tokens to the goal's usage, and the time that the open turn has run since the goal's last update.
func (mut *Mutation) chargeGoal(tokens int64) {
	goal, turn, now := mut.head.Goal, mut.head.Turn, mut.nowMs/1000
	chargePending := turn.GoalChargePending && goal != nil
	turn.GoalChargePending = false
	if !isGoalActive(goal) && !chargePending {
		return
	}
	goal.TokensUsed += tokens
	goal.TimeUsedSeconds += max(0, now-max(goal.UpdatedAt, turn.StartedMs/1000))
	goal.UpdatedAt = now
	enforceBudget(goal)
	mut.queueBroadcast(protocol.ThreadGoalUpdatedEvent, protocol.ThreadGoalUpdatedNotification{
		ThreadID: mut.ThreadID, TurnID: &turn.ID, Goal: *goal,
	})
}

func (m *Manager) notifyGoal(to sdk.Audience, id string, goal *protocol.ThreadGoal) {
	if goal == nil {
		sdk.Notify(m.plugin, to, protocol.ThreadGoalClearedEvent, protocol.ThreadGoalClearedNotification{ThreadID: id})
	} else {
		sdk.Notify(m.plugin, to, protocol.ThreadGoalUpdatedEvent, protocol.ThreadGoalUpdatedNotification{ThreadID: id, Goal: *goal})
	}
}

// SetGoal serves thread/goal/set. An active goal on an idle thread starts a turn.
func (m *Manager) SetGoal(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadGoalSetParams, reply *sdk.Reply[protocol.ThreadGoalSetResponse],
) error {
	switch objective := strings.TrimSpace(protocol.Deref(params.Objective)); {
	case params.Objective != nil && objective == "":
		return request.NewInvalidRequestError("goal objective must not be empty")
	case utf8.RuneCountInString(objective) > maxObjectiveRunes:
		return request.NewInvalidRequestError("goal objective must be at most %d characters", maxObjectiveRunes)
	case params.TokenBudget.Value != nil && *params.TokenBudget.Value <= 0:
		return request.NewInvalidRequestError("goal budgets must be positive when provided")
	}
	id, err := m.CheckStored(ctx, params.ThreadID, "goals", request.NewNotFoundError)
	if err != nil {
		return err
	}
	return m.WithLease(id, request.NewNotFoundError, func(t *Thread) error {
		if err := m.Commit(t, func(mut *Mutation) error { return mut.setGoal(params) }); err != nil {
			return err
		}
		if findGoalSettingTurn(&t.Head, params) == nil { // only the user's input needs an fsync
			if err := t.Store.Sync(); err != nil {
				return err
			}
		}
		reply.Send(protocol.ThreadGoalSetResponse{Goal: *t.Head.Goal})
		update := protocol.ThreadGoalUpdatedNotification{ThreadID: id, Goal: *t.Head.Goal}
		if turn := findGoalSettingTurn(&t.Head, params); turn != nil {
			update.TurnID = &turn.ID
		}
		sdk.Notify(m.plugin, sdk.ToAll, protocol.ThreadGoalUpdatedEvent, update)
		if t.IsLoaded() && t.Head.Turn == nil && isGoalActive(t.Head.Goal) {
			m.WakeTurnPlugin(t)
		}
		return nil
	})
}

// findGoalSettingTurn returns the open turn if the model made the request, and otherwise nil.
func findGoalSettingTurn(head *store.Head, params protocol.ThreadGoalSetParams) *store.OpenTurn {
	if protocol.Deref(params.Origin) != protocol.ThreadGoalMutationOriginAutomatic {
		return nil
	}
	return head.Turn
}

func (mut *Mutation) setGoal(params protocol.ThreadGoalSetParams) error {
	if turn := findGoalSettingTurn(&mut.head, params); turn != nil && isGoalActive(mut.head.Goal) {
		turn.GoalChargePending = true
	}
	if mut.head.Goal == nil {
		if params.Objective == nil {
			return protocol.InvalidRequest("goalNotFound", "cannot update goal for thread %s: no goal exists", mut.ThreadID)
		}
		mut.head.Goal = &protocol.ThreadGoal{ThreadID: mut.ThreadID, Status: protocol.ThreadGoalStatusActive, CreatedAt: mut.nowMs / 1000}
	}
	goal := mut.head.Goal
	if params.Objective != nil {
		goal.Objective = strings.TrimSpace(*params.Objective)
	}
	if params.Status != nil {
		goal.Status = *params.Status
	}
	if params.TokenBudget.Present {
		goal.TokenBudget = params.TokenBudget.Value
	}
	goal.UpdatedAt = mut.nowMs / 1000
	enforceBudget(goal)
	return nil
}

// GetGoal serves thread/goal/get.
func (m *Manager) GetGoal(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadGoalGetParams,
) (response protocol.ThreadGoalGetResponse, err error) {
	id, err := m.CheckStored(ctx, params.ThreadID, "goals", request.NewNotFoundError)
	if err != nil {
		return response, err
	}
	err = m.durable.Read(ctx, func(tx *store.Tx) error {
		head, _, _ := tx.GetHead(id)
		response.Goal = head.Goal
		return nil
	})
	return response, err
}

// ClearGoal serves thread/goal/clear.
func (m *Manager) ClearGoal(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadGoalClearParams, reply *sdk.Reply[protocol.ThreadGoalClearResponse],
) error {
	id, err := m.CheckStored(ctx, params.ThreadID, "goals", request.NewNotFoundError)
	if err != nil {
		return err
	}
	return m.WithLease(id, request.NewNotFoundError, func(t *Thread) error {
		hadGoal := t.Head.Goal != nil
		err := m.Commit(t, func(mut *Mutation) error {
			mut.head.Goal = nil
			return nil
		})
		if err != nil {
			return err
		}
		if err := t.Store.Sync(); err != nil {
			return err
		}
		reply.Send(protocol.ThreadGoalClearResponse{Cleared: hadGoal})
		if hadGoal {
			m.notifyGoal(sdk.ToAll, id, nil)
		}
		return nil
	})
}
