package core_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// httpGet returns the status and the body. headers alternate names and values.
func httpGet(t *testing.T, s *sdktest.Server, path string, headers ...string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Replace(s.Address(), "ws", "http", 1)+path, nil)
	assert.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return "101"
	}
	body, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	return strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, body))
}

func sendUpgrade(t *testing.T, s *sdktest.Server, headers ...string) string {
	t.Helper()
	headers = append(headers, "Connection", "Upgrade", "Upgrade", "websocket",
		"Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "MDEyMzQ1Njc4OWFiY2RlZg==")
	return httpGet(t, s, "/any", headers...)
}

func TestListener_HealthProbesAndOrigin(t *testing.T) {
	t.Parallel()
	s := startListeningHost(t, probeConfig)
	assert.Equal(t, "the probes", []string{httpGet(t, s, "/readyz"), httpGet(t, s, "/healthz")}, []string{"200", "200"})
	assert.Contains(t, httpGet(t, s, "/other"), "400")
	assert.Contains(t, httpGet(t, s, "/readyz", "Origin", "null"), "403")
	assert.Contains(t, sendUpgrade(t, s, "Origin", strings.Replace(s.Address(), "ws", "http", 1)), "403")
	assert.Equal(t, "an upgrade", sendUpgrade(t, s), "101")
}

func startHostWithAuth(t *testing.T, args ...string) *sdktest.Server {
	t.Helper()
	return sdktest.Listen(t, sdktest.Options{HostConfig: "plugins: {}", Args: args, NoConnection: true})
}

func TestAuth_CapabilityToken(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "token")
	sdktest.WriteFile(t, file, "\uFEFFsesame\r\n")
	for _, flag := range []string{"--ws-token-file=" + file, fmt.Sprintf("--ws-token-sha256=%x", sha256.Sum256([]byte("sesame")))} {
		s := startHostWithAuth(t, "--ws-auth=capability-token", flag)
		assert.Equal(t, "no token", sendUpgrade(t, s), "401 missing websocket bearer token")
		assert.Equal(t, "a wrong token", sendUpgrade(t, s, "Authorization", "Bearer barley"), "401 invalid websocket bearer token")
		assert.Equal(t, "the token", sendUpgrade(t, s, "Authorization", "bEARER sesame"), "101")
		assert.Equal(t, "a probe", httpGet(t, s, "/readyz"), "200")
	}
}

func TestAuth_SecretPathsRelativeToConfig(t *testing.T) {
	t.Parallel()
	for _, auth := range []string{"capability-token, token_file", "signed-bearer-token, shared_secret_file"} {
		home := t.TempDir()
		sdktest.WriteFile(t, filepath.Join(home, "spindle", "secret"), strings.Repeat("s", 32))
		config := "plugins: {}\nws_auth: {mode: " + auth + ": secret}"
		s := sdktest.Listen(t, sdktest.Options{Home: home, NoConnection: true, HostConfig: config})
		if _, err := client.Dial(t.Context(), s.Address(), "wrong"); err == nil {
			t.Errorf("%s accepted a wrong token", auth)
		}
	}
}

func TestAuth_SignedBearerToken(t *testing.T) {
	t.Parallel()
	secret, file := strings.Repeat("s", 32), filepath.Join(t.TempDir(), "secret")
	sdktest.WriteFile(t, file, secret)
	s := startHostWithAuth(t, "--ws-auth=signed-bearer-token", "--ws-shared-secret-file="+file,
		"--ws-issuer=us", "--ws-audience=spindle", "--ws-max-clock-skew-seconds=600")
	minutesFromNow := func(minutes time.Duration) *jwt.NumericDate {
		return jwt.NewNumericDate(time.Now().Add(minutes * time.Minute))
	}
	upgradeWithToken := func(method jwt.SigningMethod, key string, modify func(*jwt.RegisteredClaims)) string {
		claims := jwt.RegisteredClaims{Issuer: "us", Audience: []string{"spindle"}, ExpiresAt: minutesFromNow(-5)}
		modify(&claims)
		token, err := jwt.NewWithClaims(method, claims).SignedString([]byte(key))
		assert.NoError(t, err)
		return sendUpgrade(t, s, "Authorization", "Bearer "+token)
	}
	unchanged := func(*jwt.RegisteredClaims) {}
	assert.Equal(t, "another key", upgradeWithToken(jwt.SigningMethodHS256, secret+"!", unchanged), "401 invalid websocket jwt")
	assert.Equal(t, "another algorithm", upgradeWithToken(jwt.SigningMethodHS512, secret, unchanged), "401 invalid websocket jwt")
	for expected, modify := range map[string]func(*jwt.RegisteredClaims){
		"101":                                 unchanged,
		"401 invalid websocket jwt":           func(c *jwt.RegisteredClaims) { c.ExpiresAt = nil },
		"401 expired websocket jwt":           func(c *jwt.RegisteredClaims) { c.ExpiresAt = minutesFromNow(-15) },
		"401 websocket jwt is not valid yet":  func(c *jwt.RegisteredClaims) { c.NotBefore = minutesFromNow(15) },
		"401 websocket jwt issuer mismatch":   func(c *jwt.RegisteredClaims) { c.Issuer = "them" },
		"401 websocket jwt audience mismatch": func(c *jwt.RegisteredClaims) { c.Audience = []string{"other"} },
	} {
		assert.Equal(t, "the response", upgradeWithToken(jwt.SigningMethodHS256, secret, modify), expected)
	}
}

func TestListener_InvalidFlags(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args     string
		code     int
		expected string
	}{
		{"--listen ws://0.0.0.0:0", 1, "refusing to start non-loopback websocket listener"},
		{"--listen ws://localhost:1", 2, "literal IP"},
		{"--listen off", 1, "no transport configured"},
		{"--listen ws://127.0.0.1:0 --ws-auth capability-token", 1, "--ws-token-file"},
		{"--listen ws://127.0.0.1:0 --ws-token-file f", 2, "need --ws-auth"},
		{"--no-such-flag", 2, "unknown flag"},
	} {
		s := sdktest.Start(t, sdktest.Options{Args: strings.Fields(c.args), SkipInitialize: true})
		assert.Equal(t, "the exit code of "+c.args, s.ExitCode(), c.code)
		assert.Contains(t, s.Stderr(), c.expected)
	}
}

func TestListener_UnixSocket(t *testing.T) {
	t.Parallel()
	options := sdktest.Options{
		Home: filepath.Join(t.TempDir(), strings.Repeat("long", 30)), HostConfig: expandConfig(t, probeConfig),
		Args: []string{"--listen", "unix://"}, SkipInitialize: true,
	}
	path := filepath.Join(options.Home, "app-server-control", "app-server-control.sock")
	startServer := func() *sdktest.Server {
		s := sdktest.Start(t, options)
		sdktest.WaitUntil(t, "the banner", func() bool { return strings.Contains(s.Stderr(), "listening on: unix://"+path) })
		sdktest.Call(sdktest.Dial(t, "unix://"+path, sdktest.Options{}), probe.Echo, probe.Text{})
		return s
	}
	first := startServer()
	info, err := os.Stat(path)
	assert.NoError(t, err)
	assert.Equal(t, "the mode", info.Mode().Perm(), 0o600)

	second := sdktest.Start(t, options)
	assert.Equal(t, "the second server's exit code", second.ExitCode(), 1)
	assert.Contains(t, second.Stderr(), "app-server control socket is already in use at "+path)

	first.Kill()
	third := startServer()
	third.Stop()
	assert.Equal(t, "the exit code", third.ExitCode(), 0)
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Errorf("the socket still exists: %v", err)
	}
}

func TestDrain_OnSIGTERM(t *testing.T) {
	t.Parallel()
	for _, forced := range []bool{false, true} {
		s := startListeningHost(t, probeConfig)
		sdktest.Call(s, probe.Busy, "g")
		s.Signal(syscall.SIGTERM)
		var failure *protocol.Error
		sdktest.WaitUntil(t, "the drain", func() bool {
			_, failure = s.CallJSON(protocol.ThreadStart.Name, "{}")
			return failure.Kind() == protocol.KindDraining
		})
		assert.Equal(t, "the error's data", string(failure.Data), `{"kind":"draining","reason":"serverShuttingDown"}`)
		sdktest.CallErrorKind(s, probe.Job, probe.Work{}, protocol.KindDraining)
		newClient := s.Connect(sdktest.Options{})
		pending := startCall(t, newClient, probe.Free, probe.Work{Tag: "open", Gate: "g"})
		waitForJournalEntry(t, newClient, "open", "started")
		if forced {
			s.Signal(syscall.SIGTERM)
			awaitErrorKind(t, pending, protocol.KindDraining)
		} else {
			sdktest.Call(newClient, probe.OpenGate, "g")
			awaitResult(t, pending)
		}
		assert.Equal(t, "the exit code", s.ExitCode(), 0)
	}
}
