package oauth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
)

func TestIsPublic(t *testing.T) {
	t.Parallel()
	for address, expected := range map[string]bool{
		"203.0.113.7": true, "2001:db8::1": true, "127.0.0.1": false, "::1": false, "0.0.0.0": false, "10.1.2.3": false,
		"::ffff:192.168.0.1": false, "169.254.0.9": false, "100.64.0.1": false, "fd00::1": false, "fe80::1": false, "224.0.0.1": false,
	} {
		if isPublic(netip.MustParseAddr(address)) != expected {
			t.Errorf("%s: public should be %v", address, expected)
		}
	}
}

// startTokenEndpoint starts a loopback token endpoint, and returns its URL and request counter.
func startTokenEndpoint(t *testing.T) (string, *atomic.Int32) {
	requests := new(atomic.Int32)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token":"new","token_type":"Bearer"}`)
	}))
	t.Cleanup(endpoint.Close)
	return endpoint.URL, requests
}

// A refresh dials only the token endpoint, never the server.
func TestRefresh_PrivateIssuerRequiresPrivateServer(t *testing.T) {
	t.Parallel()
	endpoint, requests := startTokenEndpoint(t)
	stored := &entry{ServerURL: "https://203.0.113.7/mcp", TokenURL: endpoint, RefreshToken: "r"}
	if err := stored.refresh(t.Context()); !strings.Contains(fmt.Sprint(err), "private address") || requests.Load() != 0 {
		t.Fatalf("a public server: %d requests, and the error %v", requests.Load(), err)
	}
	stored.ServerURL = "https://10.1.2.3/mcp"
	if err := stored.refresh(t.Context()); err != nil || stored.AccessToken != "new" {
		t.Fatalf("a private server: the token %q, and the error %v", stored.AccessToken, err)
	}
}

func TestRefresh_DoesNotFollowRedirect(t *testing.T) {
	t.Parallel()
	targetURL, requests := startTokenEndpoint(t)
	endpoint := httptest.NewServer(http.RedirectHandler(targetURL, http.StatusTemporaryRedirect))
	defer endpoint.Close()
	stored := &entry{ServerURL: endpoint.URL, TokenURL: endpoint.URL, RefreshToken: "r"}
	if err := stored.refresh(t.Context()); err == nil || requests.Load() != 0 {
		t.Fatalf("%d requests to the redirect target, and the error %v", requests.Load(), err)
	}
}
