// Command sample is a third-party plugin that echoes thread ids, and whose callbacks panic.
package main

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

type (
	empty = protocol.Empty
	ids   = map[string]string
)

var (
	echo    = protocol.Method[ids, ids]{Name: "sample/echo", Scope: "thread:target"}
	forward = protocol.Method[string, ids]{Name: "sample/forward"}
	consume = protocol.Method[empty, empty]{Name: "sample/consume"}
	endless = sdk.StreamMethod[empty, empty, int]{Name: "sample/endless"}
	opened  = protocol.Notification[sdk.Client]{Name: "sample/opened"}
	stopped = protocol.Notification[empty]{Name: "sample/stopped"}
)

func main() {
	p := sdk.NewPlugin("sample")
	sdk.Handle(p, echo, func(_ context.Context, _ *sdk.Call, params ids) (ids, error) { return params, nil })
	sdk.Handle(p, forward, func(ctx context.Context, _ *sdk.Call, id string) (ids, error) {
		return sdk.Invoke(ctx, p, echo, ids{"threadId": id})
	})
	sdk.HandleStream(p, endless, func(_ context.Context, _ *sdk.Call, _ empty, emit func(int) error) (_ empty, err error) {
		for err == nil {
			err = emit(0)
		}
		sdk.Notify(p, sdk.ToAll, stopped, empty{})
		return empty{}, err
	})
	sdk.Handle(p, consume, func(ctx context.Context, _ *sdk.Call, _ empty) (empty, error) {
		return sdk.InvokeStream(ctx, p, endless, empty{}, func(int) { panic("in onEvent") })
	})
	sdk.Watch(p, sdk.ConnectionOpened, func(context.Context, sdk.Client) { panic("in a watcher") })
	sdk.Watch(p, sdk.ConnectionOpened, func(_ context.Context, client sdk.Client) { sdk.Notify(p, sdk.ToAll, opened, client) })
	sdk.Serve(p)
}
