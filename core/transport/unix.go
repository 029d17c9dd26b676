package transport

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"spindle/sdk/client"
)

// ResolveSocketPath returns the file path of a unix://[PATH] address.
func ResolveSocketPath(address, home string) string {
	path := strings.TrimPrefix(address, "unix://")
	if path == "" {
		path = filepath.Join(home, "app-server-control", "app-server-control.sock")
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// listenUnix binds a socket in the private runtime directory and makes path a symlink to it. Other users therefore
// cannot reach it even before its mode is set, its real path is short, and sandboxes hide it along with that
// directory.
func listenUnix(path, runtimeDir string) (listener net.Listener, removeSymlink func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, err
	}
	// The lock prevents two servers from both replacing one stale socket.
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return nil, nil, err
	}
	defer lock.Close()
	if err := removeStaleSocket(path); err != nil {
		return nil, nil, err
	}
	dir, err := os.MkdirTemp(runtimeDir, "")
	if err != nil {
		return nil, nil, err
	}
	socketPath := filepath.Join(dir, "s")
	listener, err = net.Listen("unix", socketPath)
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(os.Chmod(socketPath, 0o600), os.Symlink(socketPath, path)); err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	return listener, func() {
		if target, _ := os.Readlink(path); target == socketPath {
			_ = os.Remove(path) // the next server removes a stale symlink
		}
	}, nil
}

func removeStaleSocket(path string) error {
	conn, err := client.DialUnix(context.Background(), path)
	if err == nil {
		return errors.Join(fmt.Errorf("app-server control socket is already in use at %s", path), conn.Close())
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("cannot listen at %s: it exists and is not a socket", path)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
