package account

import (
	"context"
	"errors"
	"net/http"
	"time"

	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	clientRefreshTimeout = 10 * time.Second
	expiryMargin         = time.Minute
)

// runDeduplicated runs work once for all concurrent callers with the same key. work continues after ctx is cancelled,
// because a consumed refresh token must still be replaced.
func (svc *service) runDeduplicated[T any](ctx context.Context, key string, work func(context.Context) (T, error)) (value T, _ error) {
	select {
	case result := <-svc.refreshes.DoChan(key, func() (any, error) {
		defer svc.plugin.Busy()()
		return work(svc.plugin.Context())
	}):
		return result.Val.(T), result.Err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// refresh replaces stale credentials. It returns nil if the user has logged out in the meantime.
func (svc *service) refresh(ctx context.Context, s *settings, stale *auth.Credentials) (*auth.Credentials, error) {
	return svc.runDeduplicated(ctx, auth.Fingerprint(stale.Secret()), func(ctx context.Context) (*auth.Credentials, error) {
		switch stale.Mode {
		case protocol.AuthModeChatgptAuthTokens:
			return svc.refreshFromClient(ctx, s, stale)
		case protocol.AuthModeChatgpt:
			return svc.refreshFromIssuer(ctx, s, stale)
		}
		return nil, protocol.InvalidRequest(
			services.KindCannotRefresh,
			"the provider rejected the stored API key; sign in again with a valid one",
		)
	})
}

func (svc *service) refreshFromClient(ctx context.Context, s *settings, stale *auth.Credentials) (*auth.Credentials, error) {
	isUnchanged := func(c *auth.Credentials) bool { return c.Secret() == stale.Secret() }
	if !isUnchanged(svc.store.getInMemory()) {
		return svc.store.read(s)
	}
	ctx, cancel := context.WithTimeout(ctx, clientRefreshTimeout)
	defer cancel()
	response, err := sdk.Ask(
		ctx,
		svc.plugin,
		sdk.ToAll.Unannounced(),
		protocol.AccountChatgptAuthTokensRefresh,
		protocol.ChatgptAuthTokensRefreshParams{
			Reason: protocol.ChatgptAuthTokensRefreshReasonUnauthorized, PreviousAccountID: stale.Tokens.AccountID,
		},
	)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, protocol.Internal(services.KindRefreshFailed, "auth refresh request timed out after %v", clientRefreshTimeout)
	}
	var refreshed *auth.Credentials
	if err == nil {
		refreshed, err = newClientCredentials(response)
	}
	if err == nil {
		err = s.checkCredentials(refreshed)
	}
	if err != nil {
		return nil, protocol.Internal(services.KindRefreshFailed, "auth refresh request failed: %v", err)
	}
	svc.store.setInMemoryIf(refreshed, isUnchanged)
	return svc.store.read(s)
}

func newClientCredentials(clientTokens protocol.ChatgptAuthTokensRefreshResponse) (*auth.Credentials, error) {
	tokens := &auth.Tokens{
		ID:        clientTokens.AccessToken,
		Access:    clientTokens.AccessToken,
		AccountID: &clientTokens.ChatgptAccountID,
		Plan:      protocol.Deref(clientTokens.ChatgptPlanType),
	}
	_, err := tokens.Identity()
	return &auth.Credentials{Mode: protocol.AuthModeChatgptAuthTokens, Tokens: tokens}, err
}

// refreshFromIssuer holds the lock during the request, because a refresh token is single-use and other hosts read it too.
func (svc *service) refreshFromIssuer(ctx context.Context, s *settings, stale *auth.Credentials) (*auth.Credentials, error) {
	if err := svc.options.CheckTokens(stale.Tokens); err != nil {
		return nil, protocol.InvalidRequest(services.KindCannotRefresh, "the sign-in has expired and cannot be renewed: %v", err)
	}
	unlock, err := svc.store.lock(ctx)
	if err != nil {
		return nil, protocol.Internal(services.KindRefreshFailed, "token refresh failed: %v", err)
	}
	defer unlock()
	current, err := svc.store.read(s)
	if err != nil || current.Secret() != stale.Secret() {
		return current, err
	}
	refreshed, err := svc.options.Refresh(ctx, *current)
	switch {
	case auth.HasStatus(err, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden):
		return nil, protocol.InvalidRequest(services.KindCannotRefresh, "the sign-in has expired (%v); sign in again", err)
	case err != nil:
	case svc.store.getInMemory() == current:
		svc.store.setInMemoryIf(refreshed, func(c *auth.Credentials) bool { return c == current })
	default:
		err = svc.store.getFile().Write(refreshed)
	}
	if err != nil {
		return nil, protocol.Internal(services.KindRefreshFailed, "token refresh failed: %v", err)
	}
	return refreshed, nil
}
