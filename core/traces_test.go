package core_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const (
	clientTrace   = "0af7651916cd43dd8448eb211c80319c"
	clientSpan    = "b7ad6b7169203331"
	sampledParent = "00-" + clientTrace + "-" + clientSpan + "-01"
)

// collector receives OTLP over HTTP, and decodes it with OpenTelemetry's own types.
type collector struct {
	*httptest.Server
	failureCount atomic.Int64 // the number of further posts that get 503

	mu      sync.Mutex
	spans   []*otlp.Span
	headers http.Header
	bodies  strings.Builder

	attemptsByBody map[string]int // counts the posts that got status 503, by request body
}

func newCollector(t *testing.T) *collector {
	c := &collector{attemptsByBody: map[string]int{}}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.failureCount.Load() > 0 {
			c.failureCount.Add(-1)
			c.attemptsByBody[string(body)]++
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		var data otlp.TracesData // wire-compatible with ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &data); err != nil {
			t.Error(err)
			return
		}
		resource := map[string]string{}
		for _, attribute := range data.ResourceSpans[0].Resource.Attributes {
			resource[attribute.Key] = attribute.Value.GetStringValue()
		}
		assert.Equal(t, "the post", []string{r.Method, r.URL.Path, r.Header.Get("Content-Type"), resource["service.name"]},
			[]string{"POST", "/v1/traces", "application/x-protobuf", "spindle"})
		c.spans = append(c.spans, data.ResourceSpans[0].ScopeSpans[0].Spans...)
		c.headers = r.Header
		c.bodies.Write(body)
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *collector) formatConfig() string { return "tracing: {endpoint: " + c.URL + "}\n" }

// listSpanPaths returns each span's name after its ancestors' names, with its error kind if it failed.
func (c *collector) listSpanPaths(t *testing.T) (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var formatPath func(span *otlp.Span) string
	formatPath = func(span *otlp.Span) string {
		parent := slices.IndexFunc(c.spans, func(other *otlp.Span) bool {
			return slices.Equal(other.TraceId, span.TraceId) && slices.Equal(other.SpanId, span.ParentSpanId)
		})
		switch {
		case parent >= 0:
			return formatPath(c.spans[parent]) + " > " + span.Name
		case span.ParentSpanId == nil:
			return span.Name
		case hex.EncodeToString(span.TraceId) == clientTrace && hex.EncodeToString(span.ParentSpanId) == clientSpan:
			return "CLIENT > " + span.Name
		}
		return "ORPHAN > " + span.Name
	}
	for _, span := range c.spans {
		path := formatPath(span)
		if span.StartTimeUnixNano == 0 || span.EndTimeUnixNano < span.StartTimeUnixNano {
			t.Errorf("%s runs from %d to %d", path, span.StartTimeUnixNano, span.EndTimeUnixNano)
		}
		if span.Status.GetCode() == otlp.Status_STATUS_CODE_ERROR {
			path += " !" + span.Attributes[len(span.Attributes)-1].Value.GetStringValue()
		}
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return paths
}

func sendTracedRequest(t *testing.T, s *sdktest.Server, parent, method string, params any) {
	t.Helper()
	const format = `{"id":"traced","method":%q,"params":%s,"trace":{"traceparent":%q}}`
	assert.NoError(t, s.Client.Send(fmt.Appendf(nil, format, method, sdktest.JSON(t, params), parent)))
}

func waitForTracedReply(s *sdktest.Server) {
	s.AwaitMessage("the traced request's reply", func(m client.Message) bool { return string(m.ID) == `"traced"` })
}

func TestTrace_TurnSpans(t *testing.T) {
	t.Parallel()
	c, model := newCollector(t), sdktest.NewModel(t)
	model.Reply(scripted.RunEscalated("echo private-command"))
	model.Reply(scripted.Say("private-answer"))
	s := sdktest.Start(t, sdktest.Options{
		Model: model, Config: `approval_policy = "on-request"` + "\n", Env: []string{"SPINDLE_TRACING_ENDPOINT=" + c.URL},
	})
	threadID := s.StartThread(protocol.ThreadStartParams{})
	params := protocol.TurnStartParams{ThreadID: threadID, Input: sdktest.Text("private-prompt")}
	sendTracedRequest(t, s, sampledParent, "turn/start", params)
	approval := protocol.ServerRequest[protocol.Raw, protocol.Raw]{Name: "item/commandExecution/requestApproval"}
	serverRequest := sdktest.AwaitRequest(s, approval)
	serverRequest.Answer(protocol.Raw(`{"decision":"accept"}`))
	sdktest.Await(s, protocol.TurnCompletedEvent)
	s.Stop()

	const request = "CLIENT > turn/start"
	const turn = request + " > turn turn/start > turn"
	paths := "\n" + strings.Join(c.listSpanPaths(t), "\n") + "\n"
	assert.Contains(t, paths, "\n"+request+" > gate\n", "\n"+request+" > queue\n", "\n"+request+" > turn turn/start > thread ",
		"\n"+turn+" > model request\n", "\n"+turn+" > account ",
		"\n"+turn+" > tool call > client item/commandExecution/requestApproval\n", "\n"+turn+" > tool call > exec ")
	assert.Contains(t, c.bodies.String(), threadID, "exec_command", "gen_ai.request.model")
	assert.NotContains(t, c.bodies.String(), "private-")
	assert.NotContains(t, paths, "ORPHAN")
}

func TestTrace_GuardsRelaysAndErrors(t *testing.T) {
	t.Parallel()
	c := newCollector(t)
	guard := sdktest.Build(t, "spindle/examples/guard")
	s := startHost(t, c.formatConfig()+probeConfig+"  guard: {command: ["+guard+"], guard: true}\n")
	params := probe.RelayParams{Method: probe.Free.Name, Params: protocol.Raw(`{"mode":"error"}`)}
	sendTracedRequest(t, s, sampledParent, probe.Relay.Name, params)
	waitForTracedReply(s)
	callUnknownMethod(s, "private-method")
	s.Stop()
	assert.Equal(t, "the spans", c.listSpanPaths(t), []string{
		"CLIENT > probe/relay !internal",
		"CLIENT > probe/relay > gate",
		"CLIENT > probe/relay > guard spindle/guard",
		"CLIENT > probe/relay > probe probe/relay !internal",
		"CLIENT > probe/relay > probe probe/relay > probe probe/free !internal",
		"initialize", "initialize > gate",
		"unknown !unknownMethod", "unknown > gate !unknownMethod",
	})
	assert.NotContains(t, c.bodies.String(), "private-method", "on purpose")
}

func TestTrace_UnsampledAndInvalidParent(t *testing.T) {
	t.Parallel()
	for parent, expected := range map[string][]string{
		strings.TrimSuffix(sampledParent, "1") + "0": nil,
		"not a traceparent":                          {"probe/free", "probe/free > gate", "probe/free > probe probe/free"},
	} {
		c := newCollector(t)
		s := startHost(t, c.formatConfig()+probeConfig)
		sendTracedRequest(t, s, parent, probe.Free.Name, noParams)
		waitForTracedReply(s)
		s.Stop()
		assert.Equal(t, parent, c.listSpanPaths(t), append([]string{"initialize", "initialize > gate"}, expected...))
	}
}

func TestExport_RetriesWithHeaders(t *testing.T) {
	t.Parallel()
	c, home := newCollector(t), t.TempDir()
	c.failureCount.Store(1)
	sdktest.WriteFile(t, filepath.Join(home, "spindle", "headers"), "\uFEFFAuthorization: Bearer a:b\r\n\r\nX-Team: one\r\n")
	config := "tracing: {endpoint: " + c.URL + ", headers_file: headers}\nplugins: {}\n"
	s := sdktest.Start(t, sdktest.Options{Home: home, HostConfig: config})
	sdktest.WaitUntil(t, "the second attempt", func() bool { return len(c.listSpanPaths(t)) == 2 })
	s.Stop()
	assert.Equal(t, "the headers", []string{c.headers.Get("Authorization"), c.headers.Get("X-Team")}, []string{"Bearer a:b", "one"})
}

func TestExport_OnlyToConfiguredEndpoint(t *testing.T) {
	t.Parallel()
	other := newCollector(t)
	redirect := httptest.NewServer(http.RedirectHandler(other.URL+"/v1/traces", http.StatusTemporaryRedirect))
	defer redirect.Close()
	for config, log := range map[string]string{"": "", "tracing: {endpoint: " + redirect.URL + "}\n": "responded with 307"} {
		env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + other.URL}
		s := sdktest.Start(t, sdktest.Options{HostConfig: config + "plugins: {}\n", Env: env})
		s.Stop()
		assert.Contains(t, s.Stderr(), log)
	}
	assert.Equal(t, "spans at the other collector", other.listSpanPaths(t), nil)
}

func TestExport_ErrorOmitsURLPath(t *testing.T) {
	t.Parallel()
	abortingServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer abortingServer.Close()
	s := startHost(t, "tracing: {endpoint: "+abortingServer.URL+"/private-key}\nplugins: {}\n")
	s.Stop()
	assert.Contains(t, s.Stderr(), "spans were not exported")
	assert.NotContains(t, s.Stderr(), "private-key")
}

func TestExport_BlockedCollectorDelaysNoRequest(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	blockedServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer blockedServer.Close()
	defer close(release)
	s := startHost(t, "tracing: {endpoint: "+blockedServer.URL+"}\nplugins: {}\n")
	var lastCall client.Pending
	for range 5000 { // more spans than the queue holds
		lastCall = startCall(t, s.Conn, protocol.MockExperimentalMethod, protocol.MockExperimentalMethodParams{})
	}
	awaitResult(t, lastCall)
	s.Stop()
	assert.Equal(t, "the exit code", s.ExitCode(), 0)
	assert.Contains(t, s.Stderr(), "spans were not exported")
}

func TestExport_IgnoresOTelVariables(t *testing.T) {
	t.Parallel()
	c, other := newCollector(t), newCollector(t)
	s := sdktest.Start(t, sdktest.Options{HostConfig: expandConfig(t, c.formatConfig()+probeConfig), Env: []string{
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + other.URL, "OTEL_EXPORTER_OTLP_HEADERS=x-key=private-key", "OTEL_TRACES_SAMPLER=always_off",
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/json", "OTEL_SERVICE_NAME=private-name", "OTEL_RESOURCE_ATTRIBUTES=team=private-team",
	}})
	assert.Equal(t, "the plugin's OTEL_SERVICE_NAME", sdktest.Call(s, probe.GetEnv, "OTEL_SERVICE_NAME"), "private-name")
	s.Stop()
	assert.Contains(t, strings.Join(c.listSpanPaths(t), ","), "initialize > gate")
	assert.NotContains(t, fmt.Sprint(c.headers, c.bodies.String()), "private-")
	assert.Equal(t, "spans at the other collector", other.listSpanPaths(t), nil)
}

func TestExport_StopsAfterFourAttempts(t *testing.T) {
	t.Parallel()
	c := newCollector(t)
	c.failureCount.Store(100)
	s := startHost(t, c.formatConfig()+"plugins: {}")
	sdktest.WaitUntil(t, "the export error", func() bool { return strings.Contains(s.Stderr(), "responded with 503") })
	c.mu.Lock()
	defer c.mu.Unlock()
	assert.Equal(t, "attempts for one batch", slices.Max(slices.Collect(maps.Values(c.attemptsByBody))), 4)
}

func TestTrace_ToolHookIsChildOfToolCall(t *testing.T) {
	t.Parallel()
	c, model := newCollector(t), sdktest.NewModel(t)
	model.Reply(scripted.Run("true"))
	model.Reply(scripted.Say("done"))
	const hookConfig = "hooks.PreToolUse = [{hooks = [{type = 'command', command = 'true'}]}]\n"
	s := sdktest.Start(t, sdktest.Options{Model: model, Config: hookConfig, Env: []string{"SPINDLE_TRACING_ENDPOINT=" + c.URL}})
	hook := sdktest.Call(s, protocol.HooksList, protocol.HooksListParams{Cwds: []string{s.Work}}).Data[0].Hooks[0]
	trust := protocol.Raw(fmt.Sprintf(`{%q:{"trusted_hash":%q}}`, hook.GetKey(), hook.GetCurrentHash()))
	threadID := s.StartThread(protocol.ThreadStartParams{Config: map[string]protocol.Raw{"hooks.state": trust}})
	sendTracedRequest(t, s, sampledParent, "turn/start", protocol.TurnStartParams{ThreadID: threadID, Input: sdktest.Text("go")})
	sdktest.Await(s, protocol.TurnCompletedEvent)
	s.Stop()

	paths := strings.Join(c.listSpanPaths(t), "\n")
	assert.Contains(t, paths, " > turn > tool call > extension private/extension/runHooks")
	assert.NotContains(t, paths, " > turn > extension private/extension/runHooks")
}
