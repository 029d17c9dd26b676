package observe

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// This file writes the text format directly, because the Prometheus client library does work in package init,
// which every plugin process would pay for even with metrics disabled.

// MetricsContentType is the media type of [Observer.FormatMetrics].
const MetricsContentType = "text/plain; version=0.0.4; charset=utf-8"

// maxSeries limits a histogram's label sets. Further ones are counted together as "other".
const maxSeries = 2000

// bucketBounds are the histogram buckets' upper bounds. They cover durations from a host-served request to a long turn.
var bucketBounds = [...]Seconds{0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600, math.MaxFloat64}

// metricFamily is a Prometheus metric family.
type metricFamily struct {
	name, kind, help string
	labels           []string
}

var (
	requestDuration = &metricFamily{
		"spindle_request_duration_seconds", "histogram",
		"Time from reading a client's request to its reply.", []string{"method", "outcome"},
	}
	stageDuration = &metricFamily{
		"spindle_stage_duration_seconds", "histogram",
		"Time that requests spend in each stage.", []string{"stage"},
	}
	callDuration = &metricFamily{
		"spindle_plugin_call_duration_seconds", "histogram",
		"Time that a plugin takes to reply to a client or another plugin.", []string{"plugin", "method", "outcome"},
	}
	serverRequestDuration = &metricFamily{
		"spindle_server_request_duration_seconds", "histogram",
		"Time that clients take to respond to a server request.", []string{"method", "outcome"},
	}
	spanDuration = &metricFamily{
		"spindle_span_duration_seconds", "histogram",
		"Duration of the plugins' spans, such as turns, model requests and tool calls.", []string{"plugin", "span", "outcome"},
	}

	buildInfo          = &metricFamily{"spindle_build_info", "gauge", "Always 1.", []string{"version"}}
	hostMemory         = &metricFamily{"spindle_host_resident_bytes", "gauge", "Resident memory of the host.", nil}
	connections        = &metricFamily{"spindle_connections", "gauge", "Connected clients.", nil}
	openRequests       = &metricFamily{"spindle_requests_open", "gauge", "Requests that have no reply yet.", nil}
	queuedRequests     = &metricFamily{"spindle_requests_queued", "gauge", "Requests that wait in a queue.", nil}
	openServerRequests = &metricFamily{"spindle_server_requests_open", "gauge", "Server requests that have no response yet.", nil}
	pluginUp           = &metricFamily{"spindle_plugin_up", "gauge", "1 if the plugin is running.", []string{"plugin"}}
	pluginFailed       = &metricFamily{
		"spindle_plugin_failed", "gauge", "1 if the plugin cannot start or keeps crashing.", []string{"plugin"},
	}
	pluginRestarts = &metricFamily{"spindle_plugin_restarts_total", "counter", "Unexpected exits of the plugin.", []string{"plugin"}}
	pluginMemory   = &metricFamily{"spindle_plugin_resident_bytes", "gauge", "Resident memory of the plugin.", []string{"plugin"}}
	pluginGauge    = &metricFamily{"spindle_plugin_gauge", "gauge", "A value that the plugin reports.", []string{"plugin", "name"}}
)

// metrics has each family's histograms, by the values of their labels.
type metrics map[*metricFamily]map[labelValues]*histogram

type labelValues [3]string

type histogram struct {
	counts [len(bucketBounds)]int64
	sum    Seconds
}

func (m metrics) observe(f *metricFamily, value Seconds, labels ...string) {
	if m == nil {
		return
	}
	if m[f] == nil {
		m[f] = map[labelValues]*histogram{}
	}
	series := m[f]
	var key labelValues
	copy(key[:], labels)
	if series[key] == nil && len(series) >= maxSeries {
		key = labelValues{"other", "other", "other"}
	}
	if series[key] == nil {
		series[key] = &histogram{}
	}
	bucket, _ := slices.BinarySearch(bucketBounds[:], value)
	series[key].counts[bucket]++
	series[key].sum += value
}

// FormatMetrics returns the histograms, and the gauges of state, in the Prometheus text format.
func (o *Observer) FormatMetrics(state *State) []byte {
	output := &exposition{escaper: strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)}
	output.writeGauges(state)
	for _, f := range []*metricFamily{requestDuration, stageDuration, callDuration, serverRequestDuration, spanDuration} {
		keys := slices.SortedFunc(maps.Keys(o.metrics[f]), func(a, b labelValues) int { return slices.Compare(a[:], b[:]) })
		for _, key := range keys {
			output.writeHistogram(f, o.metrics[f][key], key[:])
		}
	}
	return output.Bytes()
}

// exposition builds the text format. The samples of one family must be written consecutively.
type exposition struct {
	bytes.Buffer
	escaper *strings.Replacer
	current *metricFamily
}

func (e *exposition) writeGauges(state *State) {
	e.writeGauge(buildInfo, 1, state.Version)
	e.writeGauge(hostMemory, state.ResidentBytes)
	e.writeGauge(connections, int64(len(state.Connections)))
	e.writeGauge(openRequests, int64(state.OpenRequests))
	e.writeGauge(queuedRequests, int64(state.QueuedRequests))
	e.writeGauge(openServerRequests, int64(len(state.ServerRequests)))
	for _, p := range state.Plugins {
		e.writeGauge(pluginUp, p.getStateGauge("running"), p.Name)
	}
	for _, p := range state.Plugins {
		e.writeGauge(pluginFailed, p.getStateGauge("failed"), p.Name)
	}
	for _, p := range state.Plugins {
		e.writeGauge(pluginRestarts, p.Restarts, p.Name)
	}
	for _, p := range state.Plugins {
		e.writeGauge(pluginMemory, p.ResidentBytes, p.Name)
	}
	for _, p := range state.Plugins {
		for _, name := range slices.Sorted(maps.Keys(p.Gauges)) {
			e.writeGauge(pluginGauge, p.Gauges[name], p.Name, name)
		}
	}
}

func (e *exposition) writeGauge(f *metricFamily, value int64, labels ...string) {
	e.writeSample(f, "", e.formatLabels(f, labels), float64(value))
}

func (e *exposition) writeHistogram(f *metricFamily, h *histogram, labels []string) {
	labelPairs, cumulativeCount := e.formatLabels(f, labels), int64(0)
	for i, bound := range bucketBounds {
		limit := float64(bound)
		if i == len(bucketBounds)-1 {
			limit = math.Inf(1)
		}
		cumulativeCount += h.counts[i]
		e.writeSample(f, "_bucket", fmt.Sprintf(`%s,le="%v"`, labelPairs, limit), float64(cumulativeCount))
	}
	e.writeSample(f, "_sum", labelPairs, float64(h.sum))
	e.writeSample(f, "_count", labelPairs, float64(cumulativeCount))
}

func (e *exposition) formatLabels(f *metricFamily, values []string) string {
	pairs := make([]string, len(f.labels))
	for i, name := range f.labels {
		pairs[i] = name + `="` + e.escaper.Replace(values[i]) + `"`
	}
	return strings.Join(pairs, ",")
}

func (e *exposition) writeSample(f *metricFamily, suffix, pairs string, value float64) {
	if f != e.current {
		e.current = f
		fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", f.name, f.help, f.name, f.kind)
	}
	if pairs != "" {
		pairs = "{" + pairs + "}"
	}
	fmt.Fprintf(e, "%s%s%s %v\n", f.name, suffix, pairs, value)
}
