package supervisor

import (
	"errors"
	"maps"
	"slices"

	"spindle/core/settings"
)

// CheckReload returns the errors in config that can be found without starting a process.
// It assumes that an external plugin that is already loaded will send the same manifest again.
func (s *Supervisor) CheckReload(config *settings.Settings) error {
	var candidates []*Plugin
	for _, name := range slices.Sorted(maps.Keys(config.Plugins)) {
		candidate := s.newPlugin(name, config.Plugins[name])
		if current := s.plugins[name]; current != nil && current.spec.Bundled == "" && !candidate.hasManifest {
			candidate.manifest = current.manifest
		}
		candidates = append(candidates, candidate)
	}
	_, err := buildRoutes(candidates)
	return errors.Join(s.checkBundledNames(config), err)
}

// Reload applies a config that passed [Supervisor.CheckReload]. New plugins are
// loaded immediately; changed and removed plugins are stopped when they are idle.
func (s *Supervisor) Reload(config *settings.Settings) {
	for _, p := range s.plugins {
		spec, exists := config.Plugins[p.name]
		p.removed = !exists
		// An external plugin is always replaced: its executable may have changed.
		p.stopWhenIdle = !exists || spec.Bundled == "" || !spec.Equal(p.spec) || p.failure != nil
		p.nextSpec = nil
		if p.stopWhenIdle {
			p.nextSpec = &spec
		}
	}
	var added []*Plugin
	for name, spec := range config.Plugins {
		if s.plugins[name] == nil {
			s.plugins[name] = s.newPlugin(name, spec)
			added = append(added, s.plugins[name])
		}
	}
	for _, p := range s.ListPlugins() {
		switch {
		case slices.Contains(added, p) && (!p.hasManifest || p.spec.IsEager()):
			s.startProcess(p, nil)
		case p.stopWhenIdle && p.process == nil:
			s.replaceProcess(p, nil)
		case p.stopWhenIdle:
			p.process.reschedulePing()
		}
	}
	s.rebuildRoutesOrLog()
}

// replaceProcess detaches p from its process, then unloads p or applies its nextSpec.
// A new process is launched only after previousExited is closed, unless that is nil.
func (s *Supervisor) replaceProcess(p *Plugin, previousExited <-chan struct{}) {
	nextSpec := p.nextSpec
	p.process, p.nextSpec = nil, nil
	p.failure, p.crashCount = nil, 0
	p.stopWhenIdle = false
	switch {
	case p.removed:
		delete(s.plugins, p.name)
	case nextSpec != nil:
		s.applySpec(p, *nextSpec)
		if !p.hasManifest || p.spec.IsEager() || len(p.hostState) > 0 {
			s.startProcess(p, previousExited)
		}
	}
	s.rebuildRoutesOrLog()
}
