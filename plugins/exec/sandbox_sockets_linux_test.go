package exec_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

// Each name selects one way of restricting unix sockets: Landlock, the supervisor, or a filter that denies them all.
var socketAccounts = []string{"root", "user", "root, no landlock", "user, no landlock", "user, no landlock, no notification"}

func listenForAnyUser(t *testing.T, path string) string {
	t.Helper()
	listen(t, "unix", path)
	assert.NoError(t, os.Chmod(path, 0o777))
	return path
}

func TestUnixSockets_CreatedOutside(t *testing.T) {
	runAsAccounts(t, socketAccounts, func(t *testing.T, m *accountFixture) {
		stream := listenForAnyUser(t, m.base+"/stream")
		abstract := listen(t, "unix", "@"+m.base)
		for _, address := range []string{m.base + "/datagrams", "@" + m.base + "/datagrams"} {
			datagrams, err := net.ListenPacket("unixgram", address)
			assert.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, datagrams.Close()) })
		}
		assert.NoError(t, os.Chmod(m.base+"/datagrams", 0o777))
		policies := []protocol.SandboxPolicy{
			readOnly, &protocol.SandboxPolicyReadOnly{NetworkAccess: true},
			&protocol.SandboxPolicyWorkspaceWrite{}, &protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: true},
		}
		for _, probe := range []string{
			"dial unix " + stream, "dial unix link", "dial unix " + abstract, "dial unixgram $BASE/datagrams",
			"send-from-pair $BASE/datagrams", "send-from-pair @$BASE/datagrams",
		} {
			m.assertDenied("ln -s $BASE/stream link", "$BASE/probe "+probe, policies...)
		}
		m.assertSucceeds(m.base, policies[1], "getent hosts localhost; $BASE/probe serve-and-dial tcp 127.0.0.1:0; $BASE/probe stream-pair")
		m.assertSucceeds(m.base, policies[1], "$BASE/probe dial udp "+listen(t, "tcp", "127.0.0.1:0"))
	})
}

func TestUnixSockets_CreatedInside(t *testing.T) {
	runAsAccounts(t, socketAccounts[:4], func(_ *testing.T, m *accountFixture) {
		work := m.createWorkspace(":")
		for _, network := range []bool{false, true} {
			for _, address := range []string{"relative.sock", "$PWD/absolute.sock", "/dev/shm/private.sock", "@$PWD"} {
				m.assertSucceeds(work, &protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: network},
					"$BASE/probe serve-and-dial unix "+address)
			}
		}
	})
}

func TestUnixSockets_ListedInProfile(t *testing.T) {
	runAsAccounts(t, socketAccounts, func(t *testing.T, m *accountFixture) {
		listed := listenForAnyUser(t, m.base+"/listed")
		other := listenForAnyUser(t, m.base+"/other")
		sdktest.WriteFile(t, m.Home+"/config.toml", fmt.Sprintf(`
[permissions.dev]
extends = ":read-only"
network = { enabled = true, unix_sockets = { %q = "allow" } }
`, listed))
		assert.NoError(t, os.Chmod(m.Home+"/config.toml", 0o644))
		params := newScriptParams(nil, "for path in "+listed+" "+other+"; do $BASE/probe dial unix $path; echo $?; done")
		params.PermissionProfile = new("dev")
		if t.Name() == "TestUnixSockets_ListedInProfile/user,_no_landlock,_no_notification" {
			sdktest.CallErrorKind(m, protocol.CommandExec, params, services.KindSandboxUnavailable, "allowing the unix socket "+listed)
			return
		}
		assert.Equal(t, "exit codes", sdktest.Call(m, protocol.CommandExec, params).Stdout, "0\n1\n")
	})
}
