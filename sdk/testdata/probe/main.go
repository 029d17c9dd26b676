// Command probe is a plugin that exposes SDK features to the tests of package sdk.
package main

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

var (
	trackMethod  = protocol.Method[map[string]uint64, uint64]{Name: "probe/track"}
	saveMethod   = protocol.Method[map[string]protocol.Raw, protocol.Empty]{Name: "probe/save"}
	loadMethod   = protocol.Method[protocol.Empty, []string]{Name: "probe/load"}
	closedEvent  = protocol.Notification[uint64]{Name: "probe/closed"}
	watchedEvent = protocol.Notification[sdk.Event]{Name: "probe/watched"}
)

func main() {
	p := sdk.NewPlugin("probe")

	// probe/track reports the closing of the connections in params, or of the caller's if there are none.
	sdk.Handle(p, trackMethod, func(_ context.Context, call *sdk.Call, connections map[string]uint64) (uint64, error) {
		if len(connections) == 0 {
			context.AfterFunc(call.ConnectionContext(), func() { sdk.Notify(p, sdk.ToAll, closedEvent, call.Client.Connection) })
		}
		for _, connection := range connections {
			context.AfterFunc(p.ConnectionContext(connection), func() { sdk.Notify(p, sdk.ToAll, closedEvent, connection) })
		}
		return call.Client.Connection, nil
	})

	// probe/save stores strings as host state, deletes on null, and stores other values without a type check.
	state := sdk.NewHostState[string](p, "state/")
	sdk.Handle(p, saveMethod, func(_ context.Context, _ *sdk.Call, values map[string]protocol.Raw) (protocol.Empty, error) {
		p.Keep("unrelated", "value")
		for id, value := range values {
			switch {
			case protocol.IsNull(value):
				state.Delete(id)
			case value.Kind() == '"':
				state.Save(id, protocol.Text(value))
			default:
				p.Keep("state/"+id, value)
			}
		}
		return protocol.Empty{}, nil
	})
	sdk.Handle(p, loadMethod, func(context.Context, *sdk.Call, protocol.Empty) (lines []string, _ error) {
		for entry, err := range state.LoadAll() {
			if err != nil {
				entry.Value = "error"
			}
			lines = append(lines, entry.ID+"="+entry.Value)
		}
		return lines, nil
	})

	sdk.WatchAll(p, func(_ context.Context, event sdk.Event) { sdk.Notify(p, sdk.ToAll, watchedEvent, event) })
	sdk.Serve(p)
}
