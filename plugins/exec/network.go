package exec

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"spindle/internal/rundir"
	"spindle/internal/subprocess"
	"spindle/plugins/exec/proxy"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk"
	"spindle/sdk/services"
)

const (
	// maxNetworkNotices limits the lines that the network adds to one command's output.
	maxNetworkNotices = 20

	privateLoopbackNotice = "the sandbox has its own loopback, which only this thread's sandboxed commands share; " +
		"a server that runs outside the sandbox is not reachable there"
	noProxyNotice = "this command has no network: the profile's host rules need the filtering proxy, which is not available here"
)

// refusalPatterns are lower-case substrings of the errors for a port without a listener.
var refusalPatterns = []string{"connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"}

// commandNetwork is the private loopback of one command, and its proxy if the policy has host rules.
type commandNetwork struct {
	review    func(context.Context, services.Destination, bool) services.HostDecision
	addNotice func(message string)

	// Set by attachNetwork.
	env     map[string]string
	release func()
}

// attachNetwork sets policy.NetworkID to the network that owner's commands share under that policy, and starts the proxy.
// It does nothing if the policy has the host's network. Call network.release when the command has exited.
func (s *server) attachNetwork(owner string, policy *services.Sandbox, network *commandNetwork) {
	network.release = func() {}
	grants, _ := sandbox.ReadPolicy(*policy, "") // an invalid policy is reported when the layout is built
	if grants == nil || grants.Network {
		return
	}
	loopback := sandbox.AcquireNetwork(owner, *policy)
	policy.NetworkID, network.release = loopback.ID, loopback.Release
	if !grants.IsProxied {
		return
	}
	ctx, cancel := context.WithCancel(s.plugin.Context())
	network.release = func() {
		cancel()
		loopback.Release()
	}
	if err := s.startProxy(ctx, loopback, *policy.Paths.Proxy, network); err != nil {
		policy.NetworkID = ""
		network.addNotice(fmt.Sprintf("%s (%v)", noProxyNotice, err))
	}
}

func (s *server) startProxy(ctx context.Context, loopback *sandbox.Network, rules services.ProxyRules, network *commandNetwork) error {
	filter := &proxy.Proxy{
		Rules: rules, Review: network.review, OnBlocked: network.addNotice,
		ListClosedPorts: func() []uint16 { return slices.Concat(s.local.host.Ports, rundir.ListOpenPorts()) },
	}
	httpListener, err := loopback.Listen()
	if err != nil {
		return err
	}
	go filter.ServeHTTPProxy(ctx, httpListener)
	var socksListener net.Listener
	if !rules.DisablesSOCKS {
		socksListener, err = loopback.Listen()
		if err != nil {
			return err
		}
		go filter.ServeSOCKS(ctx, socksListener)
	}
	network.env = proxy.BuildEnvironment(httpListener, socksListener)
	return nil
}

func formatThreadOwner(threadID string) string { return "thread/" + threadID }

func (s *server) closeThreadNetworks(threadID string) {
	s.forwards.stopAll(threadID)
	sandbox.CloseNetworks(formatThreadOwner(threadID))
}

// runWithNetwork runs a command in its thread's private network, and explains in the output what that network has blocked.
func (s *server) runWithNetwork(
	ctx context.Context, call *sdk.Call, params services.RunParams, emit func(services.RunEvent) error,
) (services.Exit, error) {
	grants, _ := sandbox.ReadPolicy(params.Sandbox, "") // an invalid policy is reported when the layout is built
	if grants == nil || grants.Network || params.Terminal == nil {
		return s.recoverAndRun(ctx, call, params, emit)
	}
	output := &annotatedOutput{emit: emit, tail: subprocess.OutputBuffer{TailLimit: 4096}}
	defer output.close()
	network := &commandNetwork{addNotice: output.addNotice, review: s.newThreadReviewer(*params.Terminal, params.Cwd)}
	if isLocal(params.EnvironmentID) {
		s.attachNetwork(formatThreadOwner(params.Terminal.ThreadID), &params.Sandbox, network)
		defer network.release()
	} else if grants.IsProxied {
		output.addNotice(noProxyNotice)
	}
	if network.env != nil {
		maps.Copy(network.env, params.Env)
		params.Env = network.env
	}
	exit, err := s.recoverAndRun(ctx, call, params, output.forward)
	if exit.Code > 0 && params.Sandbox.NetworkID != "" {
		tail := strings.ToLower(output.tail.Tail())
		exit.Denied = exit.Denied || strings.Contains(tail, "network is unreachable") || strings.Contains(tail, "enetunreach")
		if slices.ContainsFunc(refusalPatterns, func(pattern string) bool { return strings.Contains(tail, pattern) }) {
			output.addNotice(privateLoopbackNotice)
		}
	}
	return exit, err
}

// newThreadReviewer returns a reviewer that asks the turn plugin, and denies if it cannot.
func (s *server) newThreadReviewer(
	terminal services.Terminal, cwd string,
) func(context.Context, services.Destination, bool) services.HostDecision {
	return func(ctx context.Context, destination services.Destination, isListed bool) services.HostDecision {
		params := services.HostReviewParams{Terminal: terminal, Cwd: cwd, Destination: destination, IsListed: isListed}
		decision, err := sdk.Invoke(ctx, s.plugin, services.TurnReviewHost, params)
		if err != nil {
			return services.HostDecision{Reason: "its review failed: " + err.Error(), IsProvisional: true}
		}
		return decision
	}
}

// annotatedOutput adds notices to a command's events, each once, and none before the event that identifies the process.
type annotatedOutput struct {
	emit func(services.RunEvent) error
	tail subprocess.OutputBuffer

	mu        sync.Mutex
	notices   []string
	sentCount int
	isOpen    bool
}

func (o *annotatedOutput) forward(event services.RunEvent) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail.Append(event.Output)
	err := o.emit(event)
	if event.ProcessID != "" {
		o.isOpen = true
		o.flushLocked()
	}
	return err
}

func (o *annotatedOutput) addNotice(message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.notices) < maxNetworkNotices && !slices.Contains(o.notices, message) {
		o.notices = append(o.notices, message)
		o.flushLocked()
	}
}

func (o *annotatedOutput) flushLocked() {
	for ; o.isOpen && o.sentCount < len(o.notices); o.sentCount++ {
		// emit fails only after the caller has cancelled.
		_ = o.emit(services.RunEvent{Output: "\n[spindle: " + o.notices[o.sentCount] + "]\n", Stderr: true})
	}
}

func (o *annotatedOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isOpen = false
}
