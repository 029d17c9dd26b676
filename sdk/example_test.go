package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// A plugin's main function registers its handlers and calls Serve, which does not return.
func Example() {
	hello := protocol.Method[protocol.Empty, string]{Name: "example/hello"}

	p := sdk.NewPlugin("hello")
	sdk.Handle(p, hello, func(_ context.Context, call *sdk.Call, _ protocol.Empty) (string, error) {
		return "Hello, " + call.Client.Name, nil
	})
	sdk.Serve(p)
}

func ExampleHandle() {
	type countParams struct {
		Text string `json:"text" check:"required"`
	}
	countWords := protocol.Method[countParams, int]{Name: "words/count"}

	p := sdk.NewPlugin("words")
	sdk.Handle(p, countWords, func(_ context.Context, _ *sdk.Call, params countParams) (int, error) {
		return len(strings.Fields(params.Text)), nil
	})
	fmt.Println(p.Manifest().Methods[0].Name)
	// Output: words/count
}

func ExampleAddTool() {
	type arguments struct {
		Text string `json:"text" check:"required"`
	}
	tool := sdk.Tool{
		Name:        "to_upper_case",
		Description: "Converts text to upper case.",
		InputSchema: protocol.Raw(`{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}`),
	}

	p := sdk.NewPlugin("text")
	sdk.AddTool(p, tool, func(_ context.Context, _ sdk.ToolCall, args arguments) (string, error) {
		return strings.ToUpper(args.Text), nil
	})
	fmt.Println(p.Manifest().Tools[0].Name)
	// Output: to_upper_case
}

func ExampleGuard() {
	p := sdk.NewPlugin("policy")
	sdk.Guard(p, func(_ context.Context, _ *sdk.Call, request sdk.Request) error {
		if request.Method == protocol.FsRemove.Name {
			return errors.New("clients may not remove files")
		}
		return nil
	})
	sdk.Serve(p)
}

func ExampleWatch() {
	p := sdk.NewPlugin("turnlog")
	sdk.Watch(p, protocol.TurnCompletedEvent, func(_ context.Context, completed protocol.TurnCompletedNotification) {
		p.Log().Info("turn completed", "thread", completed.ThreadID, "status", completed.Turn.Status)
	})
	sdk.Serve(p)
}

// This plugin reports the number of notifications of each method in server/diagnostics.
func ExampleWatchAll() {
	p := sdk.NewPlugin("traffic")
	counts := map[string]int{} // needs no lock, because watchers run one at a time
	sdk.WatchAll(p, func(_ context.Context, event sdk.Event) {
		counts[event.Method]++
		p.SetGauge(event.Method, counts[event.Method])
	})
	sdk.Serve(p)
}

// A plugin can call the methods that other plugins serve.
func ExampleInvoke() {
	getPreview := protocol.Method[protocol.ThreadReadParams, string]{Name: "preview/get"}

	p := sdk.NewPlugin("preview")
	sdk.Handle(p, getPreview, func(ctx context.Context, _ *sdk.Call, params protocol.ThreadReadParams) (string, error) {
		response, err := sdk.Invoke(ctx, p, protocol.ThreadRead, params)
		return response.Thread.Preview, err
	})
	sdk.Serve(p)
}

// The count of completed turns survives a crash or a reload of this plugin.
func ExampleHostState() {
	p := sdk.NewPlugin("counter")
	state := sdk.NewHostState[int](p, "turns/")
	turnCounts := map[string]int{}
	p.OnStart(func(context.Context) error {
		for entry, err := range state.LoadAll() {
			if err != nil {
				return err
			}
			turnCounts[entry.ID] = entry.Value
		}
		return nil
	})
	sdk.Watch(p, protocol.TurnCompletedEvent, func(_ context.Context, completed protocol.TurnCompletedNotification) {
		turnCounts[completed.ThreadID]++
		state.Save(completed.ThreadID, turnCounts[completed.ThreadID])
	})
	sdk.Serve(p)
}

// This plugin delays its own reload until the client that requested it disconnects.
func ExampleCall_ConnectionContext() {
	pin := protocol.Method[protocol.Empty, protocol.Empty]{Name: "example/pin"}

	p := sdk.NewPlugin("pin")
	sdk.Handle(p, pin, func(_ context.Context, call *sdk.Call, _ protocol.Empty) (protocol.Empty, error) {
		unpin := p.Pin()
		context.AfterFunc(call.ConnectionContext(), unpin)
		return protocol.Empty{}, nil
	})
	sdk.Serve(p)
}

func ExampleNormalizeToolName() {
	fmt.Println(sdk.NormalizeToolName("read_file", sdk.MaxToolNameLength))
	fmt.Println(sdk.NormalizeToolName("files.read", sdk.MaxToolNameLength))
	// Output:
	// read_file
	// files_read_601e4eb6
}
