package observe

import (
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/trace"

	"spindle/internal/traceparent"
	"spindle/sdk/protocol"
)

// TimelineLength limits both the finished and the pending requests in the inspector.
const TimelineLength = 200

// Stage is a stage of the host's request pipeline.
type Stage string

// The stages, in order. A request may skip any but the first.
const (
	StageGate   Stage = "gate"
	StageGuards Stage = "guards"
	StageQueue  Stage = "queue"
	StageServe  Stage = "serve"
)

// Request is the record of a client's request.
type Request struct {
	Number     uint64  `json:"number"` // increases in order of arrival
	Connection uint64  `json:"connection"`
	ID         string  `json:"id"`
	Method     string  `json:"method"`
	Plugin     string  `json:"plugin"`
	Steps      []Step  `json:"steps"`
	FinishedAt Seconds `json:"finishedAt,omitzero"`
	Outcome    Outcome `json:"outcome,omitzero"`

	observer        *Observer
	methodLabel     string // Method, or "unknown" if it has no route
	span, stageSpan *span
}

// Step is the time at which a request entered a stage.
type Step struct {
	Stage Stage   `json:"stage"`
	At    Seconds `json:"at"`
}

// RequestInfo is the input of [Observer.StartRequest].
type RequestInfo struct {
	Connection    uint64
	ID            protocol.Raw
	Method        string
	IsKnownMethod bool
	Trace         string
}

// StartRequest creates a record in [StageGate]. It also returns the traceparent to pass to plugins.
func (o *Observer) StartRequest(info RequestInfo) (_ *Request, header string) {
	o.requestCount++
	r := &Request{
		observer: o, Number: o.requestCount, Connection: info.Connection, ID: Truncate(string(info.ID)), Method: Truncate(info.Method),
		methodLabel: "unknown", // otherwise a client could create any number of metric series
	}
	if info.IsKnownMethod {
		r.methodLabel = info.Method
	}
	r.span = o.tracer.startSpan(traceparent.Parse(info.Trace), r.methodLabel, trace.SpanKindServer,
		"rpc.system.name", "jsonrpc", "rpc.method", r.methodLabel,
		"jsonrpc.request.id", r.ID, "spindle.connection", strconv.FormatUint(info.Connection, 10))
	r.enterStage(StageGate)
	r.stageSpan = r.span.startChild(string(StageGate))
	return r, r.span.formatTraceparent(info.Trace)
}

// EnterGuards records that the request waits for the guards.
func (r *Request) EnterGuards() {
	if r != nil {
		r.enterStage(StageGuards)
	}
}

// EnterQueue records that the request waits for the queue with this key.
func (r *Request) EnterQueue(key string) {
	if r != nil {
		r.enterStage(StageQueue)
		r.stageSpan = r.span.startChild(string(StageQueue), "spindle.queue", Truncate(key))
	}
}

// EnterServe records that plugin, or the host, is serving the request.
func (r *Request) EnterServe(plugin string) {
	if r != nil {
		r.enterStage(StageServe)
		r.Plugin = plugin
	}
}

func (r *Request) enterStage(stage Stage) {
	now := r.endStage(OutcomeOK)
	r.Steps = append(r.Steps, Step{stage, now})
}

// endStage ends the current stage, if any, and returns the current time.
func (r *Request) endStage(outcome Outcome) Seconds {
	now := r.observer.Now()
	if len(r.Steps) > 0 {
		step := r.CurrentStep()
		r.observer.metrics.observe(stageDuration, now-step.At, string(step.Stage))
	}
	r.stageSpan.end(outcome)
	r.stageSpan = nil
	return now
}

// CurrentStep returns the latest step.
func (r *Request) CurrentStep() Step { return r.Steps[len(r.Steps)-1] }

// Finish ends the record with the request's reply.
func (r *Request) Finish(payload protocol.Raw, failed bool) {
	if r == nil {
		return
	}
	o := r.observer
	r.Outcome = getReplyOutcome(payload, failed)
	r.FinishedAt = r.endStage(r.Outcome)
	r.span.end(r.Outcome)
	r.span = nil
	o.metrics.observe(requestDuration, r.FinishedAt-r.Steps[0].At, r.methodLabel, string(r.Outcome))
	if o.hasTimeline {
		o.finishedRequests = append(o.finishedRequests[max(0, len(o.finishedRequests)+1-TimelineLength):], *r)
	}
}

// ListFinishedRequests returns the most recently finished requests, oldest first.
func (o *Observer) ListFinishedRequests() []Request { return slices.Clone(o.finishedRequests) }
