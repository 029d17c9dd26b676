package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"spindle/plugins/mcp/oauth"
	"spindle/plugins/mcp/session"
	"spindle/sdk/protocol"
)

// binding is one enabled server of one thread.
type binding struct {
	thread    *thread
	discovery *discovery

	// server is replaced when a setting changes that does not require a restart.
	server atomic.Pointer[server]

	// loginError is the error of the last call, if that call required a login.
	loginError atomic.Pointer[oauth.LoginRequiredError]

	statusNotifier

	mu        sync.Mutex
	dedicated *serverInstance // the thread's own instance; nil until its first call
	closed    bool
}

// bindServer creates a binding. It restarts a shared instance that is down and was started before reloadedAt.
func (t *thread) bindServer(s *server, reloadedAt time.Time) *binding {
	b := &binding{thread: t}
	b.server.Store(s)
	t.manager.joinDiscovery(b)
	b.notifyStartup(b.getSharedInstance(newDownSinceFilter(reloadedAt)))
	return b
}

func (b *binding) getServer() *server { return b.server.Load() }

func (b *binding) getSharedInstance(isStale func(*serverInstance) bool) *serverInstance {
	return b.thread.manager.getSharedInstance(b, isStale)
}

func (b *binding) getDedicatedInstance() *serverInstance {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.dedicated
}

// getInstance returns the dedicated instance if there is one, and otherwise the shared instance.
func (b *binding) getInstance() *serverInstance {
	if dedicated := b.getDedicatedInstance(); dedicated != nil {
		return dedicated
	}
	return b.getSharedInstance(nil)
}

// connect returns the session of the dedicated instance, and starts the server if it is not running.
func (b *binding) connect(ctx context.Context) (*session.Session, error) {
	var shared *serverInstance
	if b.getDedicatedInstance() == nil {
		shared = b.getSharedInstance((*serverInstance).hasFailed)
		if !shared.isReady() {
			b.notifyStartup(shared)
		}
		if err := b.awaitStart(ctx, shared); err != nil {
			return nil, err
		}
	}
	dedicated := b.ensureDedicatedInstance(shared)
	if dedicated == nil {
		return nil, newUnknownServerError(b.getServer().name)
	}
	if err := b.awaitStart(ctx, dedicated); err != nil {
		return nil, err
	}
	return dedicated.session, nil
}

func (b *binding) awaitStart(ctx context.Context, instance *serverInstance) error {
	if err := awaitClosed(ctx, instance.done); err != nil {
		return err
	}
	if instance.err != nil {
		return protocol.Internal(getErrorKind(instance.err, kindStartupFailed), "failed to get client: %v", instance.err)
	}
	return nil
}

// ensureDedicatedInstance returns the dedicated instance. If none is running, it takes the session of shared or launches the server.
// It returns nil if the binding is closed.
func (b *binding) ensureDedicatedInstance(shared *serverInstance) *serverInstance {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	if b.dedicated != nil && !b.dedicated.isDown() {
		return b.dedicated
	}
	isRestart := b.dedicated != nil
	b.dedicated = nil
	if shared != nil {
		b.dedicated = shared.takeSession()
	}
	handler := b.thread.newRequestHandler(b.getServer().name, origin{})
	if b.dedicated != nil {
		b.dedicated.session.SetRequestHandler(handler)
	} else {
		b.dedicated = b.thread.manager.launchServer(b.getServer(), handler)
	}
	if isRestart {
		b.notifyStartup(b.dedicated)
	}
	if b.thread.id != noThread {
		go b.pinUntilClosed(b.dedicated, b.thread.manager.plugin.Pin())
	}
	return b.dedicated
}

// pinUntilClosed calls unpin when the session closes. The pin prevents a plugin reload from discarding the server's state.
func (b *binding) pinUntilClosed(dedicated *serverInstance, unpin func()) {
	defer unpin()
	<-dedicated.done
	if dedicated.err != nil {
		b.notifyStartup(dedicated)
		return
	}
	<-dedicated.session.Closed()
}

// call sends a request to the dedicated instance. It retries once if the session had ended before the request was accepted.
func (b *binding) call(ctx context.Context, request session.Request, result any) error {
	for retried := false; ; retried = true {
		serverSession, err := b.connect(ctx)
		if err != nil {
			return err
		}
		err = serverSession.Call(ctx, request, result)
		if errors.Is(err, session.ErrNotDelivered) && !retried {
			continue
		}
		loginError, _ := errors.AsType[*oauth.LoginRequiredError](err)
		previous := b.loginError.Swap(loginError)
		if previous == nil && loginError != nil {
			b.queueStatus(protocol.McpServerStartupStateFailed, loginError)
		}
		return err
	}
}

// restartIfDown runs after a reload or login at the time since. It restarts a server that is down.
// For a running server it refreshes the tool list and reports the status "ready".
func (b *binding) restartIfDown(since time.Time) {
	b.loginError.Store(nil)
	b.mu.Lock()
	if b.dedicated != nil && b.dedicated.isDown() {
		b.dedicated = nil
	}
	instance := b.dedicated
	b.mu.Unlock()
	if instance == nil {
		instance = b.getSharedInstance(newDownSinceFilter(since))
	}
	if !instance.isLive() || !instance.startedAt.Before(since) {
		b.notifyStartup(instance)
		return
	}
	instance.session.RefreshTools()
	b.queueStatus(protocol.McpServerStartupStateReady, nil)
}

// newDownSinceFilter returns a predicate that matches an instance that is down and was started before since.
func newDownSinceFilter(since time.Time) func(*serverInstance) bool {
	return func(instance *serverInstance) bool { return instance.isDown() && instance.startedAt.Before(since) }
}

// close leaves the discovery group and passes the dedicated session to closeSession.
func (b *binding) close(closeSession func(*session.Session)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.dedicated != nil {
		b.dedicated.stop(closeSession)
	}
	b.thread.manager.leaveDiscovery(b)
}

func newUnknownServerError(name string) error {
	return protocol.Internal(kindUnknownServer, "unknown MCP server '%s'", name)
}

// getErrorKind returns the data.kind for err, or defaultKind if err has no specific one.
func getErrorKind(err error, defaultKind string) string {
	if _, ok := errors.AsType[*oauth.LoginRequiredError](err); ok {
		return kindLoginRequired
	}
	if errors.Is(err, session.ErrTimeout) {
		return kindTimeout
	}
	return defaultKind
}
