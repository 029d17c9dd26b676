package loop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// step is the fake provider's behaviour for one request.
type step func(ctx context.Context, emit func(model.Event)) (model.Result, error)

// fixture is a [Runner] with an in-memory fake for each of its RPC interfaces. Create it in a synctest bubble.
type fixture struct {
	t        *testing.T
	runner   *Runner
	config   string // config.toml as JSON
	features map[string]bool
	tools    []tool.Tool
	hooks    map[protocol.HookEventName]services.HookOutcome

	mu       sync.Mutex
	steps    []step
	requests []model.Request
	events   []services.Event
}

// newFixture returns a fixture whose inbox holds the prompt "hello", and whose provider runs steps in order.
func newFixture(t *testing.T, steps ...step) *fixture {
	f := &fixture{t: t, config: "{}", steps: steps}
	state := &services.ThreadState{Settings: services.Settings{
		Model: "fake", Cwd: "/workspace", SandboxPolicy: &protocol.SandboxPolicyReadOnly{},
		ApprovalsReviewer: protocol.ApprovalsReviewerUser,
	}}
	config := turnconfig.NewStore(&turnconfig.Snapshot{ThreadID: "thread", TurnID: "turn", Thread: state, Settings: &state.Settings})
	events := journal.New(f, "thread").NewEmitter("turn")
	interceptors := intercept.NewChain(f, config, events)
	approver := approval.NewApprover(config, interceptors, &approval.Grants{}, func() { t.Error("unexpected interrupt by a reviewer") })
	f.runner = NewRunner(Dependencies{
		Services: f, Toolset: f, Model: model.NewClient(map[services.WireAPI]model.Provider{"fake": f}),
		Dispatcher:   &tool.Dispatcher{Config: config, Events: events, Interceptors: interceptors, Approver: approver, Tracer: f},
		Interceptors: interceptors, Config: config, Events: events, Inbox: &Inbox{}, Thread: &ThreadCache{},
		GetConfigVersion: func() int64 { return 0 },
	})
	f.addPrompt("hello")
	return f
}

func (f *fixture) addPrompt(text string) {
	content := []protocol.UserInput{&protocol.UserInputText{Text: text}}
	f.runner.Inbox.Add(Input{Prompt: &protocol.ThreadItemUserMessage{ID: text, Content: content}})
}

func (f *fixture) addTool(name string, options tool.Options, run tool.RunFunc) {
	f.tools = append(f.tools, tool.New(&tool.Spec{Name: name, Options: options}, run))
}

// startLoop runs the loop until it blocks. The function that it returns waits for the loop's result.
func (f *fixture) startLoop(ctx context.Context) (waitForResult func() error) {
	result := make(chan error, 1)
	go func() { result <- f.runner.RunLoop(ctx) }()
	synctest.Wait()
	return func() error {
		err := <-result
		f.runner.Events.Flush()
		return err
	}
}

func (f *fixture) runLoop() error { return f.startLoop(f.t.Context())() }

// getModelInput summarizes the input of the request at index.
func (f *fixture) getModelInput(index int) []string { return summarizeItems(f.requests[index].Input) }

// getStoredHistory summarizes the history that the thread plugin would hold.
func (f *fixture) getStoredHistory() []string {
	var items []protocol.Raw
	for _, event := range f.events {
		if event.Compacted != nil {
			items = slices.Clone(event.Compacted)
		}
		items = append(items, event.History...)
	}
	return summarizeItems(items)
}

// getNotifications returns the params of the stored notifications of a method.
func (f *fixture) getNotifications(method string) (params []string) {
	for _, event := range f.events {
		if event.Notice != nil && event.Notice.Method == method {
			params = append(params, string(event.Notice.Params))
		}
	}
	return params
}

// summarizeItems returns one line for each item that is not a context section.
func summarizeItems(items []protocol.Raw) (lines []string) {
	for _, raw := range items {
		item := history.ParseItem(raw)
		switch {
		case item.IsSection():
		case item.IsCall():
			lines = append(lines, "call: "+item.Name)
		case item.Type == history.TypeFunctionCallOutput:
			lines = append(lines, "output: "+protocol.Text(protocol.Member(raw, "output")))
		case item.Kind == history.KindSummary:
			_, summary, _ := strings.Cut(item.Text(), "\n\n")
			lines = append(lines, "summary: "+summary)
		case item.Kind == history.KindAborted:
			lines = append(lines, "aborted")
		default:
			lines = append(lines, item.Role+": "+item.Text())
		}
	}
	return lines
}

func respondWith(items ...protocol.Raw) step {
	return func(_ context.Context, emit func(model.Event)) (model.Result, error) {
		for _, item := range items {
			emit(model.Event{Kind: model.ItemDone, ItemID: protocol.NewID(), Item: item})
		}
		return model.Result{}, nil
	}
}

func respondWithText(text string) step {
	return respondWith(history.NewTextMessage(history.RoleAssistant, text))
}

func failWith(failure *model.Failure) step {
	return func(context.Context, func(model.Event)) (model.Result, error) { return model.Result{}, failure }
}

// streamUntilCancelled streams text as the start of a message, and never completes it.
func streamUntilCancelled(text string) step {
	return func(ctx context.Context, emit func(model.Event)) (model.Result, error) {
		emit(model.Event{Kind: model.ItemAdded, ItemID: "partial", Item: history.NewTextMessage(history.RoleAssistant, "")})
		emit(model.Event{Kind: model.TextDelta, ItemID: "partial", Delta: text})
		<-ctx.Done()
		return model.Result{}, ctx.Err()
	}
}

func newCall(name, arguments string) protocol.Raw {
	return protocol.MustMarshal(history.Item{
		Type: history.TypeFunctionCall, CallID: protocol.NewID(), Name: name, Arguments: protocol.MustMarshal(arguments),
	})
}

func echoArguments(_ context.Context, call *tool.Call) (tool.Result, error) {
	return tool.NewTextResult(string(call.Arguments)), nil
}

func (f *fixture) Stream(ctx context.Context, _ services.Access, request *model.Request, emit func(model.Event)) (model.Result, error) {
	f.mu.Lock()
	index := len(f.requests)
	f.requests = append(f.requests, *request)
	f.mu.Unlock()
	if index >= len(f.steps) {
		return model.Result{}, fmt.Errorf("request %d has no step", index)
	}
	return f.steps[index](ctx, emit)
}

func (f *fixture) AppendEvents(params services.AppendParams) (services.Appended, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, params.Events...)
	return services.Appended{}, nil
}

func (f *fixture) NotifySubscribers(string, protocol.Notification[protocol.Raw], protocol.Raw) {}

func (f *fixture) RunHooks(_ context.Context, params services.HookParams) (services.HookOutcome, error) {
	return f.hooks[params.Event], nil
}

func (f *fixture) Span(ctx context.Context, _ string, _ ...string) (context.Context, func(error)) {
	return ctx, func(error) {}
}

func (f *fixture) ResolveConfig(context.Context, services.ConfigScope) (services.Config, error) {
	return services.Config{Effective: protocol.Raw(f.config), Features: f.features}, nil
}

func (f *fixture) LoadExtensions(context.Context, services.ExtensionScope) (services.Offer, error) {
	return services.Offer{HookEvents: slices.Collect(maps.Keys(f.hooks))}, nil
}

func (f *fixture) GetModelAccess(context.Context, services.AccessParams) (services.Access, error) {
	return services.Access{
		Provider: services.Provider{WireAPI: "fake", StreamMaxRetries: 2}, Model: services.ModelInfo{Known: true, ContextWindow: 100_000},
	}, nil
}

func (f *fixture) AddAgentTools(registry *tool.Registry, _ *turnconfig.Snapshot) {
	registry.AddTools(f.tools...)
}
func (f *fixture) AddReviewTools(*tool.Registry, *turnconfig.Snapshot) {}
func (f *fixture) LoadPluginTools(context.Context) error               { return nil }
func (f *fixture) GetContextSections() []history.Section               { return nil }

func (f *fixture) LoadMcpTools(context.Context, *turnconfig.Snapshot) error { return nil }
func (f *fixture) PrepareForItem(*turnconfig.Snapshot, history.Item)        {}

func (*fixture) ReportRateLimits(protocol.RateLimitSnapshot) {}
