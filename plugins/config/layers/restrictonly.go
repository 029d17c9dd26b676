package layers

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/config/tomldoc"
)

// preferenceKeys neither grant access nor change where data is sent. They include hooks, because a hook runs only after its
// hash is trusted in a non-project layer.
const preferenceKeys = `compact_prompt developer_instructions hooks instructions model model_auto_compact_token_limit model_context_window
	model_reasoning_effort model_reasoning_summary model_verbosity personality review_model tool_output_token_limit`

// sandboxKeys select the default sandbox. See [Stack.ListSandboxRequests].
var sandboxKeys = []string{"default_permissions", "permissions", "sandbox_mode"}

// findWriteRisk returns "" if no sandboxed command could have written layer, which is in a trusted directory. Otherwise it
// returns the step by which the user can remove that risk. The sandbox protects only the .codex of a workspace root or of a
// [projects] entry.
func (p *project) findWriteRisk(layer *Layer, userFile string) (remedy string) {
	dir := filepath.Dir(layer.Dir)
	if p.resolveTrustLevel(dir) != Trusted && !p.isCopyOfMainWorktree(layer) {
		return fmt.Sprintf("add %s as a trusted project in %s", dir, userFile)
	}
	root := p.cache.resolveLinks(p.getRoot())
	link := queryAndTrack(p.cache, func(dotCodex string) string { return findWritableLink(dotCodex, root) }, layer.Dir)
	if link != "" {
		return fmt.Sprintf("replace the symbolic link %s with its target", link)
	}
	return ""
}

// isCopyOfMainWorktree reports whether layer is at the root of a linked worktree and has the same config and rules as the
// main worktree. Only the main worktree's .codex is protected from the commands of threads in other directories.
func (p *project) isCopyOfMainWorktree(layer *Layer) bool {
	dir, mainWorktree := filepath.Dir(layer.Dir), p.findMainWorktree()
	isInTrustedProject := slices.ContainsFunc(p.enclosingRoots, func(outer string) bool { return p.resolveTrustLevel(outer) == Trusted })
	if mainWorktree == "" || dir != p.getRoot() || isInTrustedProject || isTemporary(p.cache.resolveLinks(dir)) {
		return false
	}
	mainLayer := &Layer{Dir: filepath.Join(mainWorktree, ".codex")}
	err := mainLayer.load(p.cache, filepath.Join(mainLayer.Dir, fileName))
	if err != nil || !bytes.Equal(mainLayer.text, layer.text) {
		return false
	}
	link := queryAndTrack(p.cache, func(dotCodex string) string { return findWritableLink(dotCodex, mainWorktree) }, mainLayer.Dir)
	return link == "" && queryAndTrack(p.cache, hashRules, mainLayer.Dir) == queryAndTrack(p.cache, hashRules, layer.Dir)
}

// hashRules returns a digest of the names and contents of the files in the rules directory of dotCodex.
func hashRules(dotCodex string) string {
	digest, dir := sha256.New(), filepath.Join(dotCodex, "rules")
	entries, _ := os.ReadDir(dir) // rules that cannot be listed are not loaded
	for _, entry := range entries {
		data, err := fileio.ReadRegular(filepath.Join(dir, entry.Name()), MaxFileBytes)
		fmt.Fprintf(digest, "%q %t %q\n", entry.Name(), err == nil, data)
	}
	return string(digest.Sum(nil))
}

// findWritableLink returns a config or rules file in dotCodex whose link target sandboxed commands can write, or "".
func findWritableLink(dotCodex, projectRoot string) string {
	paths := []string{filepath.Join(dotCodex, fileName), filepath.Join(dotCodex, "rules")}
	entries, _ := os.ReadDir(paths[1]) // rules that cannot be listed are not loaded
	for _, entry := range entries {
		paths = append(paths, filepath.Join(paths[1], entry.Name()))
	}
	for _, path := range paths {
		if !IsLink(path) {
			continue
		}
		resolvedDir, _ := filepath.EvalSymlinks(dotCodex) // it contains path, so it exists
		target, err := filepath.EvalSymlinks(path)
		if err != nil || !IsWithin(resolvedDir, target) && (IsWithin(projectRoot, target) || isTemporary(target)) {
			return path
		}
	}
	return ""
}

// IsLink reports whether the last element of path is a symbolic link.
func IsLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// IsWithin reports whether the absolute path is dir or below it.
func IsWithin(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// ListTempDirs returns the directories that workspace-write makes writable for every thread.
func ListTempDirs() []string {
	dirs := []string{"/tmp", os.TempDir()}
	for _, dir := range dirs {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dirs = append(dirs, resolved)
		}
	}
	return dirs
}

func isTemporary(path string) bool {
	return slices.ContainsFunc(ListTempDirs(), func(dir string) bool { return IsWithin(dir, path) })
}

// restrict reduces the layer to the values that restrict the merged table lower, and those that extra selects. It returns the
// top-level keys from which a value was dropped.
func (l *Layer) restrict(lower tomldoc.Table, extra ...restriction) (dropped []string) {
	retained, remainder := tomldoc.Table{}, tomldoc.Clone(l.Table)
	restrictions := append(listRestrictions(), restriction{"approval_policy", selectStricter("", "untrusted")})
	for path, value := range selectRestrictions(append(restrictions, extra...), l.Table, lower) {
		// A bundle's server is not in lower, and this table would replace the bundle's own limits.
		if path[0] != "mcp_servers" || definesServer(lower, path) {
			_ = tomldoc.Set(retained, path, value) // fails only below a key that is already false
			_ = tomldoc.Set(remainder, path, nil)  // deleting does not fail
		}
	}
	l.sandboxRequest = maps.Clone(l.Table)
	maps.DeleteFunc(l.sandboxRequest, func(key string, _ any) bool { return !slices.Contains(sandboxKeys, key) })
	l.Table, l.RestrictOnly = retained, true
	if remainder["sandbox_mode"] == "read-only" {
		delete(remainder, "sandbox_mode")
	}
	tomldoc.WalkLeaves(remainder, nil, func(path []string) { dropped = append(dropped, "`"+tomldoc.JoinPath(path[0])+"`") })
	slices.Sort(dropped)
	return slices.Compact(dropped)
}

// restrictWritable restricts a layer that a sandboxed command could have written, and adds a warning that lists the dropped
// keys.
func (s *Stack) restrictWritable(layer *Layer, lower tomldoc.Table, remedy string) {
	dropped := layer.restrict(lower, restriction{preferenceKeys, selectAny})
	if s.cache.hasEntries(filepath.Join(layer.Dir, "rules")) {
		dropped = append(dropped, "allow rules")
	}
	if len(dropped) > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf(
			"%s can only restrict, because a sandboxed command could have written it. "+
				"Whatever it grants through %s is ignored. To apply it, %s.",
			layer.Dir, strings.Join(dropped, ", "), remedy))
	}
}

// ListSandboxRequests returns, for each RestrictOnly layer that sets sandboxKeys, a copy of the stack in which those keys
// apply. Callers must use the resulting sandbox only as an upper limit.
func (s *Stack) ListSandboxRequests() (requests []*Stack, err error) {
	for index, layer := range s.Layers {
		if len(layer.sandboxRequest) == 0 {
			continue
		}
		unrestricted, request := *layer, *s
		unrestricted.Table = tomldoc.Merge(layer.Table, layer.sandboxRequest)
		request.Layers = slices.Clone(s.Layers)
		request.Layers[index] = &unrestricted
		if err := cmp.Or(unrestricted.validate(), request.mergeLayers()); err != nil {
			return nil, err
		}
		requests = append(requests, &request)
	}
	return requests, nil
}

// ListTrustedProjects returns the sorted directories whose .codex may grant access.
func (s *Stack) ListTrustedProjects() (dirs []string) {
	projects, _ := s.Table["projects"].(tomldoc.Table)
	for dir := range projects {
		if tomldoc.Get(projects, dir, "trust_level") == string(Trusted) && filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	slices.Sort(dirs)
	return dirs
}
