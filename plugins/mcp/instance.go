package mcp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"spindle/internal/panics"
	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// serverInstance is one launch of a server.
type serverInstance struct {
	startedAt time.Time
	cancel    context.CancelFunc

	// session, err and startupDuration are set before done is closed.
	done            chan struct{}
	session         *session.Session
	err             error
	startupDuration time.Duration

	// frozenTools is the tool list at the time when takeSession moved the session to another instance.
	frozenTools  atomic.Pointer[session.Tools]
	encodedTools encodedToolCache

	graceOnce     sync.Once
	graceDeadline time.Time
}

func (m *manager) launchServer(s *server, handler session.RequestHandler) *serverInstance {
	timeout := s.getStartupTimeout()
	ctx, cancel := context.WithTimeoutCause(
		m.plugin.Context(),
		timeout,
		fmt.Errorf("timed out after %v; startup_timeout_sec sets the limit", timeout),
	)
	instance := &serverInstance{startedAt: time.Now(), cancel: cancel, done: make(chan struct{})}
	m.sessions.Go(func() {
		err := panics.Catch(func() error {
			transport, err := m.newTransport(s)
			if err == nil {
				instance.session, err = session.Open(ctx, transport, m.newSessionOptions(s))
			}
			return err
		})
		cancel()
		instance.startupDuration = time.Since(instance.startedAt)
		if err != nil {
			instance.err = fmt.Errorf("MCP startup failed: %w", err)
			close(instance.done)
			return
		}
		instance.session.SetRequestHandler(handler)
		close(instance.done)
		<-instance.session.Closed()
	})
	return instance
}

func (m *manager) newSessionOptions(s *server) session.Options {
	return session.Options{
		Extensions:      s.extensions,
		IsHandshakeOnly: s.isHandshakeOnly,
		OnToolsChanged:  func() { sdk.Notify(m.plugin, sdk.ToPlugins, services.McpToolsChanged, protocol.Empty{}) },
		OnInvalidTool: func(name string, err error) {
			m.plugin.Log().Warn("an MCP tool is omitted because its input schema is invalid", "server", s.name, "tool", name, "error", err)
		},
	}
}

func (instance *serverInstance) isStartupComplete() bool {
	select {
	case <-instance.done:
		return true
	default:
		return false
	}
}

func (instance *serverInstance) isReady() bool {
	return instance.isStartupComplete() && instance.err == nil
}

func (instance *serverInstance) hasFailed() bool {
	return instance.isStartupComplete() && instance.err != nil
}

// isLive reports whether the instance has an open session that takeSession has not moved.
func (instance *serverInstance) isLive() bool {
	return instance.isReady() && instance.session.Err() == nil && instance.frozenTools.Load() == nil
}

// isDown reports whether the instance is neither starting nor live.
func (instance *serverInstance) isDown() bool {
	return instance.isStartupComplete() && !instance.isLive()
}

// getTools returns the tool list. The instance must be ready.
func (instance *serverInstance) getTools() *session.Tools {
	if frozenTools := instance.frozenTools.Load(); frozenTools != nil {
		return frozenTools
	}
	return instance.session.Tools()
}

// takeSession moves the session to a new instance, or returns nil if it is not live. The receiver retains the tool list.
func (instance *serverInstance) takeSession() *serverInstance {
	if !instance.isLive() {
		return nil
	}
	swapped := instance.frozenTools.CompareAndSwap(nil, instance.session.Tools())
	if !swapped {
		return nil
	}
	return &serverInstance{
		startedAt:       instance.startedAt,
		cancel:          instance.cancel,
		done:            instance.done,
		session:         instance.session,
		startupDuration: instance.startupDuration,
	}
}

// stop cancels the startup, or passes a live session to closeSession. It does not block.
func (instance *serverInstance) stop(closeSession func(*session.Session)) {
	instance.cancel()
	go func() {
		<-instance.done
		if instance.err == nil {
			taken := instance.takeSession()
			if taken != nil {
				closeSession(taken.session)
			}
		}
	}()
}

// startGracePeriod sets how long turns wait for the startup.
// Only the first call has an effect, so a server that hangs delays only one turn.
func (instance *serverInstance) startGracePeriod(grace time.Duration) {
	instance.graceOnce.Do(func() { instance.graceDeadline = time.Now().Add(grace) })
}

// awaitGracePeriod waits for the startup: until the grace deadline, or without a limit if required. It returns only errors of ctx.
func (instance *serverInstance) awaitGracePeriod(ctx context.Context, required bool) error {
	if required || instance.isStartupComplete() {
		return awaitClosed(ctx, instance.done)
	}
	graceCtx, cancel := context.WithDeadline(ctx, instance.graceDeadline)
	defer cancel()
	_ = awaitClosed(graceCtx, instance.done) // the caller checks isReady
	return ctx.Err()
}
