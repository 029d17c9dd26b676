// Package mcp is the bundled mcp plugin: it runs the user's MCP servers.
//
// A thread has one binding per enabled server. Bindings with equal launch settings form a discovery group, which starts
// one shared instance to list the tools. A thread gets a dedicated instance at its first call, so that threads share no
// server state. The first thread to call takes over the session of the shared instance.
package mcp

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"spindle/internal/panics"
	"spindle/plugins/mcp/oauth"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The data.kind values of this plugin's errors.
const (
	kindUnknownServer = "unknownMcpServer"
	kindStartupFailed = "mcpStartupFailed"
	kindLoginRequired = "mcpLoginRequired"
	kindToolDisabled  = "mcpToolDisabled"
	kindCallFailed    = "mcpCallFailed"
	kindTimeout       = "mcpTimeout"
	kindLoginFailed   = "mcpLoginFailed"
	kindStreamFailed  = "mcpEventStreamFailed"
	kindNotSubscribed = "notSubscribed"
)

// manager is the plugin's state.
type manager struct {
	plugin      *sdk.Plugin
	cwd         string // working directory of the servers that belong to no thread
	credentials *oauth.Store

	clients     clientRegistry
	discoveries discoveryRegistry
	streams     streamRegistry
	logins      loginRegistry

	// generation is incremented whenever the set of servers may have changed.
	generation atomic.Int64
	reloadedAt atomic.Pointer[time.Time] // stored before generation is incremented

	// usesHandshake maps each URL to its [session.Endpoint].UsesHandshake.
	usesHandshake sync.Map

	// sessions counts the server instances that have not exited.
	sessions sync.WaitGroup

	mu      sync.Mutex
	threads map[string]*thread
}

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("mcp")
	m := &manager{plugin: p, threads: map[string]*thread{}, clients: clientRegistry{open: map[uint64]*client{}}}
	p.OnStart(m.start)
	p.OnStop(m.stop)

	sdk.HandleDeferred(p, protocol.McpServerStatusList, handleUnqueued(m.listStatus))
	sdk.HandleDeferred(p, protocol.McpServerToolCall, handleUnqueued(m.callDirectly))
	sdk.HandleDeferred(p, protocol.McpServerResourceRead, handleUnqueued(m.readResource))
	sdk.Handle(p, protocol.ConfigMcpServerReload, m.reload)
	sdk.Handle(p, protocol.McpServerOauthLogin, m.startLogin)
	sdk.HandleDeferred(p, protocol.McpServerEventStreamStart, m.startStream)
	sdk.Handle(p, protocol.McpServerEventStreamStop, m.stopStream)

	sdk.Handle(p, services.McpAttach, m.attachThread)
	sdk.HandleDeferred(p, services.McpTools, m.listTools)
	sdk.HandleStream(p, services.McpCall, m.callInTurn)

	sdk.Watch(p, sdk.ConnectionOpened, func(_ context.Context, client sdk.Client) { m.getOrAddClient(client) })
	sdk.Watch(p, services.ThreadUnloaded, func(_ context.Context, ref services.ThreadRef) { m.removeThread(ref.ThreadID) })
	sdk.Watch(p, services.ThreadUnsubscribed, m.cancelUnsubscribedStreams)
	sdk.Watch(p, services.ConfigChanged, m.handleConfigChanged)
	sdk.Watch(p, services.BundlesChanged, m.handleBundlesChanged)
	return p
}

func (m *manager) start(context.Context) (err error) {
	m.credentials = oauth.NewStore(m.plugin.Env().Home)
	for _, client := range m.plugin.Env().Clients {
		m.getOrAddClient(client)
	}
	m.cwd, err = os.Getwd()
	return err
}

// stop closes every session and waits for the servers to exit. Those that remain are killed when the process exits.
func (m *manager) stop(ctx context.Context) {
	for _, t := range m.listThreads() {
		m.removeThread(t.id)
	}
	exited := make(chan struct{})
	go func() {
		m.sessions.Wait()
		close(exited)
	}()
	_ = awaitClosed(ctx, exited)
}

// handleUnqueued wraps handle so that it releases the serialization queue immediately and a slow server blocks no other request.
func handleUnqueued[P, R any](
	handle func(context.Context, *sdk.Call, P) (R, error),
) func(context.Context, *sdk.Call, P, *sdk.Reply[R]) error {
	return func(ctx context.Context, call *sdk.Call, params P, reply *sdk.Reply[R]) error {
		go func() {
			call.WaitForCapacity() // the server's response may be large
			err := panics.Catch(func() error {
				response, err := handle(ctx, call, params)
				if err == nil {
					reply.Send(response)
				}
				return err
			})
			if err != nil {
				reply.Fail(err)
			}
		}()
		return nil
	}
}

func awaitClosed(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
