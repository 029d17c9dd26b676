package exec

import (
	"context"
	"strconv"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

var processAPI = &clientAPI{
	method: "process/spawn", writeMethod: "process/writeStdin", spawnNoun: "process", subject: "process",
	idField: "processHandle", deltaMethod: protocol.ProcessOutputDeltaEvent.Name, experimental: true,
	duplicateFormat: "duplicate active process handle: %q", missingFormat: "no active process for process handle %q",
}

func (s *server) spawnProcess(
	_ context.Context, call *sdk.Call, params protocol.ProcessSpawnParams,
) (started protocol.ProcessSpawnResponse, _ error) {
	if params.ProcessHandle == "" {
		return started, protocol.InvalidRequest(protocol.KindInvalidParams, "processHandle must not be empty")
	}
	request := &clientRequest{
		key: processAPI.newJobKey(call, params.ProcessHandle), argv: params.Command, cwd: params.Cwd, env: params.Env,
		tty: params.Tty, streamStdin: params.StreamStdin, streamOutput: params.StreamStdoutStderr, size: params.Size,
		timeoutMs: params.TimeoutMs, outputCap: params.OutputBytesCap,
	}
	if err := s.validateRequest(request); err != nil {
		return started, err
	}
	j, err := s.startClientJob(request, nil)
	if err != nil {
		return started, err
	}
	pending := pendingExit{
		ID: strconv.FormatUint(call.Sequence(), 10), Connection: request.key.connection,
		Handle: params.ProcessHandle,
	}
	s.pendingExits.Save(pending.ID, pending)
	call.After(func() { go s.waitAndReportExit(j, request, pending) })
	return started, nil
}

// pendingExit is saved as host state until the process/exited notification has been sent.
type pendingExit struct {
	ID         string `json:"-"`          // in the host state
	Connection uint64 `json:"connection"` // 0 if a plugin started it
	Handle     string `json:"handle"`
}

func (o pendingExit) getAudience() sdk.Audience {
	if o.Connection == 0 {
		return sdk.ToPlugins
	}
	return sdk.ToConnection(o.Connection)
}

func (s *server) reportExit(pending pendingExit, exit protocol.ProcessExitedNotification) {
	exit.ProcessHandle = pending.Handle
	params, _ := protocol.Marshal(exit) // strings and numbers always encode
	event := protocol.ProcessExitedEvent
	notice := sdk.Notice{To: pending.getAudience(), Method: event.Name, Experimental: event.Experimental, Params: params}
	s.pendingExits.Delete(pending.ID, notice)
}

// reportLostProcesses sends process/exited for the processes that the host killed when this plugin last crashed.
func (s *server) reportLostProcesses(context.Context) error {
	for entry, err := range s.pendingExits.LoadAll() {
		if err != nil {
			return err
		}
		entry.Value.ID = entry.ID
		s.reportExit(entry.Value, protocol.ProcessExitedNotification{
			ExitCode: -1, OutputDrainTimedOut: new(false), Stderr: "the process was killed, because the exec plugin died\n",
		})
	}
	return nil
}

func (s *server) waitAndReportExit(j *job, request *clientRequest, pending pendingExit) {
	defer j.unpin()
	result, stdout, stderr := s.waitForClientJob(j, request, pending.getAudience())
	s.reportExit(pending, protocol.ProcessExitedNotification{
		ExitCode: result.Code, OutputDrainTimedOut: &result.DrainTimedOut,
		Stdout: stdout.buffered.String(), StdoutCapReached: stdout.capReached,
		Stderr: stderr.buffered.String(), StderrCapReached: stderr.capReached,
	})
}

func (s *server) writeProcessStdin(
	_ context.Context, call *sdk.Call, params protocol.ProcessWriteStdinParams,
) (done protocol.ProcessWriteStdinResponse, _ error) {
	return done, s.writeClientJob(processAPI.newJobKey(call, params.ProcessHandle), params.DeltaBase64, params.CloseStdin)
}

func (s *server) resizeProcess(
	_ context.Context, call *sdk.Call, params protocol.ProcessResizePtyParams,
) (done protocol.ProcessResizePtyResponse, _ error) {
	return done, s.resizeClientJob(processAPI.newJobKey(call, params.ProcessHandle), params.Size)
}

func (s *server) killProcess(
	_ context.Context, call *sdk.Call, params protocol.ProcessKillParams,
) (done protocol.ProcessKillResponse, _ error) {
	return done, s.killClientJob(call, processAPI.newJobKey(call, params.ProcessHandle))
}
