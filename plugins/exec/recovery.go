package exec

import (
	"context"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/services"
)

// recoverFiles runs before each command, read and patch, since a process that shares the home can die in a patch
// at any time. A failure is only logged: it must not block the commands that could remove its cause.
func (s *server) recoverFiles(ctx context.Context, environmentID string) {
	home := s.plugin.Env().Home
	var err error
	if isLocal(environmentID) {
		err = fileio.NewJournal(home).Recover(ctx)
	} else if environment, ok := s.remotes.Load(environmentID); ok {
		err = environment.(*remoteEnvironment).Recover(ctx, home)
	}
	if err != nil {
		s.plugin.Log().Warn("cannot recover an interrupted patch", "environment", environmentID, "error", err)
	}
}

type (
	handler[P, R any]         = func(context.Context, *sdk.Call, P) (R, error)
	deferredHandler[P, R any] = func(context.Context, *sdk.Call, P, *sdk.Reply[R]) error
)

// withRecovery returns a handler that recovers the local files first.
func (s *server) withRecovery[P, R any](handle handler[P, R]) handler[P, R] {
	return func(ctx context.Context, call *sdk.Call, params P) (R, error) {
		s.recoverFiles(ctx, services.LocalEnvironmentID)
		return handle(ctx, call, params)
	}
}

func (s *server) withRecoveryDeferred[P, R any](handle deferredHandler[P, R]) deferredHandler[P, R] {
	return func(ctx context.Context, call *sdk.Call, params P, reply *sdk.Reply[R]) error {
		s.recoverFiles(ctx, services.LocalEnvironmentID)
		return handle(ctx, call, params, reply)
	}
}

func (s *server) recoverAndRun(
	ctx context.Context, call *sdk.Call, params services.RunParams, emit func(services.RunEvent) error,
) (services.Exit, error) {
	s.recoverFiles(ctx, params.EnvironmentID)
	return s.runCommand(ctx, call, params, emit)
}
