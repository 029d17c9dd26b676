//go:build interop

package thread_test

import (
	"bytes"
	"compress/gzip"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"spindle/internal/assert"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const format1Commit = "634e3a8"

var (
	format1Binary = flag.String("format1-binary", "", "a build of commit "+format1Commit+"; by default the test builds it")
	updateFormat1 = flag.Bool("update-format1", false, "rewrite this dialect's files in "+format1Dir)
)

func buildFormat1Binary(t *testing.T) string {
	t.Helper()
	if *format1Binary != "" {
		return *format1Binary
	}
	const script = `git -C ../.. archive -o "$1/source.tar" "$2" && cd "$1" && tar -xf source.tar && go build -buildvcs=false ./cmd/spindle`
	dir := t.TempDir()
	output, err := exec.Command("sh", "-c", script, "sh", dir, format1Commit).CombinedOutput()
	if err != nil {
		t.Fatalf("cannot build commit %s: %v\n%s", format1Commit, err, output)
	}
	return filepath.Join(dir, "spindle")
}

func writeFormat1Threads(f *threadFixture) {
	id, _ := f.runTurns(norm.NFD.String("my résumé"))
	for _, name := range []string{"prompt", "image", "reasoning", "injected", "goal", "attachment", "queued"} {
		textSources[name](f, id, "zebra"+name)
	}
	textSources["name"](f, id, norm.NFD.String("zebra 한글"))
	section := protocol.Text(protocol.Member(protocol.Member(f.callJSON("threadSection/create", `{"name":"Work"}`), "section"), "id"))
	f.callJSON("thread/section/move", `{"threadId":%q,"sectionId":%q}`, id, section)
	archived, _ := f.runTurns("archived")
	f.callJSON("thread/archive", `{"threadId":%q}`, archived)
	deleted, _ := f.runTurns(strings.Repeat("formerlydeleted ", 2000))
	f.deleteThread(deleted)
}

func writeCompressed(t *testing.T, name string, content []byte) {
	t.Helper()
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(content)
	assert.NoError(t, err)
	assert.NoError(t, writer.Close())
	sdktest.WriteFile(t, filepath.Join(format1Dir, name), compressed.String())
}

// dumpStore returns the SQLite file, or SQL that restores the PostgreSQL schema under any name.
func dumpStore(t *testing.T, f *threadFixture) []byte {
	t.Helper()
	if f.isSQLite() {
		_, err := openStore(t, f.Home).Exec("PRAGMA wal_checkpoint(TRUNCATE)")
		assert.NoError(t, err)
		content, err := os.ReadFile(f.storeLocation())
		assert.NoError(t, err)
		return content
	}
	schema := regexp.MustCompile(`search_path=(\w+)`).FindStringSubmatch(f.storeLocation())[1]
	dump, err := exec.Command("pg_dump", "--inserts", "--no-owner", "--schema", schema, "--exclude-table-data", schema+".hosts",
		storetest.GetServerURL()).Output()
	assert.NoError(t, err)
	dump = regexp.MustCompile(`(?m)^(--|\\|SET |CREATE SCHEMA |SELECT pg_catalog.set_config).*\n`).ReplaceAll(dump, nil)
	return bytes.ReplaceAll(dump, []byte(schema+"."), nil)
}

func TestInteropMigration_WhileFormat1HostRuns(t *testing.T) {
	t.Parallel()
	old := newFixtureWith(t, sdktest.Options{Binary: buildFormat1Binary(t), Work: "/"})
	writeFormat1Threads(old)
	old.restart()
	expected := dumpThreads(old)
	if *updateFormat1 {
		writeCompressed(t, getDialectName()+".replies.gz", []byte(expected))
		writeCompressed(t, getDialectName()+".store.gz", dumpStore(t, old))
	}
	archived := old.listThreads(protocol.ThreadListParams{Archived: new(true)})[0]
	running, _ := old.runTurns()
	turnID, release := old.startBlockedTurn(running, "under way")

	f := old.startSecondHost()
	assert.Equal(t, "the running thread", listItemTexts(f.resumeThread(running).Thread.Turns), []string{"under way", "so far"})
	release()
	assert.Equal(t, "its turn on the old host", old.AwaitTurn(turnID).Status, protocol.TurnStatusFailed)
	sdktest.CallError(old, protocol.ThreadStart, protocol.ThreadStartParams{}, "upgrade")
	sdktest.CallError(old, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: archived, Name: "renamed"}, "upgrade")
	sdktest.CallError(old, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: archived}, "upgrade")
	assert.Equal(t, "the running thread afterwards", listItemTexts(f.readThread(running).Turns), []string{"under way", "so far"})
	f.deleteThread(running)
	assert.Equal(t, "threads", dumpThreads(f), expected)
	assertMigrated(t, f)
	old.restart()
	sdktest.CallErrorKind(old, protocol.ThreadList, protocol.ThreadListParams{}, "storeTooNew")
}
