package feedback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	maxAttachments   = 256
	maxAttachedBytes = 64 << 20
)

// attachment is a file of a report: value encoded as JSON, or content if value is nil.
type attachment struct {
	name    string
	value   any
	content []byte
}

type diagnostics struct {
	Version  string                   `json:"version"`
	Platform string                   `json:"platform"`
	Plugins  []protocol.SpindlePlugin `json:"plugins"`

	// Problems lists the data that could not be collected. A report must succeed even when a plugin is down.
	Problems []string `json:"problems"`
}

func readAttachments(paths []string) (files []attachment, err error) {
	if len(paths) > maxAttachments {
		return nil, protocol.InvalidRequest("limitReached", "feedback takes %d extraLogFiles at most", maxAttachments)
	}
	remainingBytes := int64(maxAttachedBytes)
	for _, path := range paths {
		content, err := fileio.ReadRegular(path, remainingBytes)
		if errors.Is(err, fileio.ErrTooLarge) {
			return nil, protocol.InvalidRequest("limitReached", "with %s, extraLogFiles total more than %d MiB", path, maxAttachedBytes>>20)
		} else if err != nil {
			return nil, fmt.Errorf("failed to read selected attachment %s: %w", path, err)
		}
		remainingBytes -= int64(len(content))
		files = append(files, attachment{name: filepath.Base(path), content: content})
	}
	return files, nil
}

// collectLogs returns the server's diagnostics and the thread's transcript. For a thread that is not loaded it sets scope.Cwd,
// so that the secrets in its project's config are redacted.
func collectLogs(ctx context.Context, p *sdk.Plugin, threadID *string, scope *services.ConfigScope) []attachment {
	serverDiagnostics := &diagnostics{Version: p.Env().HostVersion, Platform: runtime.GOOS + "/" + runtime.GOARCH}
	logs := []attachment{{name: "diagnostics.json", value: serverDiagnostics}}
	recordError := func(subject string, err error) {
		if err != nil {
			serverDiagnostics.Problems = append(serverDiagnostics.Problems, subject+": "+err.Error())
		}
	}
	host, err := sdk.Invoke(ctx, p, protocol.SpindleDescribe, protocol.Empty{})
	recordError("plugins", err)
	serverDiagnostics.Plugins = host.Plugins
	if threadID != nil {
		response, err := sdk.Invoke(ctx, p, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: *threadID, IncludeTurns: true})
		recordError("thread", err)
		if err == nil {
			scope.Cwd = cmp.Or(scope.Cwd, response.Thread.Cwd)
			logs = append(logs, attachment{name: "thread.json", value: response.Thread})
		}
	}
	_, err = sdk.Invoke(ctx, p, services.ConfigResolve, *scope)
	recordError("config", err)
	return logs
}
