package feedback_test

import (
	"archive/zip"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func extractArchive(t *testing.T, archive string) map[string]string {
	t.Helper()
	reader, err := zip.NewReader(strings.NewReader(archive), int64(len(archive)))
	assert.NoError(t, err)
	files := map[string]string{}
	for _, file := range reader.File {
		content, err := fs.ReadFile(reader, file.Name)
		assert.NoError(t, err)
		files[file.Name] = string(content)
		if strings.HasSuffix(file.Name, ".json") && !protocol.Raw(content).IsValid() {
			t.Errorf("%s is not JSON: %s", file.Name, content)
		}
	}
	return files
}

// assertRedactedFile checks that files[name] contains texts, and that no file contains "SECRET", which is part of every secret
// in these tests.
func assertRedactedFile(t *testing.T, files map[string]string, name string, texts ...string) {
	t.Helper()
	assert.Contains(t, files[name], texts...)
	for name, content := range files {
		assert.NotContains(t, strings.ReplaceAll(name+content, "\x00", ""), "SECRET")
	}
}

func saveReport(t *testing.T, s *sdktest.Server, params protocol.FeedbackSaveParams) (protocol.FeedbackSaveResponse, map[string]string) {
	t.Helper()
	params.Classification, params.SavePath = "bug", t.TempDir()+"/report.zip"
	response := sdktest.Call(s, protocol.FeedbackSave, params)
	if info, err := os.Stat(params.SavePath); err != nil || info.Mode() != 0o600 || response.SavedPath != params.SavePath {
		t.Fatalf("saved %s as %v: %v", response.SavedPath, info, err)
	}
	return response, extractArchive(t, sdktest.ReadFile(t, params.SavePath))
}

func TestSave_RedactsSecrets(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{
		Env: []string{"MY_TOKEN=SECRET1", "PLAIN=SECRET2"},
		Config: "[mcp_servers.a]\nurl = 'http://127.0.0.1:1/'\nenabled = false\nbearer_token_env_var = 'PLAIN'\n" +
			"http_headers = { X-Team = 'a\"SECRET3' }\n",
	})
	sdktest.WriteFile(t, s.Home+"/auth.json", `{"OPENAI_API_KEY":"SECRET4"}`)
	log := strings.Join([]string{
		`kept SECRET1 SECRET2 a"SECRET3 {"m":"a\"SECRET3"} SECRET4`, "total_tokens: 42",
		"https://me:SECRETa@example.com/x?access_token=SECRETb&page=2",
		`{"password": "SECRET c", "inner": "{\"apiKey\":\"SECRETd\"}"}`, "Authorization: Basic SECRETe", "export DB_PASSWORD='SECRET f'",
		"sent Bearer SECRETghijklmn", "eyJhbGciOiJub25l.eyJSECRETzdWIi.", "sk-proj-SECRET0123456789", "task-force-meeting-notes-of-the-day",
		"-----BEGIN RSA PRIVATE KEY-----\r\nSECRET\r\n-----END RSA PRIVATE KEY-----", "the end",
	}, "\r\n")
	utf16Log, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	assert.NoError(t, err)
	sdktest.WriteFile(t, s.Work+"/a.log", log)
	sdktest.WriteFile(t, s.Work+"/SECRET1.log", utf16Log)

	response, files := saveReport(t, s, protocol.FeedbackSaveParams{
		Reason: new("my key SECRET4 fails"), Tags: map[string]string{"os": "linux", "classification": "forged", "apiKey": "SECRETx"},
		IncludeLogs:   true,
		ExtraLogFiles: []string{s.Work + "/a.log", s.Work + "/SECRET1.log", s.Home + "/auth.json", s.Home + "/config.toml"},
	})
	if !strings.HasPrefix(response.ThreadID, "no-active-thread-") || response.PromptHash != nil {
		t.Errorf("expected a generated thread id and no prompt hash: %+v", response)
	}
	assertRedactedFile(t, files, "report.json", `"classification": "bug"`, `"os": "linux"`, "my key [redacted] fails", response.ThreadID)
	assertRedactedFile(t, files, "manifest.json", `"entry": "attachments/0001/a.log"`)
	assertRedactedFile(t, files, "attachments/0000/diagnostics.json", `"name": "feedback"`, `"problems": []`)
	for _, name := range []string{"attachments/0001/a.log", "attachments/0002/[redacted].log"} {
		assertRedactedFile(t, files, name, "kept [redacted]", "total_tokens: 42\r\n", "&page=2", `"password": "[redacted]",`,
			"task-force-meeting-notes-of-the-day", "the end")
	}
}

func TestSave_TranscriptRequiresIncludeLogs(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Reply(scripted.Say("an answer"))
	s := sdktest.Start(t, sdktest.Options{Model: model, Env: []string{"MY_TOKEN=SECRET1"}})
	thread := s.StartThread(protocol.ThreadStartParams{BaseInstructions: new(" a \n b ")})
	s.RunTurn(thread, "use SECRET1")

	response, files := saveReport(t, s, protocol.FeedbackSaveParams{ThreadID: &thread, IncludeLogs: true})
	assertRedactedFile(t, files, "attachments/0001/thread.json", "use [redacted]", "an answer")
	const hashOfAB = "c8687a08aa5d6ed2044328fa6a697ab8e96dc34291e8c2034ae8c38e6fcc6d65"
	assert.Equal(t, "thread id", response.ThreadID, thread)
	assert.Equal(t, "prompt hash", protocol.Deref(response.PromptHash), hashOfAB)
	_, files = saveReport(t, s, protocol.FeedbackSaveParams{ThreadID: &thread})
	assert.Equal(t, "file count without logs", len(files), 2)
}

func TestSave_InvalidConfig(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{Config: "[mcp_servers.a\nenv = { A = \"SECRET1\", B = \"SECRET2 }\nC = SECRET3\n"})
	_, files := saveReport(t, s, protocol.FeedbackSaveParams{IncludeLogs: true, ExtraLogFiles: []string{s.Home + "/config.toml"}})
	assertRedactedFile(t, files, "attachments/0000/diagnostics.json", "config.toml")
	assertRedactedFile(t, files, "attachments/0001/config.toml", "[mcp_servers.a")
}

func TestSave_RejectsInvalidParams(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	existingPath, hugePath, fifo, unusedPath := s.Work+"/taken", s.Work+"/huge", s.Work+"/fifo", s.Work+"/free"
	sdktest.WriteFile(t, existingPath, "mine")
	sdktest.WriteFile(t, hugePath, "")
	assert.NoError(t, os.Truncate(hugePath, 65<<20))
	assert.NoError(t, syscall.Mkfifo(fifo, 0o600))
	for _, test := range []struct {
		params     protocol.FeedbackSaveParams
		kind, text string
	}{
		{protocol.FeedbackSaveParams{SavePath: existingPath}, "fileExists", "failed to save feedback: feedback save path already exists"},
		{protocol.FeedbackSaveParams{SavePath: "relative"}, "invalidPath", "savePath"},
		{protocol.FeedbackSaveParams{SavePath: unusedPath, ThreadID: new("x")}, "invalidThreadId", "thread id"},
		{protocol.FeedbackSaveParams{SavePath: unusedPath, ExtraLogFiles: []string{fifo}}, "feedbackFailed", fifo},
		{protocol.FeedbackSaveParams{SavePath: unusedPath, ExtraLogFiles: []string{hugePath}}, "limitReached", "64 MiB"},
	} {
		sdktest.CallErrorKind(s, protocol.FeedbackSave, test.params, test.kind, test.text)
	}
	if _, err := os.Stat(unusedPath); err == nil || sdktest.ReadFile(t, existingPath) != "mine" {
		t.Error("a rejected report was written")
	}
	sdktest.CallErrorKind(s, protocol.FeedbackUpload, protocol.FeedbackUploadParams{}, "noUploadUrl",
		"plugins.feedback.settings.upload_url")
}

func TestUpload_SendsOnlyToConfiguredURL(t *testing.T) {
	t.Parallel()
	var redirect atomic.Bool
	received := make(chan string, 8)
	collector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
		if redirect.Load() {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		}
	}))
	defer collector.Close()
	s := sdktest.Start(t, sdktest.Options{HostConfig: "plugins:\n  config: {bundled: config}\n" +
		"  feedback: {bundled: feedback, settings: {upload_url: '" + collector.URL + "/in?token=SECRET1'}}\n"})
	params := protocol.FeedbackUploadParams{Classification: "bug", Reason: new("about SECRET1")}

	response := sdktest.Call(s, protocol.FeedbackUpload, params)
	assertRedactedFile(t, extractArchive(t, <-received), "report.json", response.ThreadID, "about [redacted]")

	redirect.Store(true)
	sdktest.CallErrorKind(s, protocol.FeedbackUpload, params, "feedbackFailed", "307")
	sdktest.WriteFile(t, s.Home+"/config.toml", "[feedback]\nenabled = false\n")
	sdktest.CallErrorKind(s, protocol.FeedbackUpload, params, "feedbackDisabled")
	assert.Equal(t, "requests after the first (only the redirected one)", len(received), 1)

	sdktest.WriteFile(t, s.Home+"/config.toml", "")
	collector.Close()
	failure := sdktest.CallErrorKind(s, protocol.FeedbackUpload, params, "feedbackFailed", "connection refused")
	assert.NotContains(t, failure.Message, "SECRET")
}
