// Package observe records the host's activity as traces, metrics and the
// inspector's timeline. It records names, ids and times, never a payload.
//
// When all three are disabled, the host has a nil *Observer, which returns nil
// records, whose methods do nothing. The package is not safe for concurrent
// use: the host's mutex guards it.
package observe

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/core/settings"
	"spindle/sdk/protocol"
)

// maxTextBytes limits each recorded string that comes from a client or a plugin.
const maxTextBytes = 120

// Options select what is recorded.
type Options struct {
	Tracing  settings.Tracing
	Metrics  bool
	Timeline bool

	HostID string
	Log    hclog.Logger
}

// Observer records client requests, calls to plugins and server requests.
type Observer struct {
	startedAt time.Time
	tracer    *tracer // nil if disabled
	metrics   metrics // nil if disabled

	hasTimeline      bool
	requestCount     uint64
	finishedRequests []Request // the last TimelineLength, oldest first
}

// New returns nil if options enable nothing.
func New(options Options) (*Observer, error) {
	if options.Tracing.Endpoint == "" && !options.Metrics && !options.Timeline {
		return nil, nil
	}
	o := &Observer{startedAt: time.Now(), hasTimeline: options.Timeline}
	if options.Metrics {
		o.metrics = metrics{}
	}
	var err error
	if options.Tracing.Endpoint != "" {
		o.tracer, err = newTracer(options)
	}
	return o, err
}

// IsRecordingSpans reports whether plugins should send their spans.
func (o *Observer) IsRecordingSpans() bool { return o != nil && (o.tracer != nil || o.metrics != nil) }

// Close exports the queued spans. It does not need the host's mutex.
func (o *Observer) Close() {
	if o != nil && o.tracer != nil {
		o.tracer.queue.flushAndClose()
	}
}

// Seconds is a time since the host started, or a duration.
type Seconds float64

// Now returns the time since the host started.
func (o *Observer) Now() Seconds { return Seconds(time.Since(o.startedAt).Seconds()) }

// Outcome is "ok" or an error's kind. An error's message is never recorded, because it may quote a payload.
type Outcome string

// Outcomes that are not error kinds.
const (
	OutcomeOK        Outcome = "ok"
	OutcomeError     Outcome = "error" // an error without a kind
	OutcomeCancelled Outcome = "withdrawn"
)

func newErrorOutcome(kind string) Outcome { return cmp.Or(Outcome(Truncate(kind)), OutcomeError) }

func getReplyOutcome(payload protocol.Raw, failed bool) Outcome {
	if !failed {
		return OutcomeOK
	}
	return newErrorOutcome(protocol.Text(protocol.Member(protocol.Member(payload, "data"), "kind")))
}

// Truncate limits untrusted text to maxTextBytes and removes invalid UTF-8.
func Truncate(text string) string {
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
