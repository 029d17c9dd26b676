package config_test

import (
	"testing"

	"spindle/internal/assert"
)

const networkProfilesConfig = `
[permissions.open]
extends = ":read-only"
network = {enabled = true, allow_local_binding = true, proxy_url = "http://127.0.0.1:3128", allow_upstream_proxy = false}
[permissions.web]
extends = "open"
network.domains = {"**.Example.test." = "allow", "ads.example.test" = "deny", "127.0.0.1" = "allow", "not a host" = "allow"}
[permissions.child]
extends = "web"
network = {enable_socks5 = false, domains = {"ads.example.test" = "allow", "localhost" = "none"}}
[permissions.limited]
extends = "web"
network.mode = "limited"
[permissions.intercepting]
extends = "web"
network.mitm = {}
[permissions.misspelled]
extends = "open"
network.domains = {"ads*.example.test" = "deny"}
`

func TestProfile_NetworkKeys(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": networkProfilesConfig})
	const webRules = `"allow":["**.example.test","localhost"],"deny":["ads.example.test"],"allowsLocalAddresses":true`
	for _, test := range []struct{ id, paths, hasNetwork, warning string }{
		{"open", `{}`, "true", ""},
		{"web", `{"proxy":{` + webRules + `}}`, "true", ""},
		{"child", `{"proxy":{"allow":["**.example.test"],"deny":["ads.example.test"],"allowsLocalAddresses":true,"disablesSocks":true}}`,
			"true", ""},
		{"limited", `{"proxy":{` + webRules + `,"isLimited":true}}`, "true", "blocks HTTPS"},
		{"intercepting", `{"proxy":{"deny":["*"]}}`, "false", "permissions.intercepting.network.mitm"},
		{"misspelled", `{"proxy":{"deny":["*"]}}`, "false", "ads*.example.test"},
	} {
		resolved := s.resolveSettings(nil, `{"change":{"permissions":"`+test.id+`"}}`)
		s.assertJSON(resolved.Settings.Paths, test.paths)
		s.assertJSON(resolved.Settings.SandboxPolicy, `{"type":"readOnly","networkAccess":`+test.hasNetwork+`}`)
		assert.Contains(t, s.encodeJSON(resolved.Warnings), test.warning)
	}

	web := s.resolveSettings(nil, `{"change":{"permissions":"web"}}`)
	replaced := s.resolveSettings(web, `{"change":{"sandboxPolicy":{"type":"workspaceWrite","networkAccess":true}}}`)
	s.assertJSON(replaced.Settings.Paths.Proxy, `{`+webRules+`}`)
}

func TestNetworkProxyFeature_AppliesToEverySandbox(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": `sandbox_mode = "workspace-write"
sandbox_workspace_write.network_access = true
features.network_proxy = {enabled = true, domains = {"example.test" = "allow"}}
permissions.web = {extends = ":read-only", network.enabled = true}
`})
	for _, change := range []string{`{}`, `{"permissions":"web"}`, `{"sandboxPolicy":{"type":"readOnly","networkAccess":true}}`} {
		resolved := s.resolveSettings(nil, `{"change":`+change+`}`)
		assert.Contains(t, s.encodeJSON(resolved.Settings.SandboxPolicy), `"networkAccess":true`)
		s.assertJSON(resolved.Settings.Paths.Proxy, `{"allow":["example.test"]}`)
	}
}

func TestNetworkProxyFeature_UntrustedProjectCannotWidenRules(t *testing.T) {
	const userConfig = `sandbox_mode = "workspace-write"
sandbox_workspace_write.network_access = true
features.network_proxy = {enabled = true, domains = {"*" = "allow", "ads.example.test" = "deny"}}
`
	for _, projectConfig := range []string{
		`features.network_proxy = true`, `features.network_proxy = false`,
		`features.network_proxy = {enabled = true, allow_local_binding = true, domains = {"ads.example.test" = "allow"}}`,
	} {
		t.Run(projectConfig[:min(len(projectConfig), 30)], func(t *testing.T) {
			s := startFixture(t, files{"home/config.toml": userConfig, "work/.codex/config.toml": projectConfig})
			s.assertJSON(s.resolveSettings(nil, `{}`).Settings.Paths.Proxy, `{"allow":["*"],"deny":["ads.example.test"]}`)
		})
	}
}
