package peeraccount

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
)

// createSocketPair returns a client socket that is connected to ip, and the server's end. An IPv4-mapped ip yields
// an IPv6 socket, which net.Dial would not create.
func createSocketPair(t *testing.T, ip netip.Addr) (client *os.File, server net.Conn) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	assert.NoError(t, err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: port, Addr: ip.As16()})
	if ip.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: ip.As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	assert.NoError(t, err)
	client = os.NewFile(uintptr(fd), "client")
	t.Cleanup(func() { client.Close() })
	assert.NoError(t, unix.Connect(fd, address))
	server, err = listener.Accept()
	assert.NoError(t, err)
	t.Cleanup(func() { server.Close() })
	return client, server
}

func TestCheck_AddressFamilies(t *testing.T) {
	for _, ip := range []string{"127.0.0.1", "::1", "::ffff:127.0.0.1"} {
		t.Run(ip, func(t *testing.T) {
			client, server := createSocketPair(t, netip.MustParseAddr(ip))
			assert.NoError(t, Check(server, "own account only"))
			// The error is ignored because it also causes the client to be rejected.
			owned, _ := isOwnedBy(os.Geteuid()+1, toAddrPort(server.RemoteAddr()), toAddrPort(server.LocalAddr()))
			assert.Equal(t, "owned by another uid", owned, false)

			assert.NoError(t, unix.Shutdown(int(client.Fd()), unix.SHUT_WR))
			assert.NoError(t, Check(server, "own account only"))
			assert.NoError(t, client.Close())
			assert.Equal(t, "a closed socket is rejected", Check(server, "own account only") != nil, true)
		})
	}
}

func TestIsOwnedBy_ListenerIsNotAClient(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	defer listener.Close()
	// The error is ignored because it also causes the client to be rejected.
	owned, _ := isOwnedBy(os.Geteuid(), toAddrPort(listener.Addr()), toAddrPort(listener.Addr()))
	assert.Equal(t, "owned", owned, false)
}
