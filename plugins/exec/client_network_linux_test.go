package exec_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestClientNetwork_LoopbackAndProxy(t *testing.T) {
	runAsAccounts(t, []string{"root", "user"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, formatProxyConfig(`localhost = "allow"`))
		m.assertSucceeds(f.work, readOnly, "$BASE/probe serve-and-dial tcp 127.0.0.1:0")
		assert.Equal(t, "namespace of the next command", m.assertSucceeds(f.work, readOnly, "readlink /proc/self/ns/net"),
			m.assertSucceeds(f.work, readOnly, "readlink /proc/self/ns/net"))

		port := startHostServer(t)
		for host, expected := range map[string]string{"host.spindle.internal": "from the host", "other.localhost": "403 Forbidden"} {
			params := m.newParams(f.work, nil, "$BASE/netprobe get http://"+host+":"+port+" $HTTP_PROXY")
			assert.Contains(t, sdktest.Call(m, protocol.CommandExec, params).Stdout, expected)
		}
	})
}
