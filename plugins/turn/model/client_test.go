package model_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (f *fixture) mustFail() protocol.TurnError {
	f.t.Helper()
	_, err := client.Stream(f.t.Context(), f)
	failure, ok := errors.AsType[*model.Error](err)
	if !ok {
		f.t.Fatalf("error is %v, expected a *model.Error", err)
	}
	return failure.TurnError
}

func replyFailed(code string) http.HandlerFunc {
	return replyEvents(`{"type":"response.failed","response":{"error":{"code":"` + code + `","message":"no"}}}`)
}

// replyThenHang sends one delta, and then nothing until the client disconnects.
func replyThenHang(w http.ResponseWriter, r *http.Request) {
	replyEvents(newTextEvents(services.WireResponses, 1)[0])(w, r)
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func TestStream_FailureClassification(t *testing.T) {
	const tooManyAttempts = `{"responseTooManyFailedAttempts":{"httpStatusCode":429}}`
	// The request counts when RequestMaxRetries and StreamMaxRetries are both 1.
	const noRetry, oneRetry, bothRetries = 1, 2, 4
	const responses, chat, anthropic = services.WireResponses, services.WireChat, services.WireAnthropic
	for i, test := range []struct {
		wire          services.WireAPI
		reply         http.HandlerFunc
		requestCount  int
		kind, message string
	}{
		{responses, replyStatus(400, `{"error":{"message":"bad"}}`), noRetry, `"other"`, `{"error":{"message":"bad"}}`},
		{responses, replyStatus(401, `{"error":{"message":"who"}}`), noRetry, `{"httpConnectionFailed":{"httpStatusCode":401}}`,
			"unexpected status 401 Unauthorized: who, url: http"},
		{responses, replyStatus(429, `{}`), oneRetry, tooManyAttempts, "429"},
		{responses, replyStatus(402, `{"error":{"message":"pay"}}`), noRetry, `"usageLimitExceeded"`, "pay"},
		{responses, replyStatus(403, ``), noRetry, `{"httpConnectionFailed":{"httpStatusCode":403}}`, "403"},
		{responses, replyStatus(403, ``, "X-Should-Retry", "true"), oneRetry, `{"httpConnectionFailed":{"httpStatusCode":403}}`, "403"},
		{responses, replyStatus(502, ``, "X-Should-Retry", "false"), noRetry, `{"httpConnectionFailed":{"httpStatusCode":502}}`, "502"},
		{responses, replyStatus(408, ``), oneRetry, `{"httpConnectionFailed":{"httpStatusCode":408}}`, "408"},
		{responses, replyStatus(409, ``), oneRetry, `{"httpConnectionFailed":{"httpStatusCode":409}}`, "409"},
		{responses, replyStatus(413, `<html>`), noRetry, `"contextWindowExceeded"`, "413"},
		{responses, replyFailed("misalignment_policy_violation"), noRetry, `"misalignmentPolicyViolation"`, "no"},
		{responses, replyFailed("invalid_image"), noRetry, `"other"`, "no"},
		{chat, replyEvents(`{"error":{"code":400,"message":"bad"}}`), noRetry, `"other"`, "bad"},
		{chat, replyEvents(`{"error":{"code":502,"message":"upstream"}}`), oneRetry, `"other"`, "upstream"},
		{chat, replyEvents(`{"error":{"message":"Input is too long"}}`), noRetry, `"contextWindowExceeded"`, "too long"},
		{chat, replyStatus(400, `{"error":{"code":"tool_use_failed"}}`), oneRetry, `"other"`, "tool_use_failed"},
		{chat, replyStatus(413, `{"error":{"code":"rate_limit_exceeded","message":"reduce the length of the messages"}}`), noRetry,
			`"rateLimitExceeded"`, "reduce"},
		{chat, replyStatus(429, `{"error":{"message":"prompt token count 9 exceeds the limit"}}`), oneRetry, tooManyAttempts, "429"},
		{chat, replyStatus(400, `[{"error":{"code":400,"message":"The input token count (9) exceeds the maximum"}}]`), noRetry,
			`"contextWindowExceeded"`, "The input token count (9)"},
		{chat, replyStatus(400, `{"error":{"message":"Provider error","metadata":{"raw":"{\"message\":\"Prompt is too long\"}"}}}`),
			noRetry, `"contextWindowExceeded"`, "Provider error: Prompt is too long"},
		{anthropic, replyStatus(529, `{"error":{"type":"overloaded_error"}}`), bothRetries, `"serverOverloaded"`, ""},
		{anthropic, replyStatus(404, `{"error":{"type":"not_found_error","message":"model: m"}}`), noRetry, `"modelNotFound"`, "model: m"},
		{anthropic, replyStatus(400, `{"error":{"type":"invalid_request_error","message":"Your credit balance is too low"}}`), noRetry,
			`"usageLimitExceeded"`, "credit"},
		{responses, replyStatus(429, `{}`, "Retry-After", "0"), oneRetry, tooManyAttempts, "429"},
		{responses, replyStatus(429, `{}`, "Retry-After", "Sat, 02 Jan 1999 15:04:05 GMT"), oneRetry, tooManyAttempts, "429"},
		{responses, replyStatus(429, `{}`, "Retry-After", "3600"), noRetry, tooManyAttempts, "asks to wait 1h"},
		{responses, replyStatus(429, `{"error":{"type":"usage_limit_reached"}}`, "Retry-After", "0"), noRetry, `"usageLimitExceeded"`, ""},
		{responses, replyStatus(500, ``), bothRetries, `"internalServerError"`, "500"},
		{responses, replyStatus(503, `down`), bothRetries, `{"httpConnectionFailed":{"httpStatusCode":503}}`, "down"},
		{responses, replyStatus(503, `{"error":{"code":"server_is_overloaded"}}`), bothRetries, `"serverOverloaded"`, ""},
		{responses, replyStatus(307, ``, "Location", "http://127.0.0.1:1/"), noRetry, `{"httpConnectionFailed":{"httpStatusCode":307}}`,
			"307"},
		{responses, replyStatus(200, `<html>`), oneRetry, `"other"`, "not an event stream"},
		{responses, replyEvents(), oneRetry, `"other"`, "stream disconnected before completion: stream closed before response.completed"},
		{responses, replyEvents(`{"type":`), oneRetry, `"other"`, "malformed event"},
		{responses, replyFailed("strange"), oneRetry, `"other"`, "stream disconnected before completion: no"},
		{responses, replyFailed("rate_limit_exceeded"), oneRetry, `"rateLimitExceeded"`, "no"},
		{responses, replyFailed("context_length_exceeded"), noRetry, `"contextWindowExceeded"`, "no"},
		{responses, replyFailed("insufficient_quota"), noRetry, `"usageLimitExceeded"`, "no"},
		{responses, replyFailed("server_is_overloaded"), noRetry, `"serverOverloaded"`, "no"},
		{responses, replyStatus(404, `{"error":{"code":"model_not_found","message":"no such"}}`), noRetry, `"modelNotFound"`, "no such"},
		{responses, replyFailed("invalid_prompt"), noRetry, `"other"`, "no"},
		{responses, replyEvents(`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"content_filter"}}}`), noRetry,
			`"other"`, "content_filter"},
		{chat, replyStatus(400, `{"error":{"code":400,"type":"exceed_context_size_error"}}`), noRetry, `"contextWindowExceeded"`, ""},
		{chat, replyEvents(newTextEvents(chat, 1)[0]), oneRetry, `"other"`, "stream disconnected"},
		{chat, replyEvents(`{"error":{"message":"gone"}}`), oneRetry, `"other"`, "gone"},
		{chat, replyEvents(`{"choices":[{"delta":{"tool_calls":[{"function":{"name":"cut"}}]},"finish_reason":"length"}]}`), noRetry,
			`"other"`, "max_output_tokens"},
		{anthropic, replyStatus(400, `{"error":{"type":"invalid_request_error","message":"prompt is too long: 9 > 8"}}`), noRetry,
			`"contextWindowExceeded"`, "9 > 8"},
		{anthropic, replyEvents(`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`), oneRetry,
			`"serverOverloaded"`, "Overloaded"},
		{anthropic, replyEvents(anthropicEvents[11], anthropicEvents[14], `{"type":"message_delta","delta":{"stop_reason":"max_tokens"}}`,
			`{"type":"message_stop"}`), noRetry, `"other"`, "max_output_tokens"},
	} {
		check := func(t *testing.T) {
			f := newInMemoryFixture(t, test.wire, test.reply)
			f.access.Provider.RequestMaxRetries, f.access.Provider.StreamMaxRetries = 1, 1
			failure := f.mustFail()
			assert.Equal(t, "codexErrorInfo", string(protocol.MustMarshal(failure.CodexErrorInfo)), test.kind)
			assert.Contains(t, failure.Message, test.message)
			assert.Equal(t, "request count", len(f.getRequests()), test.requestCount)
			assert.NotContains(t, f.formatEvents(), "function_call")
		}
		t.Run(fmt.Sprint(i), func(t *testing.T) { synctest.Test(t, check) })
	}
}

func TestStream_RetryIncludesCompletedItems(t *testing.T) {
	t.Parallel()
	disconnect := replyEvents(`{"type":"response.output_item.done","item":`+newCall("c1")+`}`, newTextEvents(services.WireResponses, 1)[0])
	f := newFixture(t, services.WireResponses, replyStatus(500, ""), disconnect, replyOK(services.WireResponses))
	f.access.Provider.RequestMaxRetries, f.access.Provider.StreamMaxRetries = 1, 5
	f.mustStream()
	assert.Equal(t, "events", f.formatEvents(), "-function_call|+message|ok|Reconnecting... 1/5|+message|ok|-message")
	assert.Contains(t, f.getLastBody(), "c1")
}

func TestStream_ClosedConnectionIsRetriedSilently(t *testing.T) {
	t.Parallel()
	abortConnection := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	f := newFixture(t, services.WireResponses, abortConnection, replyOK(services.WireResponses))
	f.access.Provider.RequestMaxRetries, f.access.Provider.StreamMaxRetries = 1, 0
	f.mustStream()
	assert.Equal(t, "request count", len(f.getRequests()), 2)
}

func TestStream_CancelDuringReadAndBackoff(t *testing.T) {
	t.Parallel()
	for _, reply := range []http.HandlerFunc{replyThenHang, replyStatus(503, "", "Retry-After", "280")} {
		ctx, cancel := context.WithCancel(t.Context())
		f := newFixture(t, services.WireResponses, reply)
		f.access.Provider.StreamMaxRetries, f.onEvent = 5, func(model.Event) { cancel() }
		_, err := client.Stream(ctx, f)
		assert.Equal(t, "error", err, context.Canceled, cmpopts.EquateErrors())
		assert.Equal(t, "request count", len(f.getRequests()), 1)
		cancel()
	}
}

func TestStream_RefreshesCredentialOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireResponses, replyStatus(401, ""), replyOK(services.WireResponses), replyStatus(401, ""))
	f.access.Credential = "old"
	f.refresh = func() (services.Access, error) {
		f.access.Provider.Headers = map[string]string{"Authorization": "Bearer new"}
		return f.access, nil
	}
	f.mustStream()
	assert.Equal(t, "Authorization of the retry", f.getRequests()[1].Header.Get("Authorization"), "Bearer new")
	assert.Contains(t, f.mustFail().Message, "401")
	assert.Equal(t, "request count", len(f.getRequests()), 4)
}

func TestStream_RedactsCredentials(t *testing.T) {
	t.Parallel()
	closedServer := httptest.NewServer(nil)
	closedServer.Close()
	echo := func(w http.ResponseWriter, r *http.Request) {
		replyStatus(409, fmt.Sprint(r.URL, r.Header, " key dummy-bearer"))(w, r)
	}
	for _, unreachable := range []bool{false, true} {
		f := newFixture(t, services.WireResponses, echo)
		provider := &f.access.Provider
		provider.Headers = map[string]string{"Authorization": "Bearer dummy-bearer", "X-Custom": "dummy-custom"}
		provider.Query, provider.StreamMaxRetries = map[string]string{"sig": "dummy/query"}, 1
		expected := "409"
		if unreachable {
			provider.BaseURL = strings.Replace(closedServer.URL, "//", "//me:dummy-password@", 1)
			expected = "cannot reach the model at " + closedServer.URL
		}
		text := f.mustFail().Message
		text += *f.events[0].Err.AdditionalDetails
		assert.NotContains(t, text, "dummy")
		assert.Contains(t, text, expected)
		assert.Equal(t, "Retrying event count", len(f.events), 1)
	}
}

func TestClient_CustomProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := []error{
			&model.Failure{Message: "silent", RetryRequest: true},
			fmt.Errorf("wrapped: %w", model.NewDisconnectFailure("reset")),
			errors.New("permanent"),
		}
		callCount := 0
		provider := func(context.Context, services.Access, *model.Request, func(model.Event)) (model.Result, error) {
			callCount++
			return model.Result{}, errs[callCount-1]
		}
		customClient := model.NewClient(map[services.WireAPI]model.Provider{"custom": model.ProviderFunc(provider)})
		f := newUnconnectedFixture(t, "custom", nil)
		f.access.Provider.RequestMaxRetries, f.access.Provider.StreamMaxRetries = 5, 5
		_, err := customClient.Stream(t.Context(), f)
		assert.Equal(t, "error", fmt.Sprint(err), "permanent")
		assert.Equal(t, "events", f.formatEvents(), "Reconnecting... 1/5")
		assert.Equal(t, "call count", callCount, len(errs))
	})
}

func TestClient_UnregisteredWireAPI(t *testing.T) {
	t.Parallel()
	assert.Contains(t, newUnconnectedFixture(t, "custom", nil).mustFail().Message, "wire_api", `"custom"`)
}

func TestStream_RequestAboveTokensPerMinute(t *testing.T) {
	t.Parallel()
	const body = `{"error":{"code":"rate_limit_exceeded","message":"on tokens per min (TPM): Limit 6000, %s. Try again in 1ms."}}`
	tooLarge := fmt.Sprintf(body, "Requested 6294")
	for name, test := range map[string]struct {
		reply        http.HandlerFunc
		excessTokens int64
		requestCount int
	}{
		"413":       {replyStatus(413, tooLarge), 294, 1},
		"429":       {replyStatus(429, tooLarge), 294, 1},
		"in stream": {replyEvents(tooLarge), 294, 1},
		"transient": {replyStatus(429, fmt.Sprintf(body, "Used 5034, Requested 1443")), 0, 2},
	} {
		f := newFixture(t, services.WireChat, test.reply)
		f.access.Provider.StreamMaxRetries = 1
		_, err := client.Stream(t.Context(), f)
		failure, _ := errors.AsType[*model.Error](err)
		assert.Equal(t, name+": excess tokens", failure.ExcessTokens, test.excessTokens)
		assert.Equal(t, name+": request count", len(f.getRequests()), test.requestCount)
	}
}
