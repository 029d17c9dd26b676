package terminal

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spindle/internal/panics"
)

// maxPatchRequestBytes exceeds the exec plugin's limit on a patch, which reports a longer one.
const maxPatchRequestBytes = 65 << 20

// PatchFunc applies a patch that a running command has passed to the apply_patch program in the directory cwd.
type PatchFunc func(cwd, patch string) (summary string, err error)

// patchChannel receives the requests of one command's apply_patch program. The program creates a subdirectory with the file
// "patch" and the FIFO "status", and writes its name to the FIFO "requests". The command can write anything there, so every
// access goes through an [os.Root] and never blocks.
type patchChannel struct {
	dir      string
	fifo     *os.File
	requests chan string
	closed   chan struct{}
}

func openPatchChannel(parentDir string) (*patchChannel, error) {
	dir, err := os.MkdirTemp(parentDir, "patch-")
	if err != nil {
		return nil, err
	}
	channel := &patchChannel{dir: dir, requests: make(chan string), closed: make(chan struct{})}
	path := filepath.Join(dir, "requests")
	err = syscall.Mkfifo(path, 0o600)
	if err == nil {
		channel.fifo, err = os.OpenFile(path, os.O_RDWR, 0) // as a writer too, so that it never reads EOF
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	go panics.Log(channel.forwardRequests)
	return channel, nil
}

func (c *patchChannel) forwardRequests() {
	for lines := bufio.NewScanner(c.fifo); lines.Scan(); {
		select {
		case c.requests <- lines.Text():
		case <-c.closed:
			return
		}
	}
}

func (c *patchChannel) close() {
	close(c.closed)
	go func() {
		defer os.RemoveAll(c.dir)
		defer c.fifo.Close()
		_ = writeWithoutBlocking(c.fifo, "\n") // macOS does not interrupt the read of a FIFO that is closed
	}()
}

// serveRequest fails if the program is no longer waiting for the result.
func (c *patchChannel) serveRequest(name string, applyPatch PatchFunc) error {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	status, err := root.OpenFile(name+"/status", os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer status.Close()
	var result string
	request, err := readPatchRequest(root, name)
	if err == nil {
		cwd, patch, _ := strings.Cut(request, "\x00")
		result, err = applyPatch(cwd, patch)
	}
	exitCode := "0\n"
	if err != nil {
		exitCode, result = "1\n", err.Error()
	}
	file, err := root.OpenFile(name+"/result", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(file, strings.TrimSuffix(result, "\n"))
		err = errors.Join(err, file.Close())
	}
	return errors.Join(err, writeWithoutBlocking(status, exitCode))
}

func writeWithoutBlocking(fifo *os.File, text string) error {
	conn, err := fifo.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := conn.Control(func(fd uintptr) { _, err = syscall.Write(int(fd), []byte(text)) })
	return errors.Join(controlErr, err)
}

func readPatchRequest(root *os.Root, name string) (string, error) {
	file, err := root.OpenFile(name+"/patch", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxPatchRequestBytes {
		return "", errors.New("the patch is not a regular file of at most 64 MiB")
	}
	request, err := io.ReadAll(io.LimitReader(file, maxPatchRequestBytes))
	return string(request), err
}
