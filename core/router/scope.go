package router

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// Scope is a method's rule for selecting a serialization queue; see [protocol.Method]. The zero value selects none.
type Scope struct {
	kind     string
	argument string // the KEY of a global scope, or else the params field

	// These come from [protocol.ScopeKinds].
	perConnection bool
	alternatives  []Scope
}

// Slot identifies the queue of one request. If Key is "", the request is not queued.
type Slot struct {
	Key    string
	Shared bool   // the request may run concurrently with other shared requests of the same Key
	Topic  string // the value of the scope's field, unless the scope is per connection
}

func parseScope(text string) (Scope, error) {
	if text == "" || text == "none" {
		return Scope{}, nil
	}
	kind, argument, _ := strings.Cut(text, ":")
	scope := Scope{kind: kind, argument: argument}
	var properties protocol.ScopeKind
	if index := slices.IndexFunc(protocol.ScopeKinds, func(k protocol.ScopeKind) bool { return k.Name == kind }); index >= 0 {
		properties = protocol.ScopeKinds[index]
	}
	scope.perConnection = properties.PerConnection
	for _, alternativeText := range properties.Alternatives {
		alternative, err := parseScope(alternativeText)
		if err != nil {
			return Scope{}, err
		}
		scope.alternatives = append(scope.alternatives, alternative)
	}
	if scope.alternatives == nil && (kind == "" || argument == "") {
		return Scope{}, fmt.Errorf("scope %q is not none, global:KEY, global-read:KEY or KIND:FIELD", text)
	}
	return scope, nil
}

func (s *Scope) String() string {
	if s.kind == "" {
		return "none"
	}
	return strings.TrimSuffix(s.kind+":"+s.argument, ":")
}

// CanonicalizeIDs rewrites the ids in params to one format, so that queues, topics, guards and handlers compare equal strings.
func (s *Scope) CanonicalizeIDs(params protocol.Raw) protocol.Raw {
	return protocol.CanonicalizeIDs(params, s.kind, s.argument)
}

// SelectSlot returns the queue for a request with these params.
func (s *Scope) SelectSlot(connectionID uint64, params protocol.Raw) Slot {
	switch {
	case s.kind == "":
		return Slot{}
	case s.kind == "global", s.kind == "global-read":
		return Slot{Key: "global:" + s.argument, Shared: s.kind == "global-read"}
	case s.alternatives != nil:
		for i := range s.alternatives {
			if slot := s.alternatives[i].SelectSlot(connectionID, params); slot.Key != "" {
				return slot
			}
		}
		return Slot{}
	}
	value := readFieldText(params, s.argument)
	switch {
	case value == "":
		return Slot{}
	case s.perConnection:
		return Slot{Key: s.kind + "@" + strconv.FormatUint(connectionID, 10) + ":" + value}
	}
	return Slot{Key: s.kind + ":" + value, Topic: value}
}

// readFieldText returns a string or number member of params as text, or "".
func readFieldText(params protocol.Raw, field string) string {
	var value protocol.Raw
	_ = protocol.Members(params, func(name []byte, member protocol.Raw) bool { // the handler rejects params that are not an object
		if string(name) == field {
			value = member // the handler also uses the last of duplicate members
		}
		return true
	})
	if value.Kind() == '0' {
		return string(value)
	}
	return protocol.Text(value)
}
