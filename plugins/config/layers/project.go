package layers

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Trust is the trust_level of a directory, or "" if none is configured.
type Trust string

// The values of trust_level.
const (
	Trusted   Trust = "trusted"
	Untrusted Trust = "untrusted"
)

// userOnlyKeys are the keys that a project layer cannot set. They control where prompts and credentials are sent, what runs
// outside a turn, and which projects are trusted.
var userOnlyKeys = []string{
	"apps_mcp_product_sku", "chatgpt_base_url", "experimental_realtime_webrtc_call_base_url", "experimental_realtime_ws_base_url",
	"model_provider", "model_providers", "notify", "openai_base_url", "otel", "profile", "profiles", "projects", "responses_api_metadata",
}

// project is the chain of directories from a scope's working directory up to its project root.
type project struct {
	dirs       []string      // deepest first
	trustTable tomldoc.Table // the [projects] table

	// enclosingRoots lists the project roots above this one that have a trust level, nearest first. A command can turn any subdirectory
	// into a root, which must not remove their restrictions.
	enclosingRoots []string

	cache *readCache
}

func findProject(cache *readCache, cwd string, settings tomldoc.Table) *project {
	p := &project{cache: cache}
	p.trustTable, _ = settings["projects"].(tomldoc.Table)
	if cwd == "" {
		return p
	}
	markers, isConfigured := settings["project_root_markers"].([]any)
	if !isConfigured {
		markers = []any{".git"}
	}
	isRoot := func(dir string) bool {
		return slices.ContainsFunc(markers, func(marker any) bool { return cache.hasRootMarker(dir, fmt.Sprint(marker)) })
	}
	ancestors := listAncestors(cwd)
	p.dirs = ancestors[:max(slices.IndexFunc(ancestors, isRoot), 0)+1]
	if len(p.trustTable) == 0 {
		return p
	}
	for _, dir := range slices.Concat(ancestors[len(p.dirs):], listAncestors(cache.resolveLinks(p.getRoot()))[1:]) {
		if p.readTrustLevel(dir) != "" && !slices.Contains(p.enclosingRoots, dir) && isRoot(dir) {
			p.enclosingRoots = append(p.enclosingRoots, dir)
		}
	}
	return p
}

// listAncestors returns dir and each directory above it.
func listAncestors(dir string) []string {
	dirs := []string{dir}
	for dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

// hasRootMarker reports whether dir contains marker. It ignores a .git directory without HEAD, which may be a sandbox
// placeholder.
func (c *readCache) hasRootMarker(dir, marker string) bool {
	kind := c.stat(filepath.Join(dir, marker))
	if marker == ".git" && kind == kindDirectory {
		kind = c.stat(filepath.Join(dir, marker, "HEAD"))
	}
	return kind != kindMissing
}

func (p *project) getRoot() string { return p.dirs[len(p.dirs)-1] }

// getTrust returns the level of the nearest directory from dir up to the root that has one, or else that of the main worktree.
// From an enclosing project, only Untrusted is inherited.
func (p *project) getTrust(dir string) Trust {
	if len(p.trustTable) == 0 || len(p.dirs) == 0 {
		return ""
	}
	for _, candidate := range p.dirs[slices.Index(p.dirs, dir):] {
		if level := p.resolveTrustLevel(candidate); level != "" {
			return level
		}
	}
	if mainWorktree := p.findMainWorktree(); mainWorktree != "" && p.resolveTrustLevel(mainWorktree) != "" {
		return p.resolveTrustLevel(mainWorktree)
	}
	if len(p.enclosingRoots) > 0 && p.readTrustLevel(p.enclosingRoots[0]) == Untrusted {
		return Untrusted
	}
	return ""
}

func (p *project) readTrustLevel(key string) Trust {
	level, _ := cmp.Or(tomldoc.Get(p.trustTable, key, "trust_level"), tomldoc.Get(p.trustTable, key+"/", "trust_level")).(string)
	return Trust(level)
}

func (p *project) resolveTrustLevel(dir string) Trust {
	if level := p.readTrustLevel(dir); level != "" {
		return level
	}
	return p.readTrustLevel(p.cache.resolveLinks(dir))
}

// findMainWorktree returns the main worktree if the project is a linked git worktree, or "". The repository must refer back to
// the project, because any .git file can name a trusted repository.
func (p *project) findMainWorktree() string {
	readPathFile := func(file, prefix string) string {
		data, _ := p.cache.read(file, 4096) // an unreadable file is treated as empty
		if target, ok := strings.CutPrefix(strings.TrimSpace(string(data)), prefix); ok && target != "" {
			return p.cache.resolveLinks(ResolvePath(target, filepath.Dir(file)))
		}
		return ""
	}
	dotGit := filepath.Join(p.cache.resolveLinks(p.getRoot()), ".git")
	gitDir := readPathFile(dotGit, "gitdir: ")
	mainWorktree, isWorktree := strings.CutSuffix(filepath.Dir(gitDir), "/.git/worktrees")
	if !isWorktree || readPathFile(filepath.Join(gitDir, "gitdir"), "") != dotGit {
		return ""
	}
	return mainWorktree
}

// loadProject returns the project's layers, highest first.
func (s *Stack) loadProject(p *project, sources Sources, lowerLayers []*Layer) (layers []*Layer, err error) {
	dirs := p.dirs
	if len(p.enclosingRoots) > 0 && p.getTrust(p.getRoot()) != Trusted {
		dirs = slices.Concat(dirs, slices.DeleteFunc(slices.Clone(p.enclosingRoots), func(dir string) bool {
			return p.readTrustLevel(dir) != Trusted
		}))
	}
	for index, dir := range slices.Backward(dirs) {
		dotCodex := filepath.Join(dir, ".codex")
		if !s.cache.hasEntries(dotCodex) || s.cache.resolveLinks(dotCodex) == s.cache.resolveLinks(sources.Home) {
			continue
		}
		file := filepath.Join(dotCodex, fileName)
		layer := &Layer{
			Source: &protocol.ConfigLayerSourceProject{DotCodexFolder: dotCodex}, Kind: services.LayerProject,
			Dir: dotCodex, Title: "project config: " + file, Enclosing: index >= len(p.dirs),
		}
		if !layer.Enclosing {
			layer.DisabledReason = p.getDisabledReason(dir, sources.GetUserFile())
		}
		err := layer.load(&s.cache, file)
		if err != nil && layer.DisabledReason == "" { // ignore errors in a disabled layer
			return nil, err
		}
		s.dropUserOnlyKeys(layer)
		if layer.Enclosing {
			layer.restrict(mergeTables(slices.Concat(layers, lowerLayers)))
		} else if layer.DisabledReason == "" {
			remedy := p.findWriteRisk(layer, sources.GetUserFile())
			if remedy != "" {
				s.restrictWritable(layer, mergeTables(slices.Concat(layers, lowerLayers)), remedy)
			}
		}
		layers = slices.Insert(layers, 0, layer)
	}
	return layers, nil
}

// getDisabledReason returns why the layer of dir is not merged, or "" if it is.
func (p *project) getDisabledReason(dir, userFile string) string {
	switch p.getTrust(dir) {
	case Trusted:
		return ""
	case Untrusted:
		return fmt.Sprintf("%s is marked as untrusted in %s, so its config, hooks and rules are off.", dir, userFile)
	default: // clients parse this text to prompt the user for trust
		return fmt.Sprintf("To load project-local config, hooks, and exec policies, add %s as a trusted project in %s.", p.getRoot(),
			userFile)
	}
}

func (s *Stack) dropUserOnlyKeys(layer *Layer) {
	for _, key := range userOnlyKeys {
		if layer.Table[key] != nil && layer.DisabledReason == "" && !layer.Enclosing {
			s.Warnings = append(s.Warnings, layer.newError([]string{key}, "`%s` is ignored: a project cannot set it", key).Error())
		}
		delete(layer.Table, key)
	}
}
