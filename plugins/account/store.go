package account

import (
	"context"
	"sync"

	"spindle/internal/fileio"
	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const credentialsStateKey = "credentials"

// store holds the login, in auth.json or in memory. Credentials in memory take precedence.
type store struct {
	plugin    *sdk.Plugin
	hostState sdk.HostState[*auth.Credentials]

	mu     sync.Mutex
	memory *auth.Credentials // also saved as host state, to survive a plugin restart
}

func (st *store) getFile() auth.File {
	return auth.NewFile(st.plugin.Env().Home)
}

func (st *store) restore() (err error) {
	st.memory, _, err = st.hostState.Load("")
	return err
}

func (st *store) getInMemory() *auth.Credentials {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.memory
}

// setInMemoryIf stores credentials in memory if predicate is true for the current ones.
func (st *store) setInMemoryIf(credentials *auth.Credentials, predicate func(*auth.Credentials) bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if predicate(st.memory) {
		st.memory = credentials
		st.hostState.Save("", credentials)
	}
}

func matchAny(*auth.Credentials) bool { return true }

// read returns the credentials, or nil if there are none that the settings allow.
func (st *store) read(s *settings) (credentials *auth.Credentials, err error) {
	credentials = st.getInMemory()
	if credentials == nil && s.Store != protocol.CliAuthCredentialsStoreModeEphemeral {
		credentials, err = st.getFile().Read()
		if err != nil {
			return nil, protocol.Internal(services.KindNoCredentials, "%v", err)
		}
	}
	if credentials == nil || s.checkCredentials(credentials) != nil {
		return nil, nil
	}
	return credentials, nil
}

// lock excludes other hosts and other requests from changing the file.
func (st *store) lock(ctx context.Context) (unlock func(), err error) {
	return fileio.LockHome(ctx, st.plugin.Env().Home, "auth")
}

// save stores a new login in the location that the settings select.
func (st *store) save(ctx context.Context, s *settings, credentials *auth.Credentials) error {
	if err := s.checkCredentials(credentials); err != nil {
		return err
	}
	if credentials.Mode == protocol.AuthModeChatgptAuthTokens || s.Store == protocol.CliAuthCredentialsStoreModeEphemeral {
		st.setInMemoryIf(credentials, matchAny)
		return nil
	}
	unlock, err := st.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := st.getFile().Write(credentials); err != nil {
		return err
	}
	st.setInMemoryIf(nil, matchAny)
	return nil
}

// erase deletes the login and returns the credentials that were in effect.
func (st *store) erase(ctx context.Context, s *settings) (*auth.Credentials, error) {
	unlock, err := st.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	erased := st.getInMemory()
	st.setInMemoryIf(nil, matchAny)
	if s.Store == protocol.CliAuthCredentialsStoreModeEphemeral { // the file belongs to another host's login
		return erased, nil
	}
	if erased == nil {
		erased, _ = st.getFile().Read() // an invalid file is removed too
	}
	return erased, st.getFile().Write(nil)
}

// kindLoginRejected is the data.kind for a login that the settings or the current login forbid.
const kindLoginRejected = "loginRefused"

func (s *settings) checkLoginMode(mode protocol.AuthMode) error {
	switch isAPIKey := mode == protocol.AuthModeApikey; {
	case isAPIKey && s.LoginMethod == protocol.ForcedLoginMethodChatgpt:
		return protocol.InvalidRequest(kindLoginRejected, "API key login is disabled. Use ChatGPT login instead.")
	case !isAPIKey && s.LoginMethod == protocol.ForcedLoginMethodAPI:
		return protocol.InvalidRequest(kindLoginRejected, "ChatGPT login is disabled. Use API key login instead.")
	}
	return nil
}

func (s *settings) checkCredentials(credentials *auth.Credentials) error {
	if credentials.Mode != protocol.AuthModeApikey && len(s.Workspaces) > 0 && !s.Workspaces.allows(getIdentity(credentials).AccountID) {
		return protocol.InvalidRequest(kindLoginRejected, "Login is restricted to the workspaces %q.", []string(s.Workspaces))
	}
	return s.checkLoginMode(credentials.Mode)
}

func getIdentity(credentials *auth.Credentials) auth.Identity {
	identity, _ := credentials.Tokens.Identity() // an invalid ID token only leaves fields empty
	return identity
}
