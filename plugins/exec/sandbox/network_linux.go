package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
)

// dialTimeout limits a connect on a loopback, which blocks only while the listener's backlog is full.
const dialTimeout = 10 * time.Second

// networkNamespace is created on first use.
type networkNamespace struct {
	mu       sync.Mutex
	file     *os.File
	spawner  *spawner // whose user namespace owns file
	isClosed bool
}

// idleNamespace is created in advance, so that a thread's first command does not wait for the kernel.
var idleNamespace networkNamespace

// prepareIdleNamespace fills idleNamespace.
func prepareIdleNamespace(owner *spawner) {
	idleNamespace.mu.Lock()
	defer idleNamespace.mu.Unlock()
	_ = idleNamespace.createLocked(owner) // the command that needs it gets the same error
}

// prepare starts what the first command needs, while its layout is being built.
func (n *networkNamespace) prepare() {
	if idleHelper.hasHelper(byLandlock) {
		return
	}
	owner, err := getSpawner()
	if err != nil { // the command gets the same error
		return
	}
	idleHelper.fill(byNamespaces)
	if fd, err := n.open(owner); err == nil {
		closeFD(fd)
	}
}

// createLocked creates the namespace, unless it exists and belongs to owner.
func (n *networkNamespace) createLocked(owner *spawner) error {
	if n.file != nil && n.spawner == owner {
		return nil
	}
	file, err := owner.callForFile(createNamespace)
	if err != nil {
		return err
	}
	_ = n.file.Close() // nil, or from a spawner that has exited
	n.file, n.spawner = file, owner
	return nil
}

// open returns a descriptor of the namespace, which the caller closes.
func (n *networkNamespace) open(owner *spawner) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.isClosed {
		return -1, os.ErrClosed
	}
	if n.file == nil {
		idleNamespace.mu.Lock()
		n.file, n.spawner = idleNamespace.file, idleNamespace.spawner
		idleNamespace.file = nil
		idleNamespace.mu.Unlock()
	}
	if err := n.createLocked(owner); err != nil {
		return -1, err
	}
	return subprocess.DuplicateDescriptor(n.file)
}

func (n *networkNamespace) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isClosed = true
	_ = n.file.Close()
}

// createSocket returns a TCP socket in the network. The socket stays in that network in whichever process uses it.
func (n *Network) createSocket(operation spawnerOperation) (*os.File, error) {
	owner, err := getSpawner()
	if err != nil {
		return nil, err
	}
	namespace, err := n.namespace.open(owner)
	if err != nil {
		return nil, err
	}
	defer closeFD(namespace)
	return owner.callForFile(operation, namespace)
}

// Listen listens on a free port of the network's 127.0.0.1.
func (n *Network) Listen() (net.Listener, error) {
	socket, err := n.createSocket(createSocketIPv4)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd := int(socket.Fd())
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(socket)
}

// Dial connects to a loopback address in the network.
func (n *Network) Dial(ctx context.Context, target netip.AddrPort) (net.Conn, error) {
	operation, address := createSocketIPv6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(target.Port()), Addr: target.Addr().As16()})
	if target.Addr().Is4() {
		operation, address = createSocketIPv4, &unix.SockaddrInet4{Port: int(target.Port()), Addr: target.Addr().As4()}
	}
	socket, err := n.createSocket(operation)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd := int(socket.Fd())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(int64(dialTimeout)))); err != nil {
		return nil, err
	}
	err = unix.Connect(fd, address)
	for errors.Is(err, unix.EINTR) && ctx.Err() == nil {
		err = unix.Connect(fd, address)
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	return net.FileConn(socket)
}
