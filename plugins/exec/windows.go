package exec

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

func getWindowsReadiness(context.Context, *sdk.Call, protocol.Empty) (protocol.WindowsSandboxReadinessResponse, error) {
	return protocol.WindowsSandboxReadinessResponse{Status: protocol.WindowsSandboxReadinessNotConfigured}, nil
}

// startWindowsSetup replies with success and then reports the failure in a notification, as clients expect.
func startWindowsSetup(
	_ context.Context, call *sdk.Call, params protocol.WindowsSandboxSetupStartParams,
) (protocol.WindowsSandboxSetupStartResponse, error) {
	call.After(func() {
		notification := protocol.WindowsSandboxSetupCompletedNotification{
			Mode: params.Mode, Error: new("Spindle has no Windows sandbox; on Windows, run it in WSL"),
		}
		sdk.Notify(call.Plugin, call.Caller(), protocol.WindowsSandboxSetupCompletedEvent, notification)
	})
	return protocol.WindowsSandboxSetupStartResponse{Started: true}, nil
}
