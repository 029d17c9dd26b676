package account_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

func (s *server) hasAuthFile() bool {
	_, err := os.Stat(s.getAuthPath())
	return err == nil
}

func TestAPIKey_LoginAndLogout(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{Env: []string{"OPENAI_API_KEY=ignored"}})
	assert.Equal(
		t,
		"account before the login",
		s.toJSON(sdktest.Call(s, protocol.AccountRead, protocol.GetAccountParams{})),
		`{"account":null,"requiresOpenaiAuth":true,"userId":null,"workspaceRouting":null}`,
	)
	s.assertAccessFails("", services.KindNoCredentials, s.getAuthPath())
	s.assertLoginFails(newAPIKeyLogin(" "), protocol.KindInvalidParams, "not empty")

	sdktest.WriteFile(t, s.getAuthPath(), "secret but broken")
	s.assertAccessFails("", services.KindNoCredentials, "not a valid credentials file")
	s.login(newAPIKeyLogin(" sk-1\n"))
	assert.Equal(t, "auth mode", s.toJSON(sdktest.Await(s, protocol.AccountUpdatedEvent).AuthMode), `"apikey"`)
	var order []string
	for _, message := range s.Messages() {
		if !strings.HasPrefix(message.Method, "remoteControl") {
			order = append(order, message.Method)
		}
	}
	assert.Equal(t, "message order", s.toJSON(order[len(order)-3:]), `["","account/login/completed","account/updated"]`)

	info, err := os.Stat(s.getAuthPath())
	sdktest.Must(t, err)
	assert.Equal(
		t,
		"file mode, file content, account",
		s.toJSON(info.Mode().String(), protocol.Raw(sdktest.ReadFile(t, s.getAuthPath())), s.readAccount()),
		`["-rw-------",{"auth_mode":"apikey","OPENAI_API_KEY":"sk-1"},{"type":"apiKey"}]`,
	)
	assert.Equal(
		t,
		"token without includeToken",
		s.toJSON(sdktest.Call(s, protocol.GetAuthStatus, protocol.GetAuthStatusParams{}).AuthToken),
		`null`,
	)
	assert.Equal(
		t,
		"token with includeToken",
		s.toJSON(sdktest.Call(s, protocol.GetAuthStatus, protocol.GetAuthStatusParams{IncludeToken: new(true)}).AuthToken),
		`"sk-1"`,
	)
	first := s.getAccess("")
	assert.Equal(
		t,
		"key, base URL, key is in the fingerprint",
		s.toJSON(getBearerToken(first), first.Provider.BaseURL, strings.Contains(first.Credential, "sk-1")),
		`["sk-1","https://api.openai.com/v1",false]`,
	)
	s.assertAccessFails(first.Credential, services.KindCannotRefresh, "rejected the stored API key")

	sdktest.WriteFile(t, s.getAuthPath(), "\ufeff{\r\n\"OPENAI_API_KEY\": \"sk-2\"}\r\n")
	assert.Equal(t, "key after an external write", s.toJSON(getBearerToken(s.getAccess(first.Credential))), `"sk-2"`)

	sdktest.Call(s, protocol.AccountLogout, protocol.Empty{})
	assert.Equal(
		t,
		"auth mode, account, file exists",
		s.toJSON(sdktest.Await(s, protocol.AccountUpdatedEvent).AuthMode, s.readAccount(), s.hasAuthFile()),
		`[null,null,false]`,
	)
}

func newClientTokenLogin(access string) protocol.LoginAccountParams {
	return &protocol.LoginAccountParamsChatgptAuthTokens{AccessToken: access, ChatgptAccountID: "acct"}
}

func TestLogin_RestrictedBySettings(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	s.assertLoginFails(&protocol.LoginAccountParamsChatgpt{}, kindLoginRejected, "`issuer` and `client_id`")
	s.assertLoginFails(&protocol.LoginAccountParamsChatgptDeviceCode{}, kindLoginRejected, "`issuer` and `client_id`")
	s.assertLoginFails(&protocol.LoginAccountParamsAmazonBedrock{}, protocol.KindNotSupported, "Amazon Bedrock")

	s.WriteConfig("cli_auth_credentials_store = 'keyring'")
	s.assertLoginFails(newAPIKeyLogin("k"), protocol.KindNotSupported, "keyring")
	s.WriteConfig("cli_auth_credentials_store = 'ephemeral'")
	s.login(newAPIKeyLogin("k"))
	assert.Equal(t, "key, file exists", s.toJSON(getBearerToken(s.getAccess("")), s.hasAuthFile()), `["k",false]`)

	sdktest.WriteFile(t, s.getAuthPath(), `{"OPENAI_API_KEY":"stored"}`)
	sdktest.Call(s, protocol.AccountLogout, protocol.Empty{})
	assert.Equal(t, "account, file exists", s.toJSON(s.readAccount(), s.hasAuthFile()), `[null,true]`)

	s.WriteConfig("forced_login_method = 'chatgpt'\nforced_chatgpt_workspace_id = 'other'")
	assert.Equal(t, "account", s.toJSON(s.readAccount()), `null`)
	s.assertLoginFails(newAPIKeyLogin("k"), kindLoginRejected, "API key login is disabled. Use ChatGPT login instead.")
	s.assertLoginFails(newClientTokenLogin(signToken("", 1, time.Hour)), kindLoginRejected, "restricted to the workspaces")
}

func TestClientTokens_InMemoryAndRefreshedOnce(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	first, second := signToken("", 1, time.Hour), signToken("", 2, time.Hour)
	s.assertLoginFails(newClientTokenLogin("no-jwt"), kindLoginFailed, "failed to set external auth: invalid ID token format")
	s.login(newClientTokenLogin(first))
	s.assertLoginFails(newAPIKeyLogin("k"), kindLoginRejected, "External auth is active.")
	s.KillPlugin("account")
	stale := s.getAccess("")
	assert.Equal(
		t,
		"token is restored, account id, file exists, account",
		s.toJSON(getBearerToken(stale) == first, stale.Provider.Headers["Chatgpt-Account-Id"], s.hasAuthFile(), s.readAccount()),
		`[true,"acct",false,`+chatgptAccountJSON+`]`,
	)

	var turns sync.WaitGroup
	turns.Go(func() { s.assertAccessFails(stale.Credential, services.KindRefreshFailed, "token unavailable") })
	sdktest.AwaitRequest(s, protocol.AccountChatgptAuthTokensRefresh).Reject("token unavailable")
	turns.Wait()

	for range 20 {
		turns.Go(func() {
			if access, err := s.tryAccess("m", stale.Credential); err != nil || getBearerToken(access) != second {
				t.Errorf("a turn did not get the new token: %v", err)
			}
		})
	}
	request := sdktest.AwaitRequest(s, protocol.AccountChatgptAuthTokensRefresh)
	assert.Equal(t, "refresh params", s.toJSON(request.Params), `{"previousAccountId":"acct","reason":"unauthorized"}`)
	request.Answer(protocol.ChatgptAuthTokensRefreshResponse{AccessToken: second, ChatgptAccountID: "acct"})
	turns.Wait()
	var methods []string
	for _, message := range s.Messages() {
		methods = append(methods, message.Method)
	}
	assert.Equal(
		t,
		"refresh request count, resolved notification was sent",
		s.toJSON(
			strings.Count(strings.Join(methods, " "), "chatgptAuthTokens/refresh"),
			slices.Contains(methods, "serverRequest/resolved"),
		),
		`[2,false]`,
	)

	s.KillPlugin("account")
	assert.Equal(t, "refreshed token is restored", s.toJSON(getBearerToken(s.getAccess("")) == second), "true")
	sdktest.Call(s, protocol.AccountLogout, protocol.Empty{})
	s.KillPlugin("account")
	s.assertAccessFails("", services.KindNoCredentials, "No API key")
}

func TestClientTokens_RefreshTimeout(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	s.login(newClientTokenLogin(signToken("", 1, time.Hour)))
	s.assertAccessFails(s.getAccess("").Credential, services.KindRefreshFailed, "auth refresh request timed out after 10s")
}

func TestSignedOutMethods(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	const params = `{"idempotencyKey":"i","creditType":"credits","voice":"v","accountId":"a","sessionId":"s",` +
		`"challenge":"c","description":"d","title":"t","requestId":1}`
	assertResponse := func(method, expected string) {
		result, failure := s.CallJSON(method, params)
		if failure != nil && strings.HasSuffix(failure.Message, "expected unit") { // the method has no params
			result, failure = s.CallJSON(method, "")
		}
		assert.Contains(t, method+": "+string(result)+sdktest.JSON(t, failure), expected)
	}
	for method, expected := range map[string]string{
		"account/rateLimits/read":              "codex account authentication required to read rate limits",
		"account/usage/read":                   "to read token usage",
		"account/workspaceMessages/read":       "to read workspace messages",
		"account/sendAddCreditsNudgeEmail":     "to notify workspace owner",
		"account/rateLimitResetCredit/consume": "for rate limit reset credits",
		"account/voiceSettings/read":           "for voice settings",
		"account/voiceSettings/write":          "for voice settings",
		"account/securitySetup/read":           `{"notice":null}`,
		"account/gatewayOAuth/read":            `"required":false`,
		"accountSession/list":                  `{"activeSessionId":null,"sessions":[]}`,
		"accountSession/switch":                "requires a managed ChatGPT login",
		"userVerification/status":              `"unavailableReason":"providerUnavailable"`,
		"userVerification/enroll":              `"type":"unavailable"`,
		"userVerification/delete":              `"type":"unavailable"`,
		"userVerification/verify":              `"type":"unavailable"`,
		"userVerification/cancel":              `{}`,
	} {
		assertResponse(method, expected)
	}
	s.login(newAPIKeyLogin("k"))
	assertResponse("account/rateLimits/read", "chatgpt authentication required to read rate limits")
}

func TestLogin_BlankWorkspaceAndInvalidSignature(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	s.WriteConfig("forced_chatgpt_workspace_id = ''")
	const token = "x.eyJlbWFpbCI6ImFAYi5jIn0.x" // {"email":"a@b.c"}
	_, failure := s.CallJSON(
		protocol.AccountLoginStart.Name,
		`{"type":"chatgptAuthTokens","chatgptAccountId":"w","accessToken":"`+token+`"}`,
	)
	assert.Equal(t, "login error", s.toJSON(failure), "null")
	assert.Equal(
		t,
		"email",
		s.toJSON(sdktest.Call(s, protocol.AccountRead, protocol.GetAccountParams{}).Account.(*protocol.AccountChatgpt).Email),
		`"a@b.c"`,
	)
}

func TestLogin_HardLinkedFileIsOverwrittenOnlyWithJournal(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	const original = `{"OPENAI_API_KEY":"sk-old"}`
	link, journalDir := filepath.Join(s.Home, "link.json"), filepath.Join(s.Home, "spindle", "journal")
	sdktest.WriteFile(t, s.getAuthPath(), original)
	assert.NoError(t, os.Link(s.getAuthPath(), link))

	sdktest.WriteFile(t, journalDir, "") // a regular file prevents the journal's creation
	s.assertLoginFails(newAPIKeyLogin("sk-new"), protocol.KindInternal, "auth.json")
	assert.Equal(t, "content without a journal", sdktest.ReadFile(t, link), original)

	assert.NoError(t, os.Remove(journalDir))
	s.login(newAPIKeyLogin("sk-new"))
	assert.Contains(t, sdktest.ReadFile(t, link), "sk-new")
	info, err := os.Stat(link)
	assert.NoError(t, err)
	assert.Equal(t, "file mode", info.Mode().Perm(), 0o600)
	entries, err := os.ReadDir(journalDir)
	assert.NoError(t, err)
	assert.Equal(t, "files left in the journal", len(entries), 0)
}
