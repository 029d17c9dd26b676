package search

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const listingGrowthBytes = 32 << 10

// listing is the raw dirent records of a directory. Unlike [os.ReadDir], it allocates nothing per entry, which matters
// because most entries do not match.
type listing []byte

func openDir(dir string) (int, error) {
	for {
		fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// read reuses the buffer of l. On an error, it also returns the entries read so far.
func (l listing) read(fd int) (listing, error) {
	for l = l[:0]; ; {
		l = slices.Grow(l, listingGrowthBytes)
		n, err := unix.ReadDirent(fd, l[len(l):cap(l)])
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return l, err
		}
		l = l[:len(l)+max(n, 0)]
	}
}

// all yields each name and its kind, such as [unix.DT_DIR].
func (l listing) all() iter.Seq2[[]byte, byte] {
	const (
		lengthOffset = unsafe.Offsetof(unix.Dirent{}.Reclen)
		kindOffset   = unsafe.Offsetof(unix.Dirent{}.Type)
		nameOffset   = unsafe.Offsetof(unix.Dirent{}.Name)
	)
	return func(yield func([]byte, byte) bool) {
		for rest := l; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[lengthOffset:])]
			rest = rest[len(record):]
			name := record[nameOffset:]
			name = name[:bytes.IndexByte(name, 0)]
			if string(name) != "." && string(name) != ".." && !yield(name, record[kindOffset]) {
				return
			}
		}
	}
}
