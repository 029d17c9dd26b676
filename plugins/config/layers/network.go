package layers

import (
	"spindle/sdk/protocol"
)

// ProxySettings are the keys that a profile's `network` table and `[features.network_proxy]` have in common.
type ProxySettings struct {
	Enabled           *bool                   `json:"enabled"`
	UnixSockets       map[string]string       `json:"unix_sockets"`
	Domains           map[string]string       `json:"domains"` // host pattern to "allow", "deny" or "none"
	Mode              string                  `json:"mode"`
	AllowLocalBinding *bool                   `json:"allow_local_binding"`
	EnableSOCKS5      *bool                   `json:"enable_socks5"`
	Other             map[string]protocol.Raw `json:",embed"`
}

// ProxyFeature decodes features.network_proxy, which is a boolean or a table.
type ProxyFeature struct{ ProxySettings ProxySettings }

// UnmarshalJSON decodes a table. It ignores a boolean, because [Stack].Features already holds that value.
func (f *ProxyFeature) UnmarshalJSON(data []byte) error {
	if protocol.Raw(data).Kind() != '{' {
		return nil
	}
	return protocol.Unmarshal(data, &f.ProxySettings)
}

// IsHarmlessNetworkKey reports whether ignoring a key of [ProxySettings].Other lifts no restriction.
func IsHarmlessNetworkKey(key string) bool {
	node := getKeyTree().children["permissions"].findChild("*").findChild("network").children[key]
	return node != nil && node.class == ClassHarmless
}
