package model

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"spindle/sdk/protocol"
)

// Failure is the error of one attempt, with the retries that it allows.
type Failure struct {
	Message    string // may contain a credential; the client redacts it
	Info       protocol.CodexErrorInfo
	HTTPStatus int // 0 unless the response had an error status

	RetryRequest bool          // no event was emitted, so the request may be resent without a Retrying event
	RetryStream  bool          // the response may be restarted after a Retrying event
	RetryAfter   time.Duration // the delay that the provider requested, or 0

	ExcessTokens int64 // see [Error.ExcessTokens]

	isOutputLimit bool
	cause         *apiError       // nil unless the provider reported the error
	proposal      *repairProposal // nil unless a change of the request may avoid the failure
}

func (f *Failure) Error() string { return f.Message }

// toFailure returns the [Failure] in err's chain, or else a permanent failure with err's text.
func toFailure(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	return newPermanentFailure("%v", err)
}

func newPermanentFailure(format string, args ...any) *Failure {
	return &Failure{Message: fmt.Sprintf(format, args...), Info: protocol.CodexErrorInfoOther}
}

// NewDisconnectFailure returns the retryable failure of a stream that ended before the response was complete.
func NewDisconnectFailure(cause string) *Failure {
	return &Failure{Message: "stream disconnected before completion: " + cause, Info: protocol.CodexErrorInfoOther, RetryStream: true}
}

// NewMalformedEventFailure returns the retryable failure of an event that cannot be decoded.
func NewMalformedEventFailure(err error) *Failure {
	return NewDisconnectFailure("malformed event: " + err.Error())
}

// NewIncompleteFailure returns the permanent failure of a response that the provider truncated.
func NewIncompleteFailure(reason string) *Failure {
	failure := newPermanentFailure("Incomplete response returned, reason: %s", cmp.Or(reason, "unknown"))
	failure.isOutputLimit = reason == ReasonOutputLimit
	return failure
}

// detectOverflow reclassifies an unclassified error whose text says that the request exceeds the context window.
func (f *Failure) detectOverflow(profile Profile) {
	cause := f.cause
	if cause == nil || cause.classifyError() != "" || cause.status == http.StatusTooManyRequests {
		return
	}
	if profile.IsOverflow(cause.body) || profile.IsOverflow(cause.message) { // the body may have escapes that the message lacks
		*f = Failure{Message: cause.message, Info: protocol.CodexErrorInfoContextWindowExceeded, HTTPStatus: f.HTTPStatus, cause: cause}
	}
}

// getTokenRatePattern matches the tokens-per-minute error of Groq (status 413) and OpenAI (status 429).
// It does not match the transient form of that error, which also has "Used N".
var getTokenRatePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`tokens per min.*Limit (\d{1,12}), Requested (\d{1,12})`)
})

// detectExcessTokens reclassifies the error of a request that alone exceeds a limit of tokens per minute, so that no retry can succeed.
func (f *Failure) detectExcessTokens() {
	cause := protocol.Deref(f.cause)
	groups := getTokenRatePattern().FindStringSubmatch(cause.message)
	if groups == nil {
		return
	}
	limit, _ := strconv.ParseInt(groups[1], 10, 64) // the pattern allows only valid numbers
	requested, _ := strconv.ParseInt(groups[2], 10, 64)
	if requested > limit {
		*f = Failure{
			Message: cause.message, Info: protocol.CodexErrorInfoRateLimitExceeded,
			HTTPStatus: f.HTTPStatus, ExcessTokens: requested - limit,
		}
	}
}

func newConnectionFailedInfo(status *int64) protocol.CodexErrorInfo {
	return &protocol.CodexErrorInfoHTTPConnectionFailed{
		HTTPConnectionFailed: protocol.CodexErrorInfoHTTPConnectionFailedValue{HTTPStatusCode: status},
	}
}
