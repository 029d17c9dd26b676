package fs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"spindle/internal/gitcmd"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func gitDiffToRemote(ctx context.Context, call *sdk.Call, params protocol.GitDiffToRemoteParams) (protocol.GitDiffToRemoteResponse, error) {
	response, err := diffToRemote(ctx, params.Cwd, call.Plugin.Env().RuntimeDir)
	if err != nil {
		return response, protocol.InvalidRequest("gitDiffFailed", "failed to compute git diff to remote for cwd: %q: %v", params.Cwd, err)
	}
	return response, nil
}

func diffToRemote(ctx context.Context, cwd, tempDir string) (response protocol.GitDiffToRemoteResponse, err error) {
	cwd, err = filepath.Abs(cwd)
	if err != nil {
		return response, err
	}
	repository, ok := gitcmd.Find(cwd)
	if !ok {
		return response, errors.New("the directory is not in a git repository")
	}
	response.Sha, err = findNearestPushedCommit(ctx, repository)
	if err != nil {
		return response, err
	}
	// Unlike diff, diff-index never rewrites the index, and ignores the settings that change the output format.
	tracked, err := gitcmd.Run(ctx, repository.Root, "diff-index", "--patch", "--find-renames", response.Sha, "--")
	if err != nil {
		return response, err
	}
	untracked, err := diffUntracked(ctx, repository.Root, tempDir)
	response.Diff = string(tracked) + string(untracked)
	return response, err
}

// findNearestPushedCommit returns the ancestor of HEAD that a remote has and that is the fewest commits behind HEAD.
func findNearestPushedCommit(ctx context.Context, repository gitcmd.Repository) (string, error) {
	_, head := repository.Head(ctx)
	if head == "" {
		return "", errors.New("the repository has no commit")
	}
	unpushed, err := gitcmd.Line(ctx, repository.Root, "rev-list", "--boundary", head, "--not", "--remotes", "--")
	if err != nil || unpushed == "" {
		return head, err
	}
	nearest, minDistance := "", 0
	for line := range strings.SplitSeq(unpushed, "\n") {
		commit, isPushed := strings.CutPrefix(line, "-")
		if !isPushed {
			continue
		}
		count, err := gitcmd.Line(ctx, repository.Root, "rev-list", "--count", commit+".."+head, "--")
		if err != nil {
			return "", err
		}
		if distance, _ := strconv.Atoi(count); nearest == "" || distance < minDistance {
			nearest, minDistance = commit, distance
		}
	}
	if nearest == "" {
		return "", errors.New("no remote has an ancestor of HEAD")
	}
	return nearest, nil
}

// diffUntracked returns a diff that adds the untracked files. It stages them in a temporary index and object store, so the
// number of git commands is constant.
func diffUntracked(ctx context.Context, root, tempDir string) ([]byte, error) {
	files, err := listUntrackedFiles(ctx, root)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	tempDir, err = os.MkdirTemp(tempDir, "diff")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(tempDir)
	env := []string{"GIT_INDEX_FILE=" + filepath.Join(tempDir, "index"), "GIT_OBJECT_DIRECTORY=" + tempDir}
	staging := gitcmd.Options{Env: env, Stdin: bytes.NewReader(files)}
	if _, err := gitcmd.RunWith(ctx, root, staging, "update-index", "--add", "--remove", "-z", "--stdin"); err != nil {
		return nil, err
	}
	emptyTree, err := gitcmd.Line(ctx, root, "hash-object", "-t", "tree", os.DevNull)
	if err != nil {
		return nil, err
	}
	return gitcmd.RunWith(ctx, root, gitcmd.Options{Env: env}, "diff-index", "--cached", "--binary", emptyTree, "--")
}

// listUntrackedFiles returns NUL-terminated names, and omits nested repositories.
func listUntrackedFiles(ctx context.Context, root string) (files []byte, err error) {
	listed, err := gitcmd.Run(ctx, root, "ls-files", "--others", "--exclude-standard", "-z")
	var totalBytes int64
	for name := range strings.SplitSeq(string(listed), "\x00") {
		info, err := os.Lstat(filepath.Join(root, name))
		if err != nil || info.IsDir() {
			continue
		}
		totalBytes += info.Size()
		if totalBytes > gitcmd.MaxOutput {
			return nil, fmt.Errorf("with %s, the untracked files exceed the limit of %d MiB", name, gitcmd.MaxOutput>>20)
		}
		files = append(append(files, name...), 0)
	}
	return files, err
}
