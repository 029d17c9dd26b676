//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// nodeClient is a Node program that the test drives by JSON-RPC on its stdio.
type nodeClient struct {
	*clientFixture
	rpc      *client.Client
	stop     func()
	turn     client.Pending
	requests chan client.Message

	textMu         sync.Mutex
	text           strings.Builder
	receivedParams []string // the params of every notification
}

// jsonRPCTransport adds the jsonrpc member that strict JSON-RPC requires.
type jsonRPCTransport struct{ client.Transport }

func (v jsonRPCTransport) Write(message []byte) error {
	return v.Transport.Write(append([]byte(`{"jsonrpc":"2.0",`), message[1:]...))
}

// launch starts script. extractText returns the agent's text in the params of a notification.
func (n *nodeClient) launch(script string, extractText func(params protocol.Raw) string, env ...string) {
	cmd := exec.Command("node", script)
	cmd.Dir, cmd.Env, cmd.Stderr = n.work, append(n.buildEnv(), env...), n.t.Output()
	transport, err := client.Spawn(cmd)
	assert.NoError(n.t, err)
	n.requests = make(chan client.Message, 16)
	n.textMu.Lock()
	n.text.Reset()
	n.receivedParams = nil
	n.textMu.Unlock()
	rpc := client.New(jsonRPCTransport{transport}, func(message client.Message) {
		n.textMu.Lock()
		defer n.textMu.Unlock()
		if message.IsRequest() {
			n.requests <- message
		} else if message.Method != "" {
			n.text.WriteString(extractText(message.Params))
			n.receivedParams = append(n.receivedParams, string(message.Params))
		}
	})
	n.rpc, n.stop = rpc, sync.OnceFunc(func() {
		_ = rpc.Close()
		_ = cmd.Wait() // its exit code does not depend on the server
	})
	n.t.Cleanup(n.stop)
	n.t.Cleanup(func() {
		if n.t.Failed() {
			receivedParams := n.listNotifications()
			n.t.Logf("the client's last notifications:\n%.6000s", strings.Join(receivedParams[max(0, len(receivedParams)-12):], "\n"))
		}
	})
}

func (n *nodeClient) listNotifications() []string {
	n.textMu.Lock()
	defer n.textMu.Unlock()
	return slices.Clip(n.receivedParams)
}

// awaitUpdate returns the latest notification that contains all of parts.
func (n *nodeClient) awaitUpdate(parts ...string) (found protocol.Raw) {
	n.t.Helper()
	sdktest.WaitUntil(n.t, "an update with "+strings.Join(parts, " and "), func() bool {
		for _, params := range n.listNotifications() {
			if containsAll(params, parts) {
				found = protocol.Raw(params)
			}
		}
		return found != nil
	})
	return found
}

func (n *nodeClient) beginCall(method string, params any) client.Pending {
	pending, err := n.rpc.Begin(method, protocol.Raw(sdktest.JSON(n.t, params)))
	assert.NoError(n.t, err)
	return pending
}

func (n *nodeClient) awaitResult(pending client.Pending) protocol.Raw {
	n.t.Helper()
	result, failure := n.awaitOutcome(pending)
	if failure != "" {
		n.t.Fatal(failure)
	}
	return result
}

func (n *nodeClient) awaitOutcome(pending client.Pending) (result protocol.Raw, failure string) {
	ctx, cancel := context.WithTimeout(n.t.Context(), sdktest.Timeout)
	defer cancel()
	result, err := pending.Wait(ctx)
	if err != nil {
		failure = fmt.Sprintf("%v %s", err, protocol.AsError(err).Data)
	}
	return result, failure
}

func (n *nodeClient) assertCallFails(pending client.Pending, parts ...string) {
	n.t.Helper()
	_, failure := n.awaitOutcome(pending)
	assert.Contains(n.t, failure, parts...)
}

func (n *nodeClient) awaitText(text string) {
	n.t.Helper()
	sdktest.WaitUntil(n.t, "the client to show "+text, func() bool {
		n.textMu.Lock()
		defer n.textMu.Unlock()
		return strings.Contains(n.text.String(), text)
	})
}

func (n *nodeClient) awaitRequest() client.Message {
	n.t.Helper()
	sdktest.WaitUntil(n.t, "a request from the client", func() bool { return len(n.requests) > 0 })
	return <-n.requests
}

func (n *nodeClient) respond(request client.Message, answer string) {
	assert.NoError(n.t, client.Answer(n.rpc, request, protocol.ServerRequest[protocol.Empty, protocol.Raw]{}, protocol.Raw(answer)))
}

func TestNodePlugin_Lifecycle(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("../../examples/node/plugin.js")
	assert.NoError(t, err)
	s := sdktest.Start(t, sdktest.Options{
		HostConfig: "plugins:\n  words: {command: [node, " + script + "]}\n",
		Env:        []string{"NODE_PATH=" + getNodeModulesDir(t)},
	})
	for range 2 {
		assert.Equal(t, "result", string(s.MustCallJSON("words/count", `{"text":"one two three"}`)), `{"words":3}`)
		assert.Equal(t, "error message", s.CallJSONError("words/count", `{}`).Message, "text must be a string")
		s.KillPlugin("words")
	}
	pid := s.PluginPID("words")
	s.Kill()
	sdktest.WaitUntil(t, "the plugin to exit after its host", func() bool {
		commandLine, _ := os.ReadFile(filepath.Join("/proc", sdktest.JSON(t, pid), "cmdline"))
		return len(commandLine) == 0
	})
}
