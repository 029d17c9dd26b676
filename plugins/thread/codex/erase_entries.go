package codex

import (
	"bufio"
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// eraseEntries erases Codex's data outside the logs for ids, which are a thread's id followed by the ids of its rollouts.
func eraseEntries(home string, ids []string) error {
	failures := []error{
		eraseLines(filepath.Join(home, "session_index.jsonl"), "id", ids),
		eraseLines(filepath.Join(home, "history.jsonl"), "session_id", ids),
	}
	root := os.DirFS(home)
	snapshots, _ := fs.Glob(root, "shell_snapshots/"+ids[0]+".*") // it fails only on a bad pattern
	for _, name := range snapshots {
		failures = append(failures, os.Remove(filepath.Join(home, name)))
	}
	for _, prefix := range []string{"state", "thread_history", "turn_metadata", "goals", "queue", "memories", "logs"} {
		names, _ := fs.Glob(root, prefix+"_[0-9]*.sqlite")
		for _, name := range names {
			if err := eraseRows(filepath.Join(home, name), ids); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	return errors.Join(failures...)
}

// eraseLines overwrites with spaces each JSON line whose member equals one of ids. That includes the line break, so the
// spaces become leading whitespace of the next line. Unlike a rewrite, this needs no disk space and loses no concurrent
// append.
func eraseLines(path, member string, ids []string) error {
	if info, err := os.Stat(path); len(ids) == 0 || errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for reader, offset := bufio.NewReader(file), int64(0); ; {
		line, err := reader.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(line) == 0 {
			return file.Sync()
		}
		if slices.Contains(ids, protocol.Text(protocol.Member(trimLine(line), member))) {
			if _, err := file.WriteAt(bytes.Repeat([]byte(" "), len(line)), offset); err != nil {
				return err
			}
		}
		offset += int64(len(line))
	}
}

// selectThreadColumns selects the columns that contain a thread or rollout id, in any version of Codex's schema.
const selectThreadColumns = `SELECT t.name, json_quote(c.name) FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
	WHERE t.type = 'table' AND (c.name IN ('thread_id', 'child_thread_id', 'rollout') OR t.name = 'threads' AND c.name = 'id')`

func eraseRows(path string, ids []string) error {
	const options = "mode=rw&_pragma=busy_timeout(5000)&_pragma=secure_delete(1)&_pragma=foreign_keys(1)"
	address := url.URL{Scheme: "file", Path: path, RawQuery: options}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return err
	}
	defer db.Close()
	quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
	var deletions []string
	err = forEachRow(db, selectThreadColumns, func(table, column string) {
		deletions = append(deletions, "DELETE FROM "+quote(table)+" WHERE "+quote(column)+" IN (SELECT value FROM json_each($1))")
	})
	if err != nil || len(deletions) == 0 {
		return err
	}
	for _, deletion := range deletions {
		if _, err := db.Exec(deletion, string(protocol.MustMarshal(ids))); err != nil {
			return err
		}
	}
	// Codex leaves earlier versions of rows in free space, which only a rewrite removes.
	var busy, frameCount, copiedCount int
	err = db.QueryRow("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &frameCount, &copiedCount)
	if err == nil && busy != 0 {
		return errors.New("cannot truncate the write-ahead log, because another process is reading it")
	}
	return err
}
