//go:build interop

package core_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

// dialAsOtherAccount creates a socket that another uid owns. It requires root.
func dialAsOtherAccount(ctx context.Context, network, address string) (net.Conn, error) {
	const otherUID = 12345
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer unix.Setfsuid(os.Geteuid()) //nolint:errcheck // the call reports no errors
	_ = unix.Setfsuid(otherUID)       // a new socket's owner is the fsuid of the OS thread
	return new(net.Dialer).DialContext(ctx, network, address)
}

func getStatusAsOtherAccount(t *testing.T, s *sdktest.Server, path string, header http.Header) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Replace(s.Address(), "ws", "http", 1)+path, nil)
	assert.NoError(t, err)
	request.Header = header
	response, err := (&http.Transport{DialContext: dialAsOtherAccount}).RoundTrip(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestInteropListener_OtherAccount(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root")
	}
	header := http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Authorization": {"Bearer sesame"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"MDEyMzQ1Njc4OWFiY2RlZg=="},
	}
	for _, address := range []string{"ws://127.0.0.1:0", "ws://[::1]:0", "ws://[::ffff:127.0.0.1]:0"} {
		s := sdktest.Listen(t, sdktest.Options{HostConfig: "plugins: {}\nmetrics: true", Listen: address})
		for path, expected := range map[string]int{"/": 403, "/metrics": 403, "/readyz": 200, "/healthz": 200} {
			assert.Equal(t, s.Address()+path, getStatusAsOtherAccount(t, s, path, header), expected)
		}
		assert.Equal(t, "the server's own account", sendUpgrade(t, s), "101")
	}

	tokenFile := t.TempDir() + "/token"
	sdktest.WriteFile(t, tokenFile, "sesame")
	s := startHostWithAuth(t, "--ws-auth=capability-token", "--ws-token-file="+tokenFile)
	assert.Equal(t, "another account with the token", getStatusAsOtherAccount(t, s, "/", header), http.StatusSwitchingProtocols)
}
