package observe

import (
	"context"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"spindle/internal/traceparent"
	"spindle/internal/version"
)

// tracer creates OpenTelemetry spans. With tracing disabled it is nil and returns nil spans, whose methods do nothing.
type tracer struct {
	otel  trace.Tracer
	queue *spanQueue
}

type span struct {
	tracer *tracer
	id     traceparent.ID
	otel   trace.Span
}

func newTracer(options Options) (*tracer, error) {
	restoreEnvironment := hideOTelVariables()
	defer restoreEnvironment()
	queue, err := newSpanQueue(options.Tracing, options.Log)
	if err != nil {
		return nil, err
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithSpanProcessor(queue),
		sdktrace.WithIDGenerator(contextIDGenerator{}),
		sdktrace.WithResource(resource.NewSchemaless(
			attribute.String("service.name", "spindle"),
			attribute.String("service.version", version.Number),
			attribute.String("service.instance.id", options.HostID),
		)))
	return &tracer{otel: provider.Tracer("spindle"), queue: queue}, nil
}

// hideOTelVariables unsets OTEL_* until restore is called. The library's constructors read these variables
// unconditionally, but they are meant for the user's own programs: only config.yaml may affect the export.
// No plugin is running yet, so none inherits the reduced environment.
func hideOTelVariables() (restore func()) {
	hidden := map[string]string{}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			hidden[name] = value
			_ = os.Unsetenv(name) // cannot fail on Unix
		}
	}
	return func() {
		for name, value := range hidden {
			_ = os.Setenv(name, value) // valid, since it came from the environment
		}
	}
}

// contextIDGenerator returns the ID in the context, so that a span from a plugin retains the ID that its children refer to.
type contextIDGenerator struct{}

type spanIDKey struct{}

func (contextIDGenerator) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id := ctx.Value(spanIDKey{}).(traceparent.ID)
	return id.Trace, id.Span
}

func (g contextIDGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, spanID := g.NewIDs(ctx)
	return spanID
}

// startSpanWithID starts a root span if parent is zero. attributes alternate keys and values.
func (t *tracer) startSpanWithID(
	id, parent traceparent.ID, name string, kind trace.SpanKind, startedAt time.Time, attributes []string,
) *span {
	if !id.Sampled {
		return &span{tracer: t, id: id} // not exported, but its ID is propagated
	}
	ctx := trace.ContextWithSpanContext(context.WithValue(context.Background(), spanIDKey{}, id), trace.NewSpanContext(
		trace.SpanContextConfig{TraceID: parent.Trace, SpanID: parent.Span, TraceFlags: trace.FlagsSampled}))
	keyValues := make([]attribute.KeyValue, len(attributes)/2)
	for i := range keyValues {
		keyValues[i] = attribute.String(attributes[2*i], attributes[2*i+1])
	}
	_, otelSpan := t.otel.Start(ctx, name, trace.WithSpanKind(kind), trace.WithTimestamp(startedAt), trace.WithAttributes(keyValues...))
	return &span{tracer: t, id: id, otel: otelSpan}
}

// startSpan starts a child of parent, or a new trace if parent is zero.
func (t *tracer) startSpan(parent traceparent.ID, name string, kind trace.SpanKind, attributes ...string) *span {
	if t == nil {
		return nil
	}
	return t.startSpanWithID(parent.Child(), parent, name, kind, time.Now(), attributes)
}

// startClientSpan returns nil for a call that belongs to no trace, such as spindle/start.
func (t *tracer) startClientSpan(parentHeader, name string, attributes ...string) *span {
	parent := traceparent.Parse(parentHeader)
	if parent.IsZero() {
		return nil
	}
	return t.startSpan(parent, name, trace.SpanKindClient, attributes...)
}

func (s *span) startChild(name string, attributes ...string) *span {
	if s == nil {
		return nil
	}
	return s.tracer.startSpan(s.id, name, trace.SpanKindInternal, attributes...)
}

func (s *span) end(outcome Outcome, options ...trace.SpanEndOption) {
	if s == nil || s.otel == nil {
		return
	}
	if outcome != OutcomeOK {
		s.otel.SetAttributes(attribute.String("error.type", string(outcome)))
		s.otel.SetStatus(codes.Error, "")
	}
	s.otel.End(options...)
}

// formatTraceparent returns the header for s, or fallback if s is nil.
func (s *span) formatTraceparent(fallback string) string {
	if s == nil {
		return fallback
	}
	return s.id.String()
}
