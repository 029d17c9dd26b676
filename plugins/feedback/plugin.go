// Package feedback is the bundled plugin for diagnostic reports. It redacts secrets from a report and uploads it only to the
// URL that the operator configures.
package feedback

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("feedback")
	reportUploader := &uploader{}
	p.OnStart(func(context.Context) error { return reportUploader.configure(p) })
	sdk.Handle(p, protocol.FeedbackSave, saveReport)
	sdk.Handle(p, protocol.FeedbackUpload, reportUploader.uploadReport)
	return p
}

func saveReport(
	ctx context.Context, call *sdk.Call, params protocol.FeedbackSaveParams,
) (response protocol.FeedbackSaveResponse, err error) {
	if !filepath.IsAbs(params.SavePath) {
		return response, protocol.InvalidRequest("invalidPath", "feedback savePath must be an absolute host path")
	}
	result, err := buildReport(ctx, call, protocol.FeedbackUploadParams{
		Classification: params.Classification, Reason: params.Reason, Tags: params.Tags,
		ThreadID: params.ThreadID, IncludeLogs: params.IncludeLogs, ExtraLogFiles: params.ExtraLogFiles,
	})
	if err != nil {
		return response, wrapError("save", err)
	}
	err = fileio.CreateAtomic(params.SavePath, result.archive)
	if errors.Is(err, fs.ErrExist) {
		return response, protocol.Internal("fileExists", "failed to save feedback: feedback save path already exists")
	} else if err != nil {
		return response, wrapError("save", err)
	}
	return protocol.FeedbackSaveResponse{SavedPath: params.SavePath, ThreadID: result.threadID, PromptHash: result.promptHash}, nil
}

func wrapError(verb string, err error) error {
	if protocolErr, ok := errors.AsType[*protocol.Error](err); ok {
		return protocolErr
	}
	return protocol.Internal("feedbackFailed", "failed to %s feedback: %v", verb, err)
}
