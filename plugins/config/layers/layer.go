package layers

import (
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// MaxFileBytes is the size limit of a config or instruction file.
const MaxFileBytes = 4 << 20

// Layer is one source of settings.
type Layer struct {
	Source protocol.ConfigLayerSource
	Kind   services.LayerKind
	Dir    string // as in [services.Layer]
	Title  string // the layer's name in messages
	Table  tomldoc.Table

	// DisabledReason is why the layer is not merged, or "" if it is enabled.
	DisabledReason string

	// RestrictOnly is set if Table has been reduced to values that grant no access. Enclosing is set if such a layer belongs to a
	// project that contains the scope's project.
	RestrictOnly, Enclosing bool

	sandboxRequest tomldoc.Table // the sandboxKeys that RestrictOnly removed

	file     string
	text     []byte
	isParsed bool
	prefix   []string // the key path of Table within text
}

// Error is an error in a layer, with its source location.
type Error struct {
	File     string // "" for flags and overrides
	Position tomldoc.Position
	Message  string
}

func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Position.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Position.Line, e.Position.Column, e.Message)
}

func (l *Layer) newError(path []string, format string, args ...any) *Error {
	return &Error{File: l.file, Position: tomldoc.Locate(l.text, slices.Concat(l.prefix, path)), Message: fmt.Sprintf(format, args...)}
}

// ComputeMetadata returns the layer's name and version. The version is a digest that ignores comments and key order.
func (l *Layer) ComputeMetadata() protocol.ConfigLayerMetadata {
	hash := sha256.New()
	_ = json.MarshalWrite(hash, l.Table, protocol.Lenient, json.Deterministic(true)) // every tree can be encoded
	return protocol.ConfigLayerMetadata{Name: l.Source, Version: fmt.Sprintf("sha256:%x", hash.Sum(nil))}
}

// parse fills the layer from a file's content. It does not resolve relative paths.
func (l *Layer) parse(data []byte) (err error) {
	if len(data) > MaxFileBytes {
		return l.newError(nil, "the file is larger than %d MiB", MaxFileBytes>>20)
	}
	l.text, err = fileio.DecodeText(data)
	if err != nil {
		return l.newError(nil, "%v", err)
	}
	table, position, err := tomldoc.Parse(l.text)
	if err != nil {
		return &Error{File: l.file, Position: position, Message: err.Error()}
	}
	l.Table, l.isParsed = table, true
	return nil
}

// load reads and parses file. A missing file gives an empty layer.
func (l *Layer) load(c *readCache, file string) error {
	l.file, l.Table = file, tomldoc.Table{}
	data, err := c.read(file, MaxFileBytes+1)
	if err != nil {
		return l.newError(nil, "%v", err)
	}
	if err := l.parse(data); err != nil {
		return err
	}
	resolveSettingPaths(l.Table, filepath.Dir(file))
	return nil
}

// resolveSettingPaths makes the path-valued settings of table absolute, relative to base.
func resolveSettingPaths(table tomldoc.Table, base string) {
	for _, key := range []string{
		"model_instructions_file", "experimental_compact_prompt_file", "model_catalog_json", "log_dir", "sqlite_home",
	} {
		if path, ok := table[key].(string); ok {
			table[key] = ResolvePath(path, base)
		}
	}
	roots, _ := tomldoc.Get(table, "sandbox_workspace_write", "writable_roots").([]any)
	for i, root := range roots {
		if path, ok := root.(string); ok {
			roots[i] = ResolvePath(path, base)
		}
	}
}

// ResolvePath resolves a leading ~, and a relative path against base.
func ResolvePath(path, base string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	return fileio.MakeAbsolute(base, path)
}

func newSessionLayer() *Layer {
	return &Layer{
		Source: &protocol.ConfigLayerSourceSessionFlags{}, Kind: services.LayerSession, Title: "session flags", Table: tomldoc.Table{},
	}
}

// newFlagsLayer parses KEY=VALUE flags. A VALUE that is not valid TOML is taken as a string.
func newFlagsLayer(flags []string, cwd string) (*Layer, error) {
	layer := newSessionLayer()
	for _, flag := range flags {
		key, text, found := strings.Cut(flag, "=")
		path, err := tomldoc.SplitPath(strings.TrimSpace(key))
		if !found || err != nil {
			return nil, layer.newError(nil, "invalid override `%s`: expected KEY=VALUE with a dotted key", key)
		}
		var value any = strings.Trim(strings.TrimSpace(text), `"'`)
		if parsed, _, err := tomldoc.Parse([]byte("value = " + text)); err == nil && len(parsed) == 1 {
			value = parsed["value"]
		}
		tomldoc.MergeInto(layer.Table, tomldoc.Nest(path, value))
	}
	resolveSettingPaths(layer.Table, cwd)
	return layer, nil
}

// newOverridesLayer converts a thread's overrides. Keys are applied in sorted order, so "a.b" overrides the table "a".
func newOverridesLayer(overrides map[string]protocol.Raw, cwd string) (*Layer, error) {
	layer := newSessionLayer()
	for _, key := range slices.Sorted(maps.Keys(overrides)) {
		path, err := tomldoc.SplitPath(key)
		var value any
		if err == nil {
			value, err = tomldoc.FromJSON(overrides[key], tomldoc.DropNulls)
		}
		if err != nil {
			return nil, layer.newError(nil, "invalid override `%s`: %v", key, err)
		}
		if value != nil {
			tomldoc.MergeInto(layer.Table, tomldoc.Nest(path, value))
		}
	}
	resolveSettingPaths(layer.Table, cwd)
	return layer, nil
}

// mergeTables merges the tables of the enabled layers, which are ordered highest first.
func mergeTables(layers []*Layer) tomldoc.Table {
	merged := tomldoc.Table{}
	for _, layer := range slices.Backward(layers) {
		if layer.DisabledReason != "" {
			continue
		}
		tomldoc.MergeInto(merged, WithoutProjects(layer.Table))
		// These two keys are synonyms, so the higher layer's value applies under either name.
		if limit := tomldoc.Get(layer.Table, "agents", "max_concurrent_threads_per_session"); limit != nil {
			tomldoc.MergeInto(merged, tomldoc.Table{"agents": tomldoc.Table{"max_threads": limit}})
		}
		// The projects table can be large and is never modified, so it is copied only when two layers have one.
		lowerProjects, hasLowerProjects := merged["projects"].(tomldoc.Table)
		if projects, _ := layer.Table["projects"].(tomldoc.Table); projects != nil && hasLowerProjects {
			merged["projects"] = tomldoc.Merge(lowerProjects, projects)
		} else if projects != nil {
			merged["projects"] = projects
		}
	}
	return merged
}

// IsParsed reports whether the layer's file was read and is valid TOML.
func (l *Layer) IsParsed() bool { return l.isParsed }
