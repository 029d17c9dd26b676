// Package layers reads, validates and merges every source of settings.
package layers

import (
	"cmp"
	"path/filepath"
	"slices"

	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// DefaultSystemDir holds the administrator's files.
const DefaultSystemDir = "/etc/codex"

const (
	fileName        = "config.toml"
	managedFileName = "managed_config.toml"
)

// Sources locates the layers that all requests share.
type Sources struct {
	Home, SystemDir string
	Cwd             string   // the server's working directory
	Flags           []string // KEY=VALUE

	// FeatureOverrides are the features that a client set for this run of the host. Every layer takes precedence over them.
	FeatureOverrides map[string]bool
}

// GetUserFile returns the path of the user's config.toml, the only layer that is writable.
func (s Sources) GetUserFile() string { return filepath.Join(s.Home, fileName) }

// Stack holds the layers of one scope and the values derived from them. It is immutable once shared.
type Stack struct {
	Layers    []*Layer // highest first
	User      *Layer
	Overrides *Layer // the thread's overrides; included in Layers unless empty

	// Table is the merged layers, with the values that the requirements fix.
	Table    tomldoc.Table
	Settings Settings

	Requirements Requirements
	Features     map[string]bool
	Trust        Trust // of the scope's working directory
	Instructions []services.Instructions

	// BaseInstructions replaces the built-in instructions, unless it is nil.
	BaseInstructions *string

	// Unused lists the keys that have no effect. Warnings describes every other ignored setting or file.
	Unused   []UnusedKey
	Warnings []string

	// BlockingErr is set if the files are valid but a setting prevents threads and commands from running.
	BlockingErr error

	cache readCache
}

// IsCurrent reads every file again and reports whether none has changed.
func (s *Stack) IsCurrent() bool { return s.cache.isCurrent() }

// Load reads the layers of scope, whose Cwd is absolute or "".
func Load(sources Sources, scope services.ConfigScope) (*Stack, error) {
	s := &Stack{}
	return s, s.load(sources, scope)
}

// Preview is [Load] as if the user's file held data.
func Preview(sources Sources, data []byte) (*Stack, error) {
	s := &Stack{cache: readCache{pending: map[string][]byte{sources.GetUserFile(): data}}}
	return s, s.load(sources, services.ConfigScope{})
}

func (s *Stack) load(sources Sources, scope services.ConfigScope) error {
	higher, err := s.loadHigherLayers(sources, scope)
	if err != nil {
		return err
	}
	lower, err := s.loadLowerLayers(sources, higher)
	if err != nil {
		return err
	}
	// Project layers are excluded here, so that a project cannot define its own root or trust level.
	project := findProject(&s.cache, scope.Cwd, mergeTables(slices.Concat(higher, lower)))
	projectLayers, err := s.loadProject(project, sources, lower)
	if err != nil {
		return err
	}
	s.Layers, s.Trust = slices.Concat(higher, projectLayers, lower), project.getTrust(scope.Cwd)
	for _, layer := range s.Layers {
		if layer.DisabledReason != "" {
			continue
		}
		if err := layer.validate(); err != nil {
			return err
		}
		s.Unused = append(s.Unused, layer.listUnusedKeys()...)
	}
	if err := s.loadRequirements(sources.SystemDir); err != nil {
		return err
	}
	if err := s.mergeLayers(); err != nil {
		return err
	}
	s.Features = s.resolveFeatures(sources.FeatureOverrides)
	_, compactPromptErr := s.resolvePromptFile("experimental_compact_prompt_file")
	s.BlockingErr = cmp.Or(s.BlockingErr, s.findUnenforced(), compactPromptErr, s.loadBaseInstructions())
	s.loadInstructions(sources.Home, project)
	return nil
}

func (s *Stack) mergeLayers() (err error) {
	s.Table = mergeTables(s.Layers)
	s.Requirements.applyFixedValues(s.Table)
	s.Settings, err = (&Layer{Table: s.Table}).DecodeSettings()
	return err
}

// loadHigherLayers returns the layers that take precedence over a project's.
func (s *Stack) loadHigherLayers(sources Sources, scope services.ConfigScope) ([]*Layer, error) {
	file := filepath.Join(sources.SystemDir, managedFileName)
	managed := &Layer{
		Source: &protocol.ConfigLayerSourceLegacyManagedConfigTomlFromFile{File: file}, Kind: services.LayerSystem,
		Title: "managed config: " + file,
	}
	if err := managed.load(&s.cache, file); err != nil {
		return nil, err
	}
	flags, err := newFlagsLayer(sources.Flags, sources.Cwd)
	if err != nil {
		return nil, err
	}
	s.Overrides, err = newOverridesLayer(scope.Overrides, cmp.Or(scope.Cwd, sources.Cwd))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc([]*Layer{managed, s.Overrides, flags}, func(l *Layer) bool { return len(l.Table) == 0 }), nil
}

// loadLowerLayers returns the layers over which a project's take precedence.
func (s *Stack) loadLowerLayers(sources Sources, higher []*Layer) ([]*Layer, error) {
	userFile, systemFile := sources.GetUserFile(), filepath.Join(sources.SystemDir, fileName)
	s.User = &Layer{
		Source: &protocol.ConfigLayerSourceUser{File: userFile}, Kind: services.LayerUser, Dir: sources.Home,
		Title: "user config: " + userFile,
	}
	system := &Layer{
		Source: &protocol.ConfigLayerSourceSystem{File: systemFile}, Kind: services.LayerSystem, Dir: sources.SystemDir,
		Title: "system config: " + systemFile,
	}
	if err := cmp.Or(s.User.load(&s.cache, userFile), system.load(&s.cache, systemFile)); err != nil {
		return nil, err
	}
	lower := []*Layer{s.User, system}
	allLayers := slices.Concat(higher, lower)
	selectingLayer := findDefiningLayer(allLayers, "profile")
	if selectingLayer == nil {
		return lower, nil
	}
	profile, err := s.loadProfile(sources, selectingLayer, allLayers)
	return append([]*Layer{profile}, lower...), err
}

// loadProfile reads NAME.config.toml in sources.Home, or else [profiles.NAME].
func (s *Stack) loadProfile(sources Sources, selectingLayer *Layer, allLayers []*Layer) (*Layer, error) {
	name, _ := selectingLayer.Table["profile"].(string)
	source := &protocol.ConfigLayerSourceUser{File: filepath.Join(sources.Home, name+"."+fileName), Profile: &name}
	layer := &Layer{Source: source, Kind: services.LayerSession, Title: "profile " + name}
	if name == filepath.Base(name) && s.cache.stat(source.File) != kindMissing {
		return layer, layer.load(&s.cache, source.File)
	}
	table, found := tomldoc.Get(mergeTables(allLayers), "profiles", name).(tomldoc.Table)
	if !found {
		return nil, selectingLayer.newError([]string{"profile"}, "config profile `%v` not found", selectingLayer.Table["profile"])
	}
	definingLayer := findDefiningLayer(allLayers, "profiles", name)
	source.File = cmp.Or(definingLayer.file, sources.GetUserFile())
	layer.Table, layer.file, layer.text, layer.prefix = table, definingLayer.file, definingLayer.text, []string{"profiles", name}
	resolveSettingPaths(layer.Table, filepath.Dir(source.File))
	return layer, nil
}

// findDefiningLayer returns the highest enabled layer that sets a path, or nil.
func findDefiningLayer(layers []*Layer, path ...string) *Layer {
	for _, layer := range layers {
		if layer.DisabledReason == "" && tomldoc.Get(layer.Table, path...) != nil {
			return layer
		}
	}
	return nil
}

// NewKeyError returns an error located at the file and line that set path.
func (s *Stack) NewKeyError(path []string, format string, args ...any) error {
	return cmp.Or(findDefiningLayer(s.Layers, path...), &Layer{}).newError(path, format, args...)
}
