package exec

import (
	"context"
	"fmt"

	"spindle/plugins/exec/sandbox"
	"spindle/sdk"
	"spindle/sdk/services"
)

// attachClientNetwork is [server.attachNetwork] for a command/exec. A connection's commands share their networks, which end
// with it. No thread could request an approval, so an unlisted host is blocked.
func (s *server) attachClientNetwork(call *sdk.Call, policy *services.Sandbox, request *clientRequest) (release func()) {
	owner := fmt.Sprint("connection/", request.key.connection)
	network := &commandNetwork{
		addNotice: func(string) {}, // a client gets the command's output unchanged
		review: func(_ context.Context, _ services.Destination, isListed bool) services.HostDecision {
			return services.HostDecision{IsAllowed: isListed, Reason: "the host is not listed"}
		},
	}
	s.attachNetwork(owner, policy, network)
	if _, isWatched := s.networkConnections.LoadOrStore(owner, true); !isWatched {
		context.AfterFunc(call.ConnectionContext(), func() {
			s.networkConnections.Delete(owner)
			sandbox.CloseNetworks(owner)
		})
	}
	for name, value := range network.env {
		if request.env == nil {
			request.env = map[string]*string{}
		}
		if _, isSet := request.env[name]; !isSet {
			request.env[name] = &value
		}
	}
	return network.release
}
