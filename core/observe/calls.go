package observe

import (
	"time"

	"go.opentelemetry.io/otel/trace"

	"spindle/internal/traceparent"
	"spindle/sdk/control"
	"spindle/sdk/wire"
)

// TraceCall starts a span for a call to a plugin and sets call.Trace to it. It returns onReply, wrapped to end the span.
func (o *Observer) TraceCall(plugin string, call *wire.Frame, onReply func(*wire.Frame)) func(*wire.Frame) {
	if !o.IsRecordingSpans() {
		return onReply
	}
	method, startedAt := call.Method, o.Now()
	callSpan := o.tracer.startClientSpan(call.Trace, plugin+" "+method, "spindle.plugin", plugin, "rpc.method", method)
	call.Trace = callSpan.formatTraceparent(call.Trace)
	return func(reply *wire.Frame) {
		outcome := getReplyOutcome(reply.Payload, reply.Failed)
		callSpan.end(outcome)
		o.metrics.observe(callDuration, o.Now()-startedAt, plugin, method, string(outcome))
		onReply(reply)
	}
}

// ServerRequest is the record of a plugin's request to clients.
type ServerRequest struct {
	StartedAt Seconds

	observer *Observer
	method   string
	span     *span
	ended    bool
}

// StartServerRequest creates the record of an ASK frame.
func (o *Observer) StartServerRequest(plugin string, frame *wire.Frame) *ServerRequest {
	if o == nil {
		return nil
	}
	method := Truncate(frame.Method)
	requestSpan := o.tracer.startClientSpan(frame.Trace, "client "+method, "spindle.plugin", plugin, "rpc.method", method)
	return &ServerRequest{StartedAt: o.Now(), observer: o, method: method, span: requestSpan}
}

// Finish ends the record with a response. A client's error kind is not recorded, because it could be any text.
func (r *ServerRequest) Finish(failed bool) { r.end(getReplyOutcome(nil, failed)) }

// Cancel ends the record without a response, unless it has already ended.
func (r *ServerRequest) Cancel() { r.end(OutcomeCancelled) }

func (r *ServerRequest) end(outcome Outcome) {
	if r == nil || r.ended {
		return
	}
	r.ended = true
	r.span.end(outcome)
	r.observer.metrics.observe(serverRequestDuration, r.observer.Now()-r.StartedAt, r.method, string(outcome))
}

// RecordPluginSpan records a span that a plugin has finished.
func (o *Observer) RecordPluginSpan(plugin string, finished *control.Span) {
	if o == nil || finished == nil {
		return
	}
	name, outcome, duration := Truncate(finished.Name), OutcomeOK, Seconds(max(0, finished.Seconds))
	if finished.Failed {
		outcome = newErrorOutcome(finished.ErrorKind)
	}
	o.metrics.observe(spanDuration, duration, plugin, name, string(outcome))
	if o.tracer == nil {
		return
	}
	attributes := []string{"spindle.plugin", plugin}
	for key, value := range finished.Attributes {
		attributes = append(attributes, Truncate(key), Truncate(value))
	}
	id, parent := traceparent.Parse(finished.Trace), traceparent.Parse(finished.Parent)
	pluginSpan := o.tracer.startSpanWithID(id, parent, name, trace.SpanKindInternal, finished.Start, attributes)
	pluginSpan.end(outcome, trace.WithTimestamp(finished.Start.Add(time.Duration(duration*Seconds(time.Second)))))
}
