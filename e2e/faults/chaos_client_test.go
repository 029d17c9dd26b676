//go:build linux

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

const (
	threadsPerClient = 3
	turnsPerThread   = 20
)

// chaosClient runs random operations on a few threads and sometimes disconnects.
type chaosClient struct {
	*conn
	fixture *faultFixture
	random  *rand.Rand
	members string
	threads []string
	turns   int
}

// isPluginFailure reports whether err can result from a plugin being killed.
func isPluginFailure(err error) bool {
	return protocol.HasKind(err, protocol.KindPluginDied) || protocol.HasKind(err, protocol.KindPluginUnavailable)
}

// callWithRetry repeats a request while it fails because of a killed plugin, for up to waitTimeout.
func (u *chaosClient) callWithRetry(method, params string, args ...any) (protocol.Raw, error) {
	for deadline := time.Now().Add(*waitTimeout); ; time.Sleep(10 * time.Millisecond) {
		result, err := u.tryCall(method, params, args...)
		if !isPluginFailure(err) || time.Now().After(deadline) {
			return result, err
		}
	}
}

func (u *chaosClient) runWorkload(ctx context.Context, s *server) error {
	err := u.reconnect(s)
	for ctx.Err() == nil && (err == nil || isPluginFailure(err)) {
		time.Sleep(time.Duration(u.random.IntN(60)) * time.Millisecond)
		err = u.runRandomOperation(s)
	}
	if isPluginFailure(err) {
		return nil
	}
	return err
}

func (u *chaosClient) reconnect(s *server) (err error) {
	u.conn, err = s.dial()
	if err != nil {
		return err
	}
	u.autoApprove.Store(true)
	for _, thread := range u.threads {
		if _, err := u.callWithRetry("thread/resume", `{"threadId":%q,"excludeTurns":true,%s}`, thread, u.members); err != nil {
			return err
		}
	}
	return nil
}

func (u *chaosClient) runRandomOperation(s *server) error {
	if len(u.threads) < threadsPerClient {
		return u.addThread()
	}
	thread := u.threads[u.random.IntN(len(u.threads))]
	switch choice := u.random.IntN(20); {
	case u.turns >= turnsPerThread:
		thread, u.threads, u.turns = u.threads[0], u.threads[1:], 0
		_, err := u.tryCall("thread/archive", `{"threadId":%q}`, thread)
		return err
	case choice == 0:
		return u.disconnectDuringTurn(s, thread)
	case choice < 3:
		return u.interruptTurn(thread)
	case choice < 5:
		return u.steerTurn(thread)
	case choice < 7:
		_, err := u.listStoredTurns(thread)
		return err
	}
	turn, err := u.beginTurn(thread, u.newRandomPrompt())()
	if err != nil {
		return err
	}
	return u.awaitTurn(turn)
}

// addThread tracks a thread only after its first turn, because a server may not store it earlier.
func (u *chaosClient) addThread() error {
	thread, err := u.tryStartThread(u.members)
	if err != nil {
		return err
	}
	turn, err := u.beginTurn(thread, u.newRandomPrompt())()
	if err == nil {
		err = u.awaitTurn(turn)
	}
	if err == nil {
		u.threads = append(u.threads, thread)
	}
	return err
}

func (u *chaosClient) newRandomPrompt() string {
	message := scripted.Say("said ", fmt.Sprint(u.random.Uint32()))
	switch u.random.IntN(6) {
	case 0:
		return u.fixture.newPrompt(message, scripted.Run("echo out; sleep 0.05; touch ran"))
	case 1:
		return u.fixture.newPrompt(
			scripted.Patch(fmt.Sprintf("*** Begin Patch\n*** Add File: file%d\n+text\n*** End Patch\n", u.random.IntN(50))),
		)
	case 2:
		return u.fixture.newPrompt(callMCPTool(`{}`), message)
	case 3:
		return u.fixture.newPromptWithAttempts([]scripted.Step{scripted.StartMessage("half"), scripted.Cut()}, []scripted.Step{message})
	}
	return u.fixture.newPrompt(scripted.Reason("hm"), message, scripted.Say("and"), scripted.Say("more"))
}

// awaitTurn waits for a turn to end. The turn may fail only because of a killed plugin.
func (u *chaosClient) awaitTurn(id string) error {
	u.turns++
	turn, err := u.waitForTurnEnd(id)
	if err == nil && turn.status == "failed" && !strings.Contains(turn.failure, "plugin") && !strings.Contains(turn.failure, "lost") {
		return fmt.Errorf("turn %s failed: %s", id, turn.failure)
	}
	return err
}

func (u *chaosClient) interruptTurn(thread string) error {
	turn, err := u.beginTurn(thread, u.newRandomPrompt())()
	if err != nil {
		return err
	}
	time.Sleep(time.Duration(u.random.IntN(10)) * time.Millisecond)
	_, err = u.tryCall("turn/interrupt", `{"threadId":%q,"turnId":%q}`, thread, turn)
	if err != nil && !isErrorResponse(err) { // the turn may have ended
		return err
	}
	return u.awaitTurn(turn)
}

func (u *chaosClient) steerTurn(thread string) error {
	turn, err := u.beginTurn(thread, u.newRandomPrompt())()
	if err != nil {
		return err
	}
	prompt := u.newRandomPrompt()
	const steerParams = `{"threadId":%q,"expectedTurnId":%q,"input":[{"type":"text","text":%q}]}`
	if _, err := u.tryCall("turn/steer", steerParams, thread, turn, prompt); err == nil {
		u.fixture.ackLog.recordTurn(thread, turn, prompt)
	} else if !isErrorResponse(
		err,
	) { // the turn may have ended
		return err
	}
	return u.awaitTurn(turn)
}

// disconnectDuringTurn reconnects and, unless the turn has already ended, waits for its end.
func (u *chaosClient) disconnectDuringTurn(s *server, thread string) error {
	turn, err := u.beginTurn(thread, u.newRandomPrompt())()
	if err != nil {
		return err
	}
	u.disconnect()
	if err := u.reconnect(s); err != nil {
		return err
	}
	latest, err := u.callWithRetry("thread/turns/list", `{"threadId":%q,"limit":1,"itemsView":"notLoaded"}`, thread)
	if err == nil && strings.Contains(string(latest), "inProgress") {
		return u.awaitTurn(turn)
	}
	return err
}
