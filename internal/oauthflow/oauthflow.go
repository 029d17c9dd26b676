// Package oauthflow receives the browser's redirect at the end of an OAuth
// authorization, on a loopback address.
package oauthflow

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Redirect has the query parameters that the authorization server sent.
type Redirect struct {
	Code, State string
	Issuer      string // the iss parameter, if any
}

// Listener listens on a redirect URI. Close it when done.
type Listener struct {
	listener net.Listener
	path     string
}

// Listen listens on http://127.0.0.1:PORT/PATH; port 0 selects a free port. A request that arrives before
// [Listener.Wait] is served once Wait is called.
func Listen(port int, path string) (*Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the sign-in redirect: %w", err)
	}
	return &Listener{listener: listener, path: path}, nil
}

// URL returns the redirect URI.
func (l *Listener) URL() string { return "http://" + l.listener.Addr().String() + l.path }

// Close frees the port.
func (l *Listener) Close() { _ = l.listener.Close() } // Wait may have closed it

// Wait serves until a redirect has the given state or ctx is cancelled. A redirect with another state gets status 400.
// If finish is not nil, it runs before the response is written, so that the page shows the final result of the sign-in.
// Call Wait once.
func (l *Listener) Wait(ctx context.Context, state string, finish func(Redirect) error) (Redirect, error) {
	redirects, finished := make(chan url.Values), make(chan struct{})
	var flowErr error
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		switch {
		case r.URL.Path != l.path:
			http.NotFound(w, r)
			return
		case subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) != 1:
			writePage(w, http.StatusBadRequest, "This link belongs to another sign-in.")
			return
		}
		select {
		case redirects <- query:
		case <-finished:
		}
		<-finished
		if flowErr != nil {
			writePage(w, http.StatusBadRequest, "Sign-in failed: "+flowErr.Error())
		} else {
			writePage(w, http.StatusOK, "Spindle has your sign-in. You can close this tab.")
		}
	})}
	go func() { _ = server.Serve(l.listener) }() // returns when the listener is closed

	var redirect Redirect
	select {
	case query := <-redirects:
		redirect, flowErr = parseRedirect(query)
		if flowErr == nil && finish != nil {
			flowErr = finish(redirect)
		}
	case <-ctx.Done():
		flowErr = context.Cause(ctx)
	}
	close(finished)
	l.Close()
	go shutDown(server)
	return redirect, flowErr
}

// shutDown lets the response finish, with a timeout because a browser keeps unused connections open.
func shutDown(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(ctx) // after a timeout, Close drops the remaining connections
	_ = server.Close()
}

func parseRedirect(query url.Values) (Redirect, error) {
	if description := cmp.Or(query.Get("error_description"), query.Get("error")); description != "" {
		return Redirect{}, fmt.Errorf("the authorization server rejected the request: %s", description)
	}
	if query.Get("code") == "" {
		return Redirect{}, errors.New("the redirect has no authorization code")
	}
	return Redirect{Code: query.Get("code"), State: query.Get("state"), Issuer: query.Get("iss")}, nil
}

// writePage writes plain text instead of HTML, because text can contain the authorization server's error.
func writePage(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}
