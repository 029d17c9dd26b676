package model_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/services"
)

func TestStream_IdleTimeout(t *testing.T) {
	withoutHeaders := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	for _, reply := range []http.HandlerFunc{replyThenHang, withoutHeaders} {
		synctest.Test(t, func(t *testing.T) {
			f := newInMemoryFixture(t, services.WireResponses, reply)
			startedAt := time.Now()
			assert.Contains(t, f.mustFail().Message, "idle timeout")
			assert.Equal(t, "the default timeout", time.Since(startedAt), 5*time.Minute)
		})
	}
}

func TestStream_SlowConsumerIsNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newInMemoryFixture(t, services.WireResponses, replyOK(services.WireResponses))
		f.onEvent = func(model.Event) { time.Sleep(time.Hour) }
		f.mustStream()
		assert.Equal(t, "events", f.formatEvents(), "+message|ok|-message")
	})
}

func TestStream_BackoffDoublesUpToLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newInMemoryFixture(t, services.WireResponses, replyStatus(http.StatusInternalServerError, ""))
		f.access.Provider.StreamMaxRetries = 10
		f.mustFail()
		requests := f.getRequests()
		assert.Equal(t, "request count", len(requests), 11)
		expected := 200 * time.Millisecond
		for i, request := range requests[1:] {
			actual := request.receivedAt.Sub(requests[i].receivedAt)
			if (actual - expected).Abs() > expected/10 {
				t.Errorf("retry %d came after %v, expected %v within 10%%", i+1, actual, expected)
			}
			expected = min(2*expected, 30*time.Second)
		}
	})
}

func TestStream_RetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newInMemoryFixture(t, services.WireResponses, replyStatus(http.StatusTooManyRequests, "{}", "Retry-After", "120"),
			replyOK(services.WireResponses))
		f.access.Provider.StreamMaxRetries = 1
		startedAt := time.Now()
		f.mustStream()
		assert.Equal(t, "wait", time.Since(startedAt), 2*time.Minute)
	})
}

// The provider ends each response only after the last event has been read.
func TestStream_ReusesConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newInMemoryFixture(t, services.WireResponses, func(w http.ResponseWriter, r *http.Request) {
			replyOK(services.WireResponses)(w, r)
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Millisecond)
		})
		for range 5 {
			f.mustStream()
			time.Sleep(time.Second)
		}
		connections := map[string]bool{}
		for _, request := range f.getRequests() {
			connections[request.RemoteAddr] = true
		}
		assert.Equal(t, "connection count", len(connections), 1)
	})
}

func TestStream_CommentsDoNotResetIdleTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newInMemoryFixture(t, services.WireChat, func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				fmt.Fprint(w, ": processing\n\n")
				w.(http.Flusher).Flush()
				select {
				case <-time.After(time.Minute):
				case <-r.Context().Done():
				}
			}
		})
		startedAt := time.Now()
		assert.Contains(t, f.mustFail().Message, "idle timeout")
		assert.Equal(t, "wait", time.Since(startedAt), 5*time.Minute)
	})
}

func TestStream_DelayInErrorText(t *testing.T) {
	replyRateLimit := func(message string) http.HandlerFunc {
		return replyEvents(`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded","message":"` + message + `"}}}`)
	}
	for expected, reply := range map[time.Duration]http.HandlerFunc{
		11 * time.Second:         replyRateLimit("Rate limit is exceeded. Try again in 11 seconds."),
		62500 * time.Millisecond: replyRateLimit("Please try again in 1m2.5s."),
		28 * time.Millisecond:    replyRateLimit("Please try again in 28ms."),
		2 * time.Minute:          replyStatus(429, `{"error":{"message":"Please retry after 2 minutes."}}`),
		23 * time.Second:         replyStatus(429, `[{"error":{"status":"RESOURCE_EXHAUSTED","details":[{"retryDelay": "23s"}]}}]`),
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newInMemoryFixture(t, services.WireResponses, reply, replyOK(services.WireResponses))
			f.access.Provider.StreamMaxRetries = 1
			startedAt := time.Now()
			f.mustStream()
			assert.Equal(t, "wait", time.Since(startedAt), expected)
		})
	}
}
