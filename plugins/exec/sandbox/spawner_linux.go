package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
)

// spawnerRole is the spawner's argument, in place of a helper's mechanism.
const spawnerRole = "spawner"

// spawnerOperation is the one-byte request to a spawner. The reply is a spawnerReply.
type spawnerOperation byte

const (
	spawnHelper      spawnerOperation = iota // takes the helper's end of its channel, and returns its PID
	createNamespace                          // returns a network namespace whose loopback is up
	createSocketIPv4                         // takes a network namespace, and returns a TCP socket in it
	createSocketIPv6
)

type spawnerReply struct{ PID, Errno uint32 }

// spawner is a process that owns one user namespace and starts every helper in it. A helper can join only a network namespace
// of its own user namespace, and a Go process, having several threads, cannot join a user namespace later.
type spawner struct {
	mu     sync.Mutex // held from a request to its reply
	socket channel
}

var errSpawnerExited = errors.New("the sandbox's spawner has exited")

var currentSpawner struct {
	mu      sync.Mutex
	spawner *spawner
}

// getSpawner starts the spawner on first use. It exits with the plugin.
func getSpawner() (_ *spawner, err error) {
	currentSpawner.mu.Lock()
	defer currentSpawner.mu.Unlock()
	if currentSpawner.spawner == nil {
		currentSpawner.spawner, err = startSpawner()
	}
	return currentSpawner.spawner, err
}

func startSpawner() (*spawner, error) {
	attributes := &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWUSER,
		UidMappings: buildIDMappings("/proc/self/uid_map", os.Geteuid()),
		GidMappings: buildIDMappings("/proc/self/gid_map", os.Getegid()),
		// To mount, for the monitor's setns, for the socket supervisor's pidfd_getfd, and to bring a loopback up.
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SYS_PTRACE, unix.CAP_NET_ADMIN},
	}
	cmd, socket, err := startSelf(spawnerRole, []string{"GOMAXPROCS=1"}, attributes)
	if err != nil {
		return nil, err
	}
	go waitForExit(cmd)
	return &spawner{socket: socket}, nil
}

// startSelf starts this program in role, and returns the channel to it.
func startSelf(role string, env []string, attributes *syscall.SysProcAttr) (*exec.Cmd, channel, error) {
	self, err := subprocess.SelfPath()
	if err != nil {
		return nil, channel{}, err
	}
	pluginEnd, childEnd, err := newChannel()
	if err != nil {
		return nil, channel{}, err
	}
	defer childEnd.Close()
	cmd := &exec.Cmd{
		Path: self, Args: []string{helperName, role}, Env: env, Dir: "/", ExtraFiles: []*os.File{childEnd}, SysProcAttr: attributes,
	}
	if err := subprocess.Start(cmd); err != nil {
		_ = pluginEnd.Close()
		return nil, channel{}, fmt.Errorf("cannot start the helper: %w", errors.Unwrap(err))
	}
	return cmd, pluginEnd, nil
}

// call performs operation in the spawner. After errSpawnerExited, [getSpawner] starts another.
func (s *spawner) call(operation spawnerOperation, arguments ...int) (pid int, fds []int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reply spawnerReply
	encoded := make([]byte, binary.Size(reply))
	err = s.socket.sendDescriptors([]byte{byte(operation)}, arguments)
	if err == nil {
		fds, err = s.socket.receiveDescriptors(encoded)
	}
	if err == nil {
		_, err = binary.Decode(encoded, binary.NativeEndian, &reply)
	}
	switch {
	case err != nil:
		s.discard()
		return 0, nil, fmt.Errorf("%w: %w", errSpawnerExited, err)
	case reply.Errno != 0:
		return 0, nil, syscall.Errno(reply.Errno)
	}
	return int(reply.PID), fds, nil
}

func (s *spawner) discard() {
	_ = s.socket.Close()
	currentSpawner.mu.Lock()
	defer currentSpawner.mu.Unlock()
	if currentSpawner.spawner == s {
		currentSpawner.spawner = nil
	}
}

// callForFile is call for an operation that returns a descriptor.
func (s *spawner) callForFile(operation spawnerOperation, arguments ...int) (*os.File, error) {
	_, fds, err := s.call(operation, arguments...)
	if err != nil {
		return nil, err
	}
	if len(fds) == 0 { // the kernel drops a descriptor that exceeds RLIMIT_NOFILE
		return nil, unix.EMFILE
	}
	return os.NewFile(uintptr(fds[0]), "sandbox"), nil
}

// serveSpawner is the spawner's main loop. It returns when the plugin has exited.
func serveSpawner(plugin channel) error {
	_ = unix.CloseRange(channelFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC) // the helper reports a kernel without it
	for {
		var operation [1]byte
		arguments, err := plugin.receiveDescriptors(operation[:])
		if err != nil {
			return err
		}
		var reply spawnerReply
		results, err := performOperation(spawnerOperation(operation[0]), arguments, &reply)
		if err != nil {
			errno, isErrno := errors.AsType[syscall.Errno](err)
			if !isErrno {
				errno = unix.EINVAL
			}
			reply.Errno, results = uint32(errno), nil
		}
		encoded, err := binary.Append(nil, binary.NativeEndian, reply)
		if err == nil {
			err = plugin.sendDescriptors(encoded, results)
		}
		if err != nil {
			return err
		}
		for _, fd := range append(arguments, results...) {
			closeFD(fd)
		}
	}
}

func performOperation(operation spawnerOperation, arguments []int, reply *spawnerReply) (results []int, err error) {
	switch {
	case operation == createNamespace:
		return runOnDisposableThread(unshareNetwork)
	case len(arguments) != 1:
		return nil, unix.EMFILE
	case operation == spawnHelper:
		pid, err := forkHelper(arguments[0])
		reply.PID = uint32(pid)
		return nil, err
	}
	family := unix.AF_INET
	if operation == createSocketIPv6 {
		family = unix.AF_INET6
	}
	return runOnDisposableThread(func() (int, error) {
		if err := unix.Setns(arguments[0], unix.CLONE_NEWNET); err != nil {
			return -1, err
		}
		return unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	})
}

// forkHelper starts a helper as a child of the plugin, which can then wait for it.
func forkHelper(helperEnd int) (int, error) {
	self, err := subprocess.SelfPath()
	if err != nil {
		return 0, err
	}
	return syscall.ForkExec(self, []string{helperName, string(byNamespaces)}, &syscall.ProcAttr{
		Env: getHelperEnvironment(), Files: []uintptr{0, 1, 2, uintptr(helperEnd)},
		Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_PARENT | unix.CLONE_NEWPID | unix.CLONE_NEWIPC},
	})
}

// runOnDisposableThread runs open on a thread that then exits, since no thread can return to the host's network namespace.
func runOnDisposableThread(open func() (int, error)) (fds []int, err error) {
	var group sync.WaitGroup
	group.Go(func() {
		runtime.LockOSThread()
		var fd int
		fd, err = open()
		fds = []int{fd}
	})
	group.Wait()
	return fds, err
}

// unshareNetwork moves the calling thread to a new network namespace with only a loopback, and returns that namespace.
func unshareNetwork() (int, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return -1, err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return -1, err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return -1, err
	}
	return unix.IoctlRetInt(socket, unix.SIOCGSKNS)
}
