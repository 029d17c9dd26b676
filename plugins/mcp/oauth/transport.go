package oauth

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"syscall"
)

// newOAuthTransport returns the transport for the OAuth URLs that the MCP server advertises.
// A public server must not direct requests to private addresses. The SDK's own check
// excludes neither loopback addresses nor requests through a wrapping transport.
func newOAuthTransport(ctx context.Context, server string) http.RoundTripper {
	if address, err := url.Parse(server); err == nil {
		serverIPs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", address.Hostname()) // an unresolvable name is treated as public
		if len(serverIPs) > 0 && !slices.ContainsFunc(serverIPs, isPublic) {
			return http.DefaultTransport
		}
	}
	return publicOnlyTransport{}
}

type publicOnlyTransport struct{}

func (publicOnlyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A proxy often has a private address, and applies its own access policy.
	if proxy, _ := http.ProxyFromEnvironment(request); proxy != nil {
		return http.DefaultTransport.RoundTrip(request)
	}
	return getPublicTransport().RoundTrip(request)
}

// getPublicTransport checks the dialed address, so that a host name cannot resolve to a private address unchecked.
var getPublicTransport = sync.OnceValue(func() *http.Transport {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if target, err := netip.ParseAddrPort(address); err != nil || !isPublic(target.Addr()) {
			return fmt.Errorf("a public server's login cannot use the private address %s", address)
		}
		return nil
	}}
	return &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}
})

func isPublic(ip netip.Addr) bool {
	carrierNAT := netip.MustParsePrefix("100.64.0.0/10")
	ip = ip.Unmap()
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip)
}
