package mcp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

// startEventServer starts a remote server that responds to each tools/call with the events that write produces.
func startEventServer(t *testing.T, write func(events io.Writer, id protocol.Raw)) string {
	_, handler := newRemoteServer(nil)
	return startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the handler rejects a truncated body
		if protocol.Text(protocol.Member(body, "method")) != "tools/call" {
			r.Body = io.NopCloser(bytes.NewReader(body))
			handler.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		write(w, protocol.Member(body, "id"))
	}))
}

func TestSSE_LargeResultLayouts(t *testing.T) {
	t.Parallel()
	structured := `{"text":"` + strings.Repeat("é", 100_000) + `"}`
	for name, layout := range map[string]string{
		"CRLF":          ": hello\r\n\r\nevent: message\r\ndata: {HEAD,RESULT}\r\n\r\n",
		"no space":      "data:{RESULT,HEAD}\nid: 1\n\n",
		"several lines": "data: {HEAD,\ndata: RESULT\ndata: }\n\n",
		"after a blank": "data:\ndata: {HEAD,RESULT}\n\n",
		"no blank line": "data: {HEAD,RESULT}\n",
		"no line end":   "data: {HEAD,RESULT}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := startEventServer(t, func(events io.Writer, id protocol.Raw) {
				parts := strings.NewReplacer(
					"HEAD",
					`"jsonrpc":"2.0","id":`+string(id),
					"RESULT",
					`"result":{"content":[],"structuredContent":`+structured+`}`,
				)
				fmt.Fprint(events, parts.Replace(layout))
			})
			assert.Equal(
				t,
				"result is unchanged",
				startHost(t, formatHTTPTable("r", url, "")).callTool("r", "who", "{}") == structured,
				true,
			)
		})
	}
}

func TestSSE_EventExceedsLimit(t *testing.T) {
	t.Parallel()
	for name, mebibytes := range map[string]int{"just past": 64, "endless": 1 << 30} {
		t.Run(name, func(t *testing.T) {
			url := startEventServer(t, func(events io.Writer, id protocol.Raw) {
				_, err := fmt.Fprintf(events, `data: {"jsonrpc":"2.0","id":%s,"result":{"content":[],"structuredContent":"`, []byte(id))
				text := bytes.Repeat([]byte("x"), 1<<20)
				for sent := 0; sent < mebibytes && err == nil; sent++ {
					_, err = events.Write(text)
				}
				fmt.Fprint(events, "\"}}\n\n")
			})
			startHost(
				t,
				formatHTTPTable("r", url, "tool_timeout_sec = 15"),
			).assertCallFails("r", "who", "{}", kindCallFailed, "exceeded 67108864 bytes")
		})
	}
}
