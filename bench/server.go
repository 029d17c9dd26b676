package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"spindle/internal/subprocess"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

const timeout = 5 * time.Minute

// server is a running target and its client, which does minimal work per message.
type server struct {
	*client.Client
	cmd  *exec.Cmd
	work string

	deltaCount, outputBytes atomic.Int64
	turns                   sync.Map // thread id to chan protocol.Turn
	onMessage               atomic.Pointer[func(client.Message)]
}

func (t *target) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(t.binary, args...)
	cmd.Dir = t.work
	cmd.Env = append(cmd.Environ(), "CODEX_HOME="+t.home, "HOME="+t.home)
	return cmd
}

// launch starts a server on stdio and initializes it.
func (t *target) launch() *server {
	cmd := t.newCommand("app-server")
	return t.connectClient(cmd, must(client.Spawn(cmd)))
}

func (t *target) connectClient(cmd *exec.Cmd, transport client.Transport) *server {
	s := &server{cmd: cmd, work: t.work}
	t.servers = append(t.servers, s)
	s.Client = client.New(transport, s.handleMessage)
	must(s.Initialize(context.Background(), "bench", "1"))
	return s
}

func (s *server) handleMessage(message client.Message) {
	switch message.Method {
	case protocol.ItemAgentMessageDeltaEvent.Name:
		s.deltaCount.Add(1)
	case protocol.CommandExecOutputDeltaEvent.Name:
		_, encoded, _ := bytes.Cut(message.Params, []byte(`"deltaBase64":"`))
		encoded, _, _ = bytes.Cut(encoded, []byte(`"`))
		s.outputBytes.Add(int64(base64.RawStdEncoding.DecodedLen(len(bytes.TrimRight(encoded, "=")))))
	case protocol.TurnCompletedEvent.Name:
		completed, _ := client.As(message, protocol.TurnCompletedEvent)
		s.getTurnChannel(completed.ThreadID) <- completed.Turn
	}
	if onMessage := s.onMessage.Load(); onMessage != nil {
		(*onMessage)(message)
	}
}

func (s *server) getTurnChannel(threadID string) chan protocol.Turn {
	turns, _ := s.turns.LoadOrStore(threadID, make(chan protocol.Turn, 16))
	return turns.(chan protocol.Turn)
}

// stop shuts the server down gracefully, and then kills its remaining descendants.
func (s *server) stop() {
	descendants := subprocess.ListDescendants(s.cmd.Process.Pid)
	_ = s.Close()
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	killTimer := time.AfterFunc(10*time.Second, func() { _ = s.cmd.Process.Kill() })
	_ = s.cmd.Wait()
	killTimer.Stop()
	for _, pid := range descendants {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// sendRequest returns the result undecoded, so that decoding is not included in a measurement.
func (s *server) sendRequest(method string, params any) protocol.Raw {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	result, err := s.CallJSON(ctx, method, must(protocol.Marshal(params)))
	if err != nil {
		abortOnError(fmt.Errorf("%s: %w", method, err))
	}
	return result
}

func call[P, R any](s *server, method protocol.Method[P, R], params P) (response R) {
	abortOnError(protocol.Unmarshal(s.sendRequest(method.Name, params), &response))
	return response
}

func (s *server) startThread() string {
	return call(s, protocol.ThreadStart, protocol.ThreadStartParams{
		Cwd: &s.work, Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalNever,
	}).Thread.ID
}

func (s *server) startTurn(threadID, prompt string) client.Pending {
	params := protocol.TurnStartParams{ThreadID: threadID, Input: []protocol.UserInput{&protocol.UserInputText{Text: prompt}}}
	return must(s.Begin(protocol.TurnStart.Name, must(protocol.Marshal(params))))
}

func (s *server) awaitTurn(threadID string) {
	select {
	case turn := <-s.getTurnChannel(threadID):
		assertEqual("the turn's error", protocol.Deref(turn.Error).Message, "")
	case <-s.Done():
		abortOnError(s.Err())
	case <-time.After(timeout):
		abortOnError(fmt.Errorf("a turn took over %v", timeout))
	}
}

func (s *server) runTurn(threadID, prompt string) {
	s.startTurn(threadID, prompt)
	s.awaitTurn(threadID)
}

// measureMemoryMiB returns the proportional set size of the whole process tree.
func (s *server) measureMemoryMiB() (total float64) {
	for _, pid := range append(subprocess.ListDescendants(s.cmd.Process.Pid), s.cmd.Process.Pid) {
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)) // the process may have exited
		if _, rest, ok := strings.Cut(string(rollup), "\nPss:"); ok {
			var kib float64
			must(fmt.Sscan(rest, &kib))
			total += kib / 1024
		}
	}
	return total
}
