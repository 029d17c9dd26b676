// Package protocol holds the wire types and the method table.
//
// Most of it is generated from package schema and methods.tsv.
//
// A nullable field is a pointer, a [NullList] or a [NullMap], and is always encoded, except in MCP's own types. A
// union is an interface: use a type switch. Object variants are pointers; string variants are constants. Always
// encode with [Marshal] and decode with [Unmarshal] or [Decode], which support the unions.
package protocol

//go:generate go run ./gen

// Version is the release of `codex app-server` whose protocol this is.
const Version = "0.177.4"

// Method is a request with params P and response R.
type Method[P, R any] struct {
	Name string

	// ParamsOptional allows a caller to omit params.
	ParamsOptional bool

	// Scope selects the queue that serializes a client's request: "none" (the default), "global:KEY",
	// "global-read:KEY", or "KIND:FIELD" for one queue per value of a params field, as in "thread:threadId". For a
	// method in [Table], the table's scope applies.
	Scope string

	// Experimental rejects clients without the experimentalApi capability.
	Experimental bool

	// Private rejects all clients: only plugins may call the method.
	Private bool

	// StartsWork makes a draining host reject clients' requests, because the
	// method starts background work that would delay the shutdown.
	StartsWork bool

	// Repeatable marks the method as idempotent, so a plugin's call is retried if the serving plugin exits.
	Repeatable bool
}

// Notification is a one-way message with params P.
type Notification[P any] struct {
	Name string

	// Experimental excludes clients without the experimentalApi capability.
	Experimental bool
}

// ServerRequest is a request from the server to a client, with params P and response R.
type ServerRequest[P, R any] struct {
	Name string
}

// Row describes one request of [Table].
type Row struct {
	Name, Params, Response string
	ParamsOptional         bool
	Scope                  string
	Experimental           bool
	ExperimentalFields     []string
	ExperimentalValues     []ExperimentalValue
	StartsWork             bool // see [Method]

	// Owner is the bundled plugin that serves the method, or one of the Owner constants.
	Owner string
}

// ExperimentalValue matches a value of a params field that requires the experimentalApi capability.
type ExperimentalValue struct {
	Field string

	// Exactly one is set: the value is an object that has Member, or it is the string Text.
	Member, Text string

	// Feature names the value in the error message.
	Feature string
}

// ScopeKind has the properties of a scope's KIND. They also apply to the scopes that plugins declare.
type ScopeKind struct {
	Name string

	// PerConnection gives each connection its own queues, because clients choose the field's values independently.
	PerConnection bool

	// Alternatives makes Name an alias: the first of these scopes whose field is set applies.
	Alternatives []string
}

// ServerRequestGate restricts a server request to clients that set the boolean Capability in initialize.
type ServerRequestGate struct{ Name, Capability string }

// RequiredGauges are always in the response to server/diagnostics, as 0 if no plugin has set them.
var RequiredGauges = []string{"core.threads.live", "core.turns.active"}

// NewResolvedNotification returns the params of [ServerRequestResolvedEvent]. A thread's topic is its id.
func NewResolvedNotification(topic string, requestID Raw) ServerRequestResolvedNotification {
	return ServerRequestResolvedNotification{ThreadID: topic, RequestID: requestID}
}

// Owners that are not plugins.
const (
	OwnerHost      = "host"
	OwnerLater     = "later"      // rejected as not supported, unless a plugin serves it
	OwnerSignedOut = "signed-out" // its plugin responds as for a signed-out user
)
