package exec

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"sync"

	"spindle/internal/peeraccount"
	"spindle/plugins/exec/proxy"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	kindPortUnavailable = "portUnavailable"

	maxForwardsPerThread = 64
)

// portForward is a listener on the host's loopback that leads to a port in a thread's private networks.
type portForward struct {
	localPort int64
	stop      func()
}

type forwardTable struct {
	mu       sync.Mutex
	byThread map[string]map[int64]portForward // by thread id, then by the port in the sandbox
}

func checkPort(field string, port, lowest int64) error {
	if port < lowest || port > math.MaxUint16 {
		return protocol.InvalidParams(protocol.KindInvalidParams, "%s must be between %d and 65535, not %d", field, lowest, port)
	}
	return nil
}

func (s *server) startPortForward(
	ctx context.Context, call *sdk.Call, params protocol.ThreadPortForwardStartParams,
) (response protocol.ThreadPortForwardStartResponse, _ error) {
	localPort := protocol.Deref(params.LocalPort)
	if err := checkPort("port", params.Port, 1); err != nil {
		return response, err
	}
	if err := checkPort("localPort", localPort, 0); err != nil {
		return response, err
	}
	if err := s.checkThreadLoaded(ctx, call, params.ThreadID); err != nil {
		return response, err
	}
	table := &s.forwards
	table.mu.Lock()
	defer table.mu.Unlock()
	forward, exists := table.byThread[params.ThreadID][params.Port]
	switch {
	case exists && localPort != 0 && localPort != forward.localPort:
		return response, protocol.InvalidRequest(kindPortUnavailable, "port %d is already forwarded from localPort %d",
			params.Port, forward.localPort)
	case !exists && len(table.byThread[params.ThreadID]) >= maxForwardsPerThread:
		return response, protocol.InvalidRequest(kindPortUnavailable, "a thread can forward at most %d ports", maxForwardsPerThread)
	case !exists:
		listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", localPort))
		if err != nil {
			return response, protocol.InvalidRequest(kindPortUnavailable, "cannot listen on localPort %d: %v", localPort, err)
		}
		forward = s.serveForward(listener, params.ThreadID, uint16(params.Port))
		table.addLocked(params.ThreadID, params.Port, forward)
	}
	return protocol.ThreadPortForwardStartResponse{
		LocalPort: forward.localPort, URL: fmt.Sprintf("http://127.0.0.1:%d/", forward.localPort),
	}, nil
}

func (s *server) serveForward(listener net.Listener, threadID string, port uint16) portForward {
	ctx, cancel := context.WithCancel(s.plugin.Context())
	unpin := s.plugin.Pin()
	go proxy.ServeConnections(ctx, listener, func(client net.Conn) {
		if err := peeraccount.Check(client, "a forwarded port accepts only the OS account that runs Spindle"); err != nil {
			s.plugin.Log().Warn("rejected a connection", "port", port, "error", err)
			return
		}
		if upstream := dialThreadPort(ctx, threadID, port); upstream != nil {
			proxy.Relay(ctx, client, upstream)
		}
	})
	stop := func() {
		cancel()
		_ = listener.Close() // before the reply, so that the port is free by then
		unpin()
	}
	return portForward{localPort: int64(listener.Addr().(*net.TCPAddr).Port), stop: stop}
}

// dialThreadPort returns nil if none of the thread's commands listens on port.
func dialThreadPort(ctx context.Context, threadID string, port uint16) net.Conn {
	for _, network := range sandbox.ListActiveNetworks(formatThreadOwner(threadID)) {
		// A server that binds "localhost" may have either address.
		for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			if conn, err := network.Dial(ctx, netip.AddrPortFrom(ip, port)); err == nil {
				return conn
			}
		}
	}
	return nil
}

func (s *server) stopPortForward(
	_ context.Context, _ *sdk.Call, params protocol.ThreadPortForwardStopParams,
) (response protocol.ThreadPortForwardStopResponse, _ error) {
	if err := checkPort("port", params.Port, 1); err != nil {
		return response, err
	}
	table := &s.forwards
	table.mu.Lock()
	defer table.mu.Unlock()
	forward, exists := table.byThread[params.ThreadID][params.Port]
	if exists {
		forward.stop()
		delete(table.byThread[params.ThreadID], params.Port)
	}
	return protocol.ThreadPortForwardStopResponse{Stopped: exists}, nil
}

func (table *forwardTable) addLocked(threadID string, port int64, forward portForward) {
	if table.byThread == nil {
		table.byThread = map[string]map[int64]portForward{}
	}
	if table.byThread[threadID] == nil {
		table.byThread[threadID] = map[int64]portForward{}
	}
	table.byThread[threadID][port] = forward
}

func (table *forwardTable) stopAll(threadID string) {
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, forward := range table.byThread[threadID] {
		forward.stop()
	}
	delete(table.byThread, threadID)
}
