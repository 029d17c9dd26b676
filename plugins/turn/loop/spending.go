package loop

import (
	"context"
	"fmt"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// spending is what a turn has used so far, compactions and reviews included.
type spending struct {
	requestCount int
	costUSD      float64
}

// checkLimits returns an error if the turn may not send another request to the named model.
func (r *Runner) checkLimits(ctx context.Context, modelName string) error {
	limits := r.Config.Load().Config.TurnLimits
	if limits.MaxRequests > 0 && r.spending.requestCount >= limits.MaxRequests {
		return newLimitError("the turn has sent %d model requests; turn_limits.max_requests is %d",
			r.spending.requestCount, limits.MaxRequests)
	}
	if limits.MaxCostUSD == 0 {
		return nil
	}
	if r.spending.costUSD >= limits.MaxCostUSD {
		return newLimitError("the turn has cost $%.4f; turn_limits.max_cost_usd is %g", r.spending.costUSD, limits.MaxCostUSD)
	}
	access, err := r.getAccess(ctx, modelName, "")
	if err == nil && access.Model.Price == nil {
		return newLimitError("turn_limits.max_cost_usd is set, but the price of model %q is unknown: set it in config.toml", modelName)
	}
	return err
}

func newLimitError(format string, args ...any) error {
	return &model.Error{TurnError: protocol.TurnError{
		Message: fmt.Sprintf(format, args...), CodexErrorInfo: protocol.CodexErrorInfoSessionBudgetExceeded,
	}}
}

// recordCharge stores the tokens and the cost of one request. If the provider reported no usage, the request
// is stored as unpriced, and contextTokens of uncached input count towards the turn's limit.
func (r *Runner) recordCharge(modelName string, usage *protocol.TokenUsageBreakdown, contextTokens int64) {
	charge := services.Charge{Provider: r.Config.Load().Thread.Settings.ModelProvider, Model: modelName, Tokens: protocol.Deref(usage)}
	price := r.access.Model.Price
	switch {
	case price == nil:
	case usage == nil:
		r.spending.costUSD += price.ComputeCost(protocol.TokenUsageBreakdown{InputTokens: contextTokens})
	default:
		charge.CostUSD = new(price.ComputeCost(*usage))
		r.spending.costUSD += *charge.CostUSD
	}
	r.spending.requestCount++
	r.Events.Enqueue(services.Event{Charge: &charge})
}
