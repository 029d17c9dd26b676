package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"spindle/plugins/config/layers"
	"spindle/sdk/services"
)

// proxyResolver accumulates the proxy keys of `[features.network_proxy]` and of a chain of profiles. A later key takes
// precedence, except that a denied pattern stays denied.
type proxyResolver struct {
	merged layers.ProxySettings

	// unenforcedKey names a setting that may be a restriction and is not implemented. It disables the network.
	unenforcedKey string
}

func newProxyResolver(stack *layers.Stack) *proxyResolver {
	r := &proxyResolver{}
	if stack.Features["network_proxy"] {
		r.merged.Domains = map[string]string{}
		r.addSettings("features.network_proxy", stack.Settings.Features.NetworkProxy.ProxySettings)
	}
	return r
}

// addSettings adds the keys of the table at the dotted path.
func (r *proxyResolver) addSettings(path string, settings layers.ProxySettings) {
	merged := &r.merged
	merged.Mode = cmp.Or(settings.Mode, merged.Mode)
	merged.AllowLocalBinding = cmp.Or(settings.AllowLocalBinding, merged.AllowLocalBinding)
	merged.EnableSOCKS5 = cmp.Or(settings.EnableSOCKS5, merged.EnableSOCKS5)
	if settings.Domains != nil && merged.Domains == nil {
		merged.Domains = map[string]string{}
	}
	for _, key := range slices.Sorted(maps.Keys(settings.Domains)) {
		pattern, err := services.NormalizeHostPattern(key)
		switch permission := settings.Domains[key]; {
		case err != nil && permission == "deny":
			r.unenforcedKey = fmt.Sprintf("%s.domains.%q", path, key)
		case err == nil && merged.Domains[pattern] != "deny": // an invalid `allow` pattern matches no host
			merged.Domains[pattern] = permission
		}
	}
	for _, key := range slices.Sorted(maps.Keys(settings.Other)) {
		if !layers.IsHarmlessNetworkKey(key) {
			r.unenforcedKey = path + "." + key
		}
	}
}

// applyTo sets the proxy rules of sandbox, or disables its network if they cannot be enforced.
func (r *proxyResolver) applyTo(sandbox *sandboxConfig) {
	if r.unenforcedKey != "" && hasNetwork(sandbox.policy) {
		sandbox.policy, sandbox.paths.UnixSockets = removeNetwork(sandbox.policy), nil
		sandbox.warning = fmt.Sprintf("Spindle cannot enforce `%s`, so sandboxed commands have no network.", r.unenforcedKey)
	}
	if r.unenforcedKey != "" { // neither a grant nor a client's policy can then open the network
		sandbox.paths.Proxy = &services.ProxyRules{Deny: []string{"*"}}
		return
	}
	merged := r.merged
	if merged.Domains == nil && merged.Mode != "limited" {
		return
	}
	rules := &services.ProxyRules{
		AllowsLocalAddresses: merged.AllowLocalBinding != nil && *merged.AllowLocalBinding,
		IsLimited:            merged.Mode == "limited",
		DisablesSOCKS:        merged.EnableSOCKS5 != nil && !*merged.EnableSOCKS5,
	}
	for _, pattern := range slices.Sorted(maps.Keys(merged.Domains)) {
		switch merged.Domains[pattern] {
		case "allow":
			rules.Allow = append(rules.Allow, pattern)
		case "deny":
			rules.Deny = append(rules.Deny, pattern)
		}
	}
	sandbox.paths.Proxy = rules
	if rules.IsLimited && hasNetwork(sandbox.policy) {
		sandbox.warning = "Spindle does not intercept TLS, so `network.mode = \"limited\"` blocks HTTPS in sandboxed commands."
	}
}
