package sqlite

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// SQLite's WAL index is shared memory, so two machines that open one store over a network file system corrupt it. On
// such a file system, the owner file names the machine that has the store open, and each of its processes holds a
// shared lock on the users file.
const (
	ownerFileSuffix = ".machine"
	usersFileSuffix = ".users"
)

// machine identifies a running kernel by bootID, which its containers share. Only name survives a reboot.
type machine struct{ bootID, name string }

// lockForMachine fails if another machine may have the store at path open, and excludes other machines until unlock is called.
func lockForMachine(path string) (unlock func(), err error) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil { // a new store does not exist yet
		path = resolved
	}
	dir := filepath.Dir(path)
	if !mayBeRemote(dir) {
		return func() {}, nil
	}
	name, _ := os.Hostname() // an empty name differs from that of any other machine
	users, err := acquireMachineLock(path, machine{bootID: store.ReadBootID(), name: name}, hasLocalLocks(dir))
	if err != nil {
		return nil, err
	}
	return func() { _ = users.Close() }, nil // the lock ends with the process at the latest
}

// acquireMachineLock records self as the owner. If locksAreLocal, the users file cannot show that the last owner has exited.
func acquireMachineLock(path string, self machine, locksAreLocal bool) (*flock.Flock, error) {
	ownerFile, err := os.OpenFile(path+ownerFileSuffix, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, newLockError(path, err)
	}
	defer ownerFile.Close()
	owner, err := lockAndReadOwner(ownerFile)
	if err != nil {
		return nil, newLockError(path, err)
	}
	users := flock.New(path+usersFileSuffix, flock.SetFlag(os.O_CREATE|os.O_RDWR)) // NFS needs write access for an exclusive lock
	isUnused, err := users.TryLock()
	if err := errors.Join(err, users.Unlock()); err != nil {
		return nil, newLockError(path, err)
	}
	if owner != (machine{}) && owner.bootID != self.bootID {
		const format = "the thread store %s is %s the machine %q, and use by two machines corrupts it: stop Spindle there%s, " +
			"or set `store` in config.yaml to a local file or a PostgreSQL URL"
		if !isUnused {
			return nil, protocol.Internal("storeBusy", format, path, "open on", owner.name, "")
		}
		if locksAreLocal && owner.name != self.name {
			return nil, protocol.Internal("storeBusy", format, path, "on a file system without shared locks and was last opened by",
				owner.name, " and delete "+ownerFile.Name())
		}
	}
	if owner != self {
		err = writeOwner(ownerFile, self)
	}
	if err == nil {
		err = users.RLock()
	}
	if err != nil {
		return nil, newLockError(path, err)
	}
	return users, nil
}

// lockAndReadOwner locks file until it is closed. It reads through the same descriptor, because locks on SMB are mandatory.
func lockAndReadOwner(file *os.File) (machine, error) {
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return machine{}, err
	}
	content, err := io.ReadAll(file)
	line, _, _ := strings.Cut(string(content), "\n")
	bootID, name, _ := strings.Cut(line, " ")
	return machine{bootID: bootID, name: name}, err
}

// writeOwner overwrites the first line, so that a crash cannot leave the file empty.
func writeOwner(file *os.File, owner machine) error {
	length, err := file.WriteAt([]byte(owner.bootID+" "+owner.name+"\n"), 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(length)), file.Sync())
}

func newLockError(path string, cause error) error {
	return fmt.Errorf("cannot lock the thread store %s, which may be on a network file system: %w", path, cause)
}
