package model

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	initialBackoff = 200 * time.Millisecond
	maxBackoff     = 30 * time.Second

	// maxRetryAfter is the longest Retry-After delay that is honored. A longer one fails the response.
	maxRetryAfter = 5 * time.Minute

	// maxRepairs limits the repairs of one request. It is high because an error names only one of a server's tools.
	maxRepairs = 200
)

// Source supplies the input of a response and consumes its events.
type Source interface {
	// GetAccess returns the provider's settings and credential. rejectedCredential
	// is "" except after a 401 response, when it is the credential to replace.
	GetAccess(ctx context.Context, rejectedCredential string) (services.Access, error)

	// BuildRequest is called for each attempt, since a failed stream may have added
	// items to the history. It may wait for the outputs of running tool calls.
	BuildRequest(ctx context.Context) (Request, error)

	// HandleEvent receives each event in order. The stream is not read while it blocks.
	HandleEvent(Event)
}

// Client streams responses, with retries and credential refresh. It is safe for concurrent use.
type Client struct {
	providers map[services.WireAPI]Provider
}

// NewClient returns a client that supports the wire APIs in providers.
func NewClient(providers map[services.WireAPI]Provider) *Client {
	return &Client{providers: providers}
}

// Stream requests one response. It repairs a rejected request, and retries within the limits
// of the provider's settings. The error is an [*Error], or ctx.Err() after a cancellation.
func (c *Client) Stream(ctx context.Context, source Source) (Result, error) {
	call := &streamCall{providers: c.providers, source: source}
	for retryCount := 0; ; {
		result, failure := call.runAttempt(ctx)
		if failure == nil {
			return result, nil
		}
		if ctx.Err() != nil {
			return Result{}, ctx.Err()
		}
		message := RedactCredentials(call.access.Provider, failure.Message)
		isRepaired := call.addRepair(failure)
		if isRepaired {
			if call.hasOutput {
				source.HandleEvent(newRetryingEvent("Reconnecting...", message, failure))
			}
			continue
		}
		if failure.RetryAfter > maxRetryAfter {
			message += fmt.Sprintf(" (the provider asks to wait %s)", failure.RetryAfter.Round(time.Second))
		}
		maxRetries := call.access.Provider.StreamMaxRetries
		if !failure.RetryStream || retryCount >= maxRetries || failure.RetryAfter > maxRetryAfter {
			return result, &Error{
				Message: message, CodexErrorInfo: failure.Info, IsOutputLimit: failure.isOutputLimit, ExcessTokens: failure.ExcessTokens,
				IsRequestTooLarge: failure.HTTPStatus == http.StatusRequestEntityTooLarge || failure.ExcessTokens > 0,
				IsMalformedCall:   failure.cause != nil && failure.cause.code == codeMalformedCall,
			}
		}
		source.HandleEvent(newRetryingEvent(fmt.Sprintf("Reconnecting... %d/%d", retryCount+1, maxRetries), message, failure))
		err := waitBeforeRetry(ctx, retryCount, failure.RetryAfter)
		if err != nil {
			return Result{}, err
		}
		retryCount++
	}
}

func newRetryingEvent(message, details string, failure *Failure) Event {
	disconnect := protocol.CodexErrorInfoResponseStreamDisconnectedValue{HTTPStatusCode: protocol.NullIfZero(int64(failure.HTTPStatus))}
	return Event{Kind: Retrying, Err: &Error{
		Message: message, AdditionalDetails: &details,
		CodexErrorInfo: &protocol.CodexErrorInfoResponseStreamDisconnected{ResponseStreamDisconnected: disconnect},
	}}
}

// waitBeforeRetry sleeps for delay, or for an exponential backoff with 10% jitter if delay is not positive.
func waitBeforeRetry(ctx context.Context, retryCount int, delay time.Duration) error {
	if delay <= 0 {
		delay = min(initialBackoff<<min(retryCount, 10), maxBackoff)
		delay += rand.N(delay/5) - delay/10
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// streamCall is the state that the attempts of one [Client.Stream] call share.
type streamCall struct {
	providers    map[services.WireAPI]Provider
	source       Source
	access       services.Access
	hasRefreshed bool
	defaultCache EncodingCache // used if Request.Cache is nil
	hasOutput    bool          // the current attempt has emitted an event of the response

	// pendingRepairs are applied to each attempt, and reported to the source only once the provider has accepted one.
	// A repair is inferred from an error's text, so one that does not help must leave no trace.
	pendingRepairs []*repairProposal
	repairEvents   []Event // pendingRepairs as the current attempt has applied them
	repairCount    int
}

// runAttempt builds the request and streams the response once.
func (c *streamCall) runAttempt(ctx context.Context) (Result, *Failure) {
	c.hasOutput = false
	access, err := c.source.GetAccess(ctx, "")
	if err != nil {
		failure := newPermanentFailure("%v", err)
		failure.RetryStream = protocol.HasKind(err, services.KindRefreshFailed)
		return Result{}, failure
	}
	c.access = access
	provider := c.providers[access.Provider.WireAPI]
	if provider == nil {
		return Result{}, newPermanentFailure("wire_api %q is not supported", access.Provider.WireAPI)
	}
	request, err := c.source.BuildRequest(ctx)
	if err != nil {
		return Result{}, newPermanentFailure("%v", err)
	}
	request.Cache = cmp.Or(request.Cache, &c.defaultCache)
	c.applyPendingRepairs(&request)
	result, failure := c.sendRequest(ctx, provider, &request)
	if failure == nil {
		c.commitRepairs()
	}
	return result, failure
}

// addRepair reports whether failure has a repair, which the next attempt then applies.
func (c *streamCall) addRepair(failure *Failure) bool {
	if failure.proposal == nil || c.repairCount >= maxRepairs {
		return false
	}
	c.repairCount++
	c.pendingRepairs = append(c.pendingRepairs, failure.proposal)
	return true
}

// applyPendingRepairs appends the pending repairs to the request's input, at the indexes that they will have in the history.
func (c *streamCall) applyPendingRepairs(request *Request) {
	c.repairEvents = nil
	request.Input = slices.Clip(request.Input)
	for i, proposal := range c.pendingRepairs {
		event := Event{Kind: Repaired, Item: proposal.toRepair(len(request.Input)).marshalItem(c.access, request.Model)}
		if i == 0 || proposal.warning != c.pendingRepairs[i-1].warning {
			event.Delta = proposal.warning + " The provider's error: " + shortenText(RedactCredentials(c.access.Provider, proposal.cause))
		}
		request.Input = append(request.Input, event.Item)
		c.repairEvents = append(c.repairEvents, event)
	}
}

// shortenText limits an error text, which may quote the whole request, to a length that suits a warning.
func shortenText(text string) string {
	const maxBytes = 400
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

func (c *streamCall) commitRepairs() {
	for _, event := range c.repairEvents {
		c.source.HandleEvent(event)
	}
	c.pendingRepairs, c.repairEvents = nil, nil
}

// forwardEvent passes a provider's event to the source. The first output shows that the provider has accepted the request.
func (c *streamCall) forwardEvent(event Event) {
	if !c.hasOutput && event.Kind != Warning && event.Kind != ResponseHeaders {
		c.hasOutput = true
		c.commitRepairs()
	}
	c.source.HandleEvent(event)
}

// sendRequest calls provider, and retries without a [Retrying] event while the request fails before its stream starts.
func (c *streamCall) sendRequest(ctx context.Context, provider Provider, request *Request) (Result, *Failure) {
	for retryCount := 0; ; {
		result, err := provider.Stream(ctx, c.access, request, c.forwardEvent)
		if err == nil {
			return result, nil
		}
		failure := toFailure(err)
		switch {
		case c.hasOutput, failure.proposal != nil && c.repairCount < maxRepairs:
		case failure.HTTPStatus == http.StatusUnauthorized && !c.hasRefreshed && c.access.Credential != "":
			err = c.refreshCredential(ctx)
			if err != nil && !protocol.HasKind(err, services.KindCannotRefresh) {
				failure.Message += "; " + err.Error()
				failure.RetryStream = !c.hasRefreshed
			}
		case failure.RetryRequest && failure.RetryAfter == 0 && retryCount < c.access.Provider.RequestMaxRetries:
			err = waitBeforeRetry(ctx, retryCount, 0)
			retryCount++
		}
		if err != nil { // the failure is not retryable here, or the preparation for the retry failed
			return result, failure
		}
	}
}

// refreshCredential replaces the rejected credential. After a transient error, a later attempt may refresh again.
func (c *streamCall) refreshCredential(ctx context.Context) error {
	access, err := c.source.GetAccess(ctx, c.access.Credential)
	c.hasRefreshed = !protocol.HasKind(err, services.KindRefreshFailed)
	if err == nil {
		c.access = access
	}
	return err
}
