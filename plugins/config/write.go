package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/config/layers"
	"spindle/plugins/config/tomldoc"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (svc *service) writeValue(
	ctx context.Context, call *sdk.Call, params protocol.ConfigValueWriteParams,
) (protocol.ConfigWriteResponse, error) {
	return svc.writeBatch(ctx, call, protocol.ConfigBatchWriteParams{
		Edits:           []protocol.ConfigEdit{{KeyPath: params.KeyPath, MergeStrategy: params.MergeStrategy, Value: params.Value}},
		ExpectedVersion: params.ExpectedVersion, FilePath: params.FilePath,
	})
}

func (svc *service) writeBatch(
	ctx context.Context, _ *sdk.Call, params protocol.ConfigBatchWriteParams,
) (response protocol.ConfigWriteResponse, err error) {
	svc.mu.Lock()
	sources := svc.sources
	svc.mu.Unlock()
	if params.FilePath != nil && !isSameFile(svc.resolvePath(*params.FilePath), sources.GetUserFile()) {
		return response, services.WriteError(services.WriteReadonly, "Only writes to the user config are allowed")
	}
	edits, err := parseEdits(params.Edits)
	if err != nil {
		return response, services.WriteError(services.WriteInvalid, "%v", err)
	}
	stack, err := commitEdits(ctx, sources, edits, params.ExpectedVersion)
	if err != nil {
		return response, err
	}
	sdk.Notify(svc.plugin, sdk.ToPlugins, services.ConfigChanged, protocol.Empty{})

	response = protocol.ConfigWriteResponse{
		FilePath: sources.GetUserFile(), Status: protocol.WriteStatusOk, Version: stack.User.ComputeMetadata().Version,
	}
	response.OverriddenMetadata, err = findOverriddenEdit(stack, edits)
	if response.OverriddenMetadata != nil {
		response.Status = protocol.WriteStatusOkOverridden
	}
	return response, err
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

type edit struct {
	path   []string
	value  any // nil deletes
	upsert bool
}

func parseEdits(requestedEdits []protocol.ConfigEdit) (edits []edit, err error) {
	for _, requested := range requestedEdits {
		e := edit{upsert: requested.MergeStrategy == protocol.MergeStrategyUpsert}
		e.path, err = tomldoc.SplitPath(requested.KeyPath)
		if err != nil {
			return nil, err
		}
		e.value, err = tomldoc.FromJSON(requested.Value, tomldoc.RejectNulls)
		if err != nil {
			return nil, fmt.Errorf("invalid value: %w", err)
		}
		if key := e.path[0]; e.value != nil && (key == "profile" || key == "profiles") {
			return nil, fmt.Errorf("`%s` can no longer be written, since Codex would reject the file; put a profile in NAME.config.toml",
				key)
		}
		edits = append(edits, e)
	}
	return edits, nil
}

func (e edit) apply(table tomldoc.Table) error {
	source, isTable := e.value.(tomldoc.Table)
	if destination, exists := tomldoc.Get(table, e.path...).(tomldoc.Table); e.upsert && isTable && exists {
		tomldoc.MergeInto(destination, source)
		return nil
	}
	return tomldoc.Set(table, e.path, e.value)
}

// commitEdits reads, edits, validates and replaces the user's config.toml, under a lock that all hosts share.
func commitEdits(ctx context.Context, sources layers.Sources, edits []edit, expectedVersion *string) (*layers.Stack, error) {
	unlock, err := fileio.LockHome(ctx, sources.Home, "config")
	if err != nil {
		return nil, err
	}
	defer unlock()

	file := sources.GetUserFile()
	oldContent, err := fileio.ReadRegular(file, layers.MaxFileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, wrapReadError(err)
	}
	newContent, stack, err := previewEdits(sources, oldContent, edits)
	if err != nil || stack.BlockingErr != nil || expectedVersion != nil {
		// The old file needs only valid syntax, so that a write can fix an invalid value.
		oldStack, oldErr := layers.Preview(sources, oldContent)
		switch {
		case oldStack.User == nil || !oldStack.User.IsParsed():
			return nil, wrapReadError(oldErr)
		case expectedVersion != nil && *expectedVersion != oldStack.User.ComputeMetadata().Version:
			return nil, services.WriteError(services.WriteConflict,
				"Configuration was modified since last read. Fetch latest version and retry.")
		case err != nil:
			return nil, err
		case stack.BlockingErr != nil && oldStack.BlockingErr == nil:
			return nil, newInvalidConfigError(stack.BlockingErr)
		}
	}
	if bytes.Equal(oldContent, newContent) {
		return stack, nil
	}
	// A hard-linked or bind-mounted file is overwritten in place, which only the journal makes atomic.
	if err := fileio.NewJournal(sources.Home).WriteFrom(file, bytes.NewReader(newContent), 0o600); err != nil {
		return nil, fmt.Errorf("failed to persist %s: %w", filepath.Base(file), err)
	}
	return stack, nil
}

// previewEdits returns the edited file content and the stack that would result from it.
func previewEdits(sources layers.Sources, oldContent []byte, edits []edit) ([]byte, *layers.Stack, error) {
	newContent, err := applyEdits(oldContent, edits)
	if err != nil {
		return nil, nil, services.WriteError(services.WriteInvalid, "%v", err)
	}
	stack, err := layers.Preview(sources, newContent)
	if err != nil {
		return nil, nil, newInvalidConfigError(err)
	}
	return newContent, stack, nil
}

func newInvalidConfigError(cause error) error {
	return services.WriteError(services.WriteInvalid, "Invalid configuration: %v", cause)
}

// applyEdits returns data with edits applied. It preserves the line endings and a UTF-8 byte order mark.
func applyEdits(data []byte, edits []edit) ([]byte, error) {
	text, err := fileio.DecodeText(data)
	if err != nil {
		return nil, err
	}
	table, _, err := tomldoc.Parse(text)
	if err != nil {
		return nil, err
	}
	for _, e := range edits {
		if err := e.apply(table); err != nil {
			return nil, err
		}
	}
	splitHookHashes(table)
	edited, err := tomldoc.Rewrite(text, table)
	if err != nil || bytes.Equal(edited, text) {
		return data, err
	}
	if bytes.Contains(data, []byte("\r\n")) {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	if bom := []byte("\ufeff"); bytes.HasPrefix(data, bom) {
		edited = append(bom, edited...)
	}
	return edited, nil
}

// splitHookHashes stores the two-part hash of a bundle's hook as two keys, the only form that Codex trusts.
func splitHookHashes(table tomldoc.Table) {
	states, _ := tomldoc.Get(table, "hooks", "state").(tomldoc.Table)
	for _, value := range states {
		state, _ := value.(tomldoc.Table)
		hash, _ := state["trusted_hash"].(string)
		if definition, content, found := strings.Cut(hash, "/"); found {
			state["trusted_hash"], state["trusted_content_hash"] = definition, content
		}
	}
}

// findOverriddenEdit describes the first edit that a higher layer overrides, or returns nil.
func findOverriddenEdit(stack *layers.Stack, edits []edit) (*protocol.OverriddenMetadata, error) {
	for _, e := range edits {
		effective := tomldoc.Get(stack.Table, e.path...)
		for _, layer := range stack.Layers {
			if layer == stack.User || tomldoc.Equal(effective, tomldoc.Get(stack.User.Table, e.path...)) {
				break
			}
			if tomldoc.Get(layer.Table, e.path...) != nil {
				value, err := protocol.Marshal(effective)
				return &protocol.OverriddenMetadata{
					Message: "Overridden by " + layer.Title, OverridingLayer: layer.ComputeMetadata(), EffectiveValue: value,
				}, err
			}
		}
	}
	return nil, nil
}
