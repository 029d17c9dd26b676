package fs

import (
	"context"

	"spindle/internal/fileio"
	"spindle/sdk"
)

// recoverFiles repairs the files whose journaled write was interrupted. It runs before each access, since a process that
// shares CODEX_HOME can crash during a write at any time.
// A failure is only logged: it must not block access to unrelated files.
func recoverFiles(ctx context.Context, p *sdk.Plugin) {
	if err := fileio.NewJournal(p.Env().Home).Recover(ctx); err != nil {
		p.Log().Warn("cannot recover an interrupted write", "error", err)
	}
}

type handler[P, R any] = func(context.Context, *sdk.Call, P) (R, error)

// withRecovery returns a handler that calls recoverFiles first.
func withRecovery[P, R any](p *sdk.Plugin, handle handler[P, R]) handler[P, R] {
	return func(ctx context.Context, call *sdk.Call, params P) (R, error) {
		recoverFiles(ctx, p)
		return handle(ctx, call, params)
	}
}

// journaledWrites has the handlers that can overwrite a file in place.
type journaledWrites struct{ plugin *sdk.Plugin }

func (w journaledWrites) getJournal() *fileio.Journal {
	return fileio.NewJournal(w.plugin.Env().Home)
}
