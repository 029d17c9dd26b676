package proxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"time"

	"golang.org/x/net/netutil"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ServeHTTPProxy serves HTTP proxy requests on listener until ctx ends, and then closes it and every connection.
func (p *Proxy) ServeHTTPProxy(ctx context.Context, listener net.Listener) {
	transport := &http.Transport{DialContext: p.dial, DisableCompression: true, MaxIdleConns: MaxConnections, IdleConnTimeout: time.Minute}
	defer transport.CloseIdleConnections()
	silent := log.New(io.Discard, "", 0) // URLs can contain credentials
	forwarder := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: silent,
		Rewrite:      func(request *httputil.ProxyRequest) { request.Out.URL.RawQuery = request.In.URL.RawQuery },
		ErrorHandler: func(response http.ResponseWriter, _ *http.Request, err error) { p.writeError(response, err) },
	}
	server := &http.Server{
		ReadHeaderTimeout: handshakeTimeout, ErrorLog: silent, BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
			p.handleRequest(ctx, response, request, forwarder)
		}),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_ = server.Serve(netutil.LimitListener(listener, MaxConnections)) // returns when it is closed
}

// handleRequest uses the proxy's ctx and not the request's, so that a client's timeout does not withdraw a pending approval.
func (p *Proxy) handleRequest(ctx context.Context, response http.ResponseWriter, request *http.Request, forwarder http.Handler) {
	destination, err := parseDestination(request)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	if request.Method == http.MethodConnect {
		p.serveTunnel(ctx, response, destination)
		return
	}
	isReadOnly := slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, request.Method)
	if p.Rules.IsLimited && (!isReadOnly || request.Header.Get("Upgrade") != "") {
		err = &blockedError{blockedByMethod, destination.FormatAddress(), `network.mode = "limited" allows only GET, HEAD and OPTIONS`}
	} else {
		err = p.authorize(ctx, destination)
	}
	if err != nil {
		p.writeError(response, err)
		return
	}
	request.URL.Host = destination.FormatAddress()
	forwarder.ServeHTTP(response, request)
}

func parseDestination(request *http.Request) (services.Destination, error) {
	destination, port := services.Destination{Protocol: protocol.NetworkApprovalProtocolHttps}, request.URL.Port()
	if request.Method != http.MethodConnect {
		if request.URL.Scheme != "http" {
			return destination, fmt.Errorf("the proxy takes CONNECT or an absolute http:// URL, not the scheme %q", request.URL.Scheme)
		}
		destination.Protocol, port = protocol.NetworkApprovalProtocolHTTP, cmp.Or(port, "80")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return destination, fmt.Errorf("%q is not a port", port)
	}
	destination.Port = uint16(number)
	destination.Host, err = services.NormalizeHost(request.URL.Hostname())
	return destination, err
}

func (p *Proxy) serveTunnel(ctx context.Context, response http.ResponseWriter, destination services.Destination) {
	upstream, err := p.openTunnel(ctx, destination)
	if err != nil {
		p.writeError(response, err)
		return
	}
	defer upstream.Close()
	client, buffer, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	if _, err := io.CopyN(upstream, buffer, int64(buffer.Reader.Buffered())); err == nil { // sent without waiting for the response
		Relay(ctx, client, upstream)
	}
}

func (p *Proxy) writeError(response http.ResponseWriter, err error) {
	blocked := p.reportBlocked(err)
	if blocked == nil {
		http.Error(response, err.Error(), http.StatusBadGateway)
		return
	}
	response.Header().Set("X-Proxy-Error", blocked.code)
	http.Error(response, blocked.Error(), http.StatusForbidden)
}
