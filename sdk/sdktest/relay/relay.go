// Package relay lets a test call a private method, through a plugin that forwards calls.
package relay

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// Package is the plugin's main package, for sdktest.Options.Plugins.
const Package = "spindle/sdk/sdktest/relay/cmd/relay"

type request struct {
	Method string       `json:"method"`
	Params protocol.Raw `json:"params"`
}

var relayCall = protocol.Method[request, protocol.Raw]{Name: "relay/call"}

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("relay")
	sdk.Handle(p, relayCall, func(ctx context.Context, _ *sdk.Call, r request) (protocol.Raw, error) {
		return sdk.Invoke(ctx, p, protocol.Method[protocol.Raw, protocol.Raw]{Name: r.Method, Repeatable: true}, r.Params)
	})
	return p
}

// Call calls a repeatable method as a plugin would.
func Call[P, R any](ctx context.Context, c *client.Client, method protocol.Method[P, R], params P) (response R, _ error) {
	encoded, err := protocol.Marshal(params)
	if err != nil {
		return response, err
	}
	result, err := client.Call(ctx, c, relayCall, request{method.Name, encoded})
	if err == nil {
		err = protocol.Unmarshal(result, &response)
	}
	return response, err
}
