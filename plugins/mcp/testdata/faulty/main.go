// Command faulty is the mcp plugin with an HTTP transport that panics, for the tests of its recovery.
package main

import (
	"io"
	"net/http"

	"spindle/plugins/mcp"
	"spindle/sdk"
)

// panickingTransport panics at the step that the request's path names.
type panickingTransport struct{}

func (t panickingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Path == "/send" {
		panic("injected send fault")
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(t)}, nil
}

func (panickingTransport) Read([]byte) (int, error) { panic("injected read fault") }

func main() {
	http.DefaultTransport = panickingTransport{}
	sdk.Serve(mcp.New())
}
