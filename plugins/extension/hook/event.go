package hook

import (
	"strings"
	"unicode"

	"spindle/sdk/protocol"
)

// traits is a bit set of the properties of an event.
type traits uint8

const (
	hasMatcher      traits = 1 << iota // a matcher selects which hooks run
	isBlockable                        // a hook can block the event
	acceptsContext                     // a hook can add context
	stdoutIsContext                    // stdout that is not JSON becomes context
	hasShortTimeout                    // the user is waiting for an interrupt or an exit
	isThreadScoped                     // the event belongs to the thread, not to a turn
	isUnsupported                      // Spindle never emits the event
)

// Event is a point in a thread's lifecycle at which hooks run.
type Event struct {
	Name   protocol.HookEventName
	traits traits
}

// events are in the order in which hooks are listed.
var events = [...]Event{
	{protocol.HookEventNamePreModelRequest, isUnsupported},
	{protocol.HookEventNamePostModelRequest, isUnsupported},
	{protocol.HookEventNamePreToolUse, hasMatcher | isBlockable | acceptsContext},
	{protocol.HookEventNamePermissionRequest, hasMatcher | isBlockable},
	{protocol.HookEventNamePostToolUse, hasMatcher | isBlockable | acceptsContext},
	{protocol.HookEventNamePreCompact, hasMatcher},
	{protocol.HookEventNamePostCompact, hasMatcher},
	{protocol.HookEventNameSessionStart, hasMatcher | acceptsContext | stdoutIsContext | isThreadScoped},
	{protocol.HookEventNameSessionEnd, hasMatcher | hasShortTimeout | isThreadScoped},
	{protocol.HookEventNameUserPromptSubmit, isBlockable | acceptsContext | stdoutIsContext},
	{protocol.HookEventNameSubagentStart, hasMatcher | acceptsContext | stdoutIsContext | isThreadScoped},
	{protocol.HookEventNameSubagentStop, hasMatcher | isBlockable},
	{protocol.HookEventNameStop, isBlockable},
	{protocol.HookEventNameInterrupt, hasShortTimeout},
}

func (e Event) hasTrait(t traits) bool { return e.traits&t != 0 }

// FormatPascalCase returns the name used in a hooks file, such as PreToolUse.
func (e Event) FormatPascalCase() string {
	return strings.ToUpper(string(e.Name[:1])) + string(e.Name[1:])
}

// FormatLowerCase returns the name in lower case with separator between words, such as pre_tool_use.
func (e Event) FormatLowerCase(separator byte) string {
	var words []byte
	for _, character := range e.Name {
		if unicode.IsUpper(character) {
			words = append(words, separator)
		}
		words = append(words, byte(unicode.ToLower(character)))
	}
	return string(words)
}

// Scope returns whether the event belongs to a thread or to a turn.
func (e Event) Scope() protocol.HookScope {
	if e.hasTrait(isThreadScoped) {
		return protocol.HookScopeThread
	}
	return protocol.HookScopeTurn
}
