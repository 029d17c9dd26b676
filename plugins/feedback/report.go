package feedback

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"
	"uuid"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// report is a finished ZIP file.
type report struct {
	archive    []byte
	threadID   string
	promptHash *string
}

// summary is report.json.
type summary struct {
	EventID   string            `json:"event_id"`
	Message   string            `json:"message"`
	Timestamp float64           `json:"timestamp"`
	Tags      map[string]string `json:"tags"`
}

// manifestEntry is one element of manifest.json.
type manifestEntry struct {
	Entry       string `json:"entry"`
	Filename    string `json:"filename"`
	ContentType string `json:"contentType"`
}

func buildReport(ctx context.Context, call *sdk.Call, params protocol.FeedbackUploadParams) (result report, err error) {
	result.threadID = "no-active-thread-" + uuid.New().String()
	var thread services.ThreadState
	if params.ThreadID != nil {
		if _, err := uuid.Parse(*params.ThreadID); err != nil {
			return result, protocol.InvalidRequest("invalidThreadId", "invalid thread id: %v", err)
		}
		result.threadID = *params.ThreadID
		// A thread that is not loaded has no active settings, but can still be reported.
		thread, _ = sdk.Invoke(ctx, call.Plugin, services.ThreadLoad, services.LoadParams{ThreadID: result.threadID, NoHistory: true})
	}
	if instructions := thread.Settings.BaseInstructions; instructions != nil {
		sum := sha256.Sum256([]byte(strings.Join(strings.Fields(*instructions), " ")))
		result.promptHash = new(hex.EncodeToString(sum[:]))
	}
	files, err := readAttachments(params.ExtraLogFiles)
	if err != nil {
		return result, err
	}
	scope := services.ConfigScope{Cwd: thread.Settings.Cwd, Overrides: thread.Overrides}
	if params.IncludeLogs {
		files = append(collectLogs(ctx, call.Plugin, params.ThreadID, &scope), files...)
	}
	result.archive, err = buildArchive(newRedactor(ctx, call.Plugin, scope), newSummary(call, params, result), files)
	return result, err
}

func newSummary(call *sdk.Call, params protocol.FeedbackUploadParams, result report) summary {
	tags := map[string]string{}
	maps.Copy(tags, params.Tags)
	for name, value := range map[string]string{
		"classification": params.Classification, "reason": protocol.Deref(params.Reason), "prompt_hash": protocol.Deref(result.promptHash),
		"cli_version": call.Plugin.Env().HostVersion, "session_source": protocol.Deref(call.Client).Name, "thread_id": result.threadID,
	} {
		delete(tags, name)
		if value != "" {
			tags[name] = value
		}
	}
	return summary{
		EventID:   strings.ReplaceAll(uuid.New().String(), "-", ""),
		Message:   fmt.Sprintf("[%s]: Spindle thread %s", cmp.Or(params.Classification, "other"), result.threadID),
		Timestamp: float64(time.Now().UnixMilli()) / 1000,
		Tags:      tags,
	}
}

// buildArchive redacts and zips the report. All content passes through it, so nothing is added unredacted.
func buildArchive(redactor redactor, reportSummary summary, attachments []attachment) ([]byte, error) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	addEntry := func(name string, file attachment) error {
		content, err := redactor.redactAttachment(file)
		if err != nil {
			return err
		}
		entry, err := writer.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
		if err == nil {
			_, err = entry.Write(content)
		}
		return err
	}
	if err := addEntry("report.json", attachment{value: reportSummary}); err != nil {
		return nil, err
	}
	var manifest []manifestEntry
	for i, file := range attachments {
		name := strings.ReplaceAll(redactor.redactText(file.name), `\`, "_") // some extractors treat a backslash as a path separator
		entry := manifestEntry{Entry: fmt.Sprintf("attachments/%04d/%s", i, name), Filename: name, ContentType: "application/json"}
		if file.value == nil {
			entry.ContentType = http.DetectContentType(file.content)
		}
		if err := addEntry(entry.Entry, file); err != nil {
			return nil, err
		}
		manifest = append(manifest, entry)
	}
	if err := addEntry("manifest.json", attachment{value: manifest}); err != nil {
		return nil, err
	}
	err := writer.Close()
	return archive.Bytes(), err
}
