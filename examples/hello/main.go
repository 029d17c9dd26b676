// Command hello is the smallest plugin: one new method.
package main

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

var hello = protocol.Method[protocol.Empty, string]{Name: "example/hello"}

func main() {
	p := sdk.NewPlugin("hello")
	sdk.Handle(p, hello, func(_ context.Context, call *sdk.Call, _ protocol.Empty) (string, error) {
		return "Hello, " + call.Client.Name, nil
	})
	sdk.Serve(p)
}
