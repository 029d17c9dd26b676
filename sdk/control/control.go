// Package control declares the calls between the host and a plugin. Package sdk wraps them; docs/plugins.md lists
// them for other languages.
package control

import (
	"time"

	"spindle/sdk/protocol"
)

// Calls from the host to a plugin.
var (
	Start = protocol.Method[Env, Manifest]{Name: "spindle/start", Private: true}
	Ping  = protocol.Method[protocol.Empty, Load]{Name: "spindle/ping", Private: true}
	Stop  = protocol.Method[protocol.Empty, protocol.Empty]{Name: "spindle/stop", Private: true}
	Guard = protocol.Method[Request, protocol.Empty]{Name: "spindle/guard", Private: true}
)

// Calls from a plugin to the host.
var (
	Keep        = protocol.Method[Kept, protocol.Empty]{Name: "spindle/keep"}
	SetGauge    = protocol.Method[Gauge, protocol.Empty]{Name: "spindle/gauge"}
	RecordSpan  = protocol.Method[*Span, protocol.Empty]{Name: "spindle/span"}
	Subscribe   = protocol.Method[Subscription, protocol.Empty]{Name: "spindle/topic/subscribe"}
	Unsubscribe = protocol.Method[Subscription, bool]{Name: "spindle/topic/unsubscribe"}
	Subscribers = protocol.Method[Subscription, []uint64]{Name: "spindle/topic/subscribers"}
	Forward     = protocol.Method[Forwarding, protocol.Empty]{Name: "spindle/topic/forward"}
	CloseTopic  = protocol.Method[Subscription, protocol.Empty]{Name: "spindle/topic/close"}
	ListTools   = protocol.Method[protocol.Empty, []Tool]{Name: "spindle/tools"}
)

// Events from the host, sent to the plugins that watch them.
var (
	ConnectionOpened = protocol.Notification[Client]{Name: "spindle/connectionOpened"}
	ConnectionClosed = protocol.Notification[Client]{Name: "spindle/connectionClosed"}
	TopicEmptied     = protocol.Notification[Subscription]{Name: "spindle/topicEmptied"}
	PluginDied       = protocol.Notification[PluginExit]{Name: "spindle/pluginDied"}
	Draining         = protocol.Notification[protocol.Empty]{Name: "spindle/draining"}
)

// ToolMethodPrefix followed by a tool's name is the private method that runs the tool.
const ToolMethodPrefix = "spindle/tool/"

// WatchAll in [Manifest.Watches] matches every notification to clients.
const WatchAll = "*"

// Env is the params of [Start].
type Env struct {
	Name        string `json:"name"`        // the plugin's key in config.yaml
	HostVersion string `json:"hostVersion"` // Spindle's own version
	HostID      string `json:"hostId"`      // unique to this run of the host
	HostPID     int    `json:"hostPid"`
	Home        string `json:"home"` // $CODEX_HOME

	// RuntimeDir is private to the user and is removed when the host exits. Its parent contains the runtime
	// directories of all the user's hosts.
	RuntimeDir string `json:"runtimeDir"`

	// Sockets are the unix sockets on which the host listens for clients.
	Sockets []string `json:"sockets"`

	// OpenPorts are the TCP ports on which the host accepts clients without a token.
	OpenPorts []uint16 `json:"openPorts"`

	// SecretFiles are the paths of the host's token files and config.yaml.
	SecretFiles []string `json:"secretFiles"`

	Settings    protocol.Raw `json:"settings"`    // the plugin's settings in config.yaml
	ConfigFlags []string     `json:"configFlags"` // KEY=VALUE from -c, --enable and --disable

	// Spans is true if traces or metrics are enabled; otherwise the host discards [RecordSpan] calls.
	Spans bool `json:"spans"`

	// Clients are connected when the plugin starts; [ConnectionOpened] reports later connections.
	Clients []Client `json:"clients"`

	// Kept is the host state that earlier processes of this plugin saved with [Keep].
	Kept map[string]protocol.Raw `json:"kept"`
}

// Manifest declares a plugin's methods, tools and watched notifications.
type Manifest struct {
	Methods []Method `json:"methods"`
	Tools   []Tool   `json:"tools"`
	Watches []string `json:"watches"`
	Guard   bool     `json:"guard"`
}

// Method declares one method of a [Manifest]; see [protocol.Method].
type Method struct {
	Name         string `json:"name"`
	Scope        string `json:"scope"`
	Experimental bool   `json:"experimental"`
	Private      bool   `json:"private"`
	StartsWork   bool   `json:"startsWork,omitzero"`
}

// Tool is a function that the agent may call.
type Tool struct {
	Name        string       `json:"name"`
	Description string       `json:"description"`
	InputSchema protocol.Raw `json:"inputSchema"` // a JSON Schema of the arguments

	// NeedsApproval requires the user's approval of each call. If the approval policy forbids prompts, the call is
	// rejected.
	NeedsApproval bool `json:"needsApproval,omitzero"`
}

// ToolCall is the agent's call of a [Tool].
type ToolCall struct {
	ThreadID  string       `json:"threadId"`
	TurnID    string       `json:"turnId"`
	CallID    string       `json:"callId"`
	Cwd       string       `json:"cwd"`
	Arguments protocol.Raw `json:"arguments"`
}

// ToolResult is the tool output that is sent to the model.
type ToolResult struct {
	Text string `json:"text"`
}

// Load is the response to [Ping].
type Load struct {
	Busy   bool `json:"busy"`   // the plugin has background work that delays a shutdown
	Pinned bool `json:"pinned"` // the plugin has in-memory state that a reload would lose

	// Goroutines is reported by server/diagnostics; 0 for a plugin that is not written in Go.
	Goroutines int `json:"goroutines,omitzero"`
}

// Client is the identity and capabilities that a connection sent in initialize. It is immutable.
type Client struct {
	Connection      uint64       `json:"connection"`
	Name            string       `json:"name"`
	Version         string       `json:"version"`
	ExperimentalAPI bool         `json:"experimentalApi"`
	Attestation     bool         `json:"attestation"`
	FormElicitation bool         `json:"formElicitation"`
	Extensions      protocol.Raw `json:"extensions"` // MCP extensions by name
}

// Request is the params of [Guard]: the client request to allow or reject.
type Request struct {
	Method string       `json:"method"`
	Params protocol.Raw `json:"params"`
}

// Kept sets one entry of [Env.Kept]; a null value removes it.
type Kept struct {
	Key   string       `json:"key"`
	Value protocol.Raw `json:"value"`
}

// Gauge is a named value that server/diagnostics reports.
type Gauge struct {
	Name  string `json:"name"`
	Value int64  `json:"value"`
}

// Span is a finished trace span of a plugin.
type Span struct {
	Name       string            `json:"name"`
	Trace      string            `json:"trace"`  // the span's W3C traceparent
	Parent     string            `json:"parent"` // the parent's traceparent, or ""
	Start      time.Time         `json:"start"`
	Seconds    float64           `json:"seconds"`
	Attributes map[string]string `json:"attributes"`
	Failed     bool              `json:"failed"`
	ErrorKind  string            `json:"errorKind"`
}

// Subscription identifies a topic and, for the methods that need one, a connection.
type Subscription struct {
	Topic      string `json:"topic"`
	Connection uint64 `json:"connection,omitzero"`
}

// Forwarding makes messages for the topic From also reach the subscribers of To.
type Forwarding struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// PluginExit identifies a plugin whose process has exited, and the methods that it served.
type PluginExit struct {
	Name    string   `json:"name"`
	Methods []string `json:"methods"`
}

// LogLevelVariable is the environment variable that passes the host's log level to a plugin.
const LogLevelVariable = "SPINDLE_PLUGIN_LOG_LEVEL"
