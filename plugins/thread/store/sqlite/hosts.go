package sqlite

import (
	"context"
	"fmt"
	"hash/fnv"
	"os"
	"sync"
	"syscall"

	"spindle/plugins/thread/store"
)

// All hosts of a SQLite store run on one machine, so a host is alive if its process is. A host in another PID namespace
// cannot look up that process, so each host's plugin also locks one byte of the hosts file.

// newHostsFileOpener returns a function that opens the hosts file once. The file is never closed, because that would
// release the process's lock.
func newHostsFileOpener(storePath string) func() (*os.File, error) {
	return sync.OnceValues(func() (*os.File, error) { return os.OpenFile(storePath+".hosts", os.O_CREATE|os.O_RDWR, 0o600) })
}

// applyHostLock runs an fcntl lock command on the byte of the hosts file that belongs to owner.
func (d *dialect) applyHostLock(owner store.LeaseOwner, command int, kind int16) (syscall.Flock_t, error) {
	hash := fnv.New64a()
	fmt.Fprint(hash, owner.HostID)
	lock := syscall.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}
	file, err := d.openHostsFile()
	if err == nil {
		err = syscall.FcntlFlock(file.Fd(), command, &lock)
	}
	if err != nil {
		err = fmt.Errorf("cannot lock the thread store's hosts file: %w", err)
	}
	return lock, err
}

func (d *dialect) StartHeartbeat(_ context.Context, _ *store.Store, owner store.LeaseOwner) error {
	_, err := d.applyHostLock(owner, syscall.F_SETLK, syscall.F_RDLCK)
	return err
}

func (d *dialect) IsAlive(tx *store.Tx, owner store.LeaseOwner) bool {
	if owner.Namespace == store.ReadPIDNamespace() {
		return owner.IsRunningLocally()
	}
	other, err := d.applyHostLock(owner, syscall.F_GETLK, syscall.F_WRLCK)
	tx.Fail(err)
	return other.Type != syscall.F_UNLCK
}
