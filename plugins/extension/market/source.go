package market

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spindle/internal/gitcmd"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

const cloneTimeout = 5 * time.Minute

// Source is a [marketplaces.NAME] table.
type Source struct {
	Type        string   `json:"source_type"`
	Location    string   `json:"source"`
	Ref         string   `json:"ref,omitzero"`
	SparsePaths []string `json:"sparse_paths,omitempty"`
}

// IsGit reports whether the marketplace is cloned rather than read from a local directory.
func (s Source) IsGit() bool { return s.Type == "git" }

// Equal reports whether s and other select the same files.
func (s Source) Equal(other Source) bool {
	return s.Type == other.Type && s.Location == other.Location && s.Ref == other.Ref && slices.Equal(s.SparsePaths, other.SparsePaths)
}

// ParseSource parses a local directory, a git URL with an optional #REF, or owner/repo with an optional @REF.
func ParseSource(params protocol.MarketplaceAddParams) (Source, error) {
	text := strings.TrimSpace(params.Source)
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".") || strings.HasPrefix(text, "~/") {
		switch {
		case params.RefName != nil:
			return Source{}, errors.New("--ref is only supported for git marketplace sources")
		case len(params.SparsePaths) > 0:
			return Source{}, errors.New("--sparse is only supported for git marketplace sources")
		}
		dir, err := resolveLocalDir(text)
		return Source{Type: "local", Location: dir}, err
	}
	separator := "#"
	if !strings.ContainsAny(text, ":#") {
		separator = "@"
	}
	text, ref, _ := strings.Cut(text, separator)
	url, ok := parseGitURL(text)
	if !ok {
		return Source{}, errors.New("invalid marketplace source format; expected owner/repo, a git URL, or a local marketplace path")
	}
	return Source{Type: "git", Location: url, Ref: cmp.Or(protocol.Deref(params.RefName), ref), SparsePaths: params.SparsePaths}, nil
}

func resolveLocalDir(path string) (string, error) {
	if relativePath, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = filepath.Join(home, relativePath)
	}
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("failed to resolve local marketplace source path: %w", err)
	}
	return path, nil
}

func parseGitURL(text string) (url string, ok bool) {
	for _, prefix := range [...]string{"https://", "http://", "ssh://", "git://", "file://", "git@", "/"} {
		if strings.HasPrefix(text, prefix) {
			return text, true
		}
	}
	owner, repository, _ := strings.Cut(text, "/")
	if bundle.CheckName("", owner) != nil || bundle.CheckName("", repository) != nil {
		return "", false
	}
	return "https://github.com/" + strings.TrimSuffix(text, ".git") + ".git", true
}

// Clone checks a git source out into dir, whose parent exists.
func (s Source) Clone(ctx context.Context, dir string) error {
	if strings.HasPrefix(s.Ref, "-") {
		return fmt.Errorf("invalid git ref `%s`", s.Ref)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, cloneTimeout, fmt.Errorf("git took more than %v", cloneTimeout))
	defer cancel()
	_, err := gitcmd.Run(ctx, filepath.Dir(dir), "clone", "--quiet", "--origin=origin", "--no-checkout", "--", s.Location, dir)
	publicURL := gitcmd.WithoutCredentials(s.Location)
	if err == nil && publicURL != s.Location { // git stores the URL in the clone's config
		_, err = gitcmd.Run(ctx, dir, "remote", "set-url", "--", "origin", publicURL)
	}
	if err == nil && len(s.SparsePaths) > 0 {
		_, err = gitcmd.RunWith(ctx, dir, gitcmd.Options{Stdin: strings.NewReader(strings.Join(s.SparsePaths, "\n"))}, "sparse-checkout",
			"set", "--stdin")
	}
	if err == nil {
		_, err = gitcmd.Run(ctx, dir, "checkout", "--quiet", cmp.Or(s.Ref, "HEAD"), "--")
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot fetch %s: %s", publicURL, strings.ReplaceAll(err.Error(), s.Location, publicURL))
}

// Fetch returns the directory of the entry's bundle. It clones a git source into cloneDir.
func (e Entry) Fetch(ctx context.Context, cloneDir string) (string, error) {
	switch source := e.Source.(type) {
	case *protocol.PluginSourceLocal:
		return source.Path, nil
	case *protocol.PluginSourceGit:
		sha := protocol.Deref(source.Sha)
		if err := (Source{Location: source.URL, Ref: cmp.Or(sha, protocol.Deref(source.RefName))}).Clone(ctx, cloneDir); err != nil {
			return "", err
		}
		// A branch can have the same name as the pinned commit, so verify HEAD.
		head, _ := gitcmd.Describe(ctx, cloneDir)
		if !strings.HasPrefix(head.SHA, strings.ToLower(sha)) {
			return "", fmt.Errorf("plugin `%s` is pinned to commit %s, but git checked out %s", e.ID.Name, sha, head.SHA)
		}
		clone, err := confine.NewRoot(cloneDir)
		if err != nil {
			return "", err
		}
		return clone.Resolve(protocol.Deref(source.Path))
	}
	return "", protocol.InvalidRequest(protocol.KindNotSupported,
		"plugin `%s` comes from npm, which is not supported: use a local directory or git", e.ID.Name)
}
