package core

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"

	"spindle/core/inspect"
	"spindle/core/observe"
	"spindle/internal/subprocess"
	"spindle/internal/version"
	"spindle/sdk/protocol"
)

// maxListedPerQueue is the number of requests that the inspector shows for one queue.
const maxListedPerQueue = 12

// newObserver creates the recorder of traces, metrics and the inspector's timeline. It does not need the mutex.
func (h *host) newObserver() (*observe.Observer, error) {
	config := h.options.Settings
	return observe.New(observe.Options{
		Tracing: config.Tracing, Metrics: config.Metrics, Timeline: h.options.Inspect != "", HostID: h.id, Log: h.log,
	})
}

// startInspector serves the --inspect page and prints its address. It does not need the mutex.
func (h *host) startInspector() (*inspect.Inspector, error) {
	inspector, err := inspect.Start(inspect.Options{
		Address: h.options.Inspect, RuntimeDir: h.runtimeDir.Path, Metrics: h.newMetricsHandler(), ErrorLog: h.newHTTPLogger(),
		EncodeState: func() []byte { return protocol.MustMarshal(h.takeSnapshot()) },
	})
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(h.options.Stderr, inspector.FormatBanner(h.options.Stderr))
	return inspector, nil
}

// newMetricsHandler returns nil if metrics are disabled. It does not need the mutex; the handler acquires it.
func (h *host) newMetricsHandler() http.Handler {
	if !h.options.Settings.Metrics {
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		state := h.takeSnapshot()
		h.mu.Lock()
		body := h.observer.FormatMetrics(state)
		h.mu.Unlock()
		w.Header().Set("Content-Type", observe.MetricsContentType)
		_, _ = w.Write(body) // fails only if the scraper has disconnected
	})
}

// takeSnapshot returns a copy of the host's state. It acquires the mutex, and releases it before it reads /proc.
func (h *host) takeSnapshot() *observe.State {
	h.mu.Lock()
	state := h.collectState()
	h.mu.Unlock()
	state.ResidentBytes = subprocess.ResidentBytes(state.PID)
	for i, p := range state.Plugins {
		if p.PID != 0 {
			state.Plugins[i].ResidentBytes = subprocess.ResidentBytes(int(p.PID))
		}
	}
	return state
}

func (h *host) collectState() *observe.State {
	requests := slices.SortedFunc(maps.Keys(h.requests), func(a, b *request) int { return cmp.Compare(a.record.Number, b.record.Number) })
	state := &observe.State{
		Version: version.Number, PID: os.Getpid(), Now: h.observer.Now(), Draining: h.plugins.IsDraining(),
		QueuedRequests: h.queues.CountWaiting(), Queues: collectQueueStates(requests), Requests: h.observer.ListFinishedRequests(),
	}
	for _, r := range requests {
		if r.replied {
			continue
		}
		state.OpenRequests++
		if state.OpenRequests <= observe.TimelineLength {
			state.Requests = append(state.Requests, *r.record)
		}
	}
	for _, p := range h.plugins.ListPlugins() {
		description, stats := p.Describe(), p.Stats()
		state.Plugins = append(state.Plugins, observe.PluginState{
			Name: description.Name, State: description.State, Guard: description.Guard, Restarts: description.Restarts,
			PID: protocol.Deref(description.Pid), Calls: stats.InboundCalls, Gauges: maps.Clone(stats.Gauges),
		})
	}
	for _, id := range slices.Sorted(maps.Keys(h.connections)) {
		state.Connections = append(state.Connections, h.connections[id].collectState())
	}
	for _, r := range h.broker.ListRequests() {
		state.ServerRequests = append(state.ServerRequests, observe.ServerRequestState{
			ID: string(r.Message.ID), Method: observe.Truncate(r.Message.Method), Plugin: r.Plugin, Topic: observe.Truncate(r.Topic),
			Connections: listConnectionIDs(r.Recipients()), StartedAt: r.Record.StartedAt,
		})
	}
	return state
}

func (c *connection) collectState() observe.ConnectionState {
	state := observe.ConnectionState{ID: c.id, Stdio: c.isStdio, OpenRequests: c.pendingCount, BacklogBytes: c.outbox.backlogBytes}
	if c.session != nil {
		state.Name, state.Version = observe.Truncate(c.session.client.Name), observe.Truncate(c.session.client.Version)
	}
	return state
}

// collectQueueStates groups requests, which are in order of arrival, by queue. It returns the oldest queues.
func collectQueueStates(requests []*request) []observe.QueueState {
	var queues []observe.QueueState
	indexByKey := map[string]int{}
	for _, r := range requests {
		if !r.queued {
			continue
		}
		if _, ok := indexByKey[r.slot.Key]; !ok {
			indexByKey[r.slot.Key] = len(queues)
			queues = append(queues, observe.QueueState{Key: observe.Truncate(r.slot.Key)})
		}
		queue := &queues[indexByKey[r.slot.Key]]
		switch {
		case len(queue.Holders)+len(queue.Waiters) >= maxListedPerQueue:
			queue.Omitted++
		case r.record.CurrentStep().Stage == observe.StageQueue:
			queue.Waiters = append(queue.Waiters, *r.record)
		default:
			queue.Holders = append(queue.Holders, *r.record)
		}
	}
	return queues[:min(len(queues), observe.TimelineLength)]
}
