package exec

import (
	"context"
	"slices"
	"strconv"

	"spindle/internal/subprocess"
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// findTerminals returns the running commands of a thread, oldest first.
func (s *server) findTerminals(threadID string) []*job {
	found := s.jobs.filter(func(j *job) bool { return j.terminal != nil && j.terminal.ThreadID == threadID && !j.killed.Load() })
	slices.SortFunc(found, func(a, b *job) int { return a.startedAt.Compare(b.startedAt) })
	return found
}

func (s *server) killTerminals(threadID string) {
	for _, j := range s.findTerminals(threadID) {
		j.stop()
	}
}

func (s *server) checkThreadLoaded(ctx context.Context, call *sdk.Call, threadID string) error {
	if call.Subscribed {
		return nil
	}
	_, err := sdk.Invoke(ctx, s.plugin, services.ThreadLoad, services.LoadParams{ThreadID: threadID, NoHistory: true})
	return err
}

func (s *server) listTerminals(
	ctx context.Context, call *sdk.Call, params protocol.ThreadBackgroundTerminalsListParams,
) (response protocol.ThreadBackgroundTerminalsListResponse, err error) {
	if err := s.checkThreadLoaded(ctx, call, params.ThreadID); err != nil {
		return response, err
	}
	page, next, err := paging.Page(s.findTerminals(params.ThreadID), params.Cursor, params.Limit, "terminals")
	response.NextCursor = next
	for _, j := range page {
		response.Data = append(response.Data, protocol.ThreadBackgroundTerminal{
			ProcessID: j.key.id, ItemID: j.terminal.ItemID, Command: j.terminal.Command, Cwd: j.cwd,
			OsPid: protocol.NullIfZero(int64(j.PID())), RssKb: protocol.NullIfZero(sumResidentBytes(j.PID()) >> 10),
		})
	}
	return response, err
}

// sumResidentBytes returns the resident memory of pid and its descendants.
func sumResidentBytes(pid int) (total int64) {
	if pid == 0 {
		return 0
	}
	for _, member := range append(subprocess.ListDescendants(pid), pid) {
		total += subprocess.ResidentBytes(member)
	}
	return total
}

func (s *server) terminateTerminal(
	ctx context.Context, call *sdk.Call, params protocol.ThreadBackgroundTerminalsTerminateParams,
) (response protocol.ThreadBackgroundTerminalsTerminateResponse, _ error) {
	if _, err := strconv.Atoi(params.ProcessID); err != nil {
		return response, protocol.InvalidRequest(protocol.KindInvalidParams, "invalid background terminal process id: %q is not a number",
			params.ProcessID)
	}
	if err := s.checkThreadLoaded(ctx, call, params.ThreadID); err != nil {
		return response, err
	}
	for _, j := range s.findTerminals(params.ThreadID) {
		if j.key.id == params.ProcessID {
			call.After(j.stop)
			response.Terminated = true
		}
	}
	return response, nil
}

func (s *server) cleanTerminals(
	ctx context.Context, call *sdk.Call, params protocol.ThreadBackgroundTerminalsCleanParams,
) (done protocol.ThreadBackgroundTerminalsCleanResponse, _ error) {
	call.After(func() { s.killTerminals(params.ThreadID) })
	return done, s.checkThreadLoaded(ctx, call, params.ThreadID)
}
