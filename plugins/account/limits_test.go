package account_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/relay"
	"spindle/sdk/sdktest/scripted"
	"spindle/sdk/services"
)

// startBehindRoutes starts a host whose provider serves routes, and passes every other request to a scripted model.
func startBehindRoutes(t *testing.T, modelName, config string, routes map[string]http.HandlerFunc) (*sdktest.Server, *scripted.Model) {
	t.Helper()
	model := sdktest.NewModel(t)
	model.Script(func(scripted.Request) []scripted.Step {
		return []scripted.Step{scripted.Say("done"), scripted.Tokens(1030)}
	})
	target, err := url.Parse(strings.TrimSuffix(model.URL(), "/v1"))
	assert.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if route := routes[r.URL.Path]; route != nil {
			route(w, r)
		}
		if routes[r.URL.Path] == nil || r.URL.Path == "/v1/responses" {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(provider.Close)
	const format = "model = %q\nmodel_provider = \"p\"\n%s\n[model_providers.p]\nbase_url = \"%s/v1\"\n"
	return sdktest.Start(t, sdktest.Options{Config: fmt.Sprintf(format, modelName, config, provider.URL)}), model
}

func replyWith(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

func runCommand(t *testing.T, server *sdktest.Server, args ...string) (output string, succeeded bool) {
	t.Helper()
	cmd := exec.Command(sdktest.Binary(t), args...)
	cmd.Dir, cmd.Env = server.Work, append(os.Environ(), "CODEX_HOME="+server.Home, "HOME="+t.TempDir())
	text, err := cmd.CombinedOutput()
	return string(text), err == nil
}

func TestLimits_Precedence(t *testing.T) {
	t.Parallel()
	const priced = `"context_length":50000,"pricing":{"prompt":"0.000002","completion":"0.00001"}`
	for name, test := range map[string]struct {
		model, config, listed string
		contextWindow         int64
		costUSD               float64 // the cost of 1,000 input and 30 output tokens
	}{
		"vLLM":         {"m", "", `"id":"m","max_model_len":32768`, 32768, 0},
		"Mistral":      {"m", "", `"id":"m","max_context_length":40000,"capabilities":["tools"]`, 40000, 0},
		"llama-server": {"m", "", `"id":"file.gguf","owned_by":"llamacpp"`, 9000, 0},
		"OpenRouter":   {"anthropic/claude-opus-5", "", `"id":"anthropic/claude-opus-5",` + priced, 50000, 0.0023},
		"catalog":      {"anthropic/claude-opus-5", "", `"id":"other"`, 1_000_000, 0.00575},
		"config": {
			"m", "model_context_window = 20000\nmodel_prices.m = {input = 1, output = 100}", `"id":"m",` + priced, 20000, 0.004,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, _ := startBehindRoutes(t, test.model, test.config, map[string]http.HandlerFunc{
				"/v1/models": replyWith(`{"data":[{` + test.listed + `}]}`),
				"/props":     replyWith(`{"default_generation_settings":{"n_ctx":9000}}`),
			})
			server.RunTurn(server.StartThread(protocol.ThreadStartParams{}), "go")
			usage := sdktest.Await(server, protocol.ThreadTokenUsageUpdatedEvent).TokenUsage
			assert.Equal(t, "context window", *usage.ModelContextWindow, test.contextWindow*95/100)
			entry := sdktest.Call(server, protocol.ThreadUsageList, protocol.ThreadUsageListParams{}).Data[0]
			assert.Equal(t, "cost", entry.CostUsd, test.costUSD, cmpopts.EquateApprox(1e-9, 0))
			assert.Equal(t, "unpriced", entry.UnpricedRequestCount == 1, test.costUSD == 0)
			output, _ := runCommand(t, server, "doctor")
			assert.Contains(t, output, fmt.Sprintf("with a context of %d tokens\n", test.contextWindow))
		})
	}
}

func TestLimits_AnthropicListing(t *testing.T) {
	t.Parallel()
	const listing = `{"data":[{"id":"claude-next","max_input_tokens":900000,"max_tokens":128000,` +
		`"capabilities":{"effort":{"low":{"supported":true},"high":{"supported":false},"max":{"supported":true}}}}]}`
	provider := httptest.NewServer(replyWith(listing))
	defer provider.Close()
	const config = "model_provider = \"p\"\n[model_providers.p]\nwire_api = \"anthropic\"\nbase_url = %q\n"
	server := sdktest.Start(t, sdktest.Options{Config: fmt.Sprintf(config, provider.URL)})
	var efforts []string
	for _, option := range sdktest.Call(server, protocol.ModelList, protocol.ModelListParams{}).Data[0].SupportedReasoningEfforts {
		efforts = append(efforts, option.ReasoningEffort)
	}
	assert.Equal(t, "efforts", efforts, []string{"low", "max", "none"})
	probe := sdktest.Call(server, protocol.ModelProviderProbe, protocol.ModelProviderProbeParams{Model: "claude-next"})
	assert.Equal(t, "context window", probe.ContextWindow, 900_000)
}

func TestLimits_OllamaContext(t *testing.T) {
	t.Parallel()
	var isLoaded atomic.Bool
	server, _ := startBehindRoutes(t, "m", "model_context_window = 100000", map[string]http.HandlerFunc{
		"/v1/models": replyWith(`{"data":[{"id":"m:latest","owned_by":"library"}]}`),
		"/api/generate": func(w http.ResponseWriter, _ *http.Request) {
			isLoaded.Store(true)
			fmt.Fprint(w, "{}")
		},
		"/api/ps": func(w http.ResponseWriter, _ *http.Request) {
			if isLoaded.Load() {
				fmt.Fprint(w, `{"models":[{"name":"m:latest","context_length":1000}]}`)
			}
		},
	})
	server.RunTurn(server.StartThread(protocol.ThreadStartParams{}), "go")
	warnings := sdktest.JSON(t, sdktest.Notifications(server, protocol.WarningEvent))
	assert.Contains(t, warnings, "a context of only 1000 tokens", "OLLAMA_CONTEXT_LENGTH", "Ollama has truncated it")
	output, _ := runCommand(t, server, "doctor")
	assert.Contains(t, output, "OLLAMA_CONTEXT_LENGTH", "with a context of 1000 tokens")
}

func TestDoctor_FailsIfProviderRejectsCredential(t *testing.T) {
	t.Parallel()
	server, _ := startBehindRoutes(t, "m", "", map[string]http.HandlerFunc{
		"/v1/models": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
	})
	output, succeeded := runCommand(t, server, "doctor")
	assert.Equal(t, "doctor succeeds", succeeded, false)
	assert.Contains(t, output, "provider `p` failed: status 401")
}

func TestRateLimits_FromHeaders(t *testing.T) {
	t.Parallel()
	server, _ := startBehindRoutes(t, "gpt-5.5", "", map[string]http.HandlerFunc{
		"/v1/responses": func(w http.ResponseWriter, _ *http.Request) {
			for name, value := range map[string]string{
				"x-codex-primary-used-percent": "40", "x-codex-primary-window-minutes": "300", "x-codex-primary-reset-at": "1800000000",
				"anthropic-ratelimit-requests-limit": "50", "anthropic-ratelimit-requests-remaining": "45",
				"anthropic-ratelimit-requests-reset": "2027-01-15T08:00:00Z",
			} {
				w.Header().Set(name, value)
			}
		},
	})
	server.RunTurn(server.StartThread(protocol.ThreadStartParams{}), "go")
	expected := protocol.RateLimitSnapshot{
		LimitID:   new("codex"),
		Primary:   &protocol.RateLimitWindow{UsedPercent: 40, WindowDurationMins: new(int64(300)), ResetsAt: new(int64(1_800_000_000))},
		Secondary: &protocol.RateLimitWindow{UsedPercent: 10, ResetsAt: new(int64(1_800_000_000))},
	}
	assert.Equal(t, "notification", sdktest.Await(server, protocol.AccountRateLimitsUpdatedEvent).RateLimits, expected)
	read := sdktest.Call(server, protocol.AccountRateLimitsRead, protocol.GetAccountRateLimitsParams{})
	assert.Equal(t, "read", read.RateLimits, expected)

	server.MustCallJSON("account/login/start", `{"type":"apiKey","apiKey":"dummy-key"}`)
	sdktest.Await(server, protocol.AccountUpdatedEvent)
	assert.Contains(t, server.CallJSONError("account/rateLimits/read", `{}`).Message, "authentication required")
}

func TestUsage_CountsEveryKindOfRequest(t *testing.T) {
	t.Parallel()
	server, _ := startBehindRoutes(t, "m", "review_model = \"r\"\nmodel_prices.m = {input = 10, output = 0}", nil)
	threadID := server.StartThread(protocol.ThreadStartParams{})
	server.RunTurn(threadID, "go")
	sdktest.Call(server, protocol.ThreadCompactStart, protocol.ThreadCompactStartParams{ThreadID: threadID})
	sdktest.WaitUntil(t, "the compaction", func() bool { return len(sdktest.Notifications(server, protocol.TurnCompletedEvent)) == 2 })
	server.MustCallJSON("review/start", `{"threadId":"`+threadID+`","target":{"type":"custom","instructions":"check"}}`)
	sdktest.WaitUntil(t, "the review", func() bool { return len(sdktest.Notifications(server, protocol.TurnCompletedEvent)) == 3 })
	sdktest.Call(server, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: threadID})

	output, _ := runCommand(t, server, "usage")
	assert.Contains(t, strings.Join(strings.Fields(output), " "),
		threadID+" 3 3000 0 90 $0.0200 + 1 unpriced total 3 ", "p/m 2 2000 0 60 $0.0200 p/r 1 ", "DAY")
	sdktest.Call(server, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: threadID})
	entries := sdktest.Call(server, protocol.ThreadUsageList, protocol.ThreadUsageListParams{}).Data
	assert.Equal(t, "entries after the delete", len(entries), 0)
}

func TestTurnLimits_EndTheTurn(t *testing.T) {
	t.Parallel()
	for config, expected := range map[string]struct {
		message      string
		requestCount int
	}{
		"turn_limits.max_requests = 3": {"max_requests is 3", 3},
		"turn_limits.max_cost_usd = 0.015\nmodel_prices.m = {input = 10, output = 0}": {"has cost $0.0200", 2},
		"turn_limits.max_cost_usd = 1": {`the price of model "m" is unknown`, 0},
	} {
		server, model := startBehindRoutes(t, "m", config, nil)
		model.Script(func(scripted.Request) []scripted.Step {
			return []scripted.Step{scripted.CallTool("update_plan", `{"plan":[]}`), scripted.Tokens(1030)}
		})
		turn := server.AwaitTurn(server.StartTurn(server.StartThread(protocol.ThreadStartParams{}), "go"))
		assert.Contains(t, sdktest.JSON(t, turn.Error), strings.ReplaceAll(expected.message, `"`, `\"`), "sessionBudgetExceeded")
		assert.Equal(t, "requests under "+config, len(model.Requests()), expected.requestCount)
	}
}

func TestLimits_ListingIsFetchedAgainAfterAServerError(t *testing.T) {
	t.Parallel()
	var isLoaded atomic.Bool
	server, _ := startBehindRoutes(t, "m", "", map[string]http.HandlerFunc{
		"/v1/models": func(w http.ResponseWriter, _ *http.Request) {
			if !isLoaded.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, `{"data":[{"id":"m","max_model_len":20000}]}`)
		},
	})
	threadID := server.StartThread(protocol.ThreadStartParams{})
	server.RunTurn(threadID, "first")
	isLoaded.Store(true)
	server.RunTurn(threadID, "second")
	usages := sdktest.Notifications(server, protocol.ThreadTokenUsageUpdatedEvent)
	assert.Equal(t, "context window", *usages[len(usages)-1].TokenUsage.ModelContextWindow, 19_000)
}

func TestAccess_WebSocketIsTheDefaultOfOpenAIsOwnEndpoint(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	s.login(newAPIKeyLogin("dummy-key"))
	for config, expected := range map[string]bool{
		`{}`: true,
		`{"model_providers":{"openai":{"supports_websockets":false}}}`:                                false,
		`{"openai_base_url":"http://127.0.0.1:1"}`:                                                    false,
		`{"model_providers":{"openai":{"base_url":"http://127.0.0.1:1","supports_websockets":true}}}`: true,
	} {
		params := services.AccessParams{Config: protocol.Raw(config), Model: "gpt-5.5"}
		access, err := relay.Call(t.Context(), s.Client, services.AccountAccess, params)
		assert.NoError(t, err)
		assert.Equal(t, config, access.Provider.SupportsWebSockets, expected)
	}
}
