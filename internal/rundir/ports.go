package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// portPrefix followed by a port number is the name of the empty file that publishes the port.
const portPrefix = "port-"

// PublishPort records that the host accepts clients without a token on a TCP port, so that the sandboxes of the
// user's other hosts block that port too.
func (d *Dir) PublishPort(port uint16) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ports = append(d.ports, port)
	return d.writePorts()
}

func (d *Dir) writePorts() error {
	var errs []error
	for _, port := range d.ports {
		errs = append(errs, os.WriteFile(filepath.Join(d.Path, fmt.Sprint(portPrefix, port)), nil, 0o600))
	}
	return errors.Join(errs...)
}

// ListOpenPorts returns the ports that the user's running hosts have published.
func ListOpenPorts() []uint16 {
	for _, parent := range listParents() {
		if checkPrivateDir(parent) == nil {
			return listPortsIn(parent)
		}
	}
	return nil
}

func listPortsIn(parent string) (ports []uint16) {
	names, _ := fs.Glob(os.DirFS(parent), "*/"+portPrefix+"*") // the pattern is valid
	for _, name := range names {
		port, err := strconv.ParseUint(strings.TrimPrefix(filepath.Base(name), portPrefix), 10, 16)
		if err == nil && isHostRunning(filepath.Join(parent, filepath.Dir(name))) {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}

// isHostRunning reports whether the lock in dir is held. It also returns true if the lock cannot be tested.
func isHostRunning(dir string) bool {
	lock := flock.New(filepath.Join(dir, lockName), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	acquired, _ := lock.TryRLock() // false on an error
	return !acquired
}
