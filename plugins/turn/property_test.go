package turn_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// For any sequence of steers, interrupts, approvals and stream failures, every turn completes exactly once,
// every started item completes before its turn, and every accepted input is stored.
func TestProperty_TurnsAndItemsCompleteOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			f := startFixture(t, `{"sandbox":"danger-full-access","approvalPolicy":"untrusted"}`,
				"model_providers.local.stream_max_retries = 1\n")
			f.Model.Script(newRandomModel(rand.New(rand.NewPCG(seed, 1))))
			user := &randomUser{turnFixture: f, random: rand.New(rand.NewPCG(seed, 2))}
			for range 25 {
				user.runRandomTurn()
			}
			user.requests.Wait()
			checkLifecycles(t, f.Messages())
			assert.Contains(t, f.callMethod("thread/read", `{"threadId":"$THREAD","includeTurns":true}`), user.accepted...)
		})
	}
}

func newRandomModel(random *rand.Rand) func(scripted.Request) []scripted.Step {
	candidateSteps := []scripted.Step{
		scripted.Say("a", "b"), scripted.Say("c"), scripted.Reason("hm"), scripted.Run("echo x"), newAddFileStep("f"),
		scripted.CallTool("teleport", "{"), scripted.StartMessage("never ", "ended"),
	}
	var mu sync.Mutex
	return func(r scripted.Request) (steps []scripted.Step) {
		if r.Header.Get("x-openai-subagent") == "compact" {
			return []scripted.Step{scripted.Say("notes")}
		}
		mu.Lock()
		defer mu.Unlock()
		for range random.IntN(4) {
			steps = append(steps, candidateSteps[random.IntN(len(candidateSteps))])
		}
		switch random.IntN(12) {
		case 0:
			return append(steps, scripted.Cut())
		case 1:
			return []scripted.Step{scripted.Status(http.StatusBadRequest, "{}")}
		case 2, 3:
			return append(steps, scripted.StartMessage("blocked"), scripted.Hold(nil))
		case 4:
			return append(steps, scripted.Tokens(260_000))
		}
		return steps
	}
}

type randomUser struct {
	*turnFixture
	random     *rand.Rand
	requests   sync.WaitGroup
	steerCount int

	mu       sync.Mutex
	accepted []string
}

// runRandomTurn starts a turn and sends random requests after its events, without waiting for the replies, until the turn completes.
func (u *randomUser) runRandomTurn() {
	id := u.startTurn()
	for {
		message := u.AwaitMessage("the turn's next step", func(m client.Message) bool { return getTurnID(m) == id })
		isBlocked := protocol.Text(protocol.Member(message.Params, "delta")) == "blocked"
		name, randomValue := getEventName(message), u.random.IntN(30)
		switch {
		case message.Method == "turn/completed":
			return
		case randomValue == 0 || isBlocked && randomValue < 15:
			u.requests.Go(func() {
				params := fmt.Appendf(nil, `{"threadId":%q,"turnId":%q}`, u.threadID, id)
				_, _ = u.Client.CallJSON(context.Background(), "turn/interrupt", params) // fails if the turn has already completed
			})
		case name == "requestApproval":
			decision := []string{"accept", "accept", "accept", "acceptForSession", "decline", "cancel", "junk"}[randomValue%7]
			assert.NoError(u.t, u.Client.Send(fmt.Appendf(nil, `{"id":%s,"result":{"decision":%q}}`, message.ID, decision)))
		case randomValue == 1 || isBlocked:
			u.steerTurn(id)
		}
	}
}

func (u *randomUser) steerTurn(turnID string) {
	u.steerCount++
	text := fmt.Sprintf("steer %d.", u.steerCount)
	u.requests.Go(func() {
		params := fmt.Appendf(nil, `{"threadId":%q,"expectedTurnId":%q,"input":[{"type":"text","text":%q}]}`, u.threadID, turnID, text)
		if _, err := u.Client.CallJSON(context.Background(), "turn/steer", params); err == nil {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.accepted = append(u.accepted, text)
		}
	})
}

func getTurnID(m client.Message) string {
	return protocol.Text(protocol.Member(m.Params, "turnId")) + protocol.Text(protocol.Member(protocol.Member(m.Params, "turn"), "id"))
}

func checkLifecycles(t *testing.T, messages []client.Message) {
	turn, open, seen := "", map[string]bool{}, map[string]bool{}
	for _, m := range messages {
		if getTurnID(m) == "" {
			continue
		}
		item := protocol.Text(protocol.Member(m.Params, "itemId")) + protocol.Text(protocol.Member(protocol.Member(m.Params, "item"), "id"))
		isValid := getTurnID(m) == turn
		switch m.Method {
		case "turn/started":
			isValid, turn = turn == "" && !seen[getTurnID(m)], getTurnID(m)
			seen[turn] = true
		case "turn/completed":
			isValid, turn = isValid && len(open) == 0, ""
		case "item/started":
			isValid = isValid && !seen[item]
			open[item], seen[item] = true, true
		case "item/completed":
			isValid = isValid && open[item]
			delete(open, item)
		default:
			isValid = isValid && (item == "" || open[item])
		}
		if !isValid {
			t.Fatalf("message is out of order (open turn %q, open items %v): %s", turn, open, m.Line)
		}
	}
	assert.Equal(t, "open turn", turn, "")
}
