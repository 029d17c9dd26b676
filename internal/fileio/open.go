package fileio

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// OpenRegular opens a regular file for reading. It fails immediately with [ErrNotRegular] for any other file type,
// because opening or reading a FIFO or a device can block forever.
func OpenRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path) // before the open, because opening a device can have side effects
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return file, info, err
}

// ErrTooLarge is the cause when a file is longer than the limit given to [ReadRegular].
var ErrTooLarge = errors.New("the file is too large")

// ReadRegular returns the content of a regular file of at most limit bytes.
func ReadRegular(path string, limit int64) ([]byte, error) {
	file, info, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() <= limit {
		// The size is only a hint: the file can grow, and files in /proc report 0.
		data, err := io.ReadAll(io.LimitReader(file, limit+1))
		if int64(len(data)) <= limit {
			return data, err
		}
	}
	return nil, &fs.PathError{Op: "read", Path: path, Err: ErrTooLarge}
}
