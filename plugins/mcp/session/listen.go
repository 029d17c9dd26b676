package session

import (
	"errors"
	"time"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
)

const (
	methodListen             = "subscriptions/listen"
	subscriptionAcknowledged = "notifications/subscriptions/acknowledged"

	// listenTimeout limits the wait for the listening stream at startup. Some servers send its headers only with the first event.
	listenTimeout = 250 * time.Millisecond

	minReopenDelay = time.Second
	maxReopenDelay = time.Minute
)

// errNoListeningStream means that the server does not offer the stream, so it is not requested again.
var errNoListeningStream = errors.New("the server has no listening stream")

// startListening opens the stream on which the server reports changes, if the session needs one.
// It waits until the stream is open, so that no change after the first tool list is missed.
func (s *Session) startListening() {
	var readStream func(onOpen func()) error
	switch {
	case s.isStateless() && protocol.Member(protocol.Member(s.Capabilities, "tools"), "listChanged").Kind() == 't':
		readStream = s.readSubscription
	case !s.isStateless() && s.remote != nil:
		readStream = func(onOpen func()) error { return s.remote.readListeningStream(s.ctx, onOpen) }
	default:
		return
	}
	attempted := make(chan struct{}, 1)
	go panics.Log(func() { s.reopenUntilClosed(readStream, attempted) })
	select {
	case <-attempted:
	case <-time.After(listenTimeout):
	}
	s.isListenWaitOver.Store(true)
}

// reopenUntilClosed calls readStream again whenever it returns, with a backoff. It signals attempted when the stream opens or fails.
func (s *Session) reopenUntilClosed(readStream func(onOpen func()) error, attempted chan<- struct{}) {
	signalAttempt := func() {
		select {
		case attempted <- struct{}{}:
		default:
		}
	}
	onOpen := func() {
		if s.isListenWaitOver.Load() {
			s.RefreshTools() // a change may have happened while the stream was closed
		}
		signalAttempt()
	}
	for delay := minReopenDelay; ; delay = min(2*delay, maxReopenDelay) {
		startedAt := time.Now()
		err := readStream(onOpen)
		signalAttempt()
		if errors.Is(err, errNoListeningStream) {
			return
		}
		if time.Since(startedAt) > delay {
			delay = minReopenDelay
		}
		select {
		case <-time.After(delay):
		case <-s.ctx.Done():
			return
		}
	}
}

// readSubscription subscribes to changes of the tool list under statelessVersion, and blocks until the subscription ends.
func (s *Session) readSubscription(onOpen func()) error {
	err := s.Call(s.ctx, Request{
		Method: methodListen,
		Params: protocol.Raw(`{"notifications":{"toolsListChanged":true}}`),
		OnNotification: func(method string, _ protocol.Raw) error {
			if method == subscriptionAcknowledged {
				onOpen()
			}
			return nil
		},
	}, new(protocol.Raw))
	if rejection, ok := errors.AsType[*protocol.Error](err); ok && rejection.Code == protocol.CodeMethodNotFound {
		return errNoListeningStream
	}
	return err
}
