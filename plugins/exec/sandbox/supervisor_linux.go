package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is struct seccomp_notif.
type notification struct {
	id       uint64
	threadID uint32
	_        uint32
	call     int32
	_        uint32
	_        uint64
	args     [6]uint64
}

// notificationResponse is struct seccomp_notif_resp.
type notificationResponse struct {
	id            uint64
	_             int64
	negativeErrno int32
	flags         uint32
}

// socketSupervisor decides a command's connect calls where Landlock cannot restrict unix sockets.
// It performs each call itself, on its own copies of the descriptor and the address: if the kernel
// resumed the call, another thread of the command could swap either one after the check.
type socketSupervisor struct {
	layout   *Layout
	listener int
	root     int // the command's /

	// isLandlocked means that Landlock decides every connect that the supervisor does not perform. It then performs only
	// those to the private network's sockets.
	isLandlocked bool

	mu         sync.Mutex
	ownSockets map[socketID]bool // on which the command has called listen
	netlink    int               // a sock_diag socket in the command's network namespace
}

// restrictUnixSockets closes the unix sockets created outside. Without a supervisor, it closes all but stream pairs.
func restrictUnixSockets(mechanism enforcement, layout *Layout, abi int) error {
	if mechanism == byNamespaces && startSupervisor(newFilter(), layout, abi) == nil {
		return nil
	}
	if len(layout.UnixSockets) > 0 {
		return fmt.Errorf("allowing the unix socket %s needs Landlock ABI %d, or user namespaces and seccomp notification (Linux 5.19)",
			layout.UnixSockets[0], abiSockets)
	}
	f := newFilter()
	f.denyUnixDatagrams()
	f.denyIf(unix.SYS_SOCKET, 0, ^uint32(0), unix.AF_UNIX)
	_, err := f.install(0)
	return err
}

// startSupervisor adds its rules to f and installs it. It must run on the thread that starts the command.
func startSupervisor(f filter, layout *Layout, abi int) error {
	root, err := openNoFollow("/", unix.O_PATH)
	if err != nil {
		return err
	}
	netlink, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	f.notify(unix.SYS_CONNECT)
	if abi < abiSockets {
		f.denyUnixDatagrams()
	}
	if !layout.hasPrivateNetwork {
		f.notify(unix.SYS_LISTEN)
	}
	// Without the second flag, a signal would restart a call that the supervisor has already performed.
	listener, err := f.install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if err != nil {
		return err
	}
	s := &socketSupervisor{
		layout: layout, listener: listener, root: root, isLandlocked: abi >= abiSockets, ownSockets: map[socketID]bool{}, netlink: netlink,
	}
	go s.serveNext()
	return nil
}

// serveNext handles one notification. It starts the next goroutine first, since a connect can block.
func (s *socketSupervisor) serveNext() {
	var request notification
	err := s.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&request))
	if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) {
		closeFD(s.listener) // the command's calls fail from now on
		return
	}
	go s.serveNext()
	if err != nil {
		return
	}
	response := notificationResponse{id: request.id}
	if s.isLandlocked && !s.isSharedSocketCall(&request) {
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	} else if err := s.performCall(&request); err != nil {
		errno, isErrno := errors.AsType[unix.Errno](err)
		if !isErrno {
			errno = unix.EACCES
		}
		response.negativeErrno = -int32(errno)
	}
	_ = s.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // fails if the caller has been killed
}

// isSharedSocketCall reports whether a connect names the file of a socket in the private network. It only selects who performs
// the call: both performCall and Landlock check the address again.
func (s *socketSupervisor) isSharedSocketCall(request *notification) bool {
	address, err := readAddress(request)
	if err != nil || len(address) < 3 || binary.NativeEndian.Uint16(address) != unix.AF_UNIX || address[2] == 0 {
		return false
	}
	file, bound, err := s.openSocketFile(address[2:], request.threadID)
	if err != nil {
		return false
	}
	closeFD(file)
	return s.isOwnAddress(bound)
}

func (s *socketSupervisor) ioctl(operation uintptr, argument unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.listener), operation, uintptr(argument))
	if errno != 0 {
		return errno
	}
	return nil
}

func (s *socketSupervisor) performCall(request *notification) error {
	socket, err := s.copyDescriptor(request.threadID, int(int32(request.args[0])))
	if err != nil {
		return err
	}
	defer closeFD(socket)
	domain, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil {
		return err
	}
	if request.call == unix.SYS_LISTEN {
		if domain == unix.AF_UNIX {
			s.addOwnSocket(socket)
		}
		return unix.Listen(socket, int(int32(request.args[1])))
	}
	address, err := readAddress(request)
	switch {
	case err != nil:
		return err
	case domain == unix.AF_UNIX:
		return s.connectUnix(socket, address, request.threadID)
	case isClosedPort(s.layout, socket, address): // the command's Landlock rules do not bind this thread
		return unix.EACCES
	}
	return connectRaw(socket, address)
}

func (s *socketSupervisor) copyDescriptor(threadID uint32, fd int) (int, error) {
	statusFD, err := unix.Openat(s.root, fmt.Sprintf("proc/%d/status", threadID), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	statusFile := os.NewFile(uintptr(statusFD), "status")
	defer statusFile.Close()
	status, err := io.ReadAll(statusFile)
	if err != nil {
		return -1, err
	}
	_, rest, _ := strings.Cut(string(status), "\nTgid:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	pid, err := strconv.Atoi(digits)
	if err != nil {
		return -1, err
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(pidfd)
	return unix.PidfdGetfd(pidfd, fd, 0)
}

// readAddress copies the struct sockaddr of a connect call.
func readAddress(request *notification) ([]byte, error) {
	const familySize, storageSize = 2, 128
	size := int(int32(request.args[2]))
	if size < familySize || size > storageSize {
		return nil, unix.EINVAL
	}
	address := make([]byte, size)
	local := []unix.Iovec{{Base: &address[0], Len: uint64(size)}}
	remote := []unix.RemoteIovec{{Base: uintptr(request.args[1]), Len: size}}
	if count, err := unix.ProcessVMReadv(int(request.threadID), local, remote, 0); err != nil || count != size {
		return nil, unix.EFAULT
	}
	return address, nil
}

func isClosedPort(layout *Layout, socket int, address []byte) bool {
	if len(address) < 4 || !slices.Contains(layout.ClosedPorts, binary.BigEndian.Uint16(address[2:])) {
		return false
	}
	kind, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE)
	return err != nil || kind != unix.SOCK_DGRAM
}

func connectRaw(socket int, address []byte) error {
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address)))
	if errno != 0 {
		return errno
	}
	return nil
}

func (s *socketSupervisor) connectUnix(socket int, address []byte, threadID uint32) error {
	name := address[2:]
	if len(name) == 0 || binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
		return unix.EINVAL
	}
	if name[0] == 0 {
		if !s.layout.hasPrivateNetwork && !s.isOwnAddress(socketAddress{abstractName: string(name)}) {
			return unix.EPERM
		}
		return connectRaw(socket, address)
	}
	file, bound, err := s.openSocketFile(name, threadID)
	if err != nil {
		return err
	}
	defer closeFD(file)
	filePath := fmt.Sprint("/proc/self/fd/", file)
	if !s.isAllowedFile(filePath) && !s.isOwnAddress(bound) {
		return unix.EACCES
	}
	return unix.Connect(socket, &unix.SockaddrUnix{Name: filePath})
}

// openSocketFile resolves a sun_path as the thread threadID would.
func (s *socketSupervisor) openSocketFile(name []byte, threadID uint32) (file int, _ socketAddress, err error) {
	name, _, _ = bytes.Cut(name, []byte{0})
	path := string(name)
	if !filepath.IsAbs(path) {
		var cwd [unix.PathMax]byte
		size, err := unix.Readlinkat(s.root, fmt.Sprintf("proc/%d/cwd", threadID), cwd[:])
		if err != nil {
			return -1, socketAddress{}, err
		}
		path = string(cwd[:size]) + "/" + path
	}
	file, err = unix.Openat2(s.root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return -1, socketAddress{}, err
	}
	var stat unix.Stat_t
	_ = unix.Fstat(file, &stat) // cannot fail on an open descriptor
	return file, socketAddress{device: stat.Dev, inode: uint32(stat.Ino)}, nil
}

func (s *socketSupervisor) isAllowedFile(descriptorPath string) bool {
	path, err := os.Readlink(descriptorPath)
	return err == nil && slices.ContainsFunc(listAllowedSockets(s.layout), func(allowed string) bool { return isWithin(path, allowed) })
}

func (s *socketSupervisor) addOwnSocket(socket int) {
	if id, err := getSocketID(socket); err == nil { // otherwise it counts as created outside
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ownSockets[id] = true
	}
}

// isOwnAddress reports whether a socket of the command, or of its private network, is currently bound to address. It removes
// the entries of closed sockets.
func (s *socketSupervisor) isOwnAddress(address socketAddress) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.layout.hasPrivateNetwork {
		bound, err := listBoundAddresses(s.netlink)
		return err == nil && slices.Contains(bound, address)
	}
	maps.DeleteFunc(s.ownSockets, func(id socketID, _ bool) bool {
		bound, err := querySocketAddress(s.netlink, id)
		found = found || err == nil && bound == address
		return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE)
	})
	return found
}
