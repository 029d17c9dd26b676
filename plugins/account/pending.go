package account

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"
	"uuid"

	"golang.org/x/oauth2"

	"spindle/internal/oauthflow"
	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	loginTimeout    = 15 * time.Minute
	loginIDStateKey = "loginId"
)

// pendingLogin is a login that waits for the user. There is at most one; a new login cancels it.
type pendingLogin struct {
	id     string
	cancel context.CancelCauseFunc
	done   chan struct{}
}

func (svc *service) prepareOAuth(s *settings) error {
	if err := svc.checkLoginAllowed(s, protocol.AuthModeChatgpt); err != nil {
		return err
	}
	if err := svc.options.Check(); err != nil {
		return protocol.InvalidRequest(kindLoginRejected, "%v", err)
	}
	svc.cancelPendingLogin()
	return nil
}

func (svc *service) loginByBrowser(call *sdk.Call, s *settings) (protocol.LoginAccountResponse, error) {
	if err := svc.prepareOAuth(s); err != nil {
		return nil, err
	}
	listener, err := oauthflow.Listen(svc.options.CallbackPort, "/auth/callback")
	if err != nil {
		return nil, protocol.Internal(kindLoginFailed, "failed to start login server: %v", err)
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	id := svc.runPendingLogin(call, func(ctx context.Context) (credentials *auth.Credentials, err error) {
		_, err = listener.Wait(ctx, state, func(redirect oauthflow.Redirect) (err error) {
			credentials, err = svc.options.Exchange(ctx, listener.URL(), redirect.Code, verifier)
			if err != nil {
				return err
			}
			return svc.store.save(ctx, s, credentials)
		})
		return credentials, err
	})
	return &protocol.LoginAccountResponseChatgpt{LoginID: id, AuthURL: svc.options.AuthURL(listener.URL(), state, verifier)}, nil
}

func (svc *service) loginByDevice(ctx context.Context, call *sdk.Call, s *settings) (protocol.LoginAccountResponse, error) {
	if err := svc.prepareOAuth(s); err != nil {
		return nil, err
	}
	device, err := svc.options.StartDevice(ctx)
	if err != nil {
		return nil, protocol.InvalidRequest(kindLoginFailed, "%v", err)
	}
	id := svc.runPendingLogin(call, func(ctx context.Context) (*auth.Credentials, error) {
		credentials, err := device.Wait(ctx)
		if err != nil {
			return nil, err
		}
		return credentials, svc.store.save(ctx, s, credentials)
	})
	return &protocol.LoginAccountResponseChatgptDeviceCode{LoginID: id, UserCode: device.UserCode, VerificationURL: device.URL()}, nil
}

// runPendingLogin runs finish in the background after the call's reply, and returns the login's id.
func (svc *service) runPendingLogin(call *sdk.Call, finish func(context.Context) (*auth.Credentials, error)) string {
	ctx, cancel := context.WithCancelCause(svc.plugin.Context())
	login := &pendingLogin{id: uuid.New().String(), cancel: cancel, done: make(chan struct{})}
	svc.setPending(login)
	call.After(func() {
		unpin := svc.plugin.Pin()
		go func() {
			defer unpin()
			defer close(login.done)
			defer cancel(nil)
			ctx, stop := context.WithTimeoutCause(ctx, loginTimeout, errors.New("login timed out"))
			defer stop()
			credentials, err := finish(ctx)
			if err != nil {
				err = cmp.Or(context.Cause(ctx), err)
			}
			svc.setPending(nil)
			svc.notifyLoginCompleted(&login.id, credentials, err)
		}()
	})
	return login.id
}

func (svc *service) setPending(login *pendingLogin) {
	svc.mu.Lock()
	defer svc.mu.Unlock()
	svc.pending = login
	if login == nil {
		svc.loginIDState.Delete("")
		return
	}
	svc.loginIDState.Save("", login.id)
}

func (svc *service) getPending() *pendingLogin {
	svc.mu.Lock()
	defer svc.mu.Unlock()
	return svc.pending
}

// cancelPendingLogin returns when the login can no longer store credentials and has released its port.
func (svc *service) cancelPendingLogin() {
	if login := svc.getPending(); login != nil {
		login.cancel(errors.New("login was cancelled"))
		<-login.done
	}
}

// failInterruptedLogin reports the failure of a login that was pending when the plugin's previous process exited.
func (svc *service) failInterruptedLogin() {
	id, _, _ := svc.loginIDState.Load("") // an undecodable value leaves id empty
	if id != "" {
		svc.setPending(nil)
		svc.notifyLoginCompleted(&id, nil, errors.New("login was interrupted by a restart; start it again"))
	}
}

func (svc *service) cancelLogin(
	_ context.Context,
	call *sdk.Call,
	params protocol.CancelLoginAccountParams,
) (protocol.CancelLoginAccountResponse, error) {
	id, err := uuid.Parse(params.LoginID)
	if err != nil {
		return protocol.CancelLoginAccountResponse{}, protocol.InvalidRequest(
			protocol.KindInvalidParams,
			"invalid login id: %s",
			params.LoginID,
		)
	}
	if login := svc.getPending(); login == nil || login.id != id.String() {
		return protocol.CancelLoginAccountResponse{Status: protocol.CancelLoginAccountStatusNotFound}, nil
	}
	call.After(svc.cancelPendingLogin)
	return protocol.CancelLoginAccountResponse{Status: protocol.CancelLoginAccountStatusCanceled}, nil
}
