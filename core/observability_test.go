package core_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"spindle/core/internal/probe"
	"spindle/core/observe"
	"spindle/internal/assert"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/wire"
)

// sendHTTPRequest returns the response's status and body. headers alternate names and values.
func sendHTTPRequest(t *testing.T, method, url string, headers ...string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	assert.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	return response.StatusCode, string(text)
}

func assertHTTPStatus(t *testing.T, expected int, method, url string, headers ...string) string {
	t.Helper()
	status, body := sendHTTPRequest(t, method, url, headers...)
	if status != expected {
		t.Errorf("%s %s %q: status is %d, expected %d", method, url, headers, status, expected)
	}
	return body
}

func callUnknownMethod(s *sdktest.Server, method string) {
	s.CallJSONErrorKind(method, "{}", protocol.KindUnknownMethod, "unknown variant")
}

func getMetricsURL(s *sdktest.Server) string {
	return "http" + strings.TrimPrefix(s.Address(), "ws") + "/metrics"
}

func TestMetrics_Samples(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, "metrics: true\n"+probeConfig)
	s.KillPlugin("probe")
	for i := range 3 {
		sdktest.Call(s, probe.Free, probe.Work{})
		callUnknownMethod(s, "made/up"+strconv.Itoa(i))
	}
	pendingCall := startCall(t, s.Conn, probe.Ask, probe.AskParams{To: "caller", Method: "odd\"\\\n"})
	sdktest.AwaitRequest(s, protocol.ServerRequest[probe.Text, probe.Text]{Name: "odd\"\\\n"}).Answer(probe.Text{})
	awaitResult(t, pendingCall)
	startCall(t, s.Conn, probe.Keyed, probe.Work{Key: "k", Gate: "never"})
	startCall(t, s.Conn, probe.Keyed, probe.Work{Key: "k"})
	sdktest.Call(s, probe.Journal, noParams)

	page := assertHTTPStatus(t, 200, "GET", getMetricsURL(s))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	assert.NoError(t, err)
	label := families["spindle_server_request_duration_seconds"].Metric[0].Label[0]
	assert.Equal(t, "a label that needs escaping", label.GetValue(), "odd\"\\\n")
	assert.Contains(t, page,
		`spindle_request_duration_seconds_bucket{method="probe/free",outcome="ok",le="+Inf"} 3`+"\n",
		`spindle_request_duration_seconds_count{method="unknown",outcome="unknownMethod"} 3`+"\n",
		`spindle_plugin_call_duration_seconds_count{plugin="probe",method="probe/free",outcome="ok"} 3`+"\n",
		`spindle_stage_duration_seconds_count{stage="queue"} 1`+"\n",
		`spindle_plugin_restarts_total{plugin="probe"} 1`+"\n", `spindle_plugin_up{plugin="probe"} 1`+"\n",
		"spindle_requests_open 2\n", "spindle_requests_queued 1\n", "spindle_connections 1\n")
	assert.NotContains(t, page, "made/up")
	assertHTTPStatus(t, 403, "GET", getMetricsURL(s), "Host", "rebound.example")
}

func TestMetrics_DisabledOrAuthenticated(t *testing.T) {
	t.Parallel()
	assert.Contains(t, assertHTTPStatus(t, 404, "GET", getMetricsURL(startListeningHost(t, "plugins: {}\n"))), "metrics: true")

	file := filepath.Join(t.TempDir(), "token")
	sdktest.WriteFile(t, file, "sesame\n")
	s := sdktest.Listen(t, sdktest.Options{
		HostConfig: "metrics: true\nplugins: {}\n", Args: []string{"--ws-auth", "capability-token", "--ws-token-file", file},
		NoConnection: true,
	})
	assertHTTPStatus(t, 401, "GET", getMetricsURL(s))
	assertHTTPStatus(t, 401, "GET", getMetricsURL(s), "Authorization", "Bearer wrong")
	body := assertHTTPStatus(t, 200, "GET", getMetricsURL(s), "Authorization", "Bearer sesame", "Host", "agents.example")
	assert.Contains(t, body, "spindle_connections 0\n")
}

func TestInspector_AuthAndLimits(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{HostConfig: "metrics: true\nplugins: {}\n", Args: []string{"--inspect", "127.0.0.1:0"}})
	_, file, _ := strings.Cut(strings.TrimSpace(s.Stderr()), "its link is in: ")
	info, err := os.Stat(file)
	assert.NoError(t, err)
	assert.Equal(t, "the link's mode", info.Mode(), 0o600)
	page, token, _ := strings.Cut(strings.TrimSpace(sdktest.ReadFile(t, file)), "#")
	assert.NotContains(t, s.Stderr(), token)

	for _, path := range []string{"state", "metrics"} {
		assertHTTPStatus(t, 401, "GET", page+path)
		assertHTTPStatus(t, 401, "GET", page+path, "Authorization", "Bearer wrong")
		assertHTTPStatus(t, 200, "GET", page+path, "Authorization", "Bearer "+token)
		assertHTTPStatus(t, 200, "GET", page+path, "Authorization", "Bearer "+token, "Host", "localhost:1")
		assertHTTPStatus(t, 405, "POST", page+path, "Authorization", "Bearer "+token)
	}
	for _, host := range []string{"rebound.example", "localhost.example:80", "127.0.0.1.example"} {
		assertHTTPStatus(t, 403, "GET", page, "Host", host)
		assertHTTPStatus(t, 403, "GET", page+"state", "Authorization", "Bearer "+token, "Host", host)
	}

	for range observe.TimelineLength + 5 {
		callUnknownMethod(s, strings.Repeat("é", 5000))
	}
	var state observe.State
	body := assertHTTPStatus(t, 200, "GET", page+"state", "Authorization", "Bearer "+token)
	assert.NoError(t, protocol.Unmarshal([]byte(body), &state))
	assert.Equal(t, "the timeline's length", len(state.Requests), observe.TimelineLength)
	assert.Equal(t, "a long method", state.Requests[0].Method, strings.Repeat("é", 60)+"…")
}

func TestObservability_InvalidSettings(t *testing.T) {
	t.Parallel()
	headers := filepath.Join(t.TempDir(), "headers")
	sdktest.WriteFile(t, headers, "\nBearer hunter2\n")
	for expected, options := range map[string]sdktest.Options{
		`not "0.0.0.0:0"`: {Args: []string{"--inspect", "0.0.0.0:0"}},
		`not ":7070"`:     {Args: []string{"--inspect", ":7070"}},
		"config.yaml:1: tracing.endpoint must be an http": {HostConfig: "tracing: {endpoint: localhost:4318}"},
		"put credentials in headers_file":                 {HostConfig: "tracing: {endpoint: 'http://me:hunter2@127.0.0.1:1'}"},
		"headers:2: expected a header": {
			HostConfig: "tracing: {endpoint: 'http://127.0.0.1:1', headers_file: " + headers + "}",
		},
	} {
		options.SkipInitialize = true
		s := sdktest.Start(t, options)
		if s.ExitCode() == 0 {
			t.Errorf("%s: the host exited with 0", expected)
		}
		assert.Contains(t, s.Stderr(), expected)
		assert.NotContains(t, s.Stderr(), "hunter2")
	}
}

// This test must not run in parallel, because it counts the whole process's allocations.
func TestObservability_NoAllocationsWhenDisabled(t *testing.T) {
	disabled, err := observe.New(observe.Options{})
	assert.NoError(t, err)
	p, ctx, frame, name := sdk.NewPlugin("quiet"), t.Context(), &wire.Frame{}, t.Name()
	var request *observe.Request
	assert.Equal(t, "allocations", testing.AllocsPerRun(10, func() {
		request.EnterGuards()
		request.EnterQueue(name)
		request.EnterServe(name)
		disabled.TraceCall(name, frame, nil)
		disabled.StartServerRequest(name, frame).Cancel()
		request.Finish(nil, true)
		_, end := p.Span(ctx, name, "key", name)
		end(nil)
	}), 0)
}
