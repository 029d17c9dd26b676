package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"spindle/plugins/exec/shellenv"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	callTimeout  = 2 * time.Minute
	codeNotFound = -32004
)

var errConnectionLost = errors.New("the connection to the exec-server was lost")

// session is one connection to a server.
type session struct {
	environmentID string
	client        *client.Client
	info          serverInfo
	home          string // the server's own $CODEX_HOME, or ""
	hasSandbox    atomic.Bool
	processes     sync.Map                 // id to *remoteProcess
	credentials   atomic.Pointer[[]string] // the credential paths that exist on the server; see findCredentials
	shells        *shellenv.Cache
}

type serverInfo struct {
	Shell    protocol.EnvironmentShellInfo `json:"shell"`
	Cwd      *string                       `json:"cwd"`
	TempDir  string                        `json:"tempDir"`
	UserHome string                        `json:"userHomeDir"`
}

func openSession(ctx context.Context, settings protocol.EnvironmentAddParams) (*session, error) {
	transport, err := client.Dial(ctx, settings.ExecServerURL, protocol.Deref(settings.AuthBearerToken))
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the address can hold a secret
	}
	if err != nil {
		return nil, err
	}
	s := &session{environmentID: settings.EnvironmentID}
	s.client = client.New(transport, s.receive)
	if err := s.initialize(ctx); err != nil {
		_ = s.client.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) initialize(ctx context.Context) error {
	var response struct {
		Info *serverInfo `json:"environmentInfo"`
	}
	err := s.call(ctx, "initialize", struct {
		ClientName string `json:"clientName"`
	}{"spindle"}, &response)
	if err != nil {
		return err
	} else if response.Info == nil {
		return errors.New("the server is not an exec-server: its initialize response has no environmentInfo")
	}
	s.info = *response.Info
	if err := s.client.Send([]byte(`{"method":"initialized","params":{}}`)); err != nil {
		return err
	}
	var config struct {
		Home string `json:"codexHomeDir"`
	}
	err = s.call(ctx, "environmentConfig/read", protocol.Raw(`{"cwd":"file:///","configPaths":[["model"]],"requirementsPaths":[]}`),
		&config)
	if _, isRejected := errors.AsType[*serverError](err); isRejected { // an older server
		return nil
	}
	s.home = parseURI(config.Home)
	return err
}

// serverError is a JSON-RPC error that the server returned.
type serverError protocol.Error

func (e *serverError) Error() string { return e.Message }

func (e *serverError) Is(target error) bool {
	return target == fs.ErrNotExist && e.Code == codeNotFound
}

// call decodes the result into response, unless that is nil.
func (s *session) call(ctx context.Context, method string, params, response any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	payload, err := protocol.Marshal(params)
	if err != nil {
		return err
	}
	result, err := s.client.CallJSON(ctx, method, payload)
	if errors.Is(err, client.ErrClosed) { // a write can fail before Done is closed; wait, so that no later call reuses this session
		select {
		case <-s.client.Done():
		case <-ctx.Done():
		}
	}
	if wireErr, ok := errors.AsType[*protocol.Error](err); ok {
		return (*serverError)(wireErr)
	} else if err != nil {
		return newDisconnectedError(s.environmentID, fmt.Errorf("no response to %s: %w", method, err))
	}
	if response == nil {
		return nil
	}
	return protocol.Unmarshal(result, response)
}

func newDisconnectedError(environmentID string, cause error) error {
	return protocol.Internal(services.KindEnvironmentDisconnected, "environment `%s` is disconnected: %v", environmentID, cause)
}

// FormatURI returns the file URI of path.
func FormatURI(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }

func parseURI(uri string) string {
	parsed, err := url.Parse(uri)
	if err != nil {
		return ""
	}
	return parsed.Path
}
