//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// mcpThread is a host with a thread whose one MCP server is "s".
type mcpThread struct {
	*sdktest.Server
	t     *testing.T
	model *scripted.Model
	id    string
}

func getMcpProgramPath(t *testing.T, name string) string {
	return filepath.Join(getNodeModulesDir(t), "@modelcontextprotocol", name, "dist", "index.js")
}

func startMcpThread(t *testing.T, options sdktest.Options, table string) *mcpThread {
	options.Model, options.Config = sdktest.NewModel(t), "mcp_optional_startup_grace_ms = 0\n"+options.Config+"[mcp_servers.s]\n"+table
	m := &mcpThread{Server: sdktest.Start(t, options), t: t, model: options.Model}
	m.id = m.StartThread(protocol.ThreadStartParams{ApprovalPolicy: protocol.AskForApprovalOnRequest})
	return m
}

func (m *mcpThread) getStatus() protocol.McpServerStatus {
	return sdktest.Call(m, protocol.McpServerStatusList, protocol.ListMcpServerStatusParams{ThreadID: &m.id}).Data[0]
}

func (m *mcpThread) beginCall(tool, arguments string) client.Pending {
	params := protocol.McpServerToolCallParams{ThreadID: m.id, Server: "s", Tool: tool, Arguments: protocol.Raw(arguments)}
	pending, err := m.Client.Begin(protocol.McpServerToolCall.Name, protocol.Raw(sdktest.JSON(m.t, params)))
	assert.NoError(m.t, err)
	return pending
}

func (m *mcpThread) assertResultContains(pending client.Pending, part string) {
	m.t.Helper()
	result, err := pending.Wait(m.t.Context())
	assert.NoError(m.t, err)
	assert.Contains(m.t, string(result), part)
}

func (m *mcpThread) acceptElicitation(content string) {
	sdktest.AwaitRequest(m, protocol.McpServerElicitationRequest).Answer(protocol.McpServerElicitationRequestResponse{
		Action: protocol.McpServerElicitationActionAccept, Content: protocol.Raw(content),
	})
}

// callInTurn runs a turn in which the model calls tool, accepts one elicitation for each of answers, and returns
// the tool's output.
func (m *mcpThread) callInTurn(tool, arguments string, answers ...string) string {
	m.model.Reply(
		scripted.Output(
			fmt.Sprintf(
				`{"type":"function_call","call_id":%[1]q,"namespace":"mcp__s","name":%[1]q,"arguments":%s}`,
				tool,
				sdktest.JSON(m.t, arguments),
			),
		),
	)
	m.model.Reply(scripted.Say("done"))
	turn := m.StartTurn(m.id, "go")
	for _, content := range answers {
		m.acceptElicitation(content)
	}
	m.AwaitTurn(turn)
	requests := m.model.Requests()
	return requests[len(requests)-1].Last().Text()
}

// logIn starts an OAuth login and opens its authorization URL, as a browser would.
func (m *mcpThread) logIn() error {
	login, err := client.Call(m.t.Context(), m.Client, protocol.McpServerOauthLogin, protocol.McpServerOauthLoginParams{Name: "s"})
	if err != nil {
		return err
	}
	page, err := http.Get(login.AuthorizationURL)
	assert.NoError(m.t, err)
	assert.NoError(m.t, page.Body.Close())
	outcome := sdktest.Await(m, protocol.McpServerOauthLoginCompletedEvent)
	if !outcome.Success {
		return fmt.Errorf("the login failed: %s", *outcome.Error)
	}
	return nil
}

func TestMcp_EverythingServer(t *testing.T) {
	program := getMcpProgramPath(t, "server-everything")
	for name, table := range map[string]func(*testing.T) string{
		"stdio": func(*testing.T) string { return fmt.Sprintf("command = 'node'\nargs = [%q]\n", program) },
		"http": func(t *testing.T) string {
			port := findFreeMcpPort(t)
			serveEverything(t, port)
			return formatEverythingURL(port)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := startMcpThread(t, sdktest.Options{}, "default_tools_approval_mode = 'approve'\n"+table(t))
			status := m.getStatus()
			if len(status.Tools) < 10 || len(status.Resources) == 0 || len(status.ResourceTemplates) == 0 {
				t.Fatalf("status: %s", sdktest.JSON(t, status))
			}
			read := sdktest.Call(m, protocol.McpServerResourceRead,
				protocol.McpResourceReadParams{Server: "s", URI: status.Resources[0].URI})
			assert.Contains(m.t, read.Contents[0].URI, status.Resources[0].URI)
			m.assertResultContains(m.beginCall("echo", `{"message":"héllo"}`), "héllo")
			m.assertResultContains(m.beginCall("get-tiny-image", "{}"), `"mimeType":"image/png"`)
			m.assertResultContains(m.beginCall("get-structured-content", `{"location":"Chicago"}`), `"structuredContent":{"temperature"`)
			pending := m.beginCall("trigger-elicitation-request", "{}")
			m.acceptElicitation(`{"name":"Direct"}`)
			m.assertResultContains(pending, "Direct")

			assert.Contains(m.t, m.callInTurn("get_sum", `{"a":20,"b":22}`), "42")
			assert.Contains(m.t, m.callInTurn("trigger_elicitation_request", "{}", `{"name":"InTurn"}`), "InTurn")
			assert.Contains(m.t, m.callInTurn("trigger_long_running_operation", `{"duration":0.2,"steps":2}`), "completed")
			assert.Contains(m.t, sdktest.Await(m, protocol.ItemMcpToolCallProgressEvent).Message, "1/2")

			request := m.model.Requests()[0].Body
			assert.Contains(t, request, "Server Instructions")
			assert.Equal(t, "task-only tool in the status", status.Tools["simulate-research-query"].Name, "simulate-research-query")
			assert.NotContains(t, request, "simulate_research_query")
		})
	}
}

// This server responds to a session that it does not know with 400 instead of 404.
func TestMcp_EverythingServerRestarts(t *testing.T) {
	port := findFreeMcpPort(t)
	stopServer := serveEverything(t, port)
	m := startMcpThread(t, sdktest.Options{}, formatEverythingURL(port))
	m.assertResultContains(m.beginCall("echo", `{"message":"before"}`), "before")
	stopServer()
	serveEverything(t, port)
	m.assertResultContains(m.beginCall("echo", `{"message":"after"}`), "after")
}

func findFreeMcpPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	assert.NoError(t, listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

func formatEverythingURL(port int) string {
	return fmt.Sprintf("url = 'http://127.0.0.1:%d/mcp'\n", port)
}

func serveEverything(t *testing.T, port int) (stop func()) {
	cmd := exec.Command("node", getMcpProgramPath(t, "server-everything"), "streamableHttp")
	cmd.Env = append(cmd.Environ(), fmt.Sprint("PORT=", port))
	assert.NoError(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill() // both fail if the server has already been stopped
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	sdktest.WaitUntil(t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
	return stop
}

func TestMcp_FilesystemServer(t *testing.T) {
	root := t.TempDir()
	m := startMcpThread(t, sdktest.Options{},
		fmt.Sprintf("command = 'node'\nargs = [%q, %q]\n", getMcpProgramPath(t, "server-filesystem"), root))
	m.assertResultContains(m.beginCall("write_file", fmt.Sprintf(`{"path":"%s/a.txt","content":"direct"}`, root)), "a.txt")
	m.assertResultContains(m.beginCall("list_directory", fmt.Sprintf(`{"path":%q}`, m.Work)), `"isError":true`)

	assert.Contains(
		m.t,
		m.callInTurn("read_text_file", fmt.Sprintf(`{"path":"%s/a.txt"}`, root)),
		"direct",
	) // a read-only tool needs no approval
	m.callInTurn("write_file", fmt.Sprintf(`{"path":"%s/b.txt","content":"approved"}`, root), "{}")
	assert.Contains(m.t, sdktest.ReadFile(t, filepath.Join(root, "b.txt")), "approved")
}

// Each server logs in, and the other then uses and refreshes the stored token.
func TestSharedHome_McpLogin(t *testing.T) {
	for name, binaries := range map[string][2]string{"from Codex": {getPeerBinary(t), ""}, "to Codex": {"", getPeerBinary(t)}} {
		t.Run(name, func(t *testing.T) {
			url, home := serveOAuthMcp(t), t.TempDir()
			open := func(binary string) *mcpThread {
				config := "mcp_oauth_credentials_store = 'file'\nfeatures = {plugins = false, apps = false}\n"
				return startMcpThread(t, sdktest.Options{Binary: binary, Home: home, Config: config}, fmt.Sprintf("url = %q\n", url))
			}
			first := open(binaries[0])
			assert.NoError(t, first.logIn())
			first.Stop()
			second := open(binaries[1])
			second.assertResultContains(second.beginCall("any", "{}"), "Bearer refreshed")
		})
	}
}

// serveOAuthMcp starts an MCP server whose access tokens expire after one second.
func serveOAuthMcp(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, _ := io.ReadAll(r.Body) // a client may disconnect
		switch origin, query := "http://"+r.Host, r.URL.Query(); {
		case strings.Contains(r.URL.Path, "oauth-protected-resource"):
			fmt.Fprintf(w, `{"resource":"%[1]s/mcp","authorization_servers":[%[1]q]}`, origin)
		case strings.Contains(r.URL.Path, "oauth-authorization-server"):
			fmt.Fprintf(w, `{"issuer":%[1]q,"authorization_endpoint":"%[1]s/a","token_endpoint":"%[1]s/t","registration_endpoint":"%[1]s/r",
				"response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`, origin)
		case r.URL.Path == "/r":
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, `{"client_id":"c",%s`, body[1:])
		case r.URL.Path == "/a":
			http.Redirect(w, r, query.Get("redirect_uri")+"?code=c&state="+query.Get("state"), http.StatusFound)
		case r.URL.Path == "/t" && strings.Contains(string(body), "grant_type=refresh_token"):
			fmt.Fprint(w, `{"token_type":"Bearer","access_token":"refreshed","refresh_token":"r","expires_in":1}`)
		case r.URL.Path == "/t":
			fmt.Fprint(w, `{"token_type":"Bearer","access_token":"first","refresh_token":"r","expires_in":1}`)
		case r.Header.Get("Authorization") == "":
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case protocol.Member(body, "id") == nil:
			w.WriteHeader(http.StatusAccepted)
		default:
			result := map[string]string{
				"initialize": `{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}`,
				"tools/list": `{"tools":[{"name":"any","inputSchema":{"type":"object"}}]}`,
				"tools/call": fmt.Sprintf(`{"content":[{"type":"text","text":%q}]}`, r.Header.Get("Authorization")),
			}[protocol.Text(protocol.Member(body, "method"))]
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, string(protocol.Member(body, "id")), cmp.Or(result, "{}"))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/mcp"
}
