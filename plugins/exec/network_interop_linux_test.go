//go:build interop

// These tests need npm, python3 and curl.

package exec_test

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// startRegistry serves one npm package and one Go module on the host's loopback, and returns their URL in the sandbox.
func startRegistry(t *testing.T) string {
	const goMod = "module example.test/greeting\n"
	mux := http.NewServeMux()
	mux.HandleFunc("/greeting", func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(response, `{"name":"greeting","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":`+
			`{"name":"greeting","version":"1.0.0","dist":{"tarball":"http://%s/greeting.tgz"}}}}`, request.Host)
	})
	mux.HandleFunc("/greeting.tgz", func(response http.ResponseWriter, _ *http.Request) {
		compressed := gzip.NewWriter(response)
		defer compressed.Close()
		archive := tar.NewWriter(compressed)
		defer archive.Close()
		assert.NoError(t, archive.AddFS(fstest.MapFS{
			"package/package.json": {Data: []byte(`{"name":"greeting","version":"1.0.0"}`), Mode: 0o644},
			"package/index.js":     {Data: []byte(`console.log("hello from npm")`), Mode: 0o644},
		}))
	})
	const version = "/example.test/greeting/@v/v1.0.0"
	for path, content := range map[string]string{version + ".info": `{"Version":"v1.0.0"}`, version + ".mod": goMod} {
		mux.HandleFunc(path, func(response http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(response, content) })
	}
	mux.HandleFunc(version+".zip", func(response http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(response)
		defer archive.Close()
		file, err := archive.Create("example.test/greeting@v1.0.0/go.mod")
		assert.NoError(t, err)
		_, _ = io.WriteString(file, goMod)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "127.0.0.1", "host.spindle.internal", 1)
}

// runSlowScript waits for script as long as a tool call can.
func (f *networkFixture) runSlowScript(threadID, script string) string {
	arguments := sdktest.JSON(f.t, map[string]any{"cmd": script, "login": false, "yield_time_ms": 30000})
	return f.awaitOutput(f.startCall(threadID, scripted.CallTool("exec_command", arguments)))
}

func TestInteropProxy_PackageManagers(t *testing.T) {
	runAsAccounts(t, []string{"root"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, formatProxyConfig(`localhost = "allow"`))
		threadID, registry := f.startThread(protocol.AskForApprovalNever), startRegistry(t)
		assert.Contains(t, f.runSlowScript(threadID, "echo {} >package.json; npm install greeting --cache $PWD/cache --registry "+registry+
			" --no-audit --no-fund --no-update-notifier && node -e 'require(\"greeting\")'"), "hello from npm")
		assert.Contains(t, f.runSlowScript(threadID, "printf 'module app\\nrequire example.test/greeting v1.0.0\\n' >go.mod; "+
			"export GOPROXY="+registry+" GOSUMDB=off GOMODCACHE=$PWD/modules GOFLAGS=-modcacherw; "+
			"go mod download example.test/greeting && cat modules/example.test/greeting@v1.0.0/go.mod"), "module example.test/greeting")
		output := f.runSlowScript(threadID, "url="+registry+"/greeting; curl -s $url; curl -s -p $url; curl -s -x $ALL_PROXY $url")
		assert.Equal(t, "responses in "+output, strings.Count(output, "dist-tags"), 3)
	})
}

func TestInteropPrivateNetwork_PythonMultiprocessing(t *testing.T) {
	runAsAccounts(t, []string{"root", "root, no landlock"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		sdktest.WriteFile(t, f.work+"/pool.py", `import multiprocessing
if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with context.Pool(2) as pool, context.Manager() as manager:
        print("result", list(manager.list(pool.map(abs, [-1, -2]))))
`)
		assert.Contains(t, f.runSlowScript(f.startThread(protocol.AskForApprovalNever), "python3 pool.py"), "result [1, 2]")
	})
}
