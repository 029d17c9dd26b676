package account_test

import (
	"net/http"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestClientTokens_TurnRetriesAfterRefresh(t *testing.T) {
	t.Parallel()
	model, refreshed := sdktest.NewModel(t), signToken("", 2, time.Hour)
	model.Script(func(request scripted.Request) []scripted.Step {
		if request.Header.Get("Authorization") != "Bearer "+refreshed {
			return []scripted.Step{scripted.Status(http.StatusUnauthorized, `{}`)}
		}
		return []scripted.Step{scripted.Say("hello")}
	})
	s := &server{sdktest.Start(t, sdktest.Options{Model: model, Config: "model_providers.local.requires_openai_auth = true"}), t}
	s.login(newClientTokenLogin(signToken("", 1, time.Hour)))
	turn := s.StartTurn(s.StartThread(protocol.ThreadStartParams{}), "hi")

	sdktest.AwaitRequest(s, protocol.AccountChatgptAuthTokensRefresh).Reject("not now")
	assert.Equal(t, "willRetry", s.toJSON(sdktest.Await(s, protocol.ErrorEvent).WillRetry), "true")
	sdktest.AwaitRequest(s, protocol.AccountChatgptAuthTokensRefresh).
		Answer(protocol.ChatgptAuthTokensRefreshResponse{AccessToken: refreshed, ChatgptAccountID: "acct"})
	assert.Equal(
		t,
		"turn status, error count",
		s.toJSON(s.AwaitTurn(turn).Status, len(sdktest.Notifications(s, protocol.ErrorEvent))),
		`["completed",1]`,
	)
}
