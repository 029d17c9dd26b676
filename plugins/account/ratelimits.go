package account

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

func (svc *service) storeRateLimits(_ context.Context, snapshot protocol.RateLimitSnapshot) {
	svc.rateLimits.Store(&snapshot)
}

// readRateLimits returns the limits in the headers of the latest model response that had any.
func (svc *service) readRateLimits(
	_ context.Context, _ *sdk.Call, _ protocol.GetAccountRateLimitsParams,
) (protocol.GetAccountRateLimitsResponse, error) {
	snapshot := svc.rateLimits.Load()
	if snapshot == nil {
		return protocol.GetAccountRateLimitsResponse{}, svc.newBackendError("to read rate limits")
	}
	return protocol.GetAccountRateLimitsResponse{
		RateLimits:          *snapshot,
		RateLimitsByLimitID: protocol.NullMap[protocol.RateLimitSnapshot]{protocol.Deref(snapshot.LimitID): *snapshot},
	}, nil
}
