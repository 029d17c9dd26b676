package mcp_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// issuer is an OAuth server and a remote MCP server that requires its tokens. Each refresh token is single-use.
type issuer struct {
	url string

	mu              sync.Mutex
	authorization   url.Values
	issuedCount     int
	access, refresh string
	requiredScope   string
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{}
	_, protected := newRemoteServer(nil)
	mux := http.NewServeMux()
	handleJSON := func(pattern string, handle func(*http.Request) (int, string)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			i.mu.Lock()
			defer i.mu.Unlock()
			status, body := handle(r)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			fmt.Fprint(w, strings.ReplaceAll(body, "URL", i.url))
		})
	}
	handleJSON("/about", func(*http.Request) (int, string) {
		return http.StatusOK, `{"resource":"URL/mcp","authorization_servers":["URL/realm"],"scopes_supported":["read"]}`
	})
	handleJSON("/.well-known/oauth-authorization-server/realm", func(*http.Request) (int, string) {
		return http.StatusOK, `{"issuer":"URL/realm","authorization_endpoint":"URL/grant","token_endpoint":"URL/issue",` +
			`"registration_endpoint":"URL/enrol","code_challenge_methods_supported":["S256"]}`
	})
	handleJSON("/enrol", func(*http.Request) (int, string) { return http.StatusCreated, `{"client_id":"enrolled"}` })
	handleJSON("/issue", i.issueToken)
	mux.HandleFunc("/grant", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		i.updateState(func() { i.authorization = query })
		http.Redirect(w, r, query.Get("redirect_uri")+"?code=granted&state="+query.Get("state"), http.StatusFound)
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if status, challenge := i.checkToken(r); status != http.StatusOK {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer resource_metadata="%s/about"%s`, i.url, challenge))
			w.WriteHeader(status)
			return
		}
		protected.ServeHTTP(w, r)
	})
	i.url = startHTTPServer(t, mux)
	return i
}

func (i *issuer) updateState(change func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change()
}

func (i *issuer) checkToken(r *http.Request) (status int, challenge string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.access == "" || r.Header.Get("Authorization") != "Bearer "+i.access:
		return http.StatusUnauthorized, ""
	case !strings.Contains(i.authorization.Get("scope"), i.requiredScope):
		return http.StatusForbidden, fmt.Sprintf(`, error="insufficient_scope", scope=%q`, i.requiredScope)
	}
	return http.StatusOK, ""
}

func (i *issuer) issueToken(r *http.Request) (int, string) {
	isValid := r.FormValue("code") == "granted" &&
		oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == i.authorization.Get("code_challenge")
	if r.FormValue("grant_type") == "refresh_token" {
		isValid = r.FormValue("refresh_token") == i.refresh
	}
	if !isValid || r.FormValue("resource") != i.authorization.Get("resource") ||
		r.FormValue("client_id") != i.authorization.Get("client_id") {
		return http.StatusBadRequest, `{"error":"invalid_grant"}`
	}
	i.issuedCount++
	i.access, i.refresh = fmt.Sprint("access-", i.issuedCount), fmt.Sprint("refresh-", i.issuedCount)
	return http.StatusOK, fmt.Sprintf(`{"token_type":"Bearer","access_token":%q,"refresh_token":%q,"expires_in":3600}`, i.access, i.refresh)
}

func openURL(t *testing.T, address string) (status int) {
	t.Helper()
	response, err := http.Get(address)
	sdktest.Must(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	sdktest.Must(t, err)
	return response.StatusCode
}

func (f *fixture) startLogin(params protocol.McpServerOauthLoginParams) (page string, query url.Values, result func() string) {
	f.t.Helper()
	params.Name = "r"
	started := sdktest.Call(f, protocol.McpServerOauthLogin, params)
	address, err := url.Parse(started.AuthorizationURL)
	sdktest.Must(f.t, err)
	return started.AuthorizationURL, address.Query(), func() string {
		completed := sdktest.Await(
			f,
			protocol.McpServerOauthLoginCompletedEvent,
			func(n protocol.McpServerOauthLoginCompletedNotification) bool {
				return *n.LoginID == *started.LoginID
			},
		)
		assert.Equal(f.t, "success", completed.Success, completed.Error == nil)
		return protocol.Deref(completed.Error)
	}
}

func (f *fixture) login() url.Values {
	f.t.Helper()
	page, query, result := f.startLogin(protocol.McpServerOauthLoginParams{})
	status := openURL(f.t, page)
	assert.Equal(f.t, "login error", result(), "")
	assert.Equal(f.t, "callback status", status, http.StatusOK)
	return query
}

func (f *fixture) getCredentialsPath() string { return filepath.Join(f.Home, ".credentials.json") }

func TestLogin_ConnectsThreadsAndPersists(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	f := startHost(t, formatHTTPTable("r", i.url+"/mcp", ""))
	assert.Equal(t, "startup error", *f.awaitStatus("r", failed).Error, "The r MCP server is not logged in.")
	status := f.getStatus("r")
	assert.Equal(t, "status", fmt.Sprint(*status.RuntimeStatus, " ", status.AuthStatus), "authenticationRequired notLoggedIn")
	f.assertCallFails("r", "who", "{}", kindLoginRequired, "Auth required")

	foreign := `"other|1":{"server_name":"other","unknown_member":[1]}`
	sdktest.WriteFile(t, f.getCredentialsPath(), "\ufeff{"+foreign+"}\r\n")
	query := f.login()
	assert.Equal(
		t,
		"authorization parameters",
		[]string{query.Get("client_id"), query.Get("scope"), query.Get("resource")},
		[]string{"enrolled", "read", i.url + "/mcp"},
	)
	f.awaitStatus("r", ready)
	assert.Equal(t, "auth status", f.getStatus("r").AuthStatus, protocol.McpAuthStatusOAuth)

	info, err := os.Stat(f.getCredentialsPath())
	sdktest.Must(t, err)
	assert.Equal(t, "file mode", info.Mode().Perm(), 0o600)
	assert.Contains(t, sdktest.ReadFile(t, f.getCredentialsPath()), foreign)
	assert.Contains(t, sdktest.ReadFile(t, f.getCredentialsPath()), `"issuer":"`+i.url+`/realm"`)
	assert.NotContains(t, f.Stderr(), "access-1")

	f.Server = f.Restart()
	assert.Contains(t, f.newThread(protocol.ThreadStartParams{}).callTool("r", "who", "{}"), "Bearer access-1")
}

func TestLogin_OneRefreshForAllHosts(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	f := startHost(t, formatHTTPTable("r", i.url+"/mcp", ""))
	f.login()
	second := (&fixture{Server: sdktest.Start(t, sdktest.Options{Home: f.Home}), t: t}).newThread(protocol.ThreadStartParams{})
	assert.Contains(t, f.callTool("r", "who", "{}"), "access-1")
	assert.Contains(t, second.callTool("r", "who", "{}"), "access-1")

	i.updateState(func() { i.access = "" })
	var results []<-chan string
	for range 8 {
		results = append(results, f.callToolAsync(f.Conn, "r", "who", "{}"), second.callToolAsync(second.Conn, "r", "who", "{}"))
	}
	for _, result := range results {
		assert.Contains(t, <-result, "Bearer access-2")
	}

	// An expired entry as Codex writes it, with no token endpoint.
	var entries map[string]protocol.Raw
	sdktest.Must(t, protocol.Unmarshal([]byte(sdktest.ReadFile(t, f.getCredentialsPath())), &entries))
	for key := range entries {
		entries[key] = fmt.Appendf(nil, `{"server_name":"r","server_url":"%[1]s/mcp","issuer":"%[1]s/realm","client_id":"enrolled",
			"access_token":"access-2","expires_at":1,"refresh_token":"refresh-2","scopes":[]}`, i.url)
	}
	sdktest.WriteFile(t, f.getCredentialsPath(), sdktest.JSON(t, entries))
	assert.Contains(t, f.callTool("r", "who", "{}"), "Bearer access-3")

	i.updateState(func() { i.access, i.refresh = "", "revoked" })
	f.assertCallFails("r", "who", "{}", kindLoginRequired, "requires OAuth reauthentication")
	sdktest.Await(
		f,
		protocol.McpServerStartupStatusUpdatedEvent,
		func(n protocol.McpServerStatusUpdatedNotification) bool { return n.FailureReason != nil },
	)
	assert.Equal(t, "runtime status", *f.getStatus("r").RuntimeStatus, protocol.McpServerConnectionStatusAuthenticationRequired)
}

func TestLogin_AddsMissingScope(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	f := startHost(t, formatHTTPTable("r", i.url+"/mcp", "oauth.client_id = 'known'\noauth_resource = 'urn:tools'"))
	query := f.login()
	assert.Equal(t, "client id and resource", query.Get("client_id")+" "+query.Get("resource"), "known urn:tools")
	f.callTool("r", "who", "{}")
	i.updateState(func() { i.requiredScope = "write" })
	f.assertCallFails("r", "who", "{}", kindLoginRequired, "reauthentication")
	assert.Equal(t, "scopes", f.login().Get("scope"), "read write")
	assert.Contains(t, f.callTool("r", "who", "{}"), "access-2")
}

func TestLogin_Failures(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	config := formatHTTPTable(
		"r",
		i.url+"/mcp",
		"",
	) + formatStdioTable(
		t,
		"s",
		"",
	) + formatHTTPTable(
		"open",
		startHTTPServer(t, http.NotFoundHandler()),
		"",
	)
	f := startHost(t, config)
	assertLoginFails := func(name, kind, value string) {
		t.Helper()
		sdktest.CallErrorKind(f, protocol.McpServerOauthLogin, protocol.McpServerOauthLoginParams{Name: name}, kind, value)
	}
	assertLoginFails("x", kindUnknownServer, "No MCP server named 'x' found.")
	assertLoginFails("s", protocol.KindNotSupported, "OAuth login is only supported for streamable HTTP servers.")
	assertLoginFails("open", kindLoginFailed, "failed to register")

	_, _, awaitReplaced := f.startLogin(protocol.McpServerOauthLoginParams{})
	_, query, awaitDenied := f.startLogin(protocol.McpServerOauthLoginParams{Scopes: []string{"mine"}})
	assert.Contains(t, awaitReplaced(), "a newer login")
	assert.Equal(t, "scopes", query.Get("scope"), "mine")
	assert.Equal(
		t,
		"callback status for a wrong state",
		openURL(t, query.Get("redirect_uri")+"?code=granted&state=wrong"),
		http.StatusBadRequest,
	)
	openURL(t, query.Get("redirect_uri")+"?error=access_denied&state="+query.Get("state"))
	assert.Contains(t, awaitDenied(), "access_denied")
	_, _, awaitTimedOut := f.startLogin(protocol.McpServerOauthLoginParams{TimeoutSecs: new(int64(1))})
	assert.Contains(t, awaitTimedOut(), "timed out")

	sdktest.WriteFile(t, f.getCredentialsPath(), "{broken")
	page, _, awaitUnsaved := f.startLogin(protocol.McpServerOauthLoginParams{})
	assert.Equal(t, "callback status", openURL(t, page), http.StatusBadRequest)
	assert.Contains(t, awaitUnsaved(), "is not a JSON object")
	assert.Equal(t, "credentials file", sdktest.ReadFile(t, f.getCredentialsPath()), "{broken")

	f.WriteConfig("mcp_oauth_credentials_store = 'keyring'\n" + config)
	assertLoginFails("r", kindLoginFailed, "only in a file")
}

func TestLogin_HardLinkedFileIsOverwrittenOnlyWithJournal(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatHTTPTable("r", newIssuer(t).url+"/mcp", ""))
	link, journalDir := filepath.Join(f.Home, "link.json"), filepath.Join(f.Home, "spindle", "journal")
	sdktest.WriteFile(t, f.getCredentialsPath(), "{}")
	assert.NoError(t, os.Link(f.getCredentialsPath(), link))

	sdktest.WriteFile(t, journalDir, "") // a regular file prevents the journal's creation
	page, _, awaitResult := f.startLogin(protocol.McpServerOauthLoginParams{})
	openURL(t, page)
	assert.Contains(t, awaitResult(), ".credentials.json")
	assert.Equal(t, "content without a journal", sdktest.ReadFile(t, link), "{}")

	assert.NoError(t, os.Remove(journalDir))
	f.login()
	assert.Contains(t, sdktest.ReadFile(t, link), "access-2")
}
