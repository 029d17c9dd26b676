package exec

import (
	"context"
	"sync"

	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/process"
	"spindle/plugins/exec/remote"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// environment is a machine on which the agent runs commands and edits files.
type environment interface {
	Status() protocol.EnvironmentStatusResponse
	Info(context.Context) (protocol.EnvironmentInfoResponse, error)

	// Start also returns the names of the secret variables that the command does not inherit.
	Start(context.Context, services.RunParams) (_ process.Running, hiddenVariables []string, _ error)

	// CaptureShell returns once the user's shell environment is captured.
	CaptureShell(context.Context) error

	Files(ctx context.Context, sandbox services.Sandbox, cwd string) (patch.Files, error)

	// PatchLock is held from reading a patch's files until they are written, so that concurrent patches lose no edit.
	PatchLock() sync.Locker
}

// remoteEnvironment is a remote environment and the ids of the threads that have used it.
type remoteEnvironment struct {
	*remote.Environment
	threads sync.Map
}

func isLocal(environmentID string) bool {
	return environmentID == "" || environmentID == services.LocalEnvironmentID
}

// getEnvironment returns the environment with id. A non-empty threadID subscribes that thread to its connection events.
func (s *server) getEnvironment(id, threadID string) (environment, error) {
	if isLocal(id) {
		s.local.shellsOnce.Do(func() { s.local.shells = newLocalShellCache(s.plugin.Context(), s.plugin.Log()) })
		return s.local, nil
	}
	entry, ok := s.remotes.Load(id)
	if !ok {
		return nil, protocol.InvalidRequest("unknownEnvironment", "unknown environment id `%s`", id)
	}
	if threadID != "" {
		entry.(*remoteEnvironment).threads.Store(threadID, true)
	}
	return entry.(*remoteEnvironment), nil
}

func (s *server) removeThreadFromEnvironments(threadID string) {
	for _, entry := range s.remotes.Range {
		entry.(*remoteEnvironment).threads.Delete(threadID)
	}
}

func (s *server) addEnvironment(
	_ context.Context, call *sdk.Call, params protocol.EnvironmentAddParams,
) (done protocol.EnvironmentAddResponse, _ error) {
	switch params.EnvironmentID {
	case "":
		return done, protocol.InvalidRequest(protocol.KindInvalidParams, "exec-server protocol error: environment id cannot be empty")
	case services.LocalEnvironmentID:
		return done, protocol.InvalidRequest(protocol.KindInvalidParams, "exec-server protocol error: environment id `local` is reserved")
	}
	s.savedEnvironments.Save(params.EnvironmentID, params)
	call.After(s.openEnvironment(params).Prepare)
	return done, nil
}

func (s *server) restoreEnvironments() error {
	for entry, err := range s.savedEnvironments.LoadAll() {
		if err != nil {
			return err
		}
		s.openEnvironment(entry.Value).Prepare()
	}
	return nil
}

func (s *server) openEnvironment(settings protocol.EnvironmentAddParams) *remoteEnvironment {
	a := &remoteEnvironment{}
	a.Environment = remote.Open(s.plugin.Context(), s.plugin.Log(), settings, func(connected bool) {
		event := protocol.ThreadEnvironmentDisconnectedEvent
		if connected {
			event = protocol.ThreadEnvironmentConnectedEvent
		}
		for thread := range a.threads.Range {
			sdk.Notify(s.plugin, sdk.ToTopic(thread.(string)), event,
				protocol.EnvironmentConnectionNotification{EnvironmentID: settings.EnvironmentID, ThreadID: thread.(string)})
		}
	})
	previous, replaced := s.remotes.Swap(settings.EnvironmentID, a)
	if replaced {
		previous.(*remoteEnvironment).Close()
	}
	return a
}

func (s *server) getEnvironmentStatus(
	_ context.Context, _ *sdk.Call, params protocol.EnvironmentStatusParams,
) (protocol.EnvironmentStatusResponse, error) {
	target, err := s.getEnvironment(params.EnvironmentID, "")
	if err != nil {
		return protocol.EnvironmentStatusResponse{Status: protocol.EnvironmentStatusKindUnknown, Error: new(err.Error())}, nil
	}
	return target.Status(), nil
}

func (s *server) getEnvironmentInfo(
	ctx context.Context, _ *sdk.Call, params protocol.EnvironmentInfoParams,
) (info protocol.EnvironmentInfoResponse, err error) {
	target, err := s.getEnvironment(params.EnvironmentID, "")
	if err != nil {
		return info, err
	}
	info, err = target.Info(ctx)
	if err != nil {
		return info, protocol.Internal(services.KindEnvironmentDisconnected, "failed to get info for environment `%s`: %v",
			params.EnvironmentID, err)
	}
	return info, nil
}

func (s *server) getShell(ctx context.Context, call *sdk.Call, location services.Place) (services.Shell, error) {
	info, err := s.getEnvironmentInfo(ctx, call, protocol.EnvironmentInfoParams{EnvironmentID: location.EnvironmentID})
	return services.Shell(info.Shell), err
}

func (s *server) prepareEnvironment(_ context.Context, _ *sdk.Call, location services.Place) (done protocol.Empty, _ error) {
	target, err := s.getEnvironment(location.EnvironmentID, "")
	if err != nil {
		return done, err
	}
	go func() { _ = target.CaptureShell(s.plugin.Context()) }() // the next command reports a failure
	return done, nil
}
