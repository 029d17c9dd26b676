package thread_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"modernc.org/sqlite"

	"spindle/internal/assert"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// The files in testdata/format1 were written by the last release of format 1; see released_test.go.
const format1Dir = "testdata/format1"

func getDialectName() string {
	if storetest.GetServerURL() == "" {
		return "sqlite"
	}
	return "postgres"
}

func readCompressed(t *testing.T, name string) []byte {
	t.Helper()
	compressed, err := os.ReadFile(filepath.Join(format1Dir, name))
	assert.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	assert.NoError(t, err)
	content, err := io.ReadAll(reader)
	assert.NoError(t, err)
	return content
}

// dumpThreads returns all that a client can read of the stored threads, while none is loaded.
func dumpThreads(f *threadFixture) string {
	f.t.Helper()
	replies := []string{string(f.callJSON("threadSection/list", "{}"))}
	for _, archived := range []bool{false, true} {
		for _, id := range f.listThreads(protocol.ThreadListParams{Archived: &archived}) {
			replies = append(replies, string(f.callJSON("thread/read", `{"threadId":%q,"includeTurns":true}`, id)))
			for _, method := range []string{"thread/goal/get", "thread/queue/list", "thread/attachment/list"} {
				replies = append(replies, string(f.callJSON(method, `{"threadId":%q}`, id)))
			}
		}
	}
	return strings.Join(replies, "\n")
}

// assertMigrated checks a store that writeFormat1Threads filled.
func assertMigrated(t *testing.T, f *threadFixture) {
	t.Helper()
	found := f.searchThreads("RÉSUMÉ") // stored in NFD
	if len(found) != 1 {
		t.Fatalf("found %v, expected one thread", found)
	}
	id := found[0]
	assert.Equal(t, "search by name", f.listThreads(protocol.ThreadListParams{SearchTerm: new("한글")}), found)
	assert.Equal(t, "search of a row that needed no conversion", f.searchThreads("zebraprompt"), found)
	sdktest.WaitUntil(t, "the erasure of what format 1 left", func() bool { return findText(t, f, "formerlydeleted") == nil })
	f.callJSON("thread/resume", `{"threadId":%q,"cwd":%q}`, id, f.Work)
	sdktest.Await(f, protocol.TurnCompletedEvent) // of the queued input
	assert.Equal(t, "a new turn", f.RunTurn(id, "go on").Status, protocol.TurnStatusCompleted)
	assert.Equal(t, "the model's history", f.modelInputContains("zebrainjected") && f.modelInputContains("zebraimage"), true)
	f.deleteThread(id)
	assertErased(t, f, "zebra")
	if f.isSQLite() {
		assert.Equal(t, "free pages", queryCount(t, openStore(t, f.Home), "PRAGMA freelist_count"), 0)
	}
}

// format1Connector connects to SQLite as a host of format 1 does, with no function registered.
type format1Connector struct{ path string }

func (format1Connector) Driver() driver.Driver { return &sqlite.Driver{} }

func (c format1Connector) Connect(context.Context) (driver.Conn, error) {
	return c.Driver().Open(c.path + "?_pragma=busy_timeout(30000)")
}

func TestMigration_FromFormat1(t *testing.T) {
	t.Parallel()
	home, content := t.TempDir(), readCompressed(t, getDialectName()+".store.gz")
	location := getStoreLocation(t, home)
	format1 := sql.OpenDB(format1Connector{location})
	if storetest.GetServerURL() == "" {
		assert.Contains(t, content, "formerlydeleted")
		sdktest.WriteFile(t, location, string(content))
	} else {
		var err error
		format1, err = sql.Open("pgx", location)
		assert.NoError(t, err)
		format1.SetMaxIdleConns(0) // a test may restart the server
		_, err = format1.Exec(string(content))
		assert.NoError(t, err)
	}
	defer format1.Close()

	f := newFixtureWith(t, sdktest.Options{Home: home})
	assert.Equal(t, "threads", dumpThreads(f), string(readCompressed(t, getDialectName()+".replies.gz")))
	for table, column := range map[string]string{
		"threads": "id", "heads": "holder", "turns": "id", "items": "id", "history": "body", "messages": "folded",
		"blobs": "hash", "records": "name",
	} {
		for _, statement := range []string{
			"DELETE FROM %[1]s", "UPDATE %[1]s SET %[2]s = %[2]s", "INSERT INTO %[1]s (%[2]s) SELECT %[2]s FROM %[1]s",
		} {
			_, err := format1.Exec(fmt.Sprintf(statement, table, column))
			assert.Contains(t, fmt.Sprint(err), "upgrade")
		}
	}
	assertMigrated(t, f)
}
