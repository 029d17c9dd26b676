package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"spindle/core/router"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

// rebuildRoutes recomputes the guard list and the routing table from the manifests.
// If it returns an error, only the guard list is updated.
func (s *Supervisor) rebuildRoutes() error {
	plugins := s.ListPlugins()
	s.guards = slices.DeleteFunc(slices.Clone(plugins), func(p *Plugin) bool { return !p.isGuard() })
	routes, err := buildRoutes(plugins)
	if err != nil {
		return err
	}
	s.routes = routes
	return nil
}

func (s *Supervisor) rebuildRoutesOrLog() {
	if err := s.rebuildRoutes(); err != nil {
		s.log.Error("the routing table was not updated", "error", err)
	}
}

func buildRoutes(plugins []*Plugin) (*router.Table[Plugin], error) {
	registrations := make([]router.Registration[Plugin], len(plugins))
	for i, p := range plugins {
		registrations[i] = router.Registration[Plugin]{Plugin: p, Manifest: p.manifest, Location: p.spec.Location, Removed: p.removed}
	}
	return router.Build(registrations)
}

// FindPlugin returns the plugin that serves method, or nil if the host does.
func (s *Supervisor) FindPlugin(method string) (*Plugin, *protocol.Error) {
	route := s.routes.FindRoute(method)
	switch {
	case route != nil && route.IsServed():
		return route.Plugin, nil
	case route != nil && route.Owner == protocol.OwnerLater:
		return nil, protocol.NewError(protocol.CodeMethodNotFound, protocol.KindNotSupported, "%s is not supported by Spindle", method)
	}
	for name, manifest := range s.options.Bundled {
		if slices.ContainsFunc(manifest.Methods, func(m control.Method) bool { return m.Name == method }) {
			const format = "%s needs the %s plugin, which config.yaml does not load%s"
			err := protocol.InvalidRequest(protocol.KindPluginNotLoaded, format, method, name, s.formatDiscoveryFailures())
			return nil, err.With("plugin", name)
		}
	}
	return nil, protocol.InvalidRequest(protocol.KindPluginNotLoaded, "no loaded plugin serves %s%s", method, s.formatDiscoveryFailures())
}

// NewUnknownMethodError returns the error for a method that has no route. Clients match its prefix.
func (s *Supervisor) NewUnknownMethodError(method string) *protocol.Error {
	const format = "Invalid request: unknown variant `%.200s`, expected one of the methods that spindle/describe lists%s"
	return protocol.InvalidRequest(protocol.KindUnknownMethod, format, method, s.formatDiscoveryFailures())
}

// formatDiscoveryFailures lists the plugins that failed before sending a manifest, since a missing method may be theirs.
func (s *Supervisor) formatDiscoveryFailures() string {
	var text strings.Builder
	for _, p := range s.ListPlugins() {
		if p.failure != nil && !p.hasManifest {
			fmt.Fprintf(&text, "; %v", p.newUnavailableError())
		}
	}
	return text.String()
}
