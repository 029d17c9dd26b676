package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// acceptRetryDelay follows a failed accept, such as one for lack of descriptors.
const acceptRetryDelay = 100 * time.Millisecond

// ServeConnections calls handle for each connection of listener, for at most [MaxConnections] at once. It closes a connection
// when handle returns, and the listener and every connection when ctx ends.
func ServeConnections(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	slots := make(chan struct{}, MaxConnections)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptRetryDelay)
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			handle(conn)
		}()
	}
}

// Relay copies in both directions until both have ended or ctx ends, and closes both connections.
func Relay(ctx context.Context, a, b net.Conn) {
	closeBoth := func() {
		_ = a.Close()
		_ = b.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()
	copyUntilEOF := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if tcp, isTCP := to.(*net.TCPConn); isTCP && err == nil {
			_ = tcp.CloseWrite() // the other direction notices a broken connection
			return
		}
		closeBoth()
	}
	var group sync.WaitGroup
	group.Go(func() { copyUntilEOF(a, b) })
	copyUntilEOF(b, a)
	group.Wait()
}
