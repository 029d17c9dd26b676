package transport

import (
	"crypto/sha256"
	"net/http"
	"net/netip"
	"net/url"
)

// RequireToken passes only requests with this bearer token to next.
func RequireToken(token string, next http.Handler) http.Handler {
	return newDigestVerifier(new(sha256.Sum256([]byte(token)))[:]).wrapHandler(next)
}

func (verify verifier) wrapHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if verify.authorize(r) != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "a valid bearer token is required", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// RequireLoopbackHost prevents DNS rebinding. A page whose name resolves to loopback sends no Origin with a GET,
// but it cannot choose its Host header.
func RequireLoopbackHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := (&url.URL{Host: r.Host}).Hostname()
		if ip, _ := netip.ParseAddr(name); name != "localhost" && !ip.IsLoopback() {
			http.Error(w, "the Host header must be localhost or a loopback IP", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// newMetricsHandler applies the same authentication as for a client connection.
func (l *Listener) newMetricsHandler() http.Handler {
	switch {
	case l.options.Metrics == nil:
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "metrics are off; set `metrics: true` in config.yaml", http.StatusNotFound)
		})
	case l.verify == nil && l.Socket == "":
		return RequireLoopbackHost(l.options.Metrics)
	}
	return l.verify.wrapHandler(l.options.Metrics)
}
