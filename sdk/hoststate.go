package sdk

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// HostState is a typed view of the values that a plugin stores with [Plugin.Keep] under one key prefix.
// The values are in the host's memory: they survive a restart of the plugin, but not of the host.
type HostState[T any] struct {
	plugin *Plugin
	prefix string
}

// HostStateEntry is one value of a [HostState].
type HostStateEntry[T any] struct {
	ID    string // the key without the prefix
	Value T
}

// NewHostState returns the view whose keys are prefix followed by an id. For a single value,
// pass the whole key as prefix and use the empty id.
func NewHostState[T any](p *Plugin, prefix string) HostState[T] {
	return HostState[T]{plugin: p, prefix: prefix}
}

// Save stores value under id. It sends notices atomically with the update, like [Plugin.NotifyAndKeep].
// A value that encodes as null deletes the entry.
func (s HostState[T]) Save(id string, value T, notices ...Notice) {
	s.plugin.NotifyAndKeep(notices, s.prefix+id, value)
}

// Delete removes the entry for id. It sends notices atomically with the removal.
func (s HostState[T]) Delete(id string, notices ...Notice) {
	s.plugin.NotifyAndKeep(notices, s.prefix+id, nil)
}

// Load returns the value that id had when this process started; it does not reflect later calls
// of Save or Delete. Call it in [Plugin.OnStart] or later.
func (s HostState[T]) Load(id string) (value T, found bool, err error) {
	encoded, found := s.plugin.env.Kept[s.prefix+id]
	if !found {
		return value, false, nil
	}
	if err := protocol.Unmarshal(encoded, &value); err != nil {
		return value, true, fmt.Errorf("cannot decode host state %q: %w", s.prefix+id, err)
	}
	return value, true, nil
}

// LoadAll yields the result of [HostState.Load] for every id, in sorted order. An entry that
// cannot be decoded is yielded with its ID and an error, so that the caller can skip it or stop.
func (s HostState[T]) LoadAll() iter.Seq2[HostStateEntry[T], error] {
	return func(yield func(HostStateEntry[T], error) bool) {
		for _, key := range slices.Sorted(maps.Keys(s.plugin.env.Kept)) {
			id, hasPrefix := strings.CutPrefix(key, s.prefix)
			if !hasPrefix {
				continue
			}
			value, _, err := s.Load(id)
			if !yield(HostStateEntry[T]{ID: id, Value: value}, err) {
				return
			}
		}
	}
}
