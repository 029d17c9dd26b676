package account_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/relay"
	"spindle/sdk/services"
)

type server struct {
	*sdktest.Server
	t *testing.T
}

// startHost starts a host. settings are the account plugin's settings, as a YAML map.
func startHost(t *testing.T, settings string, options sdktest.Options) *server {
	t.Helper()
	options.HostConfig = "plugins:\n  config: {bundled: config}\n  account: {bundled: account, settings: " + settings + "}\n"
	options.Plugins = map[string]string{"relay": relay.Package}
	return &server{sdktest.Start(t, options), t}
}

func (s *server) getAuthPath() string { return filepath.Join(s.Home, "auth.json") }

// tryAccess requests provider access as a turn does. It is safe for concurrent use.
func (s *server) tryAccess(model, rejected string) (services.Access, error) {
	config, err := relay.Call(s.t.Context(), s.Client, services.ConfigResolve, services.ConfigScope{})
	if err != nil {
		return services.Access{}, err
	}
	return relay.Call(
		s.t.Context(),
		s.Client,
		services.AccountAccess,
		services.AccessParams{Config: config.Effective, Model: model, Rejected: rejected},
	)
}

func (s *server) getAccess(rejected string) services.Access {
	s.t.Helper()
	access, err := s.tryAccess("m", rejected)
	sdktest.Must(s.t, err)
	return access
}

// assertAccessFails checks that the access request fails with this data.kind and with text in its message.
func (s *server) assertAccessFails(rejected, kind, text string) {
	s.t.Helper()
	if _, err := s.tryAccess("m", rejected); !protocol.HasKind(err, kind) || !strings.Contains(err.Error(), text) {
		s.t.Errorf("the error is %v, expected kind %s with %q", err, kind, text)
	}
}

func getBearerToken(access services.Access) string {
	return strings.TrimPrefix(access.Provider.Headers["Authorization"], "Bearer ")
}

func (s *server) readAccount() protocol.Account {
	s.t.Helper()
	return sdktest.Call(s, protocol.AccountRead, protocol.GetAccountParams{}).Account
}

func (s *server) login(params protocol.LoginAccountParams) protocol.LoginAccountResponse {
	s.t.Helper()
	return sdktest.Call(s, protocol.AccountLoginStart, params)
}

func (s *server) assertLoginFails(params protocol.LoginAccountParams, kind, text string) {
	s.t.Helper()
	sdktest.CallErrorKind(s, protocol.AccountLoginStart, params, kind, text)
}

func newAPIKeyLogin(key string) protocol.LoginAccountParams {
	return &protocol.LoginAccountParamsAPIKey{APIKey: key}
}

// signToken returns a JWT. serial makes it unique.
func signToken(issuer string, serial int64, lifetime time.Duration) string {
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{
		"iss": issuer, "serial": serial, "exp": time.Now().Add(lifetime).Unix(), "email": "user@example.com",
		"https://api.openai.com/auth": map[string]string{"chatgpt_plan_type": "pro", "chatgpt_account_id": "acct"},
	}).SignedString([]byte("test"))
	if err != nil {
		panic(err)
	}
	return signed
}

const (
	chatgptAccountJSON = `{"type":"chatgpt","email":"user@example.com","planType":"pro","workspaceName":null}`

	kindLoginFailed   = "loginFailed"
	kindLoginRejected = "loginRefused"
)

// toJSON encodes one value, or several as an array.
func (s *server) toJSON(values ...any) string {
	s.t.Helper()
	if len(values) == 1 {
		return sdktest.JSON(s.t, values[0])
	}
	return sdktest.JSON(s.t, values)
}
