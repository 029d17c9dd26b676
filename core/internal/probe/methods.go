// Package probe is a test plugin whose methods exercise each feature of the host.
package probe

import (
	"spindle/sdk"
	"spindle/sdk/protocol"
)

type empty = protocol.Empty

// Methods that differ only in their scope and gates.
var (
	Free          = protocol.Method[Work, empty]{Name: "probe/free"}
	Job           = protocol.Method[Work, empty]{Name: "probe/job", StartsWork: true}
	Keyed         = protocol.Method[Work, empty]{Name: "probe/keyed", Scope: "probe:key"}
	PerConnection = protocol.Method[Work, empty]{Name: "probe/perConnection", Scope: "process:key"}
	Write         = protocol.Method[Work, empty]{Name: "probe/write", Scope: "global:probe"}
	Read          = protocol.Method[Work, empty]{Name: "probe/read", Scope: "global-read:probe"}
)

// The other methods.
var (
	OpenGate           = protocol.Method[string, empty]{Name: "probe/openGate"}
	Journal            = protocol.Method[empty, []Entry]{Name: "probe/journal"}
	Echo               = protocol.Method[Text, Text]{Name: "probe/echo"}
	WriteIncrementally = protocol.Method[WriteParams, string]{Name: "probe/writeIncrementally"}
	GetCallInfo        = protocol.Method[empty, CallInfo]{Name: "probe/getCallInfo", Experimental: true}
	PrivateMethod      = protocol.Method[empty, empty]{Name: "probe/private", Private: true}
	Panic              = protocol.Method[empty, empty]{Name: "probe/panic"}
	Notify             = protocol.Method[NotifyParams, empty]{Name: "probe/notify"}
	Subscribe          = protocol.Method[string, empty]{Name: "probe/subscribe"}
	Forward            = protocol.Method[[]string, empty]{Name: "probe/forward"}
	Ask                = protocol.Method[AskParams, Text]{Name: "probe/ask"}
	Relay              = protocol.Method[RelayParams, protocol.Raw]{Name: "probe/relay"}
	ConsumeStream      = protocol.Method[int, int]{Name: "probe/consumeStream"}
	SaveState          = protocol.Method[Text, empty]{Name: "probe/saveState"}
	StartOrphan        = protocol.Method[empty, int]{Name: "probe/startOrphan"}
	Busy               = protocol.Method[string, empty]{Name: "probe/busy"}
	GetEnv             = protocol.Method[string, string]{Name: "probe/getEnv"}

	Count     = sdk.StreamMethod[int, empty, Text]{Name: "probe/count"}
	TextEvent = protocol.Notification[Text]{Name: "probe/textEvent"}
	Query     = protocol.ServerRequest[Text, Text]{Name: "probe/query"}
)

// Work configures one run of a handler, which is recorded in the journal.
type Work struct {
	Key string `json:"key"`
	Tag string `json:"tag"`

	Gate    string `json:"gate"` // block until OpenGate is called with this name
	DelayUs int    `json:"delayUs"`

	// Mode is "", "error", "early" (reply, then block) or "late" (return, then block, then reply).
	Mode string `json:"mode"`
}

// Entry records that work has "started", "ended" or been "cancelled", or a host event.
type Entry struct {
	Tag   string `json:"tag"`
	Event string `json:"event"`
}

// Text wraps a string.
type Text struct {
	Text string `json:"text" check:"required"`
}

// WriteParams requests a reply that is written incrementally, without a size hint.
type WriteParams struct {
	Bytes int  `json:"bytes"`
	Fails bool `json:"fails"` // fail before the reply is complete
}

// CallInfo is the context that a handler receives.
type CallInfo struct {
	Client   sdk.Client `json:"client"`
	Env      sdk.Env    `json:"env"`
	Trace    string     `json:"trace"`
	Variable string     `json:"variable"` // $PROBE_VARIABLE
	Cookie   string     `json:"cookie"`   // go-plugin's magic cookie, which the SDK must unset
}

// NotifyParams requests Count notifications to "all", "caller" or a topic.
type NotifyParams struct {
	To           string `json:"to"`
	Method       string `json:"method"`
	Experimental bool   `json:"experimental"`
	Text         string `json:"text"`
	Count        int    `json:"count"`
}

// AskParams requests a server request to "all", "caller" or a topic.
type AskParams struct {
	To        string `json:"to"`
	Method    string `json:"method"`
	TimeoutMs int    `json:"timeoutMs"`
}

// RelayParams requests a call to a plugin through the host.
type RelayParams struct {
	Method    string       `json:"method"`
	Params    protocol.Raw `json:"params"`
	TimeoutMs int          `json:"timeoutMs"`
}
