package exec

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

var commandAPI = &clientAPI{
	method: "command/exec", writeMethod: "command/exec/write", spawnNoun: "command", subject: "command/exec",
	idField: "processId", deltaMethod: protocol.CommandExecOutputDeltaEvent.Name,
	duplicateFormat: "duplicate active command/exec process id: %q", missingFormat: "no active command/exec for process id %q",
}

// execCommand returns once the command has started, so that the host can dispatch writes to it. The reply is sent at its
// exit.
func (s *server) execCommand(
	ctx context.Context, call *sdk.Call, params protocol.CommandExecParams, reply *sdk.Reply[protocol.CommandExecResponse],
) error {
	if err := validateCommandParams(params); err != nil {
		return err
	}
	if params.ProcessID == nil {
		params.ProcessID = new(rand.Text())
	}
	request := &clientRequest{
		key: commandAPI.newJobKey(call, *params.ProcessID), argv: params.Command, env: params.Env,
		cwd: fileio.MakeAbsolute(s.local.cwd, protocol.Deref(params.Cwd)),
		tty: params.Tty, streamStdin: params.StreamStdin, streamOutput: params.StreamStdoutStderr,
		size:      (*protocol.ProcessTerminalSize)(params.Size),
		timeoutMs: protocol.Optional[int64]{Present: params.DisableTimeout || params.TimeoutMs != nil, Value: params.TimeoutMs},
		outputCap: protocol.Optional[int64]{Present: params.DisableOutputCap || params.OutputBytesCap != nil, Value: params.OutputBytesCap},
	}
	if err := s.validateRequest(request); err != nil {
		return err
	}
	permissions, err := sdk.Invoke(ctx, s.plugin, services.ConfigPermissions, services.PermissionsParams{
		Cwd: request.cwd, Policy: params.SandboxPolicy, Profile: params.PermissionProfile,
	})
	if err != nil {
		return err
	}
	releaseNetwork := s.attachClientNetwork(call, &permissions.Sandbox, request)
	layout, err := s.local.newLayout(permissions.Sandbox)
	if err != nil {
		releaseNetwork()
		return err
	}
	j, err := s.startClientJob(request, layout)
	if err != nil {
		releaseNetwork()
		return err
	}
	go func() {
		defer j.unpin()
		defer releaseNetwork()
		result, stdout, stderr := s.waitForClientJob(j, request, call.Caller())
		appendTruncationNotice(stdout, stderr, params.OutputBytesCap)
		appendTruncationNotice(stderr, stderr, params.OutputBytesCap)
		reply.Send(protocol.CommandExecResponse{
			ExitCode: result.Code,
			Stdout:   stdout.buffered.String(), StdoutTruncated: stdout.isTruncated(),
			Stderr: stderr.buffered.String(), StderrTruncated: stderr.isTruncated(),
		})
	}()
	return nil
}

// appendTruncationNotice adds a line to stderr if stream exceeded a cap other than requestedCap.
// A client that set no cap may not check the response's truncation fields.
func appendTruncationNotice(stream, stderr *clientStream, requestedCap *int64) {
	if !stream.isTruncated() || requestedCap != nil && *requestedCap == stream.capBytes {
		return
	}
	if stderr.buffered.Len() > 0 && !bytes.HasSuffix(stderr.buffered.Bytes(), []byte("\n")) {
		stderr.buffered.WriteByte('\n')
	}
	fmt.Fprintf(&stderr.buffered, "spindle: %s truncated to the first %d of %d bytes\n", stream.name, stream.capBytes, stream.totalBytes)
}

func validateCommandParams(params protocol.CommandExecParams) error {
	switch {
	case params.PermissionProfile != nil && params.SandboxPolicy != nil:
		return protocol.InvalidRequest(protocol.KindInvalidParams, "`permissionProfile` cannot be combined with `sandboxPolicy`")
	case params.DisableTimeout && params.TimeoutMs != nil:
		return protocol.InvalidParams(protocol.KindInvalidParams, "command/exec cannot set both timeoutMs and disableTimeout")
	case params.DisableOutputCap && params.OutputBytesCap != nil:
		return protocol.InvalidParams(protocol.KindInvalidParams, "command/exec cannot set both outputBytesCap and disableOutputCap")
	case params.ProcessID == nil && (params.Tty || params.StreamStdin || params.StreamStdoutStderr):
		return protocol.InvalidRequest(protocol.KindInvalidParams, "command/exec tty or streaming requires a client-supplied processId")
	}
	return nil
}

func (s *server) writeCommand(
	_ context.Context, call *sdk.Call, params protocol.CommandExecWriteParams,
) (done protocol.CommandExecWriteResponse, _ error) {
	return done, s.writeClientJob(commandAPI.newJobKey(call, params.ProcessID), params.DeltaBase64, params.CloseStdin)
}

func (s *server) resizeCommand(
	_ context.Context, call *sdk.Call, params protocol.CommandExecResizeParams,
) (done protocol.CommandExecResizeResponse, _ error) {
	return done, s.resizeClientJob(commandAPI.newJobKey(call, params.ProcessID), protocol.ProcessTerminalSize(params.Size))
}

func (s *server) terminateCommand(
	_ context.Context, call *sdk.Call, params protocol.CommandExecTerminateParams,
) (done protocol.CommandExecTerminateResponse, _ error) {
	return done, s.killClientJob(call, commandAPI.newJobKey(call, params.ProcessID))
}
