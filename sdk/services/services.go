// Package services declares the private methods that the bundled plugins call on each other, in one file for each
// plugin that serves them. A replacement for a bundled plugin must serve the methods in its file.
//
// A plugin may be omitted from config.yaml. A call to it then fails with [protocol.KindPluginNotLoaded], which callers
// of an optional plugin (mcp, extension) treat as an empty result.
package services

import "spindle/sdk/protocol"

// newPrivateMethod declares a method that only plugins can call.
func newPrivateMethod[P, R any](name string) protocol.Method[P, R] {
	return protocol.Method[P, R]{Name: name, Private: true}
}

// newRepeatableMethod declares a private method that is idempotent, so that it is retried if its plugin crashes.
func newRepeatableMethod[P, R any](name string) protocol.Method[P, R] {
	return protocol.Method[P, R]{Name: name, Private: true, Repeatable: true}
}

// ThreadRef identifies a thread.
type ThreadRef struct {
	ThreadID string `json:"threadId"`
}
