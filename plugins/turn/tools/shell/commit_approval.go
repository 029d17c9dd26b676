package shell

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"spindle/internal/gitcmd"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// commitGrant is the state of a turn's approval to commit, which lasts from staging until a commit has run.
// It is safe for concurrent use.
type commitGrant struct {
	mu           sync.Mutex
	repositories []services.GitDirs
	hasFailed    bool // the last commit failed, so the model's next request for an escalation is taken literally
}

func (g *commitGrant) covers(repositories []services.GitDirs) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(repositories, func(dirs services.GitDirs) bool { return !slices.Contains(g.repositories, dirs) })
}

func (g *commitGrant) allowsEscalation() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hasFailed
}

// recordResult keeps the approval for a retry after a failure. exit is nil if the command is still running.
func (g *commitGrant) recordResult(repositories []services.GitDirs, hasCommit bool, exit *services.Exit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hasFailed = exit != nil && exit.Code != 0
	g.repositories = repositories
	if hasCommit && !g.hasFailed {
		g.repositories = nil
	}
}

// narrowToCommit returns the requirement for a command that stages or commits files in the workspace's repositories:
// one approval, which opens only what a commit writes. For any other command it returns requirement.
func (c *command) narrowToCommit(requirement approval.Requirement) approval.Requirement {
	policy := c.call.Snapshot.ApprovalPolicy()
	_, isWorkspaceWrite := c.target.Sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite)
	if !isWorkspaceWrite || !policy.AllowsSandboxRequests || !c.target.IsLocal() || runtime.GOOS != "linux" ||
		c.evaluation.Decision == rules.Allow {
		return requirement
	}
	script := rules.AnalyzeCommit(c.args.Cmd, c.target.Cwd)
	if requirement.IsUnsandboxed && (script.HasOtherPrograms || c.tools.commitGrant.allowsEscalation()) {
		return requirement
	}
	c.commitRepositories = findProtectedRepositories(script.Dirs, c.target.Sandbox)
	if len(c.commitRepositories) == 0 {
		return requirement
	}
	c.hasCommit = script.HasCommit
	var gitDirs []string
	for _, dirs := range c.commitRepositories {
		gitDirs = append(gitDirs, dirs.GitDir)
	}
	isRestricted := policy.RequiresApprovalAlways || c.evaluation.Dangerous || c.evaluation.Decision == rules.Prompt
	return approval.Requirement{
		NeedsApproval: isRestricted || !c.tools.commitGrant.covers(c.commitRepositories),
		Reason: requirement.Reason + " This allows staging and a commit in " + strings.Join(gitDirs, ", ") +
			". The command stays in the sandbox, and git's hooks and config stay read-only.",
	}
}

// findProtectedRepositories returns the repositories of dirs that are in or around a writable root, and that sandbox makes read-only.
func findProtectedRepositories(dirs []string, sandbox services.Sandbox) (found []services.GitDirs) {
	policy, _ := sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite)
	roots := slices.Concat(sandbox.Roots, policy.WritableRoots, sandbox.Paths.Write)
	for index, root := range roots {
		roots[index] = resolveSymlinks(root)
	}
	for _, dir := range dirs {
		repository, isRepository := gitcmd.Find(dir)
		if !isRepository {
			continue
		}
		worktree := resolveSymlinks(repository.Root)
		gitDirs := services.GitDirs{GitDir: resolveSymlinks(repository.GitDir), CommonDir: resolveSymlinks(repository.CommonDir)}
		isInWorkspace := slices.ContainsFunc(roots, func(root string) bool { return isWithin(worktree, root) || isWithin(root, worktree) })
		isWritable := slices.ContainsFunc(roots, func(root string) bool {
			return root == gitDirs.CommonDir || filepath.Base(root) == ".git" && isWithin(gitDirs.CommonDir, root)
		})
		if isInWorkspace && !isWritable && !slices.Contains(found, gitDirs) {
			found = append(found, gitDirs)
		}
	}
	return found
}

func isWithin(path, dir string) bool {
	relativePath, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relativePath)
}

// resolveSymlinks returns path itself if it cannot be resolved.
func resolveSymlinks(path string) string {
	realPath, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path
	}
	return realPath
}
