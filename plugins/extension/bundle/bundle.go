// Package bundle reads and stores bundles: directories of skills, hooks, MCP servers and apps, which the protocol calls
// plugins.
package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/filecache"
	"spindle/internal/jsonscan"
	"spindle/plugins/extension/hook"
	"spindle/plugins/extension/skill"
	"spindle/sdk/protocol"
)

// Bundle is a loaded bundle directory with the components that it declares.
type Bundle struct {
	*Manifest
	ID         ID
	SkillRoots []skill.Root
	Hooks      hook.Set
	Servers    map[string]Server
	Apps       []protocol.AppSummary

	// DataDir is where the bundle's programs store data that survives an upgrade.
	DataDir string
}

// Load reads the bundle in dir. A declared path outside dir is an error.
func (s *Store) Load(reads *filecache.Reads, id ID, dir string) (*Bundle, error) {
	manifest, err := ReadManifest(reads, dir)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Manifest: manifest, ID: id, DataDir: filepath.Join(s.Dir, "data", id.Name+"-"+id.Marketplace)}
	if err := errors.Join(b.loadSkills(reads), b.loadHooks(reads), b.loadServers(reads), b.loadApps(reads)); err != nil {
		return nil, err
	}
	return b, nil
}

// GetVariables returns the environment variables of the bundle's hooks and servers.
func (b *Bundle) GetVariables() map[string]string {
	root := string(b.Root)
	return map[string]string{"PLUGIN_ROOT": root, "CLAUDE_PLUGIN_ROOT": root, "PLUGIN_DATA": b.DataDir, "CLAUDE_PLUGIN_DATA": b.DataDir}
}

// ExpandVariables replaces each ${NAME} in text with its value from [Bundle.GetVariables].
func (b *Bundle) ExpandVariables(text string) string {
	for name, value := range b.GetVariables() {
		text = strings.ReplaceAll(text, "${"+name+"}", value)
	}
	return text
}

// component is one entry of a manifest field: either a path or an inline object.
type component struct {
	name, path string
	inline     protocol.Raw
}

// listComponents decodes a field that holds one component or a list of them. If the field is absent, it returns defaultPath,
// provided that it exists.
func (b *Bundle) listComponents(reads *filecache.Reads, field protocol.Raw, defaultPath string) ([]component, error) {
	entries := []protocol.Raw{field}
	switch {
	case protocol.IsNull(field):
		if path := filepath.Join(string(b.Root), defaultPath); !reads.IsFile(path) && !reads.IsDir(path) {
			return nil, nil
		}
		entries = []protocol.Raw{protocol.Raw(`"` + defaultPath + `"`)}
	case field.Kind() == '[':
		entries = nil
		if err := protocol.Unmarshal(field, &entries); err != nil {
			return nil, err
		}
	}
	components := make([]component, len(entries))
	for i, entry := range entries {
		switch entry.Kind() {
		case '{':
			components[i].inline = entry
		case '"':
			name := protocol.Text(entry)
			reads.IsFile(filepath.Join(string(b.Root), name)) // records the path, so that a retargeted link invalidates the cache
			path, err := b.Root.Resolve(name)
			if err != nil {
				return nil, err
			}
			components[i] = component{name: filepath.Clean(name), path: path}
		default:
			return nil, fmt.Errorf("%s: expected a path, found %s", b.Path, entry)
		}
	}
	return components, nil
}

// decodeComponent decodes the entries of c, which are either under key or at its top level.
func decodeComponent[T any](reads *filecache.Reads, b *Bundle, c component, key string) (entries map[string]T, err error) {
	if c.inline == nil {
		if err := reads.JSON(string(b.Root), c.path, &c.inline); err != nil {
			return nil, err
		}
	}
	if inner := protocol.Member(c.inline, key); inner != nil {
		c.inline = inner
	}
	if err := protocol.Unmarshal(c.inline, &entries); err != nil {
		return nil, fmt.Errorf("%s: in %s, %w", cmp.Or(c.path, b.Path), key, jsonscan.SanitizeError(err))
	}
	return entries, nil
}

func (b *Bundle) loadSkills(reads *filecache.Reads) error {
	components, err := b.listComponents(reads, b.declared.Skills, "skills")
	for _, c := range components {
		if c.inline != nil {
			return fmt.Errorf("%s: `skills` must be a path or a list of paths", b.Path)
		}
		b.SkillRoots = append(b.SkillRoots, skill.Root{
			Dir: c.path, Scope: protocol.SkillScopeUser, BundleID: b.ID.String(), BundleName: b.ID.Name, BundleRoot: b.Root,
		})
	}
	return err
}

func (b *Bundle) loadHooks(reads *filecache.Reads) error {
	components, err := b.listComponents(reads, b.declared.Hooks, "hooks/hooks.json")
	for i, c := range components {
		source := hook.Source{Path: c.path, Kind: protocol.HookSourcePlugin, Label: b.ID.String() + ":" + c.name}
		var set hook.Set
		if c.inline == nil {
			set = hook.ParseFile(reads, b.Root, source)
		} else {
			source.Path, source.Label = b.Path, fmt.Sprintf("%s:plugin.json#hooks[%d]", b.ID, i)
			events := protocol.Member(c.inline, "hooks")
			if events == nil {
				events = c.inline
			}
			set = hook.Parse(source, events)
		}
		b.Hooks.Hooks = append(b.Hooks.Hooks, set.Hooks...)
		b.Hooks.Warnings = append(b.Hooks.Warnings, set.Warnings...)
	}
	for _, h := range b.Hooks.Hooks {
		h.Command = b.ExpandVariables(h.Command) // after hashing, because the hash must not depend on the bundle's location
	}
	return err
}

func (b *Bundle) loadApps(reads *filecache.Reads) error {
	components, err := b.listComponents(reads, b.declared.Apps, ".app.json")
	for _, c := range components {
		apps, err := decodeComponent[protocol.AppSummary](reads, b, c, "apps")
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(apps)) {
			app := apps[name]
			app.ID, app.Name = cmp.Or(app.ID, name), cmp.Or(app.Name, name)
			b.Apps = append(b.Apps, app)
		}
	}
	return err
}
