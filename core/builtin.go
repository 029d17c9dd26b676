package core

import (
	"maps"
	"os"
	"runtime"
	"slices"

	"spindle/internal/subprocess"
	"spindle/internal/version"
	"spindle/sdk/protocol"
)

// serveBuiltin serves the client methods that the host owns, other than initialize.
func (h *host) serveBuiltin(r *request) {
	switch r.method {
	case protocol.ServerDiagnostics.Name:
		h.serveMethod(r, protocol.ServerDiagnostics, h.collectDiagnostics)
	case protocol.SpindleDescribe.Name:
		h.serveMethod(r, protocol.SpindleDescribe, h.describeHost)
	case protocol.MockExperimentalMethod.Name:
		h.serveMethod(r, protocol.MockExperimentalMethod, echoValue)
	default:
		h.replyError(r, h.plugins.NewUnknownMethodError(r.method))
	}
}

func (h *host) serveMethod[P, R any](r *request, method protocol.Method[P, R], handler func(P) R) {
	params, err := method.DecodeParams(r.params)
	if err != nil {
		h.replyError(r, protocol.AsError(err))
		return
	}
	h.sendReply(r, protocol.MustMarshal(handler(params)), false)
}

func echoValue(params protocol.MockExperimentalMethodParams) protocol.MockExperimentalMethodResponse {
	return protocol.MockExperimentalMethodResponse{Echoed: params.Value}
}

func (h *host) collectDiagnostics(protocol.ServerDiagnosticsParams) protocol.ServerDiagnosticsResponse {
	gauges := map[string]int64{}
	for _, name := range protocol.RequiredGauges {
		gauges[name] = 0
	}
	var callCount, workingCount int64
	for _, p := range h.plugins.ListPlugins() {
		stats := p.Stats()
		callCount += int64(stats.InboundCalls + stats.OutboundCalls)
		if stats.IsWorking {
			workingCount++
		}
		for name, value := range stats.Gauges {
			gauges[name] += value
		}
	}
	gauges["app.requests.in_flight"] = int64(len(h.requests))
	gauges["app.requests.queued"] = int64(h.queues.CountWaiting())
	gauges["app.server_requests.pending"] = int64(len(h.broker.ListRequests()))
	gauges["spindle.connections"] = int64(len(h.connections))
	gauges["spindle.goroutines"] = int64(runtime.NumGoroutine())
	gauges["spindle.plugin_calls"] = callCount
	gauges["spindle.plugins.working"] = workingCount
	gauges["spindle.topics"] = int64(h.broker.TopicCount())

	response := protocol.ServerDiagnosticsResponse{Process: protocol.ServerDiagnosticsProcess{
		ID: int64(os.Getpid()), ResidentMemoryBytes: protocol.NullIfZero(subprocess.ResidentBytes(os.Getpid())),
	}}
	for _, name := range slices.Sorted(maps.Keys(gauges)) {
		response.Gauges = append(response.Gauges, protocol.ServerDiagnosticsGauge{Name: name, Value: gauges[name]})
	}
	return response
}

func (h *host) describeHost(protocol.Empty) protocol.SpindleDescribeResponse {
	response := protocol.SpindleDescribeResponse{Version: version.Number, ProtocolVersion: protocol.Version}
	for _, p := range h.plugins.ListPlugins() {
		description := p.Describe()
		if description.Pid != nil {
			description.ResidentMemoryBytes = protocol.NullIfZero(subprocess.ResidentBytes(int(*description.Pid)))
		}
		response.Plugins = append(response.Plugins, description)
	}
	for _, route := range h.plugins.Routes().ListRoutes() {
		if route.Gates.Private {
			continue
		}
		method := protocol.SpindleMethod{
			Name: route.Method, Owner: route.Owner, Served: route.IsServed(), Scope: route.Scope.String(),
			Experimental: route.Gates.Experimental, ExperimentalFields: route.Gates.ExperimentalFields,
		}
		if route.Plugin != nil {
			method.Owner = route.Plugin.Name()
		}
		response.Methods = append(response.Methods, method)
	}
	return response
}
