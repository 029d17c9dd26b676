package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

type probe struct {
	*sdk.Plugin
	gates sync.Map

	mu      sync.Mutex
	journal []Entry
}

// New returns the plugin.
func New() *sdk.Plugin {
	p := &probe{Plugin: sdk.NewPlugin("probe")}
	for _, method := range []protocol.Method[Work, empty]{Free, Job, Keyed, PerConnection, Write, Read} {
		sdk.HandleDeferred(p.Plugin, method, p.runWork)
	}
	p.handleCommand(OpenGate, func(_ *sdk.Call, gate string) { close(p.getGate(gate)) })
	p.handleCommand(PrivateMethod, func(*sdk.Call, empty) {})
	p.handleCommand(Panic, func(*sdk.Call, empty) { panic("on purpose") })
	p.handleCommand(Subscribe, func(call *sdk.Call, topic string) { call.SubscribeOnReply(topic) })
	p.handleCommand(Forward, func(_ *sdk.Call, topics []string) { p.ForwardTopic(topics[0], topics[1]) })
	p.handleCommand(SaveState, func(_ *sdk.Call, text Text) { p.Keep("text", text.Text) })
	p.handleCommand(Notify, p.sendNotifications)
	p.handleCommand(Busy, func(_ *sdk.Call, gate string) {
		done := p.Busy()
		go func() {
			<-p.getGate(gate)
			done()
		}()
	})
	sdk.Handle(p.Plugin, Echo, func(_ context.Context, _ *sdk.Call, text Text) (Text, error) { return text, nil })
	sdk.Handle(p.Plugin, GetEnv, func(_ context.Context, _ *sdk.Call, name string) (string, error) { return os.Getenv(name), nil })
	sdk.Handle(p.Plugin, Journal, p.readJournal)
	sdk.HandleDeferred(p.Plugin, WriteIncrementally, writeIncrementally)
	sdk.Handle(p.Plugin, GetCallInfo, getCallInfo)
	sdk.Handle(p.Plugin, Ask, sendServerRequest)
	sdk.Handle(p.Plugin, Relay, relayCall)
	sdk.Handle(p.Plugin, ConsumeStream, consumeStream)
	sdk.Handle(p.Plugin, StartOrphan, startOrphan)
	sdk.HandleStream(p.Plugin, Count, streamCounter)
	sdk.Watch(p.Plugin, sdk.ConnectionClosed, func(_ context.Context, c sdk.Client) { p.appendEntry(c.Name, "closed") })
	sdk.Watch(p.Plugin, sdk.TopicEmptied, func(_ context.Context, s sdk.Subscription) { p.appendEntry(s.Topic, "emptied") })
	sdk.Watch(p.Plugin, sdk.Draining, func(context.Context, protocol.Empty) { p.appendEntry("host", "draining") })
	sdk.Watch(p.Plugin, sdk.PluginDied, func(_ context.Context, d sdk.PluginExit) { p.appendEntry(d.Name, "died") })
	return p.Plugin
}

func (p *probe) handleCommand[P any](method protocol.Method[P, empty], handler func(*sdk.Call, P)) {
	sdk.Handle(p.Plugin, method, func(_ context.Context, call *sdk.Call, params P) (empty, error) {
		handler(call, params)
		return empty{}, nil
	})
}

func (p *probe) getGate(name string) chan struct{} {
	gate, _ := p.gates.LoadOrStore(name, make(chan struct{}))
	return gate.(chan struct{})
}

func (p *probe) appendEntry(tag, event string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.journal = append(p.journal, Entry{tag, event})
}

func (p *probe) readJournal(context.Context, *sdk.Call, empty) ([]Entry, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.journal), nil
}

func (p *probe) runWork(ctx context.Context, _ *sdk.Call, work Work, reply *sdk.Reply[empty]) error {
	p.appendEntry(work.Tag, "started")
	defer p.appendEntry(work.Tag, "ended")
	block := func() {
		time.Sleep(time.Duration(work.DelayUs) * time.Microsecond)
		if work.Gate != "" {
			select {
			case <-p.getGate(work.Gate):
			case <-ctx.Done():
				p.appendEntry(work.Tag, "cancelled")
			}
		}
	}
	switch work.Mode {
	case "error":
		block()
		return errors.New("failed on purpose")
	case "early":
		reply.Send(empty{})
		reply.Fail(errors.New("a second reply"))
		block()
	case "late":
		go func() {
			block()
			reply.Send(empty{})
		}()
	default:
		block()
		reply.Send(empty{})
	}
	return nil
}

func parseAudience(call *sdk.Call, to string) sdk.Audience {
	switch to {
	case "all":
		return sdk.ToAll
	case "caller":
		return call.Caller()
	}
	return sdk.ToTopic(to)
}

func (p *probe) sendNotifications(call *sdk.Call, params NotifyParams) {
	notification := protocol.Notification[Text]{Name: cmp.Or(params.Method, TextEvent.Name), Experimental: params.Experimental}
	for range max(params.Count, 1) {
		sdk.Notify(p.Plugin, parseAudience(call, params.To), notification, Text{params.Text})
	}
	p.appendEntry(params.To, "notified")
}

func writeIncrementally(_ context.Context, _ *sdk.Call, params WriteParams, reply *sdk.Reply[string]) error {
	reply.WriteJSON(0, func(w io.Writer) error {
		fmt.Fprint(w, `"`, strings.Repeat("a", params.Bytes))
		if params.Fails {
			return errors.New("failed on purpose")
		}
		_, err := fmt.Fprint(w, `"`)
		return err
	})
	return nil
}

func getCallInfo(ctx context.Context, call *sdk.Call, _ empty) (CallInfo, error) {
	return CallInfo{*call.Client, *call.Plugin.Env(), sdk.Trace(ctx), os.Getenv("PROBE_VARIABLE"), os.Getenv("SPINDLE_PLUGIN")}, nil
}

func withTimeoutMs(ctx context.Context, ms int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(time.Duration(ms)*time.Millisecond, time.Hour))
}

func sendServerRequest(ctx context.Context, call *sdk.Call, params AskParams) (Text, error) {
	ctx, cancel := withTimeoutMs(ctx, params.TimeoutMs)
	defer cancel()
	request := protocol.ServerRequest[Text, Text]{Name: cmp.Or(params.Method, Query.Name)}
	return sdk.Ask(ctx, call.Plugin, parseAudience(call, params.To), request, Text{params.To})
}

func relayCall(ctx context.Context, call *sdk.Call, params RelayParams) (protocol.Raw, error) {
	ctx, cancel := withTimeoutMs(ctx, params.TimeoutMs)
	defer cancel()
	return sdk.Invoke(ctx, call.Plugin, protocol.Method[protocol.Raw, protocol.Raw]{Name: params.Method}, params.Params)
}

func streamCounter(_ context.Context, _ *sdk.Call, events int, emit func(Text) error) (empty, error) {
	for i := range events {
		if err := emit(Text{strconv.Itoa(i) + strings.Repeat(" ", 8<<10)}); err != nil {
			return empty{}, err
		}
	}
	return empty{}, nil
}

// consumeStream returns the number of events that arrived in order.
func consumeStream(ctx context.Context, call *sdk.Call, events int) (inOrder int, err error) {
	_, err = sdk.InvokeStream(ctx, call.Plugin, Count, events, func(event Text) {
		if strings.TrimSpace(event.Text) == strconv.Itoa(inOrder) {
			inOrder++
		}
	})
	return inOrder, err
}

// startOrphan starts a grandchild in its own process group, whose parent then exits.
func startOrphan(context.Context, *sdk.Call, empty) (int, error) {
	pid, err := exec.Command("bash", "-mc", "sleep 600 >/dev/null 2>&1 & echo $!").Output()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(pid)))
}
