// Package router maps a method to the plugin that serves it, its gates and its
// serialization scope. A [Table] is immutable once built.
package router

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"spindle/sdk"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

// Table combines [protocol.Table] with the manifests of the loaded plugins. P is the caller's plugin type.
type Table[P any] struct {
	routes   map[string]*Route[P]
	watchers map[string][]*P
	tools    []control.Tool
}

// Route is a method that [protocol.Table] or a manifest declares.
type Route[P any] struct {
	Method string
	Scope  Scope
	Gates  Gates
	Owner  string // as in [protocol.Row]; "" for a method that only a manifest declares
	Plugin *P     // nil if no loaded plugin serves the method

	location string // the file and line of Plugin's entry in config.yaml
}

// Registration is one plugin's input to [Build].
type Registration[P any] struct {
	Plugin   *P
	Manifest control.Manifest
	Location string // the file and line of the plugin's entry in config.yaml, for error messages

	// Removed marks a plugin that a reload has removed but whose process still runs. It
	// continues to serve its methods, without a conflict with the plugin that replaces it.
	Removed bool
}

// Build creates the routing table. It returns an error if a manifest is invalid or two plugins declare the same method.
func Build[P any](registrations []Registration[P]) (*Table[P], error) {
	t := &Table[P]{routes: make(map[string]*Route[P], 2*len(protocol.Table)), watchers: map[string][]*P{}}
	for _, row := range protocol.Table {
		scope, err := parseScope(row.Scope)
		if err != nil {
			return nil, err
		}
		t.routes[row.Name] = &Route[P]{Method: row.Name, Scope: scope, Owner: row.Owner, Gates: Gates{
			Experimental: row.Experimental, ExperimentalFields: row.ExperimentalFields, ExperimentalValues: row.ExperimentalValues,
			StartsWork: row.StartsWork,
		}}
	}
	for _, removed := range []bool{false, true} { // removed plugins are added last, so that they take precedence
		for _, registration := range registrations {
			if registration.Removed != removed {
				continue
			}
			if err := t.addPlugin(registration); err != nil {
				return nil, err
			}
		}
	}
	return t, nil
}

func (t *Table[P]) addPlugin(registration Registration[P]) error {
	for _, method := range registration.Manifest.Methods {
		if err := t.addMethod(registration, method); err != nil {
			return err
		}
	}
	for _, tool := range registration.Manifest.Tools {
		if !sdk.IsValidToolName(tool.Name) {
			return fmt.Errorf("%s: invalid tool name %q: must be 1 to 64 letters, digits, - and _", registration.Location, tool.Name)
		}
		if !slices.ContainsFunc(t.tools, func(other control.Tool) bool { return other.Name == tool.Name }) {
			t.tools = append(t.tools, tool)
		}
	}
	for _, method := range registration.Manifest.Watches {
		t.watchers[method] = append(t.watchers[method], registration.Plugin)
	}
	return nil
}

func (t *Table[P]) addMethod(registration Registration[P], method control.Method) error {
	route := t.routes[method.Name]
	if route == nil {
		scope, err := parseScope(method.Scope)
		if err != nil {
			return fmt.Errorf("%s: method %s: %w", registration.Location, method.Name, err)
		}
		gates := Gates{Private: method.Private, Experimental: method.Experimental, StartsWork: method.StartsWork}
		route = &Route[P]{Method: method.Name, Scope: scope, Gates: gates}
		t.routes[method.Name] = route
	}
	isReserved := strings.HasPrefix(method.Name, "spindle/") && !strings.HasPrefix(method.Name, control.ToolMethodPrefix)
	switch {
	case route.Owner == protocol.OwnerHost, isReserved:
		return fmt.Errorf("%s: method %s is reserved for the host", registration.Location, method.Name)
	case route.Plugin != nil && !registration.Removed:
		return fmt.Errorf("two plugins claim %s: %s and %s", method.Name, route.location, registration.Location)
	}
	route.Plugin, route.location = registration.Plugin, registration.Location
	return nil
}

// FindRoute returns nil for an unknown method.
func (t *Table[P]) FindRoute(method string) *Route[P] { return t.routes[method] }

// ListRoutes returns all routes, sorted by method.
func (t *Table[P]) ListRoutes() []*Route[P] {
	return slices.SortedFunc(maps.Values(t.routes), func(a, b *Route[P]) int { return cmp.Compare(a.Method, b.Method) })
}

// ListTools returns the tools of all plugins.
func (t *Table[P]) ListTools() []control.Tool { return t.tools }

// ListWatchers returns the plugins that watch a notification. [control.WatchAll] does not match an internal one.
func (t *Table[P]) ListWatchers(method string, internal bool) []*P {
	watchers := t.watchers[method]
	if internal {
		return watchers
	}
	for _, plugin := range t.watchers[control.WatchAll] {
		if !slices.Contains(watchers, plugin) {
			watchers = append(slices.Clip(watchers), plugin)
		}
	}
	return watchers
}

// IsServed reports whether the host or a loaded plugin serves the method.
func (r *Route[P]) IsServed() bool { return r.Plugin != nil || r.Owner == protocol.OwnerHost }
