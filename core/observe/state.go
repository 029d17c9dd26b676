package observe

import "spindle/sdk/protocol"

// State is a snapshot of the host, for the inspector and the gauges.
type State struct {
	Version        string  `json:"version"`
	PID            int     `json:"pid"`
	Now            Seconds `json:"now"`
	Draining       bool    `json:"draining"`
	ResidentBytes  int64   `json:"residentBytes"`
	OpenRequests   int     `json:"openRequests"`
	QueuedRequests int     `json:"queuedRequests"`

	Plugins        []PluginState        `json:"plugins"`
	Connections    []ConnectionState    `json:"connections"`
	Queues         []QueueState         `json:"queues"`
	ServerRequests []ServerRequestState `json:"serverRequests"`
	Requests       []Request            `json:"requests"`
}

// PluginState is a snapshot of one plugin. It omits the plugin's error, which may quote its settings.
type PluginState struct {
	Name          string                      `json:"name"`
	State         protocol.SpindlePluginState `json:"state"`
	Guard         bool                        `json:"guard"`
	PID           int64                       `json:"pid"`
	ResidentBytes int64                       `json:"residentBytes"`
	Restarts      int64                       `json:"restarts"`
	Calls         int                         `json:"calls"`
	Gauges        map[string]int64            `json:"-"`
}

// getStateGauge returns 1 if the plugin is in state, and otherwise 0.
func (p PluginState) getStateGauge(state protocol.SpindlePluginState) int64 {
	if p.State == state {
		return 1
	}
	return 0
}

// ConnectionState is one client. Name and Version are empty until initialize.
type ConnectionState struct {
	ID           uint64 `json:"id"`
	Stdio        bool   `json:"stdio"`
	Name         string `json:"name"`
	Version      string `json:"version"`
	OpenRequests int    `json:"openRequests"`
	BacklogBytes int    `json:"backlogBytes"`
}

// QueueState is one queue with its oldest requests. Omitted counts the others.
type QueueState struct {
	Key     string    `json:"key"`
	Holders []Request `json:"holders"`
	Waiters []Request `json:"waiters"`
	Omitted int       `json:"omitted"`
}

// ServerRequestState is a pending request to clients.
type ServerRequestState struct {
	ID          string   `json:"id"`
	Method      string   `json:"method"`
	Plugin      string   `json:"plugin"`
	Topic       string   `json:"topic"`
	Connections []uint64 `json:"connections"`
	StartedAt   Seconds  `json:"startedAt"`
}
