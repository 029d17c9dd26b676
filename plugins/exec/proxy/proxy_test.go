package proxy

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/services"
)

// fixture is a proxy that allows exactly the listed hosts, with a plain and a TLS server behind it.
type fixture struct {
	t                 *testing.T
	httpURL, socksURL string
	plain, secure     *httptest.Server
	reviewCount       atomic.Int64
	requestCount      atomic.Int64
	isPlainPortClosed atomic.Bool
}

func startFixture(t *testing.T, rules services.ProxyRules) *fixture {
	f := &fixture{t: t}
	echo := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		f.requestCount.Add(1)
		body, _ := io.ReadAll(request.Body)
		fmt.Fprintf(response, "%s %s %s", request.Method, request.RequestURI, body)
	})
	f.plain, f.secure = httptest.NewServer(echo), httptest.NewTLSServer(echo)
	t.Cleanup(f.plain.Close)
	t.Cleanup(f.secure.Close)
	p := &Proxy{
		Rules: rules, OnBlocked: func(string) {},
		Review: func(_ context.Context, _ services.Destination, isListed bool) services.HostDecision {
			f.reviewCount.Add(1)
			return services.HostDecision{IsAllowed: isListed}
		},
		ListClosedPorts: func() []uint16 {
			if f.isPlainPortClosed.Load() {
				return []uint16{netip.MustParseAddrPort(f.plain.Listener.Addr().String()).Port()}
			}
			return nil
		},
	}
	serve := func(scheme string, serve func(context.Context, net.Listener)) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		assert.NoError(t, err)
		go serve(t.Context(), listener)
		return scheme + listener.Addr().String()
	}
	f.httpURL, f.socksURL = serve("http://", p.ServeHTTPProxy), serve("socks5h://", p.ServeSOCKS)
	return f
}

// send returns the x-proxy-error header, the body or the error.
func (f *fixture) send(proxyURL, method, target, body string) string {
	transport := f.secure.Client().Transport.(*http.Transport).Clone()
	transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxyURL) }
	defer transport.CloseIdleConnections()
	request, err := http.NewRequest(method, target, strings.NewReader(body))
	assert.NoError(f.t, err)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	if code := response.Header.Get("X-Proxy-Error"); code != "" {
		return code
	}
	content, err := io.ReadAll(response.Body)
	assert.NoError(f.t, err)
	return string(content)
}

func TestProxy_CarriesEachProtocol(t *testing.T) {
	f := startFixture(t, services.ProxyRules{Allow: []string{"localhost"}})
	body := strings.Repeat("é", 200_000)
	for _, proxyURL := range []string{f.httpURL, f.socksURL} {
		for _, server := range []*httptest.Server{f.plain, f.secure} {
			actual := f.send(proxyURL, http.MethodPost, server.URL+"/a%2Fb?x=1;y", body)
			assert.Equal(t, "echo of "+server.URL+" through "+proxyURL, actual == "POST /a%2Fb?x=1;y "+body, true)
		}
	}
}

func TestProxy_AppliesRules(t *testing.T) {
	type rules = services.ProxyRules
	everything := []string{"*"}
	for _, test := range []struct {
		name, host, expected string
		rules                rules
	}{
		{"no entry", "127.0.0.1", blockedByAllowlist, rules{}},
		{"denial wins", "LocalHost.", blockedByDenylist, rules{Allow: []string{"localhost"}, Deny: everything}},
		{"mapped address", "[::ffff:127.0.0.1]", blockedByDenylist, rules{Allow: everything, Deny: []string{"localhost"}}},
		{"wildcard and literal", "127.0.0.1", blockedByAllowlist, rules{Allow: everything}},
		{"name with a local address", "a.localhost", blockedByPolicy, rules{Allow: everything}},
		{"name with a listed address", "a.localhost", "GET / ", rules{Allow: []string{"**.localhost", "localhost"}}},
		{"name with local addresses allowed", "a.localhost", "GET / ", rules{Allow: everything, AllowsLocalAddresses: true}},
		{"name with a denied address", "a.localhost", blockedByDenylist,
			rules{Allow: everything, Deny: []string{"localhost", "::1"}, AllowsLocalAddresses: true}},
	} {
		f := startFixture(t, test.rules)
		target := strings.Replace(f.plain.URL, "127.0.0.1", test.host, 1)
		assert.Equal(t, test.name, f.send(f.httpURL, http.MethodGet, target, ""), test.expected)
		if test.expected != "GET / " {
			assert.Contains(t, f.send(f.socksURL, http.MethodGet, target, ""), "not allowed")
			assert.Contains(t, f.send(f.httpURL, http.MethodGet, strings.Replace(target, "http", "https", 1), ""), "Forbidden")
			assert.Equal(t, "requests that arrived", f.requestCount.Load(), 0)
		}
	}
}

func TestProxy_ClosedPort(t *testing.T) {
	f := startFixture(t, services.ProxyRules{Allow: []string{"localhost"}})
	f.isPlainPortClosed.Store(true)
	assert.Equal(t, "response", f.send(f.httpURL, http.MethodGet, f.plain.URL, ""), blockedByPolicy)
}

func TestProxy_LimitedMode(t *testing.T) {
	f := startFixture(t, services.ProxyRules{Allow: []string{"localhost"}, IsLimited: true})
	assert.Equal(t, "GET", f.send(f.httpURL, http.MethodGet, f.plain.URL, ""), "GET / ")
	assert.Equal(t, "POST", f.send(f.httpURL, http.MethodPost, f.plain.URL, ""), blockedByMethod)
	assert.Contains(t, f.send(f.httpURL, http.MethodGet, f.secure.URL, ""), "Forbidden")
	assert.Contains(t, f.send(f.socksURL, http.MethodGet, f.plain.URL, ""), "not allowed")
}

func TestProxy_ReviewsDestinationOnce(t *testing.T) {
	f := startFixture(t, services.ProxyRules{})
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() { f.send(f.httpURL, http.MethodGet, f.plain.URL, "") })
	}
	group.Wait()
	assert.Equal(t, "reviews", f.reviewCount.Load(), 1)
}

func TestClassifyAddress_Ranges(t *testing.T) {
	for expected, addresses := range map[addressClass]string{
		publicAddress:  "203.0.113.7 2001:db8::1 64:ff9b::203.0.113.7",
		localAddress:   "127.0.0.2 ::1 10.1.2.3 192.168.0.1 100.64.0.1 fd12::1 64:ff9b::10.0.0.1",
		specialAddress: "0.0.0.0 :: 169.254.1.1 fe80::1 224.0.0.1 255.255.255.255 ::10.0.0.1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			assert.Equal(t, address, classifyAddress(netip.MustParseAddr(address)), expected)
		}
	}
}

func TestReadRequest_AcceptsOnlyNormalizedHosts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	acceptedCount := 0
	for range 5000 {
		message := []byte{socksVersion, commandConnect, 0, byte(random.IntN(5)), byte(random.IntN(8))}
		for range random.IntN(20) {
			const alphabet = "aZ1.-:%[\x00\xff"
			message = append(message, alphabet[random.IntN(len(alphabet))])
		}
		destination, reply := readRequest(strings.NewReader(string(message)))
		if reply == replySucceeded {
			acceptedCount++
			normalized, err := services.NormalizeHost(destination.Host)
			assert.NoError(t, err)
			assert.Equal(t, "host", destination.Host, normalized)
		}
	}
	assert.Equal(t, "some requests are valid", acceptedCount > 100, true)
}
