package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"spindle/sdk/protocol"
)

const (
	// maxInputRounds limits how often one call is repeated because its result is input_required.
	maxInputRounds = 64

	// The delay before a call is repeated without input, which is how a server makes its client poll.
	minPollDelay = 50 * time.Millisecond
	maxPollDelay = 2 * time.Second
)

// inputRound is what a repeated call adds to its params.
type inputRound struct {
	InputResponses map[string]protocol.Raw `json:"inputResponses,omitzero"`
	RequestState   protocol.Raw            `json:"requestState,omitzero"`
}

// callUntilComplete repeats a call while its result is input_required, which replaces the server's requests under statelessVersion.
func (s *Session) callUntilComplete(ctx context.Context, request Request) (protocol.Raw, error) {
	var round inputRound
	pollDelay := minPollDelay
	for roundIndex := range maxInputRounds {
		result, err := s.callOnce(ctx, request, round)
		if roundIndex > 0 && errors.Is(err, ErrNotDelivered) {
			return nil, errors.New(err.Error()) // drop ErrNotDelivered: the server has executed an earlier round
		}
		if err != nil || !s.isStateless() {
			return result, err
		}
		switch resultType := protocol.Text(protocol.Member(result, "resultType")); resultType {
		case "", "complete":
			return result, nil
		case "input_required":
		default:
			return nil, fmt.Errorf("the resultType %q of %s is not supported", resultType, request.Method)
		}
		round, err = s.collectInput(ctx, request.Handler, result)
		if err != nil {
			return nil, err
		}
		if round.InputResponses == nil {
			select {
			case <-time.After(pollDelay):
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
			pollDelay = min(2*pollDelay, maxPollDelay)
		}
	}
	return nil, fmt.Errorf("%s still requires input after %d rounds", request.Method, maxInputRounds)
}

// collectInput responds to the inputRequests of result, one at a time in the server's order.
func (s *Session) collectInput(ctx context.Context, handler RequestHandler, result protocol.Raw) (round inputRound, err error) {
	if state := protocol.Member(result, "requestState"); !protocol.IsNull(state) {
		round.RequestState = state
	}
	var keys []string
	var requests []protocol.Raw
	// The error is ignored because inputRequests is optional.
	_ = protocol.Members(protocol.Member(result, "inputRequests"), func(key []byte, request protocol.Raw) bool {
		keys = append(keys, string(key))
		requests = append(requests, request)
		return len(keys) <= maxIncoming
	})
	if len(keys) > maxIncoming {
		return round, fmt.Errorf("the server sent more than %d input requests at once", maxIncoming)
	}
	if len(keys) > 0 {
		round.InputResponses = map[string]protocol.Raw{}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	for i, request := range requests {
		method := protocol.Text(protocol.Member(request, "method"))
		switch {
		case method == methodListRoots:
			round.InputResponses[keys[i]] = protocol.Raw(emptyRoots)
		case handler == nil:
			err = newNoUserError(method)
		default:
			round.InputResponses[keys[i]], err = handler(ctx, method, protocol.Member(request, "params"))
		}
		if err != nil {
			// Not wrapped, because callers would treat a *protocol.Error as the server's own response.
			return round, fmt.Errorf("cannot answer the server's input request %q: %s", keys[i], err.Error())
		}
		if ctx.Err() != nil {
			return round, cmp.Or(s.Err(), context.Cause(ctx))
		}
	}
	return round, nil
}
