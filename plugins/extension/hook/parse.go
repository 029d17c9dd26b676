// Package hook parses hook definitions, encodes a hook's input and interprets its output.
package hook

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"spindle/internal/filecache"
	"spindle/internal/jsonscan"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

const (
	defaultTimeoutSec      = 600
	defaultShortTimeoutSec = 1
	maxShortTimeoutSec     = 3
	defaultContextLimit    = 2500 // tokens
)

// Source is a file or table that defines hooks.
type Source struct {
	Path string
	Kind protocol.HookSource

	// Label is the prefix of the keys of the source's hooks.
	Label string
}

// Handler is the action of a hook. Because its JSON is hashed, the fields are sorted by JSON name and those for other
// operating systems are omitted.
type Handler struct {
	ContextLimit  *int64       `json:"additionalContextLimit,omitzero"`
	Async         *bool        `json:"async,omitzero"`
	Command       string       `json:"command,omitzero"`
	Input         protocol.Raw `json:"input,omitzero"`
	Server        string       `json:"server,omitzero"`
	StatusMessage *string      `json:"statusMessage,omitzero"`
	TimeoutSec    *int64       `json:"timeout,omitzero"`
	Tool          string       `json:"tool,omitzero"`
	Type          string       `json:"type"`
}

// IsCommand reports whether the handler is a shell command rather than an MCP tool call.
func (h *Handler) IsCommand() bool { return h.Type == "command" }

type matcherGroup struct {
	Matcher *string   `json:"matcher"`
	Hooks   []Handler `json:"hooks"`
}

// Hook is one handler of one event.
type Hook struct {
	Handler
	Source  Source
	Event   Event
	Key     string
	Matcher *string
	Hash    string

	pattern *regexp.Regexp // the compiled Matcher; nil matches every event
}

// Set holds the hooks and the parse warnings of one source.
type Set struct {
	Hooks    []*Hook
	Warnings []string
}

func (s *Set) addWarning(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// ParseFile reads a hooks.json, which need not exist.
func ParseFile(reads *filecache.Reads, root confine.Root, source Source) (set Set) {
	var file struct {
		Hooks protocol.Raw `json:"hooks"`
	}
	err := reads.JSON(string(root), source.Path, &file)
	switch {
	case filecache.Missing(err):
	case err != nil:
		set.addWarning("failed to parse hooks config %v", err)
	case file.Hooks == nil:
		set.addWarning("%s has no `hooks`", source.Path)
	default:
		set = Parse(source, file.Hooks)
	}
	return set
}

// Parse reads a table of events. Each invalid entry is skipped with a warning.
func Parse(source Source, table protocol.Raw) (set Set) {
	if protocol.IsNull(table) {
		return set
	}
	var byEvent map[string]protocol.Raw
	if err := protocol.Unmarshal(table, &byEvent); err != nil {
		set.addWarning("failed to parse hooks config %s: `hooks` must be a table of events", source.Path)
		return set
	}
	delete(byEvent, "state")
	for _, event := range events {
		raw, defined := byEvent[event.FormatPascalCase()]
		if !defined {
			continue
		}
		delete(byEvent, event.FormatPascalCase())
		var groups []matcherGroup
		if err := protocol.Unmarshal(raw, &groups); err != nil {
			set.addWarning("failed to parse hooks config %s: in %s, %v", source.Path, event.FormatPascalCase(), jsonscan.SanitizeError(err))
			continue
		}
		if event.hasTrait(isUnsupported) && len(groups) > 0 {
			set.addWarning("%s hooks are not supported, so those in %s never run", event.FormatPascalCase(), source.Path)
		}
		for index, group := range groups {
			set.addGroup(source, event, index, group)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byEvent)) {
		set.addWarning("skipping unknown hook event %q in %s", name, source.Path)
	}
	return set
}

func (s *Set) addGroup(source Source, event Event, groupIndex int, group matcherGroup) {
	if group.Hooks == nil {
		s.addWarning("group %d of %s in %s has no `hooks`", groupIndex, event.FormatPascalCase(), source.Path)
	}
	if !event.hasTrait(hasMatcher) {
		group.Matcher = nil
	}
	pattern, err := compileMatcher(protocol.Deref(group.Matcher))
	if err != nil {
		s.addWarning("invalid matcher %q in %s: %v", *group.Matcher, source.Path, err)
		return
	}
	for index, handler := range group.Hooks {
		h := &Hook{Handler: handler, Source: source, Event: event, Matcher: group.Matcher, pattern: pattern}
		h.Key = fmt.Sprintf("%s:%s:%d:%d", source.Label, event.FormatLowerCase('_'), groupIndex, index)
		if err := h.normalize(s); err != nil {
			s.addWarning("skipping hook %s: %v", h.Key, err)
			continue
		}
		s.Hooks = append(s.Hooks, h)
	}
}

// compileMatcher treats names joined by | as exact matches, and any other matcher as an unanchored regular expression.
func compileMatcher(matcher string) (*regexp.Regexp, error) {
	const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_|"
	switch {
	case matcher == "" || matcher == "*":
		return nil, nil
	case strings.Trim(matcher, nameCharacters) == "":
		return regexp.Compile("^(?:" + matcher + ")$")
	}
	return regexp.Compile(matcher)
}

// normalize applies the defaults, clears the fields that have no effect, and computes the hash.
func (h *Hook) normalize(set *Set) (err error) {
	switch {
	case h.IsCommand() && strings.TrimSpace(h.Command) == "":
		return errors.New("the hook has no command")
	case h.IsCommand():
		h.Async, h.Server, h.Tool, h.Input = new(protocol.Deref(h.Async)), "", "", nil
	case h.Type != "mcp_tool":
		return fmt.Errorf("hooks of type %q are not supported", h.Type)
	case h.Server == "" || h.Tool == "":
		return errors.New("an mcp_tool hook requires `server` and `tool`")
	default:
		h.Async, h.Command, h.ContextLimit = nil, "", nil
		if protocol.IsNull(h.Input) {
			h.Input = protocol.Raw("{}")
		}
	}

	timeout := int64(defaultTimeoutSec)
	if h.TimeoutSec != nil {
		timeout = max(*h.TimeoutSec, 1)
	} else if h.Event.hasTrait(hasShortTimeout) {
		timeout = defaultShortTimeoutSec
	}
	if h.Event.hasTrait(hasShortTimeout) && timeout > maxShortTimeoutSec {
		timeout = maxShortTimeoutSec
		set.addWarning("clamping %s hook timeout to %ds in %s", h.Event.FormatPascalCase(), timeout, h.Source.Path)
	}
	h.TimeoutSec = &timeout

	if h.ContextLimit != nil && !h.Event.hasTrait(acceptsContext) {
		set.addWarning("ignoring additionalContextLimit in %s: a %s hook adds no context", h.Source.Path, h.Event.FormatPascalCase())
	}
	if !h.Event.hasTrait(acceptsContext) || protocol.Deref(h.ContextLimit) == defaultContextLimit {
		h.ContextLimit = nil
	}
	h.Hash, err = h.computeHash()
	return err
}

// IsBackground reports whether the turn continues without waiting for the hook.
func (h *Hook) IsBackground() bool {
	return protocol.Deref(h.Async) && h.Event.Name != protocol.HookEventNameSessionEnd
}
