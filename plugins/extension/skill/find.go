// Package skill finds and parses skills: directories that contain a SKILL.md.
package skill

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/filecache"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

// The limits of the search under one root.
const (
	maxDepth = 6
	maxDirs  = 20_000
)

const sidecarDir = "agents"

// Skill is a parsed skill. Its Enabled field is unset, because that depends on the config.
type Skill struct {
	protocol.SkillMetadata

	// OnRequest hides the skill from the model until the user mentions it.
	OnRequest bool
}

// Root is a directory to search for skills.
type Root struct {
	Dir   string
	Scope protocol.SkillScope

	// These fields are set only for a root inside a bundle.
	BundleID, BundleName string
	BundleRoot           confine.Root
}

// Result holds the skills and errors of a search.
type Result struct {
	Skills []*Skill
	Errors []protocol.SkillErrorInfo
}

func (r *Result) merge(other Result) {
	r.Skills = append(r.Skills, other.Skills...)
	r.Errors = append(r.Errors, other.Errors...)
}

func (r *Result) addError(path string, err error) {
	r.Errors = append(r.Errors, protocol.SkillErrorInfo{Path: path, Message: err.Error()})
}

// Finder searches roots for skills, and caches each result until its files change.
type Finder struct {
	roots filecache.Cache[Root, Result]
	files filecache.Cache[skillFile, Result]
}

type skillFile struct {
	root Root
	path string

	// hasNoSidecar is set if the directory listing has no sidecarDir, which avoids a stat call.
	hasNoSidecar bool
}

// Find returns the skills under roots, sorted by scope and then name. A file that is reachable from several roots belongs to
// the first.
func (f *Finder) Find(roots []Root) Result {
	var combined Result
	for _, root := range roots {
		combined.merge(f.roots.Get(nil, root, func(reads *filecache.Reads) Result { return f.searchRoot(reads, root) }))
	}
	combined.Skills = deduplicate(combined.Skills, func(s *Skill) string { return s.Path })
	combined.Errors = deduplicate(combined.Errors, func(e protocol.SkillErrorInfo) string { return e.Path })
	slices.SortFunc(combined.Skills, compareSkills)
	return combined
}

func deduplicate[T any](items []T, key func(T) string) []T {
	seen := make(map[string]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		isDuplicate := seen[key(item)]
		seen[key(item)] = true
		return isDuplicate
	})
}

func compareSkills(a, b *Skill) int {
	scopes := [...]protocol.SkillScope{protocol.SkillScopeRepo, protocol.SkillScopeUser, protocol.SkillScopeAdmin}
	return cmp.Or(slices.Index(scopes[:], a.Scope)-slices.Index(scopes[:], b.Scope), strings.Compare(a.Name, b.Name),
		strings.Compare(a.Path, b.Path))
}

// searchRoot searches breadth first, so that each directory is visited at its minimum depth.
func (f *Finder) searchRoot(reads *filecache.Reads, root Root) Result {
	search := rootSearch{Finder: f, reads: reads, root: root, visited: map[string]bool{}}
	search.enqueueDir(root.Dir)
	for depth := 0; depth <= maxDepth; depth++ {
		level := search.queue
		search.queue = nil
		for _, dir := range level {
			if len(search.visited) == maxDirs {
				search.result.addError(root.Dir, fmt.Errorf("the search for skills stopped after %d directories", maxDirs))
				return search.result
			}
			search.visitDir(dir)
		}
	}
	slices.SortFunc(search.result.Skills, compareSkills)
	return search.result
}

type rootSearch struct {
	*Finder
	reads   *filecache.Reads
	root    Root
	visited map[string]bool
	queue   []string
	result  Result
}

func (s *rootSearch) visitDir(dir string) {
	if s.visited[dir] {
		return
	}
	s.visited[dir] = true
	entries, err := s.reads.Dir(dir)
	if err != nil && !filecache.Missing(err) {
		s.result.addError(dir, err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch name := entry.Name(); {
		case name == "SKILL.md":
			hasNoSidecar := entry.Type().IsRegular() && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
				return e.Name() == sidecarDir
			})
			file := skillFile{s.root, path, hasNoSidecar}
			s.result.merge(s.files.Get(s.reads, file, file.load))
		case name[0] == '.' || name == "node_modules":
		case entry.IsDir():
			s.queue = append(s.queue, path)
		case entry.Type()&fs.ModeSymlink != 0:
			s.enqueueDir(path)
		}
	}
}

// enqueueDir queues the target of path if it is a directory.
func (s *rootSearch) enqueueDir(path string) {
	if !s.reads.IsDir(path) {
		return
	}
	if dir, err := s.root.BundleRoot.Resolve(path); err != nil {
		s.result.addError(path, err)
	} else {
		s.queue = append(s.queue, dir)
	}
}

// load reads one skill.
func (f skillFile) load(reads *filecache.Reads) (result Result) {
	root, path := f.root, f.path
	resolved, err := root.BundleRoot.Resolve(path)
	if resolved != path {
		reads.IsFile(path) // records the path, so that a retargeted link invalidates the cache
	}
	var skill *Skill
	if err == nil {
		skill, err = parseSkill(reads, root.BundleRoot, resolved)
	}
	if err != nil {
		result.addError(path, err)
		return result
	}
	skill.Scope, skill.PluginID = root.Scope, protocol.NullIfZero(root.BundleID)
	if root.BundleName != "" {
		skill.Name = root.BundleName + ":" + skill.Name
	}
	result.Skills = []*Skill{skill}

	sidecarPath := filepath.Join(filepath.Dir(resolved), sidecarDir, "openai.yaml")
	if f.hasNoSidecar || !reads.IsFile(sidecarPath) {
		return result
	}
	resolved, err = root.BundleRoot.Resolve(sidecarPath)
	if err == nil {
		err = skill.readSidecar(reads, root.BundleRoot, resolved)
	}
	if err != nil {
		result.addError(sidecarPath, err)
	}
	return result
}
