package thread_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"spindle/internal/assert"
	"spindle/plugins/thread/store/sqlite"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// textSources has one entry for each way in which a thread's text is stored in the home. A feature that stores text adds
// an entry.
var textSources = map[string]func(f *threadFixture, threadID, text string){
	"prompt":     func(f *threadFixture, id, text string) { f.RunTurn(id, text) },
	"longprompt": func(f *threadFixture, id, text string) { f.RunTurn(id, strings.Repeat(text+" ", 5000)) },
	"image":      func(f *threadFixture, id, text string) { f.sendImage(id, strings.Repeat(text, 1000)) },
	"reasoning": func(f *threadFixture, id, text string) {
		f.model.Reply(scripted.Reason(text), scripted.Say("done"))
		f.RunTurn(id, "think")
	},
	"command": func(f *threadFixture, id, text string) {
		f.model.Reply(scripted.Run("echo " + text))
		f.RunTurn(id, "run")
	},
	"longoutput": func(f *threadFixture, id, text string) {
		f.model.Reply(scripted.Run("yes " + text + " | head -c 100000"))
		f.RunTurn(id, "run")
	},
	"snapshot": func(f *threadFixture, id, text string) {
		path := filepath.Join(f.Work, "snapshot-"+id)
		sdktest.WriteFile(f.t, path, text)
		f.model.Reply(scripted.Run("rm " + path))
		f.callJSON("thread/settings/update", `{"threadId":%q,"sandboxPolicy":{"type":"dangerFullAccess"}}`, id)
		f.RunTurn(id, "remove")
	},
	"injected": func(f *threadFixture, id, text string) {
		item := fmt.Sprintf(`{"type":"message","role":"user","content":[{"type":"input_text","text":%q}]}`, text)
		sdktest.Call(f, protocol.ThreadInjectItems, protocol.ThreadInjectItemsParams{
			ThreadID: id, Items: []protocol.Raw{protocol.Raw(item)},
		})
	},
	"name": func(f *threadFixture, id, text string) {
		sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: text})
	},
	"goal": func(f *threadFixture, id, text string) {
		f.callJSON("thread/goal/set", `{"threadId":%q,"objective":%q,"status":"paused"}`, id, text)
	},
	"attachment": func(f *threadFixture, id, text string) {
		f.callJSON("thread/attachment/add", `{"threadId":%q,"attachmentType":"note","identityKey":%[2]q,"payload":%[2]q}`, id, text)
	},
	"queued": func(f *threadFixture, id, text string) {
		turnID, release := f.startBlockedTurn(id, "wait")
		defer release()
		f.callJSON("thread/queue/add", `{"threadId":%q,"clientUserMessageId":"q","input":[{"type":"text","text":%q}]}`, id, text)
		sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: id, TurnID: turnID})
	},
	"terminalhistory": func(f *threadFixture, id, text string) {
		path := filepath.Join(f.Home, "history.jsonl")
		earlier, _ := os.ReadFile(path) // missing at first
		sdktest.WriteFile(f.t, path, fmt.Sprintf(`%s{"session_id":%q,"ts":1,"text":%q}`+"\n", earlier, id, text))
	},
}

func (f *threadFixture) callJSON(method, format string, args ...any) protocol.Raw {
	f.t.Helper()
	result, failure := f.CallJSON(method, fmt.Sprintf(format, args...))
	if failure != nil {
		f.t.Fatalf("%s: %v", method, failure)
	}
	return result
}

func (f *threadFixture) sendImage(threadID, data string) (turnID string) {
	f.t.Helper()
	input := append(sdktest.Text("look"), &protocol.UserInputImage{URL: new("data:image/png;base64," + data)})
	f.model.Reply(scripted.Say("seen"))
	return f.AwaitTurn(sdktest.Call(f, protocol.TurnStart, protocol.TurnStartParams{ThreadID: threadID, Input: input}).Turn.ID).ID
}

func (f *threadFixture) deleteThread(id string) {
	f.t.Helper()
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id})
}

// findText lists the files in the home, and the PostgreSQL tables, that contain text.
func findText(t *testing.T, f *threadFixture, text string) (locations []string) {
	t.Helper()
	assert.NoError(t, filepath.WalkDir(f.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(text)) {
			locations = append(locations, path)
		}
		return err
	}))
	if f.isSQLite() {
		return locations
	}
	db := openStore(t, f.Home)
	var tables string
	assert.NoError(t, db.QueryRow("SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = current_schema()").Scan(&tables))
	for table := range strings.FieldsSeq(tables) { // a row as text has its bytea columns in hexadecimal
		if queryCount(t, db,
			fmt.Sprintf("SELECT count(*) FROM %s AS r WHERE r::text LIKE '%%%s%%' OR r::text LIKE '%%%[2]x%%'", table, text)) > 0 {
			locations = append(locations, table)
		}
	}
	return locations
}

func assertErased(t *testing.T, f *threadFixture, text string) {
	t.Helper()
	assert.Equal(t, "locations of "+text, findText(t, f, text), nil)
}

func measureStore(t *testing.T, path string) (byteCount int64) {
	t.Helper()
	for _, suffix := range []string{"", "-wal"} {
		info, err := os.Stat(path + suffix)
		assert.NoError(t, err)
		byteCount += info.Size()
	}
	return byteCount
}

func collectWarnings(f *threadFixture) (text string) {
	for _, warning := range sdktest.Notifications(f, protocol.WarningEvent) {
		text += warning.Message + "\n"
	}
	return text
}

func TestDelete_ErasesTextFromWholeHome(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	retained, _ := f.runTurns("first")
	deleted := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(textSources)) {
		deleted[name], _ = f.runTurns("first")
		textSources[name](f, deleted[name], "zebra"+name)
		if name != "queued" { // queued input would start a turn after the next source's turn
			textSources[name](f, retained, "public"+name)
		}
	}
	textSources["queued"](f, retained, "publicqueued")
	before := sdktest.JSON(t, f.readThread(retained))
	for name, id := range deleted {
		assert.Equal(t, name+" is stored", findText(t, f, "zebra"+name) != nil, true)
		f.deleteThread(id)
		assertErased(t, f, "zebra"+name)
	}
	assert.NotContains(t, collectWarnings(f), "deleted")
	assert.Equal(t, "the other thread", sdktest.JSON(t, f.readThread(retained)), before)
	for name := range textSources {
		assert.Equal(t, name+" of the other thread is stored", findText(t, f, "public"+name) != nil, true)
	}
	f.Stop()
	assertErased(t, f, "zebra")
}

func TestDelete_FreesSpace(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	id, _ := f.runTurns()
	for index := range 8 {
		f.sendImage(id, strings.Repeat(fmt.Sprint("img", index), 64<<10))
	}
	assert.Equal(t, "over 2 MiB before", measureStore(t, f.storeLocation()) > 2<<20, true)
	f.deleteThread(id)
	assert.Equal(t, "under 512 KiB after", measureStore(t, f.storeLocation()) < 512<<10, true)
}

func TestRevert_ReleasesImagesAndText(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns("zebrafirst")
	shared := strings.Repeat("shared00", 1000)
	f.sendImage(id, shared)
	f.sendImage(id, shared)
	f.sendImage(id, strings.Repeat("zebraimage0", 1000))
	f.RunTurn(id, "zebralast")
	sdktest.Call(f, protocol.ThreadRollback, protocol.ThreadRollbackParams{ThreadID: id, NumTurns: 3})
	assert.Equal(t, "blobs", queryCount(t, openStore(t, f.Home), "SELECT count(*) FROM blobs"), 1)
	assert.Contains(t, sdktest.JSON(t, f.readThread(id)), shared)
	sdktest.WaitUntil(t, "the erasure", func() bool { return findText(t, f, "zebraimage") == nil && findText(t, f, "zebralast") == nil })

	sdktest.Call(f, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: id, BeforeTurnID: f.readThread(id).Turns[0].ID})
	f.Stop()
	assertErased(t, f, "zebra")
	assertErased(t, f, "shared00")
}

func TestRollback_ReportsFailedRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	f.sendImage(id, strings.Repeat("image000", 1000))
	f.RunTurn(id, "last")
	_, err := openStore(t, f.Home).Exec("DELETE FROM blobs")
	assert.NoError(t, err)
	sdktest.CallErrorKind(f, protocol.ThreadRollback, protocol.ThreadRollbackParams{ThreadID: id, NumTurns: 1}, "storeDamaged")
}

func formatBase(rolloutID, prefix string) string {
	return formatLogMeta(fmt.Sprintf(`,"history_base":{"thread_id":%q,"end_byte_offset":%d}`, rolloutID, len(prefix)))
}

func TestDelete_ErasesCodexFiles(t *testing.T) {
	t.Parallel()
	home, first := t.TempDir(), formatLogMeta("")+formatLogTurn("zebraone")
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)), first+formatLogTurn("zebratwo"))
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)+"_"+formatCodexID(9)),
		formatBase(formatCodexID(1), first)+formatLogTurn("zebrathree"))
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(2)), formatLogMeta("")+formatLogTurn("public"))
	const nameLine = `{"id":%q,"thread_name":%q}` + "\n"
	names := fmt.Sprintf(nameLine+nameLine, formatCodexID(1), "zebraname", formatCodexID(2), "Public name")
	sdktest.WriteFile(t, filepath.Join(home, "session_index.jsonl"), names)
	codexDB := storetest.OpenDatabase(t, filepath.Join(home, "thread_history_1.sqlite"))
	_, err := codexDB.Exec(`PRAGMA journal_mode=WAL; CREATE TABLE thread_items (thread_id, body);
		INSERT INTO thread_items VALUES ($1, 'zebraitem'), ($2, 'zebraitem'), ($3, 'public')`, formatCodexID(1), formatCodexID(9),
		formatCodexID(2))
	assert.NoError(t, err)
	assert.NoError(t, codexDB.Close())
	runImport(t, home)

	f := newFixtureWith(t, sdktest.Options{Home: home})
	assert.Equal(t, "name", *f.readThread(formatCodexID(1)).Name, "zebraname")
	f.deleteThread(formatCodexID(1))
	assertErased(t, f, "zebra")
	assert.Equal(t, "warnings", collectWarnings(f), "")
	runImport(t, home)
	assert.Equal(t, "list", f.listThreads(protocol.ThreadListParams{}), []string{formatCodexID(2)})
	assert.Equal(t, "the other name", *f.readThread(formatCodexID(2)).Name, "Public name")
	codexDB = storetest.OpenDatabase(t, filepath.Join(home, "thread_history_1.sqlite"))
	assert.Equal(t, "rows left", queryCount(t, codexDB, "SELECT count(*) FROM thread_items"), 1)
}

func TestDelete_KeepsCodexLogThatForkDependsOn(t *testing.T) {
	t.Parallel()
	home, source := t.TempDir(), formatLogMeta("")+formatLogTurn("zebraone")
	sourcePath := getLogPath(home, "sessions", formatCodexID(1))
	sdktest.WriteFile(t, sourcePath, source)
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)+"_"+formatCodexID(9)),
		formatBase(formatCodexID(1), source)+formatLogTurn("zebralater"))
	sdktest.WriteFile(t, getLogPath(home, "archived_sessions", formatCodexID(2)),
		formatBase(formatCodexID(1), source)+formatLogTurn("zebrafork"))
	runImport(t, home)

	f := newFixtureWith(t, sdktest.Options{Home: home})
	f.deleteThread(formatCodexID(1))
	assert.Contains(t, collectWarnings(f), sourcePath, formatCodexID(2))
	assert.Equal(t, "the source's log", sdktest.ReadFile(t, sourcePath), source)
	assertErased(t, f, "zebralater")
	runImport(t, home)
	assert.Equal(t, "active threads", f.listThreads(protocol.ThreadListParams{}), nil)
	assert.Equal(t, "the fork", listItemTexts(f.readThread(formatCodexID(2)).Turns), []string{"zebraone", "ok", "zebrafork", "ok"})
	f.deleteThread(formatCodexID(2))
	assertErased(t, f, "zebra")
}

func TestDelete_KeepsCodexLogWhileCodexHasItOpen(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	path := getLogPath(f.Home, "sessions", formatCodexID(1))
	lockPath := filepath.Join(f.Home, "thread-writer-locks", formatCodexID(1)+".lock")
	sdktest.WriteFile(t, path, formatLogMeta("")+formatLogTurn("zebra"))
	sdktest.WriteFile(t, lockPath, "")
	lock := flock.New(lockPath)
	assert.NoError(t, lock.Lock())
	f.deleteThread(formatCodexID(1))
	assert.Contains(t, collectWarnings(f), path, "Codex has the thread open")
	assert.Equal(t, "locations", findText(t, f, "zebra"), []string{path})
	assert.NoError(t, lock.Close())
	f.restart()
	sdktest.WaitUntil(t, "the log's removal", func() bool {
		entries, err := os.ReadDir(filepath.Dir(path))
		return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == filepath.Base(path) })
	})
}

func TestDelete_WarnsOfDamagedCopy(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	id, _ := f.runTurns("one")
	sdktest.WriteFile(t, f.storeLocation()+sqlite.DamagedSuffix, "")
	f.deleteThread(id)
	assert.Contains(t, collectWarnings(f), f.storeLocation()+sqlite.DamagedSuffix)
}

func TestDelete_CompletedByNextLaunch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns("zebra")
	f.Stop()
	// The state after a kill that follows a deletion's first commit.
	_, err := openStore(t, f.Home).Exec(fmt.Sprintf(`DELETE FROM threads; DELETE FROM heads; UPDATE erasures SET requested = requested + 1;
		INSERT INTO records (owner, kind, name, place, body) VALUES ('%s', 'deleted', '', 0, '{}')`, id))
	assert.NoError(t, err)
	f.restart()
	sdktest.WaitUntil(t, "the erasure", func() bool { return findText(t, f, "zebra") == nil })
}
