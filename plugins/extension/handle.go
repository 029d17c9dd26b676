package extension

import (
	"context"
	"errors"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// The error kinds of this plugin.
const (
	kindFeatureDisabled = "featureDisabled"
	kindMarketplace     = "marketplaceFailed"
	kindBundle          = "bundleFailed"
	kindSkill           = "skillFailed"
)

// scopedHandler handles a method, using the config that applies outside any project.
type scopedHandler[P, R any] func(context.Context, *scope, P) (R, error)

// handleScoped registers handle for method. An error that is not a protocol error gets the given kind.
func handleScoped[P, R any](svc *service, method protocol.Method[P, R], kind string, handle scopedHandler[P, R]) {
	sdk.Handle(svc.Plugin, method, func(ctx context.Context, _ *sdk.Call, params P) (R, error) {
		return serveScoped(ctx, svc, kind, handle, params)
	})
}

func serveScoped[P, R any](ctx context.Context, svc *service, kind string, handle scopedHandler[P, R], params P) (response R, err error) {
	s, err := svc.resolveScope(ctx, "")
	if err != nil {
		return response, err
	}
	response, err = handle(ctx, s, params)
	if _, hasKind := errors.AsType[*protocol.Error](err); err != nil && !hasKind {
		err = protocol.InvalidRequest(kind, "%v", err)
	}
	return response, err
}
