// Package proxy is the filtering proxy through which a sandboxed command reaches the network: HTTP, CONNECT and SOCKS5 TCP.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"spindle/sdk/services"
)

const (
	dialTimeout      = 30 * time.Second
	handshakeTimeout = 30 * time.Second

	// MaxConnections limits the open connections of one listener. Further ones wait.
	MaxConnections = 256

	// maxDestinations limits the decisions that are stored for one command.
	maxDestinations = 4096
)

// The values of the x-proxy-error header.
const (
	blockedByAllowlist = "blocked-by-allowlist"
	blockedByDenylist  = "blocked-by-denylist"
	blockedByMethod    = "blocked-by-method-policy"
	blockedByPolicy    = "blocked-by-policy"
)

// blockedError is a connection that the rules do not allow.
type blockedError struct {
	code, address, reason string
}

func (e *blockedError) Error() string {
	return fmt.Sprintf("the sandbox blocked a connection to %s: %s", e.address, e.reason)
}

// Proxy serves one command. Set its fields before the first use.
type Proxy struct {
	Rules services.ProxyRules

	// Review decides on a destination that Rules do not deny. isListed is true if they allow it.
	Review func(ctx context.Context, destination services.Destination, isListed bool) services.HostDecision

	// ListClosedPorts returns the ports that are never reachable, since a Spindle there would take the proxy for the user.
	ListClosedPorts func() []uint16

	// OnBlocked receives the description of each blocked connection.
	OnBlocked func(message string)

	reviews   singleflight.Group
	mu        sync.Mutex
	decisions map[services.Destination]services.HostDecision
}

// authorize decides on a destination by its name, before any lookup: a DNS query would already leave the machine.
func (p *Proxy) authorize(ctx context.Context, destination services.Destination) error {
	address := destination.FormatAddress()
	if services.MatchesHost(p.Rules.Deny, destination.Host) {
		return &blockedError{blockedByDenylist, address, "the permission profile denies this host"}
	}
	isListed := services.MatchesHost(p.Rules.Allow, destination.Host)
	if literal, isLiteral := parseLiteral(destination.Host); isLiteral && isListed {
		isListed = p.isAddressAllowed(literal) // a wildcard does not cover a local address
	}
	decision := p.getDecision(ctx, destination, isListed)
	switch {
	case decision.IsAllowed:
		return nil
	case isListed:
		return &blockedError{blockedByDenylist, address, decision.Reason}
	}
	return &blockedError{blockedByAllowlist, address, decision.Reason}
}

// getDecision calls Review once for each destination, also if connections to it are concurrent.
func (p *Proxy) getDecision(ctx context.Context, destination services.Destination, isListed bool) services.HostDecision {
	result, _, _ := p.reviews.Do(fmt.Sprint(destination), func() (any, error) {
		p.mu.Lock()
		decision, isDecided := p.decisions[destination]
		p.mu.Unlock()
		if isDecided {
			return decision, nil
		}
		decision = p.Review(ctx, destination, isListed)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.decisions == nil || len(p.decisions) >= maxDestinations {
			p.decisions = map[services.Destination]services.HostDecision{}
		}
		if !decision.IsProvisional {
			p.decisions[destination] = decision
		}
		return decision, nil
	})
	return result.(services.HostDecision)
}

// dial connects to an authorized host:port. It checks each address that the name resolves to just before the connect, so that
// no second lookup can return another.
func (p *Proxy) dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	_, isLiteral := parseLiteral(host)
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return p.checkResolved(address, target, isLiteral)
	}}
	if strings.HasSuffix(host, "."+services.Localhost) { // RFC 6761
		host = services.Localhost
	}
	return dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, port))
}

// checkResolved checks one address of a host. isLiteral means that the host was that address, which is already authorized.
func (p *Proxy) checkResolved(address string, target netip.AddrPort, isLiteral bool) error {
	ip := target.Addr().Unmap().WithZone("")
	switch name := formatLiteral(ip); {
	case slices.Contains(p.ListClosedPorts(), target.Port()):
		return &blockedError{blockedByPolicy, address, "a Spindle without a token listens on that port"}
	case slices.Contains(p.Rules.Deny, name):
		return &blockedError{blockedByDenylist, address, fmt.Sprintf("it resolves to %s, which the permission profile denies", ip)}
	case !isLiteral && !p.isAddressAllowed(ip):
		return &blockedError{blockedByPolicy, address, fmt.Sprintf("it resolves to the local address %s, which is not listed", ip)}
	}
	return nil
}

// isAddressAllowed reports whether an allowed host may have the address ip.
func (p *Proxy) isAddressAllowed(ip netip.Addr) bool {
	switch classifyAddress(ip) {
	case publicAddress:
		return true
	case localAddress:
		if p.Rules.AllowsLocalAddresses {
			return true
		}
	case specialAddress:
	}
	return slices.Contains(p.Rules.Allow, formatLiteral(ip))
}

// reportBlocked passes err to OnBlocked and returns it, if it is a blocked connection. Otherwise it returns nil.
func (p *Proxy) reportBlocked(err error) *blockedError {
	blocked, isBlocked := errors.AsType[*blockedError](err)
	if isBlocked {
		p.OnBlocked(blocked.Error())
	}
	return blocked
}

// openTunnel authorizes destination and connects to it.
func (p *Proxy) openTunnel(ctx context.Context, destination services.Destination) (net.Conn, error) {
	if p.Rules.IsLimited {
		return nil, &blockedError{blockedByMethod, destination.FormatAddress(), `network.mode = "limited" allows no HTTPS or other tunnel`}
	}
	if err := p.authorize(ctx, destination); err != nil {
		return nil, err
	}
	return p.dial(ctx, "tcp", destination.FormatAddress())
}
