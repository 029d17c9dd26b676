package feedback_test

import (
	"testing"

	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestSave_MasksDotenvValues(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{Env: []string{"CONNECTION=Server=db;Password=SECRET-from-env"}})
	sdktest.WriteFile(t, s.Work+"/log.txt", "MYSQL_PWD=SECRET1\nDB_PASS=SECRET2\nGPG_PASSPHRASE='SECRET 3'\nGITHUB_PAT=SECRET4\n"+
		"NPM_CONFIG__AUTH=SECRET5\nUID=sa;PWD=SECRET6\nprinted SECRET-from-env\nPWD=/home/project\n--- PASS: TestParse\n")
	_, files := saveReport(t, s, protocol.FeedbackSaveParams{ExtraLogFiles: []string{s.Work + "/log.txt"}})
	assertRedactedFile(t, files, "attachments/0000/log.txt", "DB_PASS=[redacted]", "PWD=/home/project", "--- PASS: TestParse")
}

func TestSave_MasksDotenvValuesInCommandOutput(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Reply(scripted.Run("cat .env"))
	model.Reply(scripted.Say("done"))
	s := sdktest.Start(t, sdktest.Options{Model: model})
	sdktest.WriteFile(t, s.Work+"/.env", "PORT=80\nMYSQL_PWD=SECRET1\nDB_PASS=SECRET2\r\nGPG_PASSPHRASE=\"SECRET 3 SECRET\"\nDEBUG=1\n")
	thread := s.StartThread(protocol.ThreadStartParams{Sandbox: new(protocol.SandboxModeDangerFullAccess)})
	s.RunTurn(thread, "go")
	_, files := saveReport(t, s, protocol.FeedbackSaveParams{ThreadID: &thread, IncludeLogs: true})
	assertRedactedFile(t, files, "attachments/0001/thread.json", "PORT=80", "MYSQL_PWD=[redacted]", "DB_PASS=[redacted]", "DEBUG=1")
}
