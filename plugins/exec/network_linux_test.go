package exec_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/subprocess"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// networkFixture runs an agent's commands under an account. They have the program $BASE/netprobe.
type networkFixture struct {
	*accountFixture
	work string
}

func newNetworkFixture(m *accountFixture, config string) *networkFixture {
	m.Model = sdktest.NewModel(m.t)
	m.WriteConfig(config)
	assert.NoError(m.t, os.Chmod(m.Home+"/config.toml", 0o644))
	probe := sdktest.ReadFile(m.t, sdktest.Build(m.t, "spindle/plugins/exec/testdata/netprobe"))
	syscall.ForkLock.RLock() // a parallel test's child must not inherit the open file, which would make it busy
	err := os.WriteFile(m.base+"/netprobe", []byte(probe), 0o755)
	syscall.ForkLock.RUnlock()
	assert.NoError(m.t, err)
	return &networkFixture{accountFixture: m, work: m.createWorkspace(":")}
}

func (f *networkFixture) startThread(policy protocol.AskForApproval) string {
	return f.StartThread(protocol.ThreadStartParams{Cwd: &f.work, ApprovalPolicy: policy})
}

func (f *networkFixture) startCall(threadID string, step scripted.Step) (turnID string) {
	f.Model.Reply(step)
	f.Model.Reply(scripted.Say("done"))
	return f.StartTurn(threadID, "go")
}

func (f *networkFixture) awaitOutput(turnID string) string {
	f.AwaitTurn(turnID)
	requests := f.Model.Requests()
	return requests[len(requests)-1].Last().Text()
}

func (f *networkFixture) runScript(threadID, script string) string {
	return f.awaitOutput(f.startCall(threadID, scripted.Run(script)))
}

// startServers leaves a command running that serves HTTP on each address.
func (f *networkFixture) startServers(threadID string, addresses ...string) {
	arguments := map[string]any{"cmd": "$BASE/netprobe serve " + strings.Join(addresses, " "), "login": false, "yield_time_ms": 250}
	f.awaitOutput(f.startCall(threadID, scripted.CallTool("exec_command", sdktest.JSON(f.t, arguments))))
	sdktest.WaitUntil(f.t, "the servers to listen", func() bool {
		_, err := os.Stat(f.work + "/listening")
		return err == nil
	})
}

const workspaceConfig = `sandbox_mode = "workspace-write"`

var namespaceAccounts = []string{"root", "user", "user, no landlock"}

func TestPrivateNetwork_SharedByThreadAndPolicy(t *testing.T) {
	runAsAccounts(t, namespaceAccounts, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		threadID, otherID := f.startThread(protocol.AskForApprovalNever), f.startThread(protocol.AskForApprovalNever)
		port := strings.TrimPrefix(listen(t, "tcp", "127.0.0.1:0"), "127.0.0.1") // so that no other program has it on the host
		addresses := []string{"127.0.0.1" + port, f.work + "/server.sock", "@" + f.work}
		f.startServers(threadID, addresses...)
		fetchAll := "$BASE/netprobe fetch " + strings.Join(addresses, " ")

		assert.Equal(t, "responses in the same thread", strings.Count(f.runScript(threadID, fetchAll), "served"), 3)
		assert.Equal(t, "failures in another thread", strings.Count(f.runScript(otherID, fetchAll), "failed:"), 3)
		sdktest.Call(f, protocol.ThreadSettingsUpdate, protocol.ThreadSettingsUpdateParams{
			ThreadID: threadID, SandboxPolicy: &protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.base + "/1/outside"}},
		})
		assert.Equal(t, "failures under another policy", strings.Count(f.runScript(threadID, fetchAll), "failed:"), 3)
	})
}

func TestPrivateNetwork_HostSocketsStayClosed(t *testing.T) {
	runAsAccounts(t, namespaceAccounts, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		threadID := f.startThread(protocol.AskForApprovalNever)
		for _, target := range []string{"unix " + listenForAnyUser(t, f.work+"/host.sock"), "unix " + listen(t, "unix", "@"+f.work)} {
			assert.Contains(t, f.runScript(threadID, "$BASE/probe dial "+target+"; echo status $?"), "status 1")
		}
		output := f.runScript(threadID, "$BASE/probe dial tcp "+listen(t, "tcp", "127.0.0.1:0"))
		assert.Contains(t, output, "connection refused")
		assert.Contains(t, output, "the sandbox has its own loopback")
		output = f.runScript(threadID, "echo interfaces $(tail -n +3 /proc/net/dev | cut -d: -f1 | grep -c -w lo) "+
			"routes $(tail -n +2 /proc/net/route | wc -l) disabled $CODEX_SANDBOX_NETWORK_DISABLED")
		assert.Contains(t, output, "interfaces 1 routes 0 disabled 1")
	})
}

func TestPrivateNetwork_EndsWithThread(t *testing.T) {
	runAsAccounts(t, []string{"root"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		threadID := f.startThread(protocol.AskForApprovalNever)
		_, namespace, _ := strings.Cut(f.runScript(threadID, "readlink /proc/self/ns/net"), "net:")
		directory := fmt.Sprintf("/proc/%d/fd/", f.PluginPID("exec"))
		isOpen := func() bool {
			for name := range strings.FieldsSeq(listNames(t, directory)) {
				if target, _ := os.Readlink(directory + name); target == "net:"+strings.TrimSpace(namespace) {
					return true
				}
			}
			return false
		}
		assert.Equal(t, "the namespace outlives its command", isOpen(), true)
		sdktest.Call(f, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: threadID})
		sdktest.WaitUntil(t, "the namespace to be closed", func() bool { return !isOpen() })
	})
}

func TestPrivateNetwork_SurvivesKilledSpawner(t *testing.T) {
	runAsAccounts(t, []string{"user"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		threadID := f.startThread(protocol.AskForApprovalNever)
		const script = "$BASE/probe serve-and-dial tcp 127.0.0.1:0; echo status $?"
		assert.Contains(t, f.runScript(threadID, script), "status 0")
		killedCount := 0
		for _, pid := range subprocess.ListDescendants(f.PluginPID("exec")) {
			if argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasSuffix(string(argv), "spawner\x00") {
				assert.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
				killedCount++
			}
		}
		assert.Equal(t, "spawners", killedCount, 1)
		for range 2 { // the first command has the idle helper of the killed spawner
			assert.Contains(t, f.runScript(threadID, script), "status 0")
		}
	})
}

func fetchURL(url string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestPortForward_ReachesDevServer(t *testing.T) {
	runAsAccounts(t, []string{"root", "user"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, workspaceConfig)
		threadID := f.startThread(protocol.AskForApprovalNever)
		start := protocol.ThreadPortForwardStartParams{ThreadID: threadID, Port: 3000}
		forward := sdktest.Call(f, protocol.ThreadPortForwardStart, start)
		f.startServers(threadID, "127.0.0.1:3000", "[::1]:3001")
		second := sdktest.Call(f, protocol.ThreadPortForwardStart, protocol.ThreadPortForwardStartParams{ThreadID: threadID, Port: 3001})
		for _, url := range []string{forward.URL, second.URL} {
			assert.Contains(t, f.assertSucceeds(f.base, fullAccess, "$BASE/netprobe get "+url), "served")
		}
		_, err := fetchURL(forward.URL)
		isOtherAccount := os.Geteuid() == 0 && strings.HasSuffix(t.Name(), "/user")
		assert.Equal(t, "the test's own connection is rejected", err != nil, isOtherAccount)

		assert.Equal(t, "repeated request", sdktest.Call(f, protocol.ThreadPortForwardStart, start), forward)
		taken := protocol.ThreadPortForwardStartParams{ThreadID: threadID, Port: 4000, LocalPort: &forward.LocalPort}
		sdktest.CallErrorKind(f, protocol.ThreadPortForwardStart, taken, "portUnavailable", strconv.FormatInt(forward.LocalPort, 10))
		stop := protocol.ThreadPortForwardStopParams{ThreadID: threadID, Port: 3000}
		assert.Equal(t, "stopped", sdktest.Call(f, protocol.ThreadPortForwardStop, stop).Stopped, true)
		sdktest.Call(f, protocol.ThreadPortForwardStart, taken)

		sdktest.Call(f, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: threadID})
		sdktest.WaitUntil(t, "the local port to be free", func() bool {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", second.LocalPort))
			return err == nil && listener.Close() == nil
		})
	})
}

func formatProxyConfig(domains string) string {
	return "default_permissions = \"p\"\n[permissions.p]\nextends = \":workspace\"\n" +
		"network = {enabled = true, domains = {" + domains + "}}\n"
}

// startHostServer returns the port of a server on the host's loopback.
func startHostServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(response, "from the host")
	}))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://127.0.0.1:")
}

func TestProxy_ListedHost(t *testing.T) {
	runAsAccounts(t, namespaceAccounts, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, formatProxyConfig(`localhost = "allow", "denied.localhost" = "deny"`))
		threadID, port := f.startThread(protocol.AskForApprovalNever), startHostServer(t)
		url := "http://host.spindle.internal:" + port
		output := f.runScript(threadID, "for proxy in $HTTP_PROXY $ALL_PROXY; do $BASE/netprobe get "+url+" $proxy; done; "+
			"echo disabled=[$CODEX_SANDBOX_NETWORK_DISABLED]")
		assert.Equal(t, "responses in "+output, strings.Count(output, "from the host"), 2)
		assert.Contains(t, output, "disabled=[]")
		assert.Contains(t, f.runScript(threadID, "$BASE/probe dial tcp 127.0.0.1:"+port), "connection refused")
		for host, reason := range map[string]string{
			"denied.localhost": "the permission profile denies this host",
			"other.localhost":  "the host is not listed, and the approval policy",
		} {
			output := f.runScript(threadID, "$BASE/netprobe get http://"+host+":"+port+" $ALL_PROXY")
			assert.Contains(t, output, "[spindle: the sandbox blocked a connection to "+host+":"+port+": "+reason)
		}

		sdktest.WriteFile(t, f.Home+"/rules/a.rules", `network_rule("localhost", "https", "deny", justification = "Use the mirror.")`)
		assert.NoError(t, os.Chmod(f.Home+"/rules", 0o755))
		assert.NoError(t, os.Chmod(f.Home+"/rules/a.rules", 0o644))
		output = f.runScript(threadID, "$BASE/netprobe get "+url+" $HTTP_PROXY")
		assert.Contains(t, output, "a network_rule denies this host. Use the mirror.")
	})
}

func TestProxy_WithoutNamespacesHasNoNetwork(t *testing.T) {
	runAsAccounts(t, []string{"user, no namespaces"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, strings.Replace(formatProxyConfig(`localhost = "allow"`), ":workspace", ":read-only", 1))
		output := f.runScript(f.startThread(protocol.AskForApprovalNever), "$BASE/probe dial tcp 127.0.0.1:"+startHostServer(t))
		assert.Contains(t, output, "operation not permitted")
		assert.Contains(t, output, "this command has no network")
	})
}

func TestProxy_ApprovalOfUnlistedHost(t *testing.T) {
	runAsAccounts(t, []string{"root"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, formatProxyConfig(""))
		threadID, port := f.startThread(protocol.AskForApprovalOnRequest), startHostServer(t)
		get := "$BASE/netprobe get http://host.spindle.internal:" + port + " $HTTP_PROXY; "
		// runWithDecision answers with one of the available decisions. The second connection needs no approval.
		runWithDecision := func(index int) string {
			turnID := f.startCall(threadID, scripted.Run(get+get))
			request := sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
			assert.Equal(t, "context", *request.Params.NetworkApprovalContext,
				protocol.NetworkApprovalContext{Host: "localhost", Protocol: "http"})
			assert.Contains(t, *request.Params.Reason, "localhost:"+port)
			request.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: request.Params.AvailableDecisions[index]})
			return f.awaitOutput(turnID)
		}
		const accept, acceptForSession, allowRule, denyRule, decline = 0, 1, 2, 3, 4
		assert.Contains(t, runWithDecision(decline), "the host is not listed: rejected by user")
		assert.Equal(t, "responses", strings.Count(runWithDecision(accept), "from the host"), 2)
		assert.Contains(t, runWithDecision(acceptForSession), "from the host")
		assert.Contains(t, f.runScript(threadID, get), "from the host")

		rulesFile := f.Home + "/rules/default.rules"
		for index, expected := range map[int][2]string{allowRule: {"allow", "from the host"}, denyRule: {"deny", "the sandbox blocked"}} {
			threadID = f.startThread(protocol.AskForApprovalOnRequest)
			assert.Contains(t, runWithDecision(index), expected[1])
			assert.Equal(t, "rules", sdktest.ReadFile(t, rulesFile),
				`network_rule(host="localhost", protocol="http", decision="`+expected[0]+`")`+"\n")
			assert.Contains(t, f.runScript(f.startThread(protocol.AskForApprovalOnRequest), get), expected[1])
			assert.NoError(t, os.Remove(rulesFile))
		}
	})
}

func TestProxy_PendingApprovalOutlastsToolCall(t *testing.T) {
	runAsAccounts(t, []string{"root"}, func(t *testing.T, m *accountFixture) {
		f := newNetworkFixture(m, formatProxyConfig(""))
		threadID := f.startThread(protocol.AskForApprovalOnRequest)
		script := "$BASE/netprobe get http://host.spindle.internal:" + startHostServer(t) + " $HTTP_PROXY"
		release := make(chan struct{})
		arguments := map[string]any{"cmd": script, "login": false, "yield_time_ms": 250}
		f.Model.Reply(scripted.CallTool("exec_command", sdktest.JSON(t, arguments)))
		f.Model.Reply(scripted.Hold(release), scripted.Say("done"))
		turnID := f.StartTurn(threadID, "go")
		sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
		close(release)
		sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
		sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: threadID, TurnID: turnID})
		assert.Equal(t, "status", f.AwaitTurn(turnID).Status, protocol.TurnStatusInterrupted)
		sdktest.Await(f, protocol.ItemCommandExecutionOutputDeltaEvent, func(delta protocol.CommandExecutionOutputDeltaNotification) bool {
			return strings.Contains(delta.Delta, "the sandbox blocked a connection")
		})
	})
}
