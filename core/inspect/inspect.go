// Package inspect serves the read-only page of `--inspect`.
package inspect

import (
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/term"

	"spindle/core/transport"
)

// The static files contain no data, so they need no token. The script sends the token to fetch the state.
//
//go:embed page.html page.css page.js
var staticFiles embed.FS

// contentSecurityPolicy allows only the page's own files, and forbids building markup from strings.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Options configure [Start].
type Options struct {
	Address     string
	RuntimeDir  string // receives the file with the inspector's URL
	EncodeState func() []byte
	Metrics     http.Handler // nil if metrics are disabled
	ErrorLog    *log.Logger
}

// Inspector is a running server.
type Inspector struct {
	server           *http.Server
	origin           string
	pageURL, urlFile string
}

// CheckAddress returns an error unless address is a loopback IP and a port.
func CheckAddress(address string) error {
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return fmt.Errorf("--inspect takes a loopback IP and a port, such as 127.0.0.1:7070, not %q", address)
	}
	return nil
}

// Start serves the page, and requires a newly generated token for its data.
func Start(options Options) (*Inspector, error) {
	if err := CheckAddress(options.Address); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", options.Address)
	if err != nil {
		return nil, fmt.Errorf("--inspect: %w", err)
	}
	token := rand.Text()
	inspector := &Inspector{
		server: &http.Server{
			Handler: newHandler(options, token), ErrorLog: options.ErrorLog,
			ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		},
		origin: "http://" + listener.Addr().String(), urlFile: filepath.Join(options.RuntimeDir, "inspect.url"),
	}
	// A browser never sends a fragment to a server and, unlike a cookie, does not share it with other ports.
	inspector.pageURL = inspector.origin + "/#" + token
	if err := os.WriteFile(inspector.urlFile, []byte(inspector.pageURL+"\n"), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	go func() {
		if err := inspector.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			options.ErrorLog.Printf("the inspector has stopped: %v", err)
		}
	}()
	return inspector, nil
}

// FormatBanner returns the startup message. It includes the token only if output is a terminal, so that it reaches
// no log.
func (i *Inspector) FormatBanner(output io.Writer) string {
	if file, ok := output.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return "spindle inspector: " + i.pageURL
	}
	return fmt.Sprintf("spindle inspector on %s; its link is in: %s", i.origin, i.urlFile)
}

// Close stops the server.
func (i *Inspector) Close() { _ = i.server.Close() }

func newHandler(options Options, token string) http.Handler {
	mux := http.NewServeMux()
	for path, name := range map[string]string{"/{$}": "page.html", "/page.css": "page.css", "/page.js": "page.js"} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, staticFiles, name) })
	}
	mux.Handle("GET /state", transport.RequireToken(token, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(options.EncodeState()) // fails only if the browser has disconnected
	})))
	if options.Metrics != nil {
		mux.Handle("GET /metrics", transport.RequireToken(token, options.Metrics))
	}
	return transport.RequireLoopbackHost(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	}))
}
