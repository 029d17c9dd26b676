package rules_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestEvaluateHost_StrictestRuleApplies(t *testing.T) {
	set := loadRules(t, createRulesHome(t, `
network_rule("**.Example.test", "https_connect", "allow")
network_rule("ads.example.test", "http", "deny")
network_rule("upload.example.test", "socks5_tcp", "prompt")
`))
	assert.NoError(t, set.LoadRestrictions([]string{createRulesHome(t, `
network_rule("project.test", "https", "allow")
network_rule("api.example.test", "https", "forbidden")
`)}))
	for host, expected := range map[string]rules.Decision{
		"example.test": rules.Allow, "ads.example.test": rules.Forbidden, "upload.example.test": rules.Prompt,
		"project.test": rules.NoMatch, "api.example.test": rules.Forbidden,
	} {
		actual, _ := set.EvaluateHost(services.Destination{Host: host, Protocol: protocol.NetworkApprovalProtocolHttps})
		assert.Equal(t, host, actual, expected)
	}
	actual, _ := set.EvaluateHost(services.Destination{Host: "example.test", Protocol: protocol.NetworkApprovalProtocolHTTP})
	assert.Equal(t, "another protocol than the allow rule's", actual, rules.NoMatch)
}

func TestNetworkRule_InvalidArguments(t *testing.T) {
	for arguments, cause := range map[string]string{
		`"https://a.test", "https", "deny"`: `"https://a.test"`, `"a.test", "ftp", "deny"`: `"ftp"`, `"a.test", "http", "block"`: `"block"`,
	} {
		_, err := rules.Load([]string{createRulesHome(t, "network_rule("+arguments+")")})
		if err == nil {
			t.Fatalf("network_rule(%s) was accepted", arguments)
		}
		assert.Contains(t, err.Error(), "default.rules:1")
		assert.Contains(t, err.Error(), cause)
	}
}
