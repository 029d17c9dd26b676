package remote

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/services"
)

// files implements [patch.Files]. It checks each path locally, to report which paths need approval. The server enforces the
// same policy on every read and write, which covers symlinks and races.
type files struct {
	ctx          context.Context
	environment  *Environment
	session      *session
	cwd          string
	policyLayout *sandbox.Layout // with symlinks unresolved
	layout       *sandbox.Layout // with symlinks resolved
}

// fileParams are the parameters of the read-only fs methods.
type fileParams struct {
	Path    string       `json:"path"`
	Sandbox *wireSandbox `json:"sandbox"`
}

// Files returns the server's files under policy, for one patch or read.
func (e *Environment) Files(ctx context.Context, policy services.Sandbox, cwd string) (patch.Files, error) {
	s, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	policyLayout, err := s.buildLayout(policy)
	f := &files{ctx: ctx, environment: e, session: s, cwd: cwd, policyLayout: policyLayout}
	if policyLayout == nil {
		return f, err
	}
	if err := s.checkSandbox(ctx); err != nil {
		return nil, err
	}
	f.layout = &sandbox.Layout{Rules: map[string]sandbox.Access{}}
	for path, access := range policyLayout.Rules {
		realPath, err := f.ResolvePath(path)
		if _, isRejected := errors.AsType[*serverError](err); isRejected {
			realPath = path
		} else if err != nil {
			return nil, err
		}
		if other, isDuplicate := f.layout.Rules[realPath]; isDuplicate {
			access = min(access, other)
		}
		f.layout.Rules[realPath] = access
	}
	return f, nil
}

func (f *files) ResolvePath(path string) (string, error) {
	var response struct {
		Path string `json:"path"`
	}
	err := f.session.call(f.ctx, "fs/canonicalize", fileParams{Path: FormatURI(path)}, &response)
	if errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		parent, err := f.ResolvePath(filepath.Dir(path))
		return filepath.Join(parent, filepath.Base(path)), err
	}
	return parseURI(response.Path), err
}

func (f *files) IsWritable(path string) bool {
	return f.layout.AccessIgnoringCase(path) == sandbox.Write
}

func (f *files) Read(path string, maxBytes int64) (*patch.File, error) {
	if f.layout.AccessIgnoringCase(path) == sandbox.Deny {
		return nil, patch.NewReadDeniedError(path)
	}
	var metadata struct {
		IsFile bool  `json:"isFile"`
		Size   int64 `json:"size"`
	}
	err := f.session.call(f.ctx, "fs/getMetadata", fileParams{Path: FormatURI(path)}, &metadata)
	switch {
	case err != nil:
		return nil, err
	case !metadata.IsFile:
		return nil, patch.ErrNotRegular
	case metadata.Size > maxBytes:
		return nil, patch.NewTooLargeError(maxBytes)
	}
	var read struct {
		Data []byte `json:"dataBase64"`
	}
	if err := f.session.call(f.ctx, "fs/readFile", fileParams{
		Path: FormatURI(path), Sandbox: toWire(f.policyLayout, f.cwd),
	}, &read); err != nil {
		return nil, err
	}
	return &patch.File{Content: string(read.Data)}, nil
}
