package router

import (
	"slices"

	"spindle/sdk/protocol"
)

// Gates restrict which clients may call a method, and when. See [protocol.Method] and [protocol.Row].
type Gates struct {
	Private            bool
	Experimental       bool
	ExperimentalFields []string
	ExperimentalValues []protocol.ExperimentalValue
	StartsWork         bool
}

// CheckExperimental returns an error if the method, or a field or value in params, requires the experimentalApi capability.
func (r *Route[P]) CheckExperimental(params protocol.Raw) *protocol.Error {
	feature := r.Gates.findExperimentalFeature(r.Method, params)
	if feature == "" {
		return nil
	}
	return protocol.InvalidRequest(protocol.KindExperimental, "%s requires experimentalApi capability", feature)
}

func (g *Gates) findExperimentalFeature(method string, params protocol.Raw) (feature string) {
	if g.Experimental {
		return method
	}
	_ = protocol.Members(params, func(name []byte, value protocol.Raw) bool { // the handler rejects params that are not an object
		if slices.Contains(g.ExperimentalFields, string(name)) && !protocol.IsNull(value) && value.Kind() != 'f' {
			feature = method + "." + string(name)
			return false
		}
		feature = matchValue(protocol.CommonExperimentalValues, name, value)
		if feature == "" {
			feature = matchValue(g.ExperimentalValues, name, value)
		}
		return feature == ""
	})
	return feature
}

// matchValue returns the feature of the first pattern that matches a params member, or "".
func matchValue(patterns []protocol.ExperimentalValue, name []byte, value protocol.Raw) (feature string) {
	for _, pattern := range patterns {
		if pattern.Field != string(name) {
			continue
		}
		hasMember := pattern.Member != "" && protocol.Member(value, pattern.Member) != nil
		if hasMember || pattern.Text != "" && protocol.Text(value) == pattern.Text {
			return pattern.Feature
		}
	}
	return ""
}

// NewDrainingError returns the error for a request that is rejected or aborted because the host is shutting down.
func NewDrainingError() *protocol.Error {
	err := protocol.InvalidRequest(protocol.KindDraining, "Server is draining; retry after reconnecting")
	return err.With("reason", "serverShuttingDown")
}
