package session

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// hostClient implements the RPC interfaces of the journal, intercept and loop packages with calls to the other plugins.
type hostClient struct{ plugin *sdk.Plugin }

func (h hostClient) AppendEvents(params services.AppendParams) (services.Appended, error) {
	appended, err := sdk.Invoke(h.plugin.Context(), h.plugin, services.ThreadAppend, params)
	if err != nil {
		h.plugin.Log().Debug("cannot append to a thread", "thread", params.ThreadID, "error", err)
	}
	return appended, err
}

func (h hostClient) NotifySubscribers(threadID string, notification protocol.Notification[protocol.Raw], params protocol.Raw) {
	sdk.NotifyJSON(h.plugin, sdk.ToTopic(threadID), notification, params)
}

func (h hostClient) RunHooks(ctx context.Context, params services.HookParams) (services.HookOutcome, error) {
	return sdk.Invoke(ctx, h.plugin, services.ExtensionRunHooks, params)
}

func (h hostClient) ResolveConfig(ctx context.Context, scope services.ConfigScope) (services.Config, error) {
	return sdk.Invoke(ctx, h.plugin, services.ConfigResolve, scope)
}

func (h hostClient) LoadExtensions(ctx context.Context, scope services.ExtensionScope) (services.Offer, error) {
	return sdk.Invoke(ctx, h.plugin, services.ExtensionOffer, scope)
}

func (h hostClient) GetModelAccess(ctx context.Context, params services.AccessParams) (services.Access, error) {
	return sdk.Invoke(ctx, h.plugin, services.AccountAccess, params)
}

func (h hostClient) Span(ctx context.Context, name string, attributes ...string) (context.Context, func(error)) {
	return h.plugin.Span(ctx, name, attributes...)
}

// loadThreadState returns the state of a loaded thread, without its history.
func (h hostClient) loadThreadState(ctx context.Context, threadID string) (services.ThreadState, error) {
	return sdk.Invoke(ctx, h.plugin, services.ThreadLoad, services.LoadParams{ThreadID: threadID, NoHistory: true})
}

// syncThread returns once the thread's stored events would survive a power failure.
func (h hostClient) syncThread(ctx context.Context, threadID string) error {
	_, err := sdk.Invoke(ctx, h.plugin, services.ThreadSync, services.ThreadRef{ThreadID: threadID})
	return err
}

func (h hostClient) ReportRateLimits(snapshot protocol.RateLimitSnapshot) {
	sdk.Notify(h.plugin, sdk.ToPlugins, services.RateLimitsReceived, snapshot)
}
