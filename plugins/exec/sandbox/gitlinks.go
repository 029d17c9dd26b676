package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"spindle/internal/gitcmd"
)

// checkNoNewGitlinks returns an error if newIndex has a nested repository that oldIndex lacks. `git status` enters
// such a repository and obeys its config, which a sandboxed command may have written.
func checkNoNewGitlinks(gitDir, oldIndex, newIndex string) error {
	gitlinks, err := listGitlinks(gitDir, newIndex)
	if err != nil || len(gitlinks) == 0 {
		return err
	}
	existing, err := listGitlinks(gitDir, oldIndex)
	if err != nil {
		return err
	}
	for _, path := range gitlinks {
		if !slices.Contains(existing, path) {
			const remedy = "remove its .git or ignore it, and amend a commit that has it; adding a submodule needs require_escalated"
			return fmt.Errorf("it adds the nested repository %q: %s", path, remedy)
		}
	}
	return nil
}

func listGitlinks(gitDir, indexPath string) (paths []string, err error) {
	options := gitcmd.Options{Env: []string{"GIT_DIR=" + gitDir, "GIT_INDEX_FILE=" + indexPath}}
	listing, err := gitcmd.RunWith(context.Background(), gitDir, options, "ls-files", "--stage", "-z")
	for entry := range strings.SplitSeq(string(listing), "\x00") {
		if strings.HasPrefix(entry, "160000 ") {
			_, path, _ := strings.Cut(entry, "\t")
			paths = append(paths, path)
		}
	}
	return paths, err
}
