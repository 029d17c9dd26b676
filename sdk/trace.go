package sdk

import (
	"context"
	"errors"
	"time"

	"spindle/internal/traceparent"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

type traceKey struct{}

// Trace returns the W3C traceparent that calls made with ctx propagate, or "".
func Trace(ctx context.Context) string {
	parent, _ := ctx.Value(traceKey{}).(string)
	return parent
}

// WithTrace sets the traceparent of the calls made with ctx.
func WithTrace(ctx context.Context, parent string) context.Context {
	if parent == "" {
		return ctx
	}
	return context.WithValue(ctx, traceKey{}, parent)
}

// Span starts a span in the host's traces and metrics. Call end with the outcome. Calls made with the returned context
// are children of the span. If traces and metrics are disabled, Span does nothing.
//
// The name becomes a metric label, so take it from a small set. Attributes are alternating keys and values; they are
// exported, so they must not contain prompts or secrets. Only the kind of an error is reported.
func (p *Plugin) Span(ctx context.Context, name string, attributes ...string) (_ context.Context, end func(error)) {
	if !p.env.Spans {
		return ctx, func(error) {}
	}
	span := &control.Span{Name: name, Parent: Trace(ctx), Start: time.Now(), Attributes: map[string]string{}}
	span.Trace = traceparent.Parse(span.Parent).Child().String()
	for i := 0; i+1 < len(attributes); i += 2 {
		span.Attributes[attributes[i]] = attributes[i+1]
	}
	return WithTrace(ctx, span.Trace), func(err error) {
		span.Seconds = time.Since(span.Start).Seconds()
		span.Failed, span.ErrorKind = err != nil, getErrorKind(err)
		p.sendOneWay(control.RecordSpan, span)
	}
}

func getErrorKind(err error) string {
	if failure, ok := errors.AsType[*protocol.Error](err); ok {
		return failure.Kind()
	}
	if errors.Is(err, context.Canceled) {
		return protocol.KindCancelled
	}
	return ""
}
