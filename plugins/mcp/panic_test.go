package mcp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"spindle"
	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestPanic_FailsOneServer(t *testing.T) {
	t.Parallel()
	url := startHTTPServer(t, http.NotFoundHandler())
	command := fmt.Sprintf("command: [%q]", sdktest.Build(t, "spindle/plugins/mcp/testdata/faulty"))
	f := startWithOptions(t, sdktest.Start, sdktest.Options{
		HostConfig: strings.Replace(spindle.DefaultConfig, "mcp: {bundled: mcp}", "mcp: {"+command+"}", 1),
		Config: formatStdioTable(
			t,
			"healthy",
			"",
		) + formatHTTPTable(
			"send",
			url+"/send",
			"",
		) + formatHTTPTable(
			"read",
			url+"/read",
			"",
		),
	})
	assert.Contains(t, *f.awaitStatus("send", failed).Error, "injected send fault")
	f.awaitStatus("read", failed)
	sdktest.WaitUntil(t, "the panic in the log", func() bool { return strings.Contains(f.Stderr(), "injected read fault") })
	assert.Contains(t, f.callTool("healthy", "echo", `{"a":1}`), `"arguments":{"a":1}`)
	assert.NotContains(t, f.Stderr(), "plugin is down")
}
