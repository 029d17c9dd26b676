//go:build postgres

package postgres_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
	"spindle/plugins/thread/store/storetest"
)

// disconnectPoint closes the next connection that sends trigger, before or after the server has received it.
type disconnectPoint struct {
	trigger   string
	delivered bool
}

// startProxy returns the location of the same store behind a proxy, which applies the disconnectPoint in next.
func startProxy(t *testing.T, location string, next *atomic.Pointer[disconnectPoint]) string {
	t.Helper()
	config, err := pgconn.ParseConfig(location)
	assert.NoError(t, err)
	dir, err := os.MkdirTemp("", "relay") // the path of t.TempDir is too long for a socket
	assert.NoError(t, err)
	const socket = ".s.PGSQL.5432"
	listener, err := net.Listen("unix", filepath.Join(dir, socket))
	assert.NoError(t, err)
	t.Cleanup(func() {
		listener.Close()
		os.RemoveAll(dir)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go proxyConnection(client, filepath.Join(config.Host, socket), next)
		}
	}()
	return strings.Replace(location, config.Host, dir, 1)
}

func proxyConnection(client net.Conn, address string, next *atomic.Pointer[disconnectPoint]) {
	defer client.Close()
	server, err := net.Dial("unix", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(client, server) }() // returns when the connection closes
	for buffer := make([]byte, 64<<10); ; {
		n, err := client.Read(buffer)
		if c := next.Load(); c != nil && bytes.Contains(buffer[:n], []byte(c.trigger)) {
			next.Store(nil)
			client.Close()
			if !c.delivered {
				return
			}
		}
		_, failure := server.Write(buffer[:n])
		if err != nil || failure != nil {
			return
		}
	}
}

func TestWrite_ReportsOutcomeAfterDisconnect(t *testing.T) {
	t.Parallel()
	var next atomic.Pointer[disconnectPoint]
	db, err := backend.Open(store.Options{
		Location: startProxy(t, storetest.NewLocation(t), &next), Report: func(err error) { t.Error(err) },
	})
	assert.NoError(t, err)
	defer db.Close()
	numbers := store.Records[int]{Kind: "number"}
	var acknowledged []int
	for n, c := range []disconnectPoint{{"BEGIN", false}, {"; COMMIT", true}, {"; COMMIT", false}, {"number", true}, {"BEGIN", true}} {
		next.Store(&c)
		err := db.Write(func(tx *store.Tx) error {
			numbers.Append(tx, store.GlobalOwner, string(rune('a'+n)), n)
			return nil
		})
		if err == nil {
			acknowledged = append(acknowledged, n)
		} else if !store.IsConnectionLost(err) {
			t.Errorf("disconnect %d: %v", n, err)
		}
		if next.Load() != nil {
			t.Errorf("disconnect %d did not occur", n)
		}
	}
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		expected := []int{0, 1, 4}
		assert.Equal(t, "stored", numbers.List(tx, store.GlobalOwner), expected)
		assert.Equal(t, "acknowledged", acknowledged, expected)
		return nil
	}))
}
