// Command tool adds an agent tool that returns the current time.
//
//	clock: {command: [./tool]}
package main

import (
	"context"
	"time"
	_ "time/tzdata" // for machines that have no zone files

	"spindle/sdk"
	"spindle/sdk/protocol"
)

var clock = sdk.Tool{
	Name:        "current_time",
	Description: "Returns the date and time in an IANA time zone, such as Europe/Paris.",
	InputSchema: protocol.Raw(`{"type":"object","properties":{"zone":{"type":"string"}},"required":["zone"]}`),
}

type arguments struct {
	Zone string `json:"zone" check:"required"`
}

func main() {
	p := sdk.NewPlugin("clock")
	sdk.AddTool(p, clock, func(_ context.Context, _ sdk.ToolCall, args arguments) (string, error) {
		zone, err := time.LoadLocation(args.Zone)
		if err != nil {
			return "", err
		}
		return time.Now().In(zone).Format(time.RFC3339), nil
	})
	sdk.Serve(p)
}
