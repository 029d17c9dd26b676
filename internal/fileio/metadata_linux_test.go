package fileio_test

import (
	"encoding/binary"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/internal/fileio"
)

const accessACL = "system.posix_acl_access"

// encodeReaderACL returns an ACL in Linux's xattr format, with mode 0640 and read permission for one more user.
func encodeReaderACL(t *testing.T, user int) string {
	const version, noID = 2, ^uint32(0)
	acl, err := binary.Append(nil, binary.LittleEndian, []uint32{
		version, 6<<16 | 0x01, noID, 4<<16 | 0x02, uint32(user), 0x04, noID, 4<<16 | 0x10, noID, 0x20, noID,
	})
	assert.NoError(t, err)
	return string(acl)
}

func getAttribute(path, name string) string {
	value := make([]byte, 100)
	n, _ := unix.Getxattr(path, name, value) // a missing attribute reads as ""
	return string(value[:max(n, 0)])
}

func TestWriteAtomic_PreservesExtendedAttributes(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/f"
	assert.NoError(t, fileio.CreateAtomic(path, []byte("old")))
	attributes := map[string]string{"user.tag": "blue", accessACL: encodeReaderACL(t, os.Getuid())}
	for name, value := range attributes {
		assert.NoError(t, unix.Setxattr(path, name, []byte(value), 0))
	}
	oldFile, err := os.Open(path)
	assert.NoError(t, err)
	defer oldFile.Close()
	assert.NoError(t, fileio.WriteAtomic(path, []byte("new"), 0o644))
	assertOnlyFile(t, path, "new", 0o640)
	for name, expected := range attributes {
		assert.Equal(t, name, getAttribute(path, name), expected)
	}
	oldContent, err := io.ReadAll(oldFile)
	assert.NoError(t, err)
	assert.Equal(t, "content of the file opened before the write", string(oldContent), "old")
}

func TestWriteAtomic_DoesNotInheritDefaultACL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	assert.WriteFile(t, dir+"/f", "old")
	assert.NoError(t, unix.Setxattr(dir, "system.posix_acl_default", []byte(encodeReaderACL(t, os.Getuid())), 0))
	assert.NoError(t, fileio.WriteAtomic(dir+"/f", []byte("new"), 0o644))
	assert.Equal(t, "ACL", getAttribute(dir+"/f", accessACL), "")
}
