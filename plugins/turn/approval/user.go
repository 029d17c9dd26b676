package approval

import (
	"context"

	"spindle/plugins/turn/journal"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// User sends server requests to the clients of a turn's thread.
type User struct {
	plugin *sdk.Plugin
	events *journal.Emitter
}

// NewUser returns the user of the turn that events belongs to.
func NewUser(plugin *sdk.Plugin, events *journal.Emitter) User {
	return User{plugin: plugin, events: events}
}

// RequestApproval sends request and marks the thread as waiting on an approval until the response arrives.
func (u User) RequestApproval[P, R any](ctx context.Context, request protocol.ServerRequest[P, R], params P) (R, error) {
	return u.sendRequest(ctx, protocol.ThreadActiveFlagWaitingOnApproval, request, params)
}

// RequestInput sends request and marks the thread as waiting on user input until the response arrives.
func (u User) RequestInput[P, R any](ctx context.Context, request protocol.ServerRequest[P, R], params P) (R, error) {
	return u.sendRequest(ctx, protocol.ThreadActiveFlagWaitingOnUserInput, request, params)
}

func (u User) sendRequest[P, R any](
	ctx context.Context, flag protocol.ThreadActiveFlag, request protocol.ServerRequest[P, R], params P,
) (response R, err error) {
	if err := u.events.Commit(); err != nil { // the request must follow the events that led to it
		return response, err
	}
	return services.AskWaiting(ctx, u.plugin, u.events.ThreadID(), flag, request, params)
}
