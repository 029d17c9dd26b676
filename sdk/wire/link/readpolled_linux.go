package link

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
)

// readPolledConn is a socket that is polled only for readability. Go's poller also subscribes to writability,
// which Linux signals whenever the peer reads, so each message would wake its sender again, on the reader's CPU
// time.
type readPolledConn struct {
	net.Conn // closed; used only for its addresses

	socket *os.File // not registered with Go's poller
	epoll  *os.File // an epoll instance that watches socket for EPOLLIN; registered with Go's poller

	rawSocket, rawEpoll syscall.RawConn
}

func newReadPolledConn(conn *net.UnixConn) (net.Conn, error) {
	defer conn.Close()
	fd, err := subprocess.DuplicateDescriptor(conn)
	if err != nil {
		return nil, err
	}
	// os.NewFile does not register a blocking descriptor with the poller.
	err = unix.SetNonblock(fd, false)
	c := &readPolledConn{Conn: conn, socket: os.NewFile(uintptr(fd), "link")}
	err = errors.Join(err, unix.SetNonblock(fd, true), c.createEpoll(fd))
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *readPolledConn) createEpoll(fd int) error {
	epollFD, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	readable := &unix.EpollEvent{Events: unix.EPOLLIN}
	err = errors.Join(unix.EpollCtl(epollFD, unix.EPOLL_CTL_ADD, fd, readable), unix.SetNonblock(epollFD, true))
	c.epoll = os.NewFile(uintptr(epollFD), "link")
	c.rawSocket, _ = c.socket.SyscallConn() // it fails only on a nil file
	c.rawEpoll, _ = c.epoll.SyscallConn()
	return err
}

func (c *readPolledConn) Read(buffer []byte) (n int, err error) {
	waitErr := c.rawEpoll.Read(func(uintptr) bool {
		n, err = c.callWithDescriptor(subprocess.ReadDescriptor, buffer)
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

// Write uses Go's poller only while the socket's send buffer is full.
func (c *readPolledConn) Write(data []byte) (int, error) {
	n, err := c.callWithDescriptor(subprocess.WriteDescriptor, data)
	if !errors.Is(err, unix.EAGAIN) {
		return n, err
	}
	fd, err := subprocess.DuplicateDescriptor(c.socket)
	if err != nil {
		return n, err
	}
	polled := os.NewFile(uintptr(fd), "link")
	defer polled.Close()
	remainderCount, err := polled.Write(data[n:])
	return n + remainderCount, err
}

func (c *readPolledConn) callWithDescriptor(operation func(int, []byte) (int, error), data []byte) (n int, err error) {
	controlErr := c.rawSocket.Control(func(fd uintptr) { n, err = operation(int(fd), data) })
	if controlErr != nil {
		return 0, controlErr
	}
	return n, err
}

func (c *readPolledConn) SetReadDeadline(t time.Time) error { return c.epoll.SetReadDeadline(t) }

// Close shuts the socket down, which also unblocks a pending Write.
func (c *readPolledConn) Close() error {
	err := subprocess.UseDescriptor(c.socket, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
	return errors.Join(err, c.epoll.Close(), c.socket.Close())
}
