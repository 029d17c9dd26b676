package mcp_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestListen_ReopensAfterGatewayError(t *testing.T) {
	t.Parallel()
	for name, firstEvents := range map[string]string{"reopened": ": comment\n\n", "resumed": "id: 1\nretry: 1\ndata:\n\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, handler := newRemoteServer(nil)
			var getCount, sessionCount atomic.Int64
			url := startHTTPServer(t, interceptMethod("initialize", func(w http.ResponseWriter, r *http.Request) {
				sessionCount.Add(1)
				handler.ServeHTTP(w, r)
			}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var getNumber int64
				if r.Method == http.MethodGet {
					getNumber = getCount.Add(1)
				}
				switch getNumber {
				case 1:
					w.Header().Set("Content-Type", "text/event-stream")
					fmt.Fprint(w, firstEvents)
				case 2:
					addTool(server, "missed", nil) // no stream is open for its notification
					w.WriteHeader(http.StatusBadGateway)
				default:
					handler.ServeHTTP(w, r)
				}
			})))
			f := startHost(t, formatHTTPTable("r", url, ""))
			sdktest.WaitUntil(t, "the tool that was added meanwhile", func() bool { return len(f.getStatus("r").Tools) == 3 })
			addTool(server, "added", nil)
			sdktest.WaitUntil(t, "the tool that was added later", func() bool { return len(f.getStatus("r").Tools) == 4 })
			f.callTool("r", "who", "{}")
			assert.Equal(t, "session count", sessionCount.Load(), 1)
		})
	}
}

func TestListen_RetriesAFailedToolList(t *testing.T) {
	t.Parallel()
	server, handler := newRemoteServer(nil)
	var shouldFail atomic.Bool
	url := startHTTPServer(t, interceptMethod("tools/list", func(w http.ResponseWriter, r *http.Request) {
		mustFailOnce := shouldFail.Swap(false)
		if mustFailOnce {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r)
	}, handler))
	f := startHost(t, formatHTTPTable("r", url, ""))
	f.callTool("r", "who", "{}")
	shouldFail.Store(true)
	addTool(server, "added", nil)
	sdktest.WaitUntil(t, "the added tool", func() bool { return len(f.getStatus("r").Tools) == 3 })
}
