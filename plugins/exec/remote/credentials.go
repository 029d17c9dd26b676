package remote

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"spindle/plugins/exec/sandbox"
	"spindle/sdk/services"
)

const (
	credentialSearchTimeout = 30 * time.Second
	maxConcurrentProbes     = 32
)

// hideCredentials denies the server's credential files, and its $CODEX_HOME except for the allow list.
func (s *session) hideCredentials(layout *sandbox.Layout, policy services.Sandbox) error {
	ctx, cancel := context.WithTimeout(context.Background(), credentialSearchTimeout)
	defer cancel()
	hidden, err := s.findCredentials(ctx, layout.Network)
	if err != nil {
		return err
	}
	readable := slices.Concat(policy.Roots, policy.Paths.ReadOnly, policy.Paths.Write)
	if s.home != "" {
		layout.Rules[s.home] = min(sandbox.Read, layout.Access(s.home))
		if !slices.Contains(policy.Paths.ReadOnly, s.home) {
			hidden = append(hidden, s.home)
		}
		readable = slices.DeleteFunc(readable, func(path string) bool { return path == s.home })
		for _, name := range sandbox.ReadableHomeEntries {
			readable = append(readable, filepath.Join(s.home, name))
		}
		for _, path := range sandbox.ListHomeSecrets(s.home) {
			layout.Rules[path] = sandbox.Deny
		}
	}
	for _, path := range hidden {
		if err := s.denyExcept(ctx, layout, path, readable); err != nil {
			return err
		}
	}
	return nil
}

// denyExcept denies path, except for the readable paths at or below it. A server does not
// reopen a path below a denied directory for reading, so such a directory is denied entry by entry.
func (s *session) denyExcept(ctx context.Context, layout *sandbox.Layout, path string, readable []string) error {
	if slices.Contains(readable, path) || layout.Access(path) == sandbox.Deny {
		return nil
	}
	if !slices.ContainsFunc(readable, func(other string) bool { return strings.HasPrefix(other, path+"/") }) {
		layout.Rules[path] = sandbox.Deny
		return nil
	}
	var listing struct {
		Entries []struct {
			FileName string `json:"fileName"`
		} `json:"entries"`
	}
	err := s.call(ctx, "fs/readDirectory", fileParams{Path: FormatURI(path)}, &listing)
	if _, isRejected := errors.AsType[*serverError](err); isRejected {
		layout.Rules[path] = sandbox.Deny
		return nil
	}
	for _, entry := range listing.Entries {
		if err := s.denyExcept(ctx, layout, filepath.Join(path, entry.FileName), readable); err != nil {
			return err
		}
	}
	return err
}

// findCredentials returns the credential paths to hide in the server's home directory. It
// searches once per session, since a rule for each missing path would slow every patch.
func (s *session) findCredentials(ctx context.Context, hasNetwork bool) ([]string, error) {
	always, withoutNetwork, toolConfigs := sandbox.ListRemoteCredentials(parseURI(s.info.UserHome))
	if s.credentials.Load() == nil {
		found, err := s.searchCredentials(ctx, slices.Concat(always, withoutNetwork, toolConfigs), toolConfigs)
		if err != nil {
			return nil, err
		}
		s.credentials.Store(&found)
	}
	return slices.DeleteFunc(slices.Clone(*s.credentials.Load()), func(path string) bool {
		return hasNetwork && !slices.Contains(always, path)
	}), nil
}

// searchCredentials returns the paths that exist. One of toolConfigs counts only if it has a credential.
func (s *session) searchCredentials(ctx context.Context, paths, toolConfigs []string) ([]string, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentProbes)
	found := make([]string, len(paths))
	for index, path := range paths {
		group.Go(func() error {
			method, isToolConfig := "fs/getMetadata", slices.Contains(toolConfigs, path)
			if isToolConfig {
				method = "fs/readFile"
			}
			var response struct {
				Data []byte `json:"dataBase64"`
			}
			err := s.call(ctx, method, fileParams{Path: FormatURI(path)}, &response)
			if _, isRejected := errors.AsType[*serverError](err); isRejected { // missing, or unreadable to commands too
				return nil
			}
			if err == nil && (!isToolConfig || sandbox.HasCredential(response.Data)) {
				found[index] = path
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(path string) bool { return path == "" }), err
}
