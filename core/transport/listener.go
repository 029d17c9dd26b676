package transport

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"

	"spindle/core/settings"
	"spindle/internal/peeraccount"
)

// Options apply to every listener.
type Options struct {
	// RuntimeDir contains a unix socket, and Home the default symlink to it.
	Home, RuntimeDir string

	MessageLimit int
	StallTimeout time.Duration

	// Auth applies to ws:// listeners; without it they accept only this OS account. A unix socket is protected by its
	// file mode.
	Auth settings.Auth

	// Metrics serves /metrics, unless it is nil.
	Metrics http.Handler

	ErrorLog *log.Logger
}

// Listener accepts WebSocket clients.
type Listener struct {
	// Address contains the port or path that was actually bound.
	Address string

	// Socket is the path of a unix socket, or "".
	Socket string

	// OpenPort is the TCP port if the listener requires no token, and otherwise 0.
	OpenPort uint16

	listener      net.Listener
	server        *http.Server
	options       Options
	verify        verifier
	removeSymlink func()
}

// Listen binds ws://IP:PORT or unix://[PATH].
func Listen(address string, options Options) (*Listener, error) {
	l := &Listener{options: options, removeSymlink: func() {}}
	var err error
	if strings.HasPrefix(address, "unix://") {
		l.Socket = ResolveSocketPath(address, options.Home)
		l.Address = "unix://" + l.Socket
		l.listener, l.removeSymlink, err = listenUnix(l.Socket, options.RuntimeDir)
	} else {
		err = l.listenTCP(address)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Listener) listenTCP(address string) error {
	bindAddress, err := settings.ParseWebSocketAddress(address)
	if err != nil {
		return err
	}
	l.verify, err = newVerifier(l.options.Auth)
	if err != nil {
		return err
	}
	if l.verify == nil && !bindAddress.Addr().IsLoopback() {
		return fmt.Errorf("refusing to start non-loopback websocket listener %s without --ws-auth: any client could run commands",
			bindAddress)
	}
	l.listener, err = net.Listen("tcp", bindAddress.String())
	if err != nil {
		return err
	}
	l.Address = "ws://" + l.listener.Addr().String()
	if l.verify == nil {
		l.OpenPort = l.listener.Addr().(*net.TCPAddr).AddrPort().Port()
	}
	return nil
}

type connContextKey struct{}

// Serve calls accept in a new goroutine for each client, until [Listener.Close].
func (l *Listener) Serve(accept func(Conn)) {
	l.server = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.handleRequest(w, r, accept) }),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		ErrorLog:          l.options.ErrorLog,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connContextKey{}, conn)
		},
	}
	go func() {
		err := l.server.Serve(bufferedListener{l.listener, l.options.StallTimeout})
		if !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			l.options.ErrorLog.Printf("%s stopped accepting clients: %v", l.Address, err)
		}
	}()
}

// Close stops accepting clients. Established connections stay open.
func (l *Listener) Close() {
	_ = l.listener.Close()
	if l.server != nil {
		_ = l.server.Close()
	}
	l.removeSymlink()
}

func (l *Listener) handleRequest(w http.ResponseWriter, r *http.Request, accept func(Conn)) {
	_, fromBrowser := r.Header["Origin"]
	switch {
	case fromBrowser: // otherwise any web page could reach a loopback port
		http.Error(w, "requests with an Origin header are rejected", http.StatusForbidden)
		return
	case r.URL.Path == "/readyz", r.URL.Path == "/healthz":
		return
	}
	conn := r.Context().Value(connContextKey{}).(*bufferedConn)
	if l.OpenPort != 0 {
		if err := peeraccount.Check(conn, "without --ws-auth, this listener accepts only the OS account that runs it"); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
	}
	switch {
	case r.URL.Path == "/metrics":
		l.newMetricsHandler().ServeHTTP(w, r)
		return
	case !strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		http.Error(w, "expected a WebSocket upgrade", http.StatusBadRequest)
		return
	}
	if err := l.verify.authorize(r); err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	ws, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has written the HTTP error
	}
	ws.SetReadLimit(-1)
	accept(&webSocketConn{ws: ws, conn: conn, limit: l.options.MessageLimit})
}
