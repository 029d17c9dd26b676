// Command faulty is the turn plugin with faults in the libraries that it calls,
// for the tests of its recovery.
package main

import (
	"image"
	"io"
	"net/http"
	"os"

	"spindle/plugins/turn"
	"spindle/plugins/turn/model"
	"spindle/sdk"
)

// panickingTransport panics in a request for a thread whose id is the name of a file in the plugin's home.
type panickingTransport struct {
	plugin *sdk.Plugin
	next   http.RoundTripper
}

func (t panickingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := os.Remove(t.plugin.Env().Home + "/" + request.Header.Get("Thread-Id")); err == nil {
		panic("injected transport fault")
	}
	return t.next.RoundTrip(request)
}

func main() {
	image.RegisterFormat("panic", "PANIC", nil, func(io.Reader) (image.Config, error) { panic("injected decoder fault") })
	image.RegisterFormat("exit", "EXIT", nil, func(io.Reader) (image.Config, error) {
		os.Exit(2) // as when memory is exhausted
		return image.Config{}, nil
	})
	plugin := turn.New()
	model.HTTPClient().Transport = panickingTransport{plugin: plugin, next: model.HTTPClient().Transport}
	sdk.Serve(plugin)
}
