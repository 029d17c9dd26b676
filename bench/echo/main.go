// Command echo is a third-party plugin for the benchmark. It responds with its params.
package main

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

func main() {
	p := sdk.NewPlugin("echo")
	sdk.Handle(p, protocol.Method[string, string]{Name: "bench/echo"}, func(_ context.Context, _ *sdk.Call, text string) (string, error) {
		return text, nil
	})
	sdk.Serve(p)
}
