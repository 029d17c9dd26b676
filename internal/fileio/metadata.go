package fileio

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Metadata is the ownership and extended attributes of a file, which replacing it by a rename would lose.
type Metadata struct {
	// Linked reports that the file has other hard links, which would keep the old content after a rename.
	Linked bool

	uid, gid   int
	attributes map[string][]byte // extended attributes, which on Linux include the ACL
	readErr    error
}

// ReadMetadata returns the metadata of an open file.
func ReadMetadata(file *os.File, info fs.FileInfo) *Metadata {
	stat := info.Sys().(*syscall.Stat_t)
	m := &Metadata{Linked: stat.Nlink > 1, uid: int(stat.Uid), gid: int(stat.Gid), attributes: map[string][]byte{}}
	fd := int(file.Fd())
	for _, name := range listAttributeNames(fd) {
		value, err := readSizedResult(func(buffer []byte) (int, error) { return unix.Fgetxattr(fd, name, buffer) })
		if err == nil {
			m.attributes[name] = value
		}
		m.readErr = errors.Join(m.readErr, err)
	}
	return m
}

// ApplyTo copies as much of the metadata to file as it can, and reports whether it copied all of it. Set the mode
// afterwards, because setting an ACL changes it.
func (m *Metadata) ApplyTo(file *os.File) (isComplete bool) {
	fd, err := int(file.Fd()), m.readErr
	if chownErr := file.Chown(m.uid, m.gid); chownErr != nil { // only root can change the owner
		_ = file.Chown(-1, m.gid)
		err = chownErr
	}
	for _, name := range listAttributeNames(fd) {
		if _, found := m.attributes[name]; !found { // such as an ACL inherited from the directory
			_ = unix.Fremovexattr(fd, name) // a mandatory security label cannot be removed
		}
	}
	for name, value := range m.attributes {
		err = errors.Join(err, unix.Fsetxattr(fd, name, value, 0))
	}
	return err == nil
}

// listAttributeNames returns the names of fd's extended attributes. It omits the capability and integrity attributes,
// which are valid only for the old content.
func listAttributeNames(fd int) []string {
	// An error means that the file system has no extended attributes.
	list, _ := readSizedResult(func(buffer []byte) (int, error) { return unix.Flistxattr(fd, buffer) })
	return slices.DeleteFunc(strings.Split(string(list), "\x00"), func(name string) bool {
		return slices.Contains([]string{"", "security.capability", "security.ima", "security.evm"}, name)
	})
}

// readSizedResult makes a system call twice: with a nil buffer to get the size of the result, and then to read it.
func readSizedResult(call func(buffer []byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	result := make([]byte, size)
	size, err = call(result)
	if err != nil {
		return nil, err
	}
	return result[:size], nil
}
