package query

import (
	"context"
	"time"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ListUsage sums the stored model requests by thread, day and model, in the order of their first request.
// A day is a date in the host's time zone.
func (r *Reader) ListUsage(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadUsageListParams,
) (response protocol.ThreadUsageListResponse, err error) {
	since := protocol.Deref(params.Since)
	if _, err := time.Parse(time.DateOnly, since); since != "" && err != nil {
		return response, request.NewInvalidParamsError("since is %q; expected a date such as 2027-01-31", since)
	}
	type groupKey struct{ threadID, day, provider, model string }
	indexByKey := map[groupKey]int{}
	addCharge := func(charge store.Charge) {
		key := groupKey{charge.ThreadID, charge.Time.Local().Format(time.DateOnly), charge.Provider, charge.Model}
		if key.day < since {
			return
		}
		index, found := indexByKey[key]
		if !found {
			index = len(response.Data)
			indexByKey[key] = index
			response.Data = append(response.Data, protocol.ThreadUsageEntry{
				ThreadID: key.threadID, Day: key.day, ModelProvider: key.provider, Model: key.model,
			})
		}
		entry := &response.Data[index]
		entry.RequestCount++
		entry.Tokens = services.AddTokens(entry.Tokens, charge.Tokens)
		entry.CostUsd += protocol.Deref(charge.CostUSD)
		if charge.CostUSD == nil {
			entry.UnpricedRequestCount++
		}
	}
	if params.ThreadID != nil {
		err = r.threads.View(ctx, *params.ThreadID, request.NewNotFoundError, func(tx *store.Tx, thread *store.Thread) error {
			tx.VisitCharges(thread.ID, addCharge)
			return nil
		})
		return response, err
	}
	err = r.durable.Read(ctx, func(tx *store.Tx) error {
		tx.VisitCharges("", addCharge)
		return nil
	})
	return response, err
}
