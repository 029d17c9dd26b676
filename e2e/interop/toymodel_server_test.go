//go:build interop

package interop

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func findFreeAddress(t *testing.T) *net.TCPAddr {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	assert.NoError(t, listener.Close())
	return listener.Addr().(*net.TCPAddr)
}

// startModelServer starts server, a command with the test's context, and waits until healthURL returns 200.
func startModelServer(t *testing.T, server *exec.Cmd, healthURL string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	assert.NoError(t, err)
	server.Stdout, server.Stderr = log, log
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ollama runs each model in a child process
	server.Cancel = func() error { return syscall.Kill(-server.Process.Pid, syscall.SIGKILL) }
	assert.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait() // killed when the test's context was cancelled
		assert.NoError(t, log.Close())
		if text := sdktest.ReadFile(t, log.Name()); t.Failed() {
			t.Logf("the log of %s:\n%s", server.Path, text[max(0, len(text)-4000):])
		}
	})
	sdktest.WaitUntil(t, "status 200 from "+healthURL, func() bool {
		response, err := http.Get(healthURL)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}
