// Command guard rejects the methods that an operator lists. A name that ends
// in a slash matches every method with that prefix.
//
//	policy: {command: [./guard], guard: true, settings: {deny: [process/, fs/remove]}}
package main

import (
	"context"
	"fmt"
	"strings"

	"spindle/sdk"
)

func main() {
	p := sdk.NewPlugin("guard")
	var settings struct {
		Deny []string `json:"deny"`
	}
	p.OnStart(func(context.Context) error { return p.Settings(&settings) })
	sdk.Guard(p, func(_ context.Context, call *sdk.Call, request sdk.Request) error {
		for _, denied := range settings.Deny {
			if request.Method == denied || strings.HasSuffix(denied, "/") && strings.HasPrefix(request.Method, denied) {
				return fmt.Errorf("%s may not call %s", call.Client.Name, request.Method)
			}
		}
		return nil
	})
	sdk.Serve(p)
}
