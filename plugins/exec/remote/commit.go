package remote

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/protocol"
)

// Commit stores each edit's sandbox in the journal, so that a recovery has no more access than the patch had.
func (f *files) Commit(home string, edits []patch.Edit) error {
	f.ctx = context.WithoutCancel(f.ctx)
	var changes []fileio.Change
	for _, edit := range edits {
		wire := toWire(f.policyLayout, f.cwd)
		if !f.IsWritable(edit.Path) || !f.IsWritable(filepath.Dir(edit.Path)) { // the temporary files are in that directory
			wire = f.grantEditAccess(edit.Path)
		}
		access, err := protocol.Marshal(wire)
		if err != nil {
			return err
		}
		remoteFiles := &fileSystem{ctx: f.ctx, environment: f.environment, sandbox: access}
		change := edit.ToChange(func(path string) error { return remoteFiles.stageEdit(edit, path) })
		change.Access = string(access)
		changes = append(changes, change)
	}
	return f.environment.getJournal(f.ctx, home).Commit(changes)
}

// Recover undoes the patches to this server that a crash or a lost connection interrupted. home is $CODEX_HOME.
func (e *Environment) Recover(ctx context.Context, home string) error {
	return e.getJournal(ctx, home).Recover(ctx)
}

func (e *Environment) getJournal(ctx context.Context, home string) *fileio.Journal {
	address, _, _ := strings.Cut(e.settings.ExecServerURL, "?") // a token in the query can change
	return fileio.NewRemoteJournal(home, address, func(access string) fileio.FileSystem {
		return &fileSystem{ctx: ctx, environment: e, sandbox: protocol.Raw(access)}
	})
}

// grantEditAccess returns the sandbox for the calls that edit the approved path. It makes the nearest existing ancestor
// writable, since the server cannot grant access to a file that does not exist yet.
func (f *files) grantEditAccess(path string) *wireSandbox {
	layout := &sandbox.Layout{Rules: maps.Clone(f.policyLayout.Rules)}
	for missing := true; missing && path != "/"; missing = errors.Is(f.stat(path), fs.ErrNotExist) {
		delete(layout.Rules, path)
		path = filepath.Dir(path)
	}
	layout.Rules[path] = sandbox.Write
	return toWire(layout, f.cwd)
}

func (f *files) stat(path string) error {
	return f.session.call(f.ctx, "fs/getMetadata", fileParams{Path: FormatURI(path)}, nil)
}
