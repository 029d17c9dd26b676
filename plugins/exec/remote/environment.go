// Package remote runs commands and patches on a `codex exec-server`.
package remote

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/sdk/protocol"
)

const (
	defaultConnectTimeout = 10 * time.Second

	// retryPeriod is how long a connection is retried after ECONNREFUSED, since a server may be added just before it
	// listens.
	retryPeriod = 3 * time.Second
)

// Environment is one exec-server. A lost connection is reopened at the next use.
type Environment struct {
	log      hclog.Logger
	settings protocol.EnvironmentAddParams
	onChange func(connected bool)
	ctx      context.Context
	cancel   context.CancelFunc
	patchMu  sync.Mutex

	mu          sync.Mutex
	latest      *connectAttempt
	previousErr error // the error of the attempt before latest
}

// connectAttempt is one connection attempt. Its results are set before done is closed.
type connectAttempt struct {
	done    chan struct{}
	session *session
	err     error
}

// Open returns an environment that connects at its first use. It calls onChange when a connection is established or lost.
func Open(ctx context.Context, log hclog.Logger, settings protocol.EnvironmentAddParams, onChange func(connected bool)) *Environment {
	e := &Environment{log: log, settings: settings, onChange: onChange}
	e.ctx, e.cancel = context.WithCancel(ctx)
	return e
}

// Prepare connects in the background.
func (e *Environment) Prepare() { _, _ = e.getAttempt() } // the next call reports a failure

// Close disconnects, which terminates the environment's commands.
func (e *Environment) Close() { e.cancel() }

// PatchLock serializes the patches to this environment.
func (e *Environment) PatchLock() sync.Locker { return &e.patchMu }

// Status does not block. If the connection was lost, it starts a new attempt.
func (e *Environment) Status() protocol.EnvironmentStatusResponse {
	a, attemptErr := e.getAttempt()
	if isDone, _ := a.getOutcome(); isDone && a.err == nil {
		return protocol.EnvironmentStatusResponse{Status: protocol.EnvironmentStatusKindReady}
	} else if isDone {
		attemptErr = a.err
	}
	if attemptErr == nil {
		return protocol.EnvironmentStatusResponse{Status: protocol.EnvironmentStatusKindPending}
	}
	return protocol.EnvironmentStatusResponse{Status: protocol.EnvironmentStatusKindDisconnected, Error: new(attemptErr.Error())}
}

// Info waits for the connection, and returns the server's shell and working directory.
func (e *Environment) Info(ctx context.Context) (protocol.EnvironmentInfoResponse, error) {
	s, err := e.connect(ctx)
	if err != nil {
		return protocol.EnvironmentInfoResponse{}, err
	}
	return protocol.EnvironmentInfoResponse{Shell: s.info.Shell, Cwd: s.info.Cwd}, nil
}

func (e *Environment) connect(ctx context.Context) (*session, error) {
	a, _ := e.getAttempt()
	select {
	case <-a.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if a.err != nil {
		return nil, newDisconnectedError(e.settings.EnvironmentID, a.err)
	}
	return a.session, nil
}

// getAttempt returns an attempt that is in progress or connected, and the error of the previous attempt.
func (e *Environment) getAttempt() (*connectAttempt, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.latest != nil {
		_, attemptErr := e.latest.getOutcome()
		if attemptErr == nil {
			return e.latest, e.previousErr
		}
		e.previousErr = attemptErr
	}
	e.latest = &connectAttempt{done: make(chan struct{})}
	go e.runAttempt(e.latest)
	return e.latest, e.previousErr
}

func (a *connectAttempt) getOutcome() (isDone bool, attemptErr error) {
	select {
	case <-a.done:
	default:
		return false, nil
	}
	if a.err != nil {
		return true, a.err
	}
	select {
	case <-a.session.client.Done():
		return true, errConnectionLost
	default:
		return true, nil
	}
}

func (e *Environment) runAttempt(a *connectAttempt) {
	a.session, a.err = e.dial()
	if a.err == nil {
		a.session.shells = a.session.newShellCache(e.ctx, e.log)
	}
	close(a.done)
	if a.err != nil {
		return
	}
	e.onChange(true)
	select {
	case <-a.session.client.Done():
		e.onChange(false)
	case <-e.ctx.Done():
	}
	_ = a.session.client.Close() // it may be closed already
}

func (e *Environment) dial() (*session, error) {
	timeout := time.Duration(min(protocol.Deref(e.settings.ConnectTimeoutMs), 3_600_000)) * time.Millisecond
	ctx, cancel := context.WithTimeout(e.ctx, cmp.Or(timeout, defaultConnectTimeout))
	defer cancel()
	retryDeadline := time.Now().Add(retryPeriod)
	for delay := 20 * time.Millisecond; ; delay *= 2 {
		s, err := openSession(ctx, e.settings)
		if err == nil || !errors.Is(err, syscall.ECONNREFUSED) || time.Now().Add(delay).After(retryDeadline) {
			return s, err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, err
		}
	}
}
