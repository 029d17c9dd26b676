package account_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

// issuer is an OAuth server whose authorization code equals the PKCE challenge, and whose refresh tokens are single-use.
type issuer struct {
	*httptest.Server
	serial, polls atomic.Int64
	revoked       atomic.Value
}

func newIssuer(t *testing.T) *issuer {
	i, mux := &issuer{}, http.NewServeMux()
	getMember := func(body []byte, name string) string { return protocol.Text(protocol.Member(body, name)) }
	mux.HandleFunc("GET /oauth/authorize", func(w http.ResponseWriter, r *http.Request) {
		query := url.Values{"state": {r.FormValue("state")}, "code": {r.FormValue("code_challenge")}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+query.Encode(), http.StatusFound)
	})
	mux.HandleFunc("POST /oauth/token", func(w http.ResponseWriter, r *http.Request) {
		serial := i.serial.Load()
		valid := r.FormValue("client_id") == "ours" && r.FormValue("code") == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier"))
		body, _ := io.ReadAll(r.Body)
		valid = valid || getMember(body, "client_id") == "ours" && getMember(body, "refresh_token") == fmt.Sprint("refresh-", serial)
		isAccepted := valid && i.serial.CompareAndSwap(serial, serial+1)
		if !isAccepted {
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(
			w,
			`{"id_token":%[1]q,"access_token":%[1]q,"refresh_token":"refresh-%d"}`,
			signToken(i.URL, serial+1, time.Hour),
			serial+1,
		)
	})
	mux.HandleFunc("POST /oauth/revoke", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		i.revoked.Store(getMember(body, "token"))
	})
	mux.HandleFunc("POST /api/accounts/deviceauth/usercode", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"device_auth_id":"d","user_code":"ABCD","interval":"0"}`)
	})
	mux.HandleFunc("POST /api/accounts/deviceauth/token", func(w http.ResponseWriter, _ *http.Request) {
		pollCount := i.polls.Add(1)
		if pollCount < 3 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `{"authorization_code":%q,"code_verifier":"v"}`, oauth2.S256ChallengeFromVerifier("v"))
	})
	i.Server = httptest.NewServer(mux)
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) formatSettings() string {
	return fmt.Sprintf("{issuer: %q, client_id: ours, callback_port: 0}", i.URL)
}

func (s *server) startBrowserLogin() *protocol.LoginAccountResponseChatgpt {
	return s.login(&protocol.LoginAccountParamsChatgpt{}).(*protocol.LoginAccountResponseChatgpt)
}

func (s *server) openURL(address string) int {
	s.t.Helper()
	response, err := http.Get(address)
	sdktest.Must(s.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func (s *server) awaitLoginResult(loginID string) []any {
	s.t.Helper()
	n := sdktest.Await(
		s,
		protocol.AccountLoginCompletedEvent,
		func(n protocol.AccountLoginCompletedNotification) bool { return protocol.Deref(n.LoginID) == loginID },
	)
	return []any{n.Success, n.Error}
}

func TestLogin_Browser(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	s := startHost(t, i.formatSettings(), sdktest.Options{})
	login := s.startBrowserLogin()
	assert.Equal(t, "callback status for a wrong state", s.toJSON(s.openURL(strings.Replace(login.AuthURL, "state=", "state=x", 1))), "400")
	assert.Equal(
		t,
		"callback status, login result",
		s.toJSON(s.openURL(login.AuthURL), s.awaitLoginResult(login.LoginID)),
		`[200,[true,null]]`,
	)
	assert.Equal(
		t,
		"notification, account",
		s.toJSON(sdktest.Await(s, protocol.AccountUpdatedEvent), s.readAccount()),
		`[{"authMode":"chatgpt","planType":"pro","reason":null},`+chatgptAccountJSON+`]`,
	)

	sdktest.Call(s, protocol.AccountRead, protocol.GetAccountParams{RefreshToken: true})
	sdktest.Call(s, protocol.AccountLogout, protocol.Empty{})
	assert.Equal(t, "revoked token, file exists", s.toJSON(i.revoked.Load(), s.hasAuthFile()), `["refresh-2",false]`)
}

func TestLogin_AlwaysCompletes(t *testing.T) {
	t.Parallel()
	s := startHost(t, newIssuer(t).formatSettings(), sdktest.Options{})
	replaced, cancelled := s.startBrowserLogin(), s.startBrowserLogin()
	assert.Equal(t, "result of the replaced login", s.toJSON(s.awaitLoginResult(replaced.LoginID)), `[false,"login was cancelled"]`)
	for _, expected := range []string{`"canceled"`, `"notFound"`} {
		assert.Equal(
			t,
			"cancel status",
			s.toJSON(sdktest.Call(s, protocol.AccountLoginCancel, protocol.CancelLoginAccountParams{LoginID: cancelled.LoginID}).Status),
			expected,
		)
	}
	assert.Equal(t, "result of the cancelled login", s.toJSON(s.awaitLoginResult(cancelled.LoginID)), `[false,"login was cancelled"]`)
	sdktest.CallErrorKind(
		s,
		protocol.AccountLoginCancel,
		protocol.CancelLoginAccountParams{LoginID: "x"},
		protocol.KindInvalidParams,
		"invalid login id: x",
	)

	rejected := s.startBrowserLogin()
	assert.Equal(
		t,
		"callback status for a wrong challenge",
		s.toJSON(s.openURL(strings.Replace(rejected.AuthURL, "code_challenge=", "code_challenge=x", 1))),
		"400",
	)
	assert.Equal(
		t,
		"result of the rejected login",
		s.toJSON(s.awaitLoginResult(rejected.LoginID)),
		`[false,"token exchange failed: the issuer responded with status 400"]`,
	)

	interrupted := s.startBrowserLogin()
	s.KillPlugin("account")
	assert.Equal(
		t,
		"account, login succeeded, file exists",
		s.toJSON(s.readAccount(), s.awaitLoginResult(interrupted.LoginID)[0], s.hasAuthFile()),
		`[null,false,false]`,
	)
}

func TestLogin_DeviceCode(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	s := startHost(t, i.formatSettings(), sdktest.Options{})
	login := s.login(&protocol.LoginAccountParamsChatgptDeviceCode{}).(*protocol.LoginAccountResponseChatgptDeviceCode)
	assert.Equal(
		t,
		"user code, URL matches, login result, account",
		s.toJSON(login.UserCode, login.VerificationURL == i.URL+"/codex/device", s.awaitLoginResult(login.LoginID), s.readAccount()),
		`["ABCD",true,[true,null],`+chatgptAccountJSON+`]`,
	)
}

func (s *server) storeTokens(access, refresh string) {
	sdktest.WriteFile(
		s.t,
		s.getAuthPath(),
		fmt.Sprintf(`{"future":1,"tokens":{"id_token":%[1]q,"access_token":%[1]q,"refresh_token":%q}}`, access, refresh),
	)
}

func TestRefresh_SharedByTwoHosts(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	s := startHost(t, i.formatSettings(), sdktest.Options{})
	hosts := []*server{s, startHost(t, i.formatSettings(), sdktest.Options{Home: s.Home})}
	s.storeTokens(signToken(i.URL, 0, time.Hour), "refresh-0")
	stale := s.getAccess("")
	var turns sync.WaitGroup
	for n := range 20 {
		turns.Go(func() {
			if access, err := hosts[n%2].tryAccess("m", stale.Credential); err != nil || access.Credential == stale.Credential {
				t.Errorf("a turn did not get a new token: %v", err)
			}
		})
	}
	turns.Wait()
	assert.Equal(
		t,
		"refresh count, unknown member",
		s.toJSON(i.serial.Load(), protocol.Member([]byte(sdktest.ReadFile(t, s.getAuthPath())), "future")),
		`[1,1]`,
	)

	expired := signToken(i.URL, 0, -time.Hour)
	s.storeTokens(expired, "refresh-1")
	assert.Equal(
		t,
		"expired token is used, refresh count",
		s.toJSON(getBearerToken(s.getAccess("")) == expired, i.serial.Load()),
		`[false,2]`,
	)

	s.storeTokens(signToken(i.URL, 0, time.Hour), "consumed")
	s.assertAccessFails(s.getAccess("").Credential, services.KindCannotRefresh, "sign in again")
	s.storeTokens(signToken("https://other.example", 0, time.Hour), "refresh-2")
	s.assertAccessFails(s.getAccess("").Credential, services.KindCannotRefresh, "come from https://other.example")
	assert.Equal(t, "refresh count", s.toJSON(i.serial.Load()), "2")
}
