package loop

import (
	"fmt"
	"net/http"
	"time"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// recordRateLimits keeps the limits in a response's headers for the next notification, and for account/rateLimits/read.
func (r *Runner) recordRateLimits(headers http.Header) {
	primary, secondary := model.ParseRateLimits(headers, time.Now())
	if primary != nil || secondary != nil {
		r.rateLimits.Primary, r.rateLimits.Secondary = primary, secondary
		r.Services.ReportRateLimits(r.rateLimits)
	}
}

// emitRateLimits reports the latest limits. Clients expect the notification also if the provider gives none.
func (r *Runner) emitRateLimits() {
	r.Events.EnqueueNotification(protocol.AccountRateLimitsUpdatedEvent, protocol.AccountRateLimitsUpdatedNotification{
		RateLimits: r.rateLimits,
	})
}

// warnIfInputTruncated covers a provider that cuts a prompt which is too long without an error. The
// provider's count is that of the prompt after the cut, so it fills the window or lies far below estimatedTokens.
func (r *Runner) warnIfInputTruncated(usage *protocol.TokenUsageBreakdown, estimatedTokens int64) {
	window := r.access.Model.ContextWindow
	if !r.access.Model.TruncatesInput || usage == nil || estimatedTokens <= window && usage.InputTokens < window*98/100 {
		return
	}
	r.Events.EmitWarning(fmt.Sprintf("The request did not fit in the model's context of %d tokens, so Ollama has truncated it. "+
		"Restart Ollama with a larger OLLAMA_CONTEXT_LENGTH.", window))
}
