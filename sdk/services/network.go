package services

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// TurnReviewHost applies the rules files to a connection of a thread's command, and requests an approval if its host is not
// listed.
var TurnReviewHost = newPrivateMethod[HostReviewParams, HostDecision]("private/turn/reviewHost")

// HostLoopbackName is the name by which a proxied command reaches the machine's loopback, since its `localhost` is private.
const HostLoopbackName = "host.spindle.internal"

// Localhost is the normal form of 127.0.0.1 and of [HostLoopbackName].
const Localhost = "localhost"

// ProxyRules configure the filtering proxy. A pattern is a host, `*.domain` for its subdomains, `**.domain` for those and the
// domain itself, or `*`. All are in the form of [NormalizeHostPattern].
type ProxyRules struct {
	Allow []string `json:"allow,omitzero"`
	Deny  []string `json:"deny,omitzero"` // takes precedence over Allow

	// AllowsLocalAddresses lets an allowed name resolve to a loopback or private address.
	AllowsLocalAddresses bool `json:"allowsLocalAddresses,omitzero"`

	// IsLimited allows only GET, HEAD and OPTIONS requests, which excludes CONNECT tunnels.
	IsLimited bool `json:"isLimited,omitzero"`

	DisablesSOCKS bool `json:"disablesSocks,omitzero"`
}

// Includes reports whether r allows all that inner allows. A nil ProxyRules allows everything. It compares patterns and not
// hosts, so it returns false where it cannot be sure.
func (r *ProxyRules) Includes(inner *ProxyRules) bool {
	if r == nil || inner == nil {
		return r == nil
	}
	isSubset := func(subset, superset []string) bool {
		return !slices.ContainsFunc(subset, func(pattern string) bool { return !slices.Contains(superset, pattern) })
	}
	return isSubset(inner.Allow, r.Allow) && isSubset(r.Deny, inner.Deny) && (r.AllowsLocalAddresses || !inner.AllowsLocalAddresses) &&
		(inner.IsLimited || !r.IsLimited) && (inner.DisablesSOCKS || !r.DisablesSOCKS)
}

// Intersect returns rules that both r and other include.
func (r *ProxyRules) Intersect(other *ProxyRules) *ProxyRules {
	switch {
	case other.Includes(r):
		return r
	case r.Includes(other):
		return other
	}
	return &ProxyRules{
		Allow: slices.DeleteFunc(slices.Clone(r.Allow), func(pattern string) bool { return !slices.Contains(other.Allow, pattern) }),
		Deny:  slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Deny, other.Deny)))),

		AllowsLocalAddresses: r.AllowsLocalAddresses && other.AllowsLocalAddresses,
		IsLimited:            r.IsLimited || other.IsLimited,
		DisablesSOCKS:        r.DisablesSOCKS || other.DisablesSOCKS,
	}
}

// NormalizeHost returns the canonical form of a host name or IP address that rules are compared with.
func NormalizeHost(host string) (string, error) {
	const maxNameLength = 253
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	if address, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil && address.Zone() == "" {
		name = address.Unmap().String()
	} else if len(name) > maxNameLength || slices.ContainsFunc(strings.Split(name, "."), isInvalidLabel) {
		return "", fmt.Errorf("%.300q is not an ASCII host name or an IP address", host)
	}
	if name == "127.0.0.1" || name == HostLoopbackName {
		return Localhost, nil
	}
	return name, nil
}

func isInvalidLabel(label string) bool {
	return label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != ""
}

// NormalizeHostPattern is [NormalizeHost] for a pattern of [ProxyRules].
func NormalizeHostPattern(pattern string) (string, error) {
	if pattern == "*" {
		return pattern, nil
	}
	for _, wildcard := range []string{"*.", "**."} {
		if domain, found := strings.CutPrefix(pattern, wildcard); found {
			domain, err := NormalizeHost(domain)
			return wildcard + domain, err
		}
	}
	return NormalizeHost(pattern)
}

// MatchesHost reports whether any of patterns matches host. All must be normalized.
func MatchesHost(patterns []string, host string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		suffix := strings.TrimLeft(pattern, "*")
		return pattern == host || pattern == "**."+host || suffix != pattern && strings.HasSuffix(host, suffix)
	})
}

// Destination is what a command asks the proxy to connect to.
type Destination struct {
	Host     string                           `json:"host"` // normalized
	Port     uint16                           `json:"port"`
	Protocol protocol.NetworkApprovalProtocol `json:"protocol"`
}

// FormatAddress returns host:port.
func (d Destination) FormatAddress() string {
	return net.JoinHostPort(d.Host, strconv.Itoa(int(d.Port)))
}

// HostReviewParams describes a connection that the profile does not deny.
type HostReviewParams struct {
	Terminal    Terminal    `json:"terminal"`
	Cwd         string      `json:"cwd"`
	Destination Destination `json:"destination"`

	// IsListed means that the profile allows the host, so that only a rules file can deny it.
	IsListed bool `json:"isListed,omitzero"`
}

// HostDecision is the result of [TurnReviewHost].
type HostDecision struct {
	IsAllowed bool   `json:"isAllowed"`
	Reason    string `json:"reason,omitzero"` // explains a denial to the model

	// IsProvisional marks a denial made because no running turn could request an approval.
	// The next connection is reviewed again.
	IsProvisional bool `json:"isProvisional,omitzero"`
}
