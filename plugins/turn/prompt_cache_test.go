package turn_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/assert"
	"spindle/plugins/turn/model/providertest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const summaryPrompt = "SUMMARIZE THIS"

// startLookupServer serves the MCP tools lookup and rejected, and returns its line of config.toml. Its name is "notes".
func startLookupServer(t *testing.T) (config string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, &mcp.ServerOptions{Instructions: "Look notes up."})
	for _, name := range []string{"lookup", "rejected"} {
		tool := &mcp.Tool{Name: name, InputSchema: protocol.Raw(`{"type":"object"}`), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
		server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "found"}}}, nil
		})
	}
	httpServer := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(httpServer.Close)
	return fmt.Sprintf("mcp_servers.notes = { url = %q, required = true }\n", httpServer.URL)
}

func (f *turnFixture) restartAndResume() {
	f.Server = f.Restart()
	f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
}

func (f *turnFixture) compactThread() {
	f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
}

// cacheFixture is a thread on a strict scripted provider.
type cacheFixture struct {
	*turnFixture
	provider *providertest.Server
}

// runTurnWithSettings runs a turn whose params have the additional JSON members, each followed by a comma.
func (f cacheFixture) runTurnWithSettings(members string, replies ...providertest.Reply) {
	f.provider.Enqueue(replies...)
	f.callMethod("turn/start", `{"threadId":"$THREAD",`+members+`"input":[{"type":"text","text":"go"}]}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
}

func (f cacheFixture) runTurnInMode(mode string) {
	f.runTurnWithSettings(fmt.Sprintf(`"collaborationMode":{"mode":%q,"settings":{"model":%q}},`, mode, f.provider.Model))
}

func (f cacheFixture) runInterruptedTurn() {
	requestCount := len(f.provider.ListRequests())
	f.provider.Enqueue(providertest.Reply{Handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }})
	turnID := f.startTurn()
	sdktest.WaitUntil(f.t, "the request", func() bool { return len(f.provider.ListRequests()) > requestCount })
	f.interruptTurn(turnID)
}

// exceedTokenLimit makes the next turn begin with a compaction.
func (f cacheFixture) exceedTokenLimit() {
	content := `[{"type":"output_text","text":"` + strings.Repeat("long ", 10_000) + `"}]`
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"message","role":"assistant","content":`+content+`}]}`)
}

func (f cacheFixture) listActions() []func() {
	calls := providertest.Reply{Text: "working", Calls: []string{"mcp__notes__lookup", "request_user_input", "get_goal"}}
	return []func(){
		func() { f.runTurnWithSettings("") },
		func() {
			f.runTurnWithSettings("", calls, providertest.Reply{Calls: calls.Calls[:1], NoReasoning: true})
		},
		func() { f.runTurnWithSettings("", providertest.Reply{}) }, // an empty response
		func() { f.runTurnInMode("plan") },
		func() { f.runTurnInMode("default") },
		func() { f.runTurnWithSettings(`"sandboxPolicy":{"type":"readOnly"},"approvalPolicy":"on-request",`) },
		func() {
			f.runTurnWithSettings(`"sandboxPolicy":{"type":"dangerFullAccess"},"approvalPolicy":"never","personality":"friendly",`)
		},
		f.runInterruptedTurn,
		f.compactThread,
		f.restartAndResume,
		func() {
			f.exceedTokenLimit()
			f.restartAndResume()
			f.runTurnWithSettings("")
		},
	}
}

var cacheMarkPattern = regexp.MustCompile(`,"cache_control":\{[^}]*\}`)

// formatPrompt returns the parts of a request in the order of the prompt. It omits the
// cache marks, which move, and the final delimiters, since the last message may be extended.
func formatPrompt(body protocol.Raw) string {
	var prompt strings.Builder
	for _, name := range []string{"tools", "instructions", "system", "messages", "input"} {
		prompt.Write(protocol.Member(body, name))
	}
	return strings.TrimRight(cacheMarkPattern.ReplaceAllString(prompt.String(), ""), `"}]`)
}

func TestPromptCache_EachRequestExtendsThePrevious(t *testing.T) {
	for seed, serviceID := range []string{"openai-responses", "ollama-responses", "deepseek", "mistral", "anthropic"} {
		t.Run(serviceID, func(t *testing.T) {
			provider := providertest.Start(t, providertest.FindService(serviceID))
			config := fmt.Sprintf("compact_prompt = %q\nmodel_auto_compact_token_limit = 10000\n", summaryPrompt)
			params := fmt.Sprintf(`{"modelProvider":%q,"model":%q}`, provider.ID, provider.Model)
			f := cacheFixture{startFixture(t, params, config+provider.FormatConfig()+startLookupServer(t)), provider}
			actions, random := f.listActions(), rand.New(rand.NewPCG(uint64(seed), 1))
			actions[0]()
			for _, index := range random.Perm(2 * len(actions)) {
				actions[index%len(actions)]()
			}
			actions[0]()
			assert.Equal(t, "rejections", provider.ListRejections(), nil)
			assertRequestsExtend(t, provider.ListRequests())
		})
	}
}

func assertRequestsExtend(t *testing.T, requests []*providertest.Request) {
	summaryCount := 0
	for i, request := range requests[1:] {
		previous, current := formatPrompt(requests[i].Body), formatPrompt(request.Body)
		if strings.HasSuffix(previous, summaryPrompt) { // the compaction has replaced the messages
			summaryCount++
			assert.Contains(t, protocol.Member(requests[i].Body, "tool_choice"), "none")
			previous = formatPrompt(protocol.Raw(`{"tools":` + string(protocol.Member(requests[i].Body, "tools")) + `}`))
		}
		if !strings.HasPrefix(current, previous) {
			offset := 0
			for offset < len(current) && current[offset] == previous[offset] {
				offset++
			}
			start := max(offset-100, 0)
			t.Fatalf("request %d differs from the previous one at byte %d:\n%.300s\n%.300s", i+1, offset, previous[start:], current[start:])
		}
	}
	assert.Equal(t, "summary requests", summaryCount, 4)
}
