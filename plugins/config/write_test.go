package config_test

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func newReplaceEdit(keyPath, value string) protocol.ConfigEdit {
	return protocol.ConfigEdit{KeyPath: keyPath, Value: protocol.Raw(value), MergeStrategy: protocol.MergeStrategyReplace}
}

func newBatch(edits ...protocol.ConfigEdit) protocol.ConfigBatchWriteParams {
	return protocol.ConfigBatchWriteParams{Edits: edits}
}

func (s *fixture) readUserConfig() string {
	return sdktest.ReadFile(s.t, s.joinPath("home/config.toml"))
}

func TestConfigWrite_PreservesUnchangedText(t *testing.T) {
	s := startFixture(t, files{"dotfiles/config.toml": "\ufeff# mine\r\nmodel = 'a' # why\r\nFuture = 1\r\n\r\n" +
		"[mcp_servers.Db]\r\ncommand = 'x'\r\nenv.API_Key = 'k'\r\n"})
	assert.NoError(t, os.Symlink(s.joinPath("dotfiles/config.toml"), s.joinPath("home/config.toml")))
	params := newBatch(newReplaceEdit("model", `"b"`), newReplaceEdit("gone.deep", "null"),
		newReplaceEdit(`plugins."a@b".enabled`, "true"), newReplaceEdit("skills.config", `[{"name":"n","enabled":false}]`),
		protocol.ConfigEdit{
			KeyPath: "mcp_servers.Db", Value: protocol.Raw(`{"env":{"B":"2"}}`), MergeStrategy: protocol.MergeStrategyUpsert,
		})
	params.ExpectedVersion, params.FilePath = &s.readConfig("").Layers[0].Version, new(s.joinPath("dotfiles/config.toml"))
	written := sdktest.Call(s, protocol.ConfigBatchWrite, params)

	expected := "\ufeff# mine\r\nmodel = \"b\" # why\r\nFuture = 1\r\n\r\n" +
		"[mcp_servers.Db]\r\ncommand = 'x'\r\nenv.API_Key = 'k'\r\nenv.B = \"2\"\r\n" +
		"\r\n[plugins.\"a@b\"]\r\nenabled = true\r\n\r\n[[skills.config]]\r\nenabled = false\r\nname = \"n\"\r\n"
	s.assertJSON(sdktest.ReadFile(t, s.joinPath("dotfiles/config.toml")), sdktest.JSON(t, expected))
	info, err := os.Stat(written.FilePath)
	assert.NoError(t, err)
	s.assertJSON(newList(written.Status, written.Version == s.readConfig("").Layers[0].Version, info.Mode().String()),
		`["ok",true,"-rw-------"]`)
}

func TestConfigWrite_RejectedEditChangesNothing(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'a'\n"})
	validEdit := newReplaceEdit("review_model", `"r"`)
	for expected, invalidEdit := range map[string]protocol.ConfigEdit{
		"Invalid configuration: ":            newReplaceEdit("sandbox_mode", `"all"`),
		"keyPath must not be empty":          newReplaceEdit("", "1"),
		"keyPath segments must not be empty": newReplaceEdit("a..b", "1"),
		"invalid value: ":                    newReplaceEdit("a", `{"b":null}`),
		"out of range":                       newReplaceEdit("a", "99999999999999999999"),
		"non-table parent":                   newReplaceEdit("model.x", "1"),
		"`profile` can no longer":            newReplaceEdit("profile", `"p"`),
		"cannot enforce":                     newReplaceEdit("features.credential_masking", "true"),
	} {
		failure := sdktest.CallErrorKind(s, protocol.ConfigBatchWrite, newBatch(validEdit, invalidEdit), "configValidationError", expected)
		s.assertJSON(protocol.Member(failure.Data, "config_write_error_code"), `"configValidationError"`)
	}
	stale, otherFile := newBatch(validEdit), newBatch(validEdit)
	stale.ExpectedVersion, otherFile.FilePath = new("sha256:0"), new(s.joinPath("work/.codex/config.toml"))
	sdktest.CallErrorKind(s, protocol.ConfigBatchWrite, stale, "configVersionConflict", "modified since last read")
	sdktest.CallErrorKind(s, protocol.ConfigBatchWrite, otherFile, "configLayerReadonly", "Only writes to the user config")
	s.assertJSON(s.readUserConfig(), `"model = 'a'\n"`)

	s.writeUserConfig("model = 'unclosed")
	sdktest.CallErrorKind(s, protocol.ConfigBatchWrite, newBatch(validEdit), "invalidConfig", "config.toml:1:")
	s.assertJSON(s.readUserConfig(), `"model = 'unclosed"`)
}

func TestConfigWrite_FixesInvalidValueAndReportsOverride(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 5\n"}, "-c", "model=flag")
	written := sdktest.Call(s, protocol.ConfigValueWrite, protocol.ConfigValueWriteParams{
		KeyPath: "model", Value: protocol.Raw(`"b"`), MergeStrategy: protocol.MergeStrategyUpsert,
	})
	s.assertJSON(newList(written.Status, written.OverriddenMetadata.Message, written.OverriddenMetadata.EffectiveValue, s.readUserConfig()),
		`["okOverridden","Overridden by session flags","flag","model = \"b\"\n"]`)
}

func TestConfigWrite_SplitsBundleHookHash(t *testing.T) {
	s := startFixture(t, nil)
	sdktest.Call(s, protocol.ConfigBatchWrite, newBatch(newReplaceEdit("hooks.state", `{"k":{"trusted_hash":"sha256:a/sha256:b"}}`)))
	s.assertJSON(s.readSetting("", "hooks"), `{"state":{"k":{"trusted_content_hash":"sha256:b","trusted_hash":"sha256:a"}}}`)
}

func TestConfigWrite_ConcurrentHostsLoseNoEdit(t *testing.T) {
	s := startFixture(t, nil)
	var writers sync.WaitGroup
	for h, host := range []*fixture{s, s.startHost()} {
		writers.Go(func() {
			for i := range 25 {
				params := newBatch(newReplaceEdit(fmt.Sprintf("tui.k%d_%d", h, i), "1"))
				if _, err := client.Call(t.Context(), host.Client, protocol.ConfigBatchWrite, params); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	s.assertJSON(len(s.readConfig("").Origins), "50")
}

func TestConfigWrite_HardLinkedFileUsesJournal(t *testing.T) {
	s := startFixture(t, files{"home/config.toml": "model = 'a'\n"})
	assert.NoError(t, os.Link(s.joinPath("home/config.toml"), s.joinPath("dotfile.toml")))

	// While the journal cannot record the write, the file must not be overwritten in place.
	s.readConfig("")
	s.writeFiles(files{"home/spindle/journal": ""})
	params := newBatch(newReplaceEdit("model", `"b"`))
	_, err := client.Call(t.Context(), s.Client, protocol.ConfigBatchWrite, params)
	s.assertErrorContains(err, "failed to persist config.toml")
	assert.Equal(t, "content without a journal", s.readUserConfig(), "model = 'a'\n")

	assert.NoError(t, os.Remove(s.joinPath("home/spindle/journal")))
	sdktest.Call(s, protocol.ConfigBatchWrite, params)
	assert.Equal(t, "content of the other link", sdktest.ReadFile(t, s.joinPath("dotfile.toml")), "model = \"b\"\n")
	info, err := os.Stat(s.joinPath("dotfile.toml"))
	assert.NoError(t, err)
	assert.Equal(t, "mode", info.Mode(), 0o600)
}
