package render

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// generateText returns text made of the patterns that this package searches for.
func generateText(random *rand.Rand) string {
	fragments := []string{`"turns":[]`, `"initialTurnsPage":null`, `"items":[],"itemsView":"notLoaded"`, `"completedAtMs":7`, `\`, `"`, "}"}
	text := ""
	for range random.IntN(5) {
		text += fragments[random.IntN(len(fragments))]
	}
	return text
}

// generateItem returns an item that completed at time 7, and its stored form.
func generateItem(t *testing.T, random *rand.Rand) (protocol.ThreadItem, store.Item) {
	t.Helper()
	text := generateText(random)
	candidates := []protocol.ThreadItem{
		&protocol.ThreadItemAgentMessage{ID: "item", Text: text},
		&protocol.ThreadItemUserMessage{ID: "item", Content: []protocol.UserInput{&protocol.UserInputText{Text: text}}},
		&protocol.ThreadItemReasoning{ID: "item", Summary: []string{text}},
		&protocol.ThreadItemDynamicToolCall{ID: "item", Arguments: protocol.Raw(`{"turns":[],"initialTurnsPage":null,"completedAtMs":7}`)},
		&protocol.ThreadItemMcpToolCall{ID: "item", Arguments: protocol.Raw(`{"completedAtMs":7}`)},
	}
	item := candidates[random.IntN(len(candidates))]
	item.SetStartedAtMs(new(int64(3)))
	item.SetCompletedAtMs(new(int64(7)))
	stored, err := store.NewItem(1, "turn", item)
	assert.NoError(t, err)
	return item, stored
}

// assertEncodes checks that actual has the same members and values as the JSON of expected.
func assertEncodes(t *testing.T, actual []byte, expected any) {
	t.Helper()
	var actualValue, expectedValue any
	assert.NoError(t, protocol.Unmarshal(actual, &actualValue))
	assert.NoError(t, protocol.Unmarshal(protocol.MustMarshal(expected), &expectedValue))
	assert.Equal(t, fmt.Sprintf("%T", expected), actualValue, expectedValue)
}

func TestEncodeItemEvent_PropertyMatchesTypedEncoding(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		item, stored := generateItem(t, random)
		completed, err := EncodeItemEvent(protocol.ItemCompletedEvent.Name, "thread", stored)
		assert.NoError(t, err)
		assertEncodes(t, completed, protocol.ItemCompletedNotification{Item: item, ThreadID: "thread", TurnID: "turn", CompletedAtMs: 7})

		started, err := EncodeItemEvent(protocol.ItemStartedEvent.Name, "thread", stored)
		assert.NoError(t, err)
		item.SetCompletedAtMs(nil)
		assertEncodes(t, started, protocol.ItemStartedNotification{Item: item, ThreadID: "thread", TurnID: "turn", StartedAtMs: 3})
	}
}

func TestEncodeResponse_PropertyMatchesTypedEncoding(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		item, stored := generateItem(t, random)
		turn := protocol.Turn{ID: generateText(random), ItemsView: protocol.TurnItemsViewNotLoaded, Status: protocol.TurnStatusFailed}
		turn.Error = &protocol.TurnError{Message: generateText(random)}
		encodedTurn, err := AppendTurn(nil, protocol.MustMarshal(turn), []store.Item{stored}, protocol.TurnItemsViewFull)
		assert.NoError(t, err)
		turn.Items, turn.ItemsView = []protocol.ThreadItem{item}, protocol.TurnItemsViewFull
		assertEncodes(t, EncodeTurnCompleted("thread", encodedTurn), protocol.TurnCompletedNotification{ThreadID: "thread", Turn: turn})

		response := protocol.ThreadResumeResponse{
			Thread: protocol.Thread{
				Preview: generateText(random), Source: protocol.SessionSourceName("cli"), Status: &protocol.ThreadStatusIdle{},
			},
			ApprovalPolicy: protocol.AskForApprovalOnRequest, Sandbox: &protocol.SandboxPolicyReadOnly{},
		}
		page := protocol.TurnsPage{Data: []protocol.Turn{turn}}
		turnsSplice, pageSplice := NewTurnsSplice(fmt.Appendf(nil, "[%s]", encodedTurn)), NewInitialPageSplice(protocol.MustMarshal(page))
		document, err := encodeResponse(response, turnsSplice, pageSplice)
		assert.NoError(t, err)
		response.Thread.Turns, response.InitialTurnsPage = page.Data, &page
		assertEncodes(t, document, response)
	}
}

func TestSplice_MismatchIsAnError(t *testing.T) {
	t.Parallel()
	_, turnErr := AppendTurn(nil, []byte(`{"id":"turn"}`), nil, protocol.TurnItemsViewFull)
	_, itemErr := EncodeItemEvent(protocol.ItemStartedEvent.Name, "thread", store.Item{CompletedMs: 7, Body: []byte(`{"id":"item"}`)})
	_, responseErr := encodeResponse(protocol.Empty{}, NewTurnsSplice([]byte("[]")))
	assert.Contains(t, fmt.Sprint(turnErr), "itemsView")
	assert.Contains(t, fmt.Sprint(itemErr), "completedAtMs")
	assert.Contains(t, fmt.Sprint(responseErr), "turns")
}
