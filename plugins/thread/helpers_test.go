package thread_test

import (
	"database/sql"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const unknownID = "01900000-0000-7000-8000-000000000000"

// threadFixture is a host with a model that answers "re: " followed by the prompt.
type threadFixture struct {
	*sdktest.Server
	t     *testing.T
	model *scripted.Model
}

func newEchoModel(t *testing.T) *scripted.Model {
	model := sdktest.NewModel(t)
	model.Script(func(r scripted.Request) []scripted.Step {
		return []scripted.Step{scripted.Say("re: " + r.Last().Text())}
	})
	return model
}

func newFixture(t *testing.T) *threadFixture { return newFixtureWith(t, sdktest.Options{}) }

func newFixtureWith(t *testing.T, options sdktest.Options) *threadFixture {
	t.Helper()
	options.Model = newEchoModel(t)
	if options.Home == "" {
		options.Home = t.TempDir()
	}
	if location := getStoreLocation(t, options.Home); location != getDefaultStorePath(options.Home) {
		options.HostConfig = addStoreSetting(options.HostConfig, location)
	}
	return &threadFixture{Server: sdktest.Start(t, options), t: t, model: options.Model}
}

// startSecondHost starts another host in the same home.
func (f *threadFixture) startSecondHost() *threadFixture {
	return &threadFixture{Server: sdktest.Start(f.t, sdktest.Options{Home: f.Home, Work: f.Work}), t: f.t, model: f.model}
}

func (f *threadFixture) restart() { f.Server = f.Restart() }

// runTurns starts a thread and runs a turn for each prompt.
func (f *threadFixture) runTurns(prompts ...string) (threadID string, turnIDs []string) {
	f.t.Helper()
	threadID = f.StartThread(protocol.ThreadStartParams{})
	for _, prompt := range prompts {
		turnIDs = append(turnIDs, f.RunTurn(threadID, prompt).ID)
	}
	return threadID, turnIDs
}

// startBlockedTurn starts a turn that emits one message, and then blocks until release is called.
func (f *threadFixture) startBlockedTurn(threadID, prompt string) (turnID string, release func()) {
	f.t.Helper()
	released := make(chan struct{})
	f.model.Reply(scripted.Say("so far"), scripted.Hold(released), scripted.Say("the rest"))
	turnID = f.StartTurn(threadID, prompt)
	sdktest.Await(f, protocol.ItemCompletedEvent, func(n protocol.ItemCompletedNotification) bool {
		return n.TurnID == turnID && getItemText(n.Item) == "so far"
	})
	return turnID, func() { close(released) }
}

func (f *threadFixture) readThread(id string) protocol.Thread {
	f.t.Helper()
	return sdktest.Call(f, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id, IncludeTurns: true}).Thread
}

func (f *threadFixture) resumeThread(id string) protocol.ThreadResumeResponse {
	f.t.Helper()
	return sdktest.Call(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id})
}

func (f *threadFixture) listThreads(params protocol.ThreadListParams) (ids []string) {
	f.t.Helper()
	for {
		page := sdktest.Call(f, protocol.ThreadList, params)
		for _, thread := range page.Data {
			ids = append(ids, thread.ID)
		}
		params.Cursor = page.NextCursor
		if params.Cursor == nil {
			return ids
		}
	}
}

func (f *threadFixture) searchThreads(term string) (ids []string) {
	f.t.Helper()
	for _, result := range sdktest.Call(f, protocol.ThreadSearch, protocol.ThreadSearchParams{SearchTerm: term}).Data {
		ids = append(ids, result.Thread.ID)
	}
	return ids
}

// modelInputContains reports whether the last model request contains text.
func (f *threadFixture) modelInputContains(text string) bool {
	requests := f.model.Requests()
	return strings.Contains(string(requests[len(requests)-1].Body), text)
}

// listMethodsSince returns the methods of the messages from index from on, restricted to methods. A reply has the method "".
func (f *threadFixture) listMethodsSince(from int, methods ...string) (seen []string) {
	for _, message := range f.Messages()[from:] {
		if slices.Contains(methods, message.Method) {
			seen = append(seen, message.Method)
		}
	}
	return seen
}

func queryCount(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	assert.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

func getItemText(item protocol.ThreadItem) string {
	switch item := item.(type) {
	case *protocol.ThreadItemUserMessage:
		if text, ok := item.Content[0].(*protocol.UserInputText); ok {
			return text.Text
		}
	case *protocol.ThreadItemAgentMessage:
		return item.Text
	}
	return "?"
}

func listItemTexts(turns []protocol.Turn) (all []string) {
	for _, turn := range turns {
		for _, item := range turn.Items {
			all = append(all, getItemText(item))
		}
	}
	return all
}
