package account

import (
	"context"
	"strings"
	"time"
	"unicode"

	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	kindLoginFailed = "loginFailed"
	revokeTimeout   = 3 * time.Second
)

func (svc *service) startLogin(
	ctx context.Context,
	call *sdk.Call,
	params protocol.LoginAccountParams,
) (protocol.LoginAccountResponse, error) {
	s, err := svc.loadSettings(ctx)
	if err != nil {
		return nil, err
	}
	switch params := params.(type) {
	case *protocol.LoginAccountParamsAPIKey:
		key := strings.TrimSpace(params.APIKey)
		if key == "" || strings.ContainsFunc(key, unicode.IsControl) {
			return nil, protocol.InvalidRequest(protocol.KindInvalidParams, "the API key must be one line of text, and not empty")
		}
		return &protocol.LoginAccountResponseAPIKey{}, svc.loginImmediately(
			ctx,
			call,
			s,
			&auth.Credentials{Mode: protocol.AuthModeApikey, APIKey: &key},
		)
	case *protocol.LoginAccountParamsChatgptAuthTokens:
		credentials, err := newClientCredentials(protocol.ChatgptAuthTokensRefreshResponse(*params))
		if err != nil {
			return nil, protocol.Internal(kindLoginFailed, "failed to set external auth: %v", err)
		}
		return &protocol.LoginAccountResponseChatgptAuthTokens{}, svc.loginImmediately(ctx, call, s, credentials)
	case *protocol.LoginAccountParamsChatgpt:
		return svc.loginByBrowser(call, s)
	case *protocol.LoginAccountParamsChatgptDeviceCode:
		return svc.loginByDevice(ctx, call, s)
	}
	return nil, protocol.InvalidRequest(protocol.KindNotSupported, "Amazon Bedrock login is not supported")
}

// checkLoginAllowed checks that a login of this mode can be stored, before the user starts it.
func (svc *service) checkLoginAllowed(s *settings, mode protocol.AuthMode) error {
	switch current := svc.store.getInMemory(); {
	case mode == protocol.AuthModeChatgptAuthTokens:
	case current != nil && current.Mode == protocol.AuthModeChatgptAuthTokens:
		return protocol.InvalidRequest(kindLoginRejected, "External auth is active. Replace its tokens, or log out first.")
	case s.Store == protocol.CliAuthCredentialsStoreModeKeyring:
		return protocol.InvalidRequest(
			protocol.KindNotSupported,
			"the keyring is not supported: set `cli_auth_credentials_store` to `file` or `ephemeral`",
		)
	}
	return s.checkLoginMode(mode)
}

func (svc *service) loginImmediately(ctx context.Context, call *sdk.Call, s *settings, credentials *auth.Credentials) error {
	if err := svc.checkLoginAllowed(s, credentials.Mode); err != nil {
		return err
	}
	svc.cancelPendingLogin()
	if err := svc.store.save(ctx, s, credentials); err != nil {
		return err
	}
	call.After(func() { svc.notifyLoginCompleted(nil, credentials, nil) })
	return nil
}

func (svc *service) notifyLoginCompleted(loginID *string, credentials *auth.Credentials, err error) {
	outcome := protocol.AccountLoginCompletedNotification{LoginID: loginID, Success: err == nil}
	if err != nil {
		outcome.Error = new(err.Error())
	}
	sdk.Notify(svc.plugin, sdk.ToAll, protocol.AccountLoginCompletedEvent, outcome)
	if err == nil {
		svc.notifyAccountUpdated(credentials)
	}
}

func (svc *service) logout(ctx context.Context, call *sdk.Call, _ protocol.Empty) (response protocol.LogoutAccountResponse, err error) {
	svc.cancelPendingLogin()
	s, err := svc.loadSettings(ctx)
	if err != nil {
		s = &settings{} // an invalid config.toml must not prevent a logout
	}
	erased, err := svc.store.erase(ctx, s)
	if err != nil {
		return response, protocol.Internal(kindLoginFailed, "logout failed: %v", err)
	}
	if erased != nil && erased.Mode == protocol.AuthModeChatgpt && svc.options.CheckTokens(erased.Tokens) == nil {
		ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
		defer cancel()
		if err := svc.options.Revoke(ctx, erased.Tokens); err != nil {
			svc.plugin.Log().Warn("cannot revoke the refresh token", "error", err)
		}
	}
	call.After(func() { svc.notifyAccountUpdated(nil) })
	return response, nil
}
