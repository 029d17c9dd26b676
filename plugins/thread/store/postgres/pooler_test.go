//go:build postgres && interop

package postgres_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
	"spindle/plugins/thread/store/storetest"
)

// startPgBouncer returns the location of an empty store behind a real PgBouncer.
func startPgBouncer(t *testing.T, poolMode string) string {
	t.Helper()
	server, err := pgconn.ParseConfig(storetest.NewLocation(t))
	assert.NoError(t, err)
	dir, err := os.MkdirTemp("", "pooler") // the path of t.TempDir is too long for a socket
	assert.NoError(t, err)
	assert.NoError(t, os.Chmod(dir, 0o777))
	configPath := filepath.Join(dir, "pgbouncer.ini")
	assert.NoError(t, os.WriteFile(configPath, fmt.Appendf(nil, `[databases]
pooled = host=%s dbname=%s user=%s password=%s connect_query='SET search_path = %s'
[pgbouncer]
unix_socket_dir = %s
auth_type = any
pool_mode = %s
`, server.Host, server.Database, server.User, server.Password, server.RuntimeParams["search_path"], dir, poolMode), 0o644))
	pooler := exec.CommandContext(t.Context(), "/usr/sbin/pgbouncer", configPath)
	if os.Getuid() == 0 { // it does not run as root
		pooler.Args = append(pooler.Args, "--user=nobody")
	}
	pooler.Stderr = t.Output()
	assert.NoError(t, pooler.Start())
	t.Cleanup(func() {
		_ = pooler.Wait() // killed when the test's context was cancelled
		assert.NoError(t, os.RemoveAll(dir))
	})
	assert.WaitUntil(t, "PgBouncer to listen", func() bool {
		connection, err := net.Dial("unix", filepath.Join(dir, ".s.PGSQL.6432"))
		return err == nil && connection.Close() == nil
	})
	return "postgres://spindle@/pooled?port=6432&host=" + dir
}

// openAndWrite acts as one host.
func openAndWrite(location, key string) error {
	db, err := backend.Open(store.Options{Location: location, Report: func(error) {}})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Write(func(tx *store.Tx) error {
		store.Records[int]{Kind: "number"}.Append(tx, store.GlobalOwner, key, 1)
		return nil
	})
}

func TestPgBouncer_SessionMode(t *testing.T) {
	t.Parallel()
	location := startPgBouncer(t, "session")
	assert.NoError(t, openAndWrite(location, "first"))
	assert.NoError(t, openAndWrite(location, "second"))
}

func TestPgBouncer_TransactionMode(t *testing.T) {
	t.Parallel()
	location := startPgBouncer(t, "transaction")
	assert.Contains(t, fmt.Sprint(openAndWrite(location, "first"), openAndWrite(location, "second")), "pool_mode = session", "SQLSTATE")
}
