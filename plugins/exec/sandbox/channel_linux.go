package sandbox

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// helperJob is the command that a helper runs. If Path is empty, the helper only builds the sandbox.
type helperJob struct {
	Layout   *Layout
	Path     string
	Dir      string
	Terminal string

	// HasNamespace means that the last descriptor of the job is a network namespace to join.
	HasNamespace bool

	// Argv and Env are joined by NULs, since they need not be UTF-8.
	Argv, Env []byte
}

// helperReport is sent twice: when the command has started or failed to start, and when it has exited.
type helperReport struct {
	SetupError string        `json:",omitzero"`
	Errno      syscall.Errno `json:",omitzero"`
	Code       int           `json:",omitzero"`
}

// channel is a socket between the plugin and a helper.
type channel struct {
	*os.File
	decoder *jsontext.Decoder
}

func newChannel() (pluginEnd channel, helperEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return channel{}, nil, err
	}
	return openChannel(fds[0]), os.NewFile(uintptr(fds[1]), "helper"), nil
}

func openChannel(fd int) channel {
	file := os.NewFile(uintptr(fd), "helper")
	return channel{file, jsontext.NewDecoder(file)}
}

func (c channel) send(message any) error { return json.MarshalWrite(c, message) }

func (c channel) receive(message any) error { return json.UnmarshalDecode(c.decoder, message) }

// sendJob passes the stdout, stderr and optional stdin descriptors in a one-byte message, and then sends the job.
// namespace is a network namespace, or -1.
func (c channel) sendJob(layout *Layout, command Command, namespace int) error {
	var fds []int
	for _, file := range []*os.File{command.Stdout, command.Stderr, command.Stdin} {
		if file != nil {
			fds = append(fds, int(file.Fd()))
		}
	}
	if namespace >= 0 {
		fds = append(fds, namespace)
	}
	if err := c.sendDescriptors([]byte{0}, fds); err != nil {
		return err
	}
	return c.send(helperJob{
		Layout: layout, Path: command.Path, Dir: command.Dir, Terminal: command.Terminal, HasNamespace: namespace >= 0,
		Argv: joinByNUL(command.Argv), Env: joinByNUL(command.Env),
	})
}

func (c channel) receiveJob() (j helperJob, fds []int, err error) {
	fds, err = c.receiveDescriptors(make([]byte, 1))
	if err == nil {
		err = c.receive(&j)
	}
	return j, fds, err
}

// sendDescriptors sends a message that is short enough not to be split, with fds.
func (c channel) sendDescriptors(message []byte, fds []int) error {
	return unix.Sendmsg(int(c.Fd()), message, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}

// receiveDescriptors fills message and returns the descriptors that were sent with it.
func (c channel) receiveDescriptors(message []byte) (fds []int, err error) {
	const maxDescriptors = 4
	rights := make([]byte, unix.CmsgSpace(maxDescriptors*4))
	var n, size int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, size, _, _, err = unix.Recvmsg(int(c.Fd()), message, rights, unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil || n != len(message) {
		return nil, errors.Join(err, io.EOF)
	}
	messages, err := unix.ParseSocketControlMessage(rights[:size])
	if len(messages) > 0 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	return fds, err
}
