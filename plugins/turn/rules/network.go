package rules

import (
	"fmt"
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// networkRule is a network_rule call.
type networkRule struct {
	hostPattern   string
	protocol      protocol.NetworkApprovalProtocol
	decision      Decision
	justification string
}

// getRuleProtocol returns the protocol that a rules file calls name, or "".
func getRuleProtocol(name string) protocol.NetworkApprovalProtocol {
	switch name {
	case "http":
		return protocol.NetworkApprovalProtocolHTTP
	case "https", "https_connect", "http-connect":
		return protocol.NetworkApprovalProtocolHttps
	case "socks5_tcp":
		return protocol.NetworkApprovalProtocolSocks5Tcp
	case "socks5_udp":
		return protocol.NetworkApprovalProtocolSocks5Udp
	}
	return ""
}

func (s *Set) addNetworkRule(args starlark.Tuple, kwargs []starlark.Tuple) error {
	var r networkRule
	var host, protocolName, decision string
	err := starlark.UnpackArgs("network_rule", args, kwargs,
		"host", &host, "protocol", &protocolName, "decision", &decision, "justification??", &r.justification)
	if err != nil {
		return err
	}
	r.protocol = getRuleProtocol(protocolName)
	if r.protocol == "" {
		return fmt.Errorf(`protocol must be "http", "https", "socks5_tcp" or "socks5_udp", not %q`, protocolName)
	}
	r.decision = map[string]Decision{"allow": Allow, "prompt": Prompt, "deny": Forbidden, "forbidden": Forbidden}[decision]
	if r.decision == NoMatch {
		return fmt.Errorf(`decision must be "allow", "prompt" or "deny", not %q`, decision)
	}
	r.hostPattern, err = services.NormalizeHostPattern(host)
	s.networkRules = append(s.networkRules, r)
	return err
}

// EvaluateHost returns the strictest decision of the rules for destination. An `allow` rule covers only its protocol. The
// others cover all, since a tunnel of one protocol can carry another.
func (s *Set) EvaluateHost(destination services.Destination) (decision Decision, justification string) {
	for _, r := range s.networkRules {
		coversProtocol := r.decision != Allow || r.protocol == destination.Protocol
		if coversProtocol && r.decision > decision && services.MatchesHost([]string{r.hostPattern}, destination.Host) {
			decision, justification = r.decision, r.justification
		}
	}
	return decision, justification
}

func (s *Set) addNetworkRestrictions(loaded *Set) {
	restrictions := slices.DeleteFunc(loaded.networkRules, func(r networkRule) bool { return r.decision < Prompt })
	s.networkRules = append(s.networkRules, restrictions...)
}

// AppendNetworkRule appends a rule for the host and protocol of destination to home/rules/default.rules.
func AppendNetworkRule(home string, destination services.Destination, action protocol.NetworkPolicyRuleAction) error {
	protocolName := string(destination.Protocol)
	if destination.Protocol == protocol.NetworkApprovalProtocolSocks5Tcp {
		protocolName = "socks5_tcp"
	}
	return appendRule(home, fmt.Sprintf("network_rule(host=%s, protocol=%s, decision=%s)",
		syntax.Quote(destination.Host, false), syntax.Quote(protocolName, false), syntax.Quote(string(action), false)))
}
