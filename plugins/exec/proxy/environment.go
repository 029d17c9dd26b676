package proxy

import (
	"net"
	"strings"
)

// BuildEnvironment returns the variables that direct common tools to the proxy's listeners. socks may be nil.
func BuildEnvironment(http, socks net.Listener) map[string]string {
	httpURL := "http://" + http.Addr().String()
	otherURL := httpURL
	if socks != nil {
		otherURL = "socks5h://" + socks.Addr().String()
	}
	const privateLoopback = "localhost,127.0.0.1,::1,0.0.0.0"
	variables := map[string]string{"NODE_USE_ENV_PROXY": "1", "CODEX_NETWORK_PROXY_ACTIVE": "1"}
	set := func(names, value string) {
		for name := range strings.FieldsSeq(names) {
			variables[name] = value
			variables[strings.ToLower(name)] = value
		}
	}
	// The tools' own variables override a proxy in their config files, which the command cannot reach.
	set(`HTTP_PROXY HTTPS_PROXY WS_PROXY WSS_PROXY NPM_CONFIG_PROXY NPM_CONFIG_HTTPS_PROXY YARN_HTTP_PROXY YARN_HTTPS_PROXY
		PIP_PROXY CARGO_HTTP_PROXY`, httpURL)
	set("ALL_PROXY FTP_PROXY", otherURL)
	set("NO_PROXY NPM_CONFIG_NOPROXY", privateLoopback)
	return variables
}
