package observe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"spindle/core/settings"
	"spindle/internal/httpclient"
)

const (
	batchDelay     = time.Second
	maxQueuedSpans = 8192 // further spans are dropped, so that no request blocks

	postTimeout       = 10 * time.Second
	maxPostAttempts   = 4
	initialRetryDelay = 500 * time.Millisecond
	maxRetryDuration  = 3 * time.Minute

	flushTimeout = 2 * time.Second // the longest that a collector can delay the host's exit

	exportFailedMessage = "spans were not exported"
)

// spanQueue is OpenTelemetry's batch processor, which drops spans silently, with a count of the dropped spans.
type spanQueue struct {
	sdktrace.SpanProcessor
	exporter *exporter
}

// exporter is OpenTelemetry's OTLP/HTTP exporter with a limit on attempts. It logs its own
// errors, because the library's errors quote the URL and the response body, which may contain secrets.
type exporter struct {
	sdktrace.SpanExporter
	headers http.Header
	log     hclog.Logger

	queuedCount, droppedCount atomic.Int64
	closing                   atomic.Bool

	// The state of the current export. The batch processor runs one export at a time.
	attemptCount int
	lastErr      error
	stopRetries  context.CancelFunc
}

func newSpanQueue(config settings.Tracing, log hclog.Logger) (*spanQueue, error) {
	endpoint, err := config.ParseEndpoint()
	if err != nil {
		return nil, err
	}
	headers, err := config.ReadHeaders()
	if err != nil {
		return nil, err
	}
	e := &exporter{headers: headers, log: log}
	e.SpanExporter, err = otlptracehttp.New(context.Background(),
		otlptracehttp.WithEndpointURL(endpoint.String()),
		// A redirect would send the spans and headers to an address that the operator did not configure.
		otlptracehttp.WithHTTPClient(&http.Client{Transport: e, Timeout: postTimeout, CheckRedirect: httpclient.FollowNoRedirects}),
		otlptracehttp.WithRetry(otlptracehttp.RetryConfig{
			Enabled: true, InitialInterval: initialRetryDelay, MaxInterval: time.Minute, MaxElapsedTime: maxRetryDuration,
		}))
	if err != nil {
		return nil, err
	}
	processor := sdktrace.NewBatchSpanProcessor(e,
		sdktrace.WithBatchTimeout(batchDelay), sdktrace.WithMaxQueueSize(maxQueuedSpans), sdktrace.WithExportTimeout(0))
	return &spanQueue{SpanProcessor: processor, exporter: e}, nil
}

// OnEnd queues a finished span. It never blocks.
func (q *spanQueue) OnEnd(span sdktrace.ReadOnlySpan) {
	if q.exporter.queuedCount.Load() >= maxQueuedSpans {
		q.exporter.droppedCount.Add(1)
		return
	}
	q.exporter.queuedCount.Add(1)
	q.SpanProcessor.OnEnd(span)
}

// flushAndClose exports the queued spans, without retries.
func (q *spanQueue) flushAndClose() {
	q.exporter.closing.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := q.Shutdown(ctx); err != nil {
		q.exporter.log.Warn(exportFailedMessage, "error", fmt.Sprintf("the final export timed out after %v", flushTimeout))
	}
}

// ExportSpans logs a failure and returns nil, because the batch processor would print a returned error to stderr.
func (e *exporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	e.queuedCount.Add(-int64(len(spans)))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e.attemptCount, e.stopRetries = 0, cancel
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.log.Warn(exportFailedMessage, "spans", len(spans), "error", e.lastErr)
	}
	droppedCount := e.droppedCount.Swap(0)
	if droppedCount > 0 {
		e.log.Warn(exportFailedMessage, "spans", droppedCount, "error", fmt.Sprintf("the queue is limited to %d spans", maxQueuedSpans))
	}
	return nil
}

// RoundTrip sends one attempt with the configured headers, and records its error.
func (e *exporter) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	maps.Copy(request.Header, e.headers)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil && response.StatusCode/100 == 2 {
		e.lastErr = errors.New("the collector rejected some spans, or its response was invalid") // logged only if the export fails
		return response, nil
	}
	e.lastErr = err
	if err == nil {
		e.lastErr = fmt.Errorf("the collector responded with %s", response.Status)
	}
	e.attemptCount++
	if e.attemptCount >= maxPostAttempts || e.closing.Load() {
		e.stopRetries()
	}
	return response, err
}
