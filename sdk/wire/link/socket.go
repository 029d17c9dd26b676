package link

import (
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// sendBufferBytes lets the sender of a large payload continue before the receiver has read it.
const sendBufferBytes = 1 << 20

// socketCredentials adds no security: the socket's private directory provides it. Credentials are the only hook
// through which go-plugin exposes the socket on both sides.
type socketCredentials struct {
	credentials.TransportCredentials
}

func newSocketCredentials() socketCredentials { return socketCredentials{insecure.NewCredentials()} }

func (c socketCredentials) Clone() credentials.TransportCredentials { return c }

func (c socketCredentials) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c.ServerHandshake(conn)
}

func (c socketCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if socket, ok := conn.(*net.UnixConn); ok { // a plugin in another language may listen on TCP
		_ = socket.SetWriteBuffer(sendBufferBytes) // an optimization; failure is harmless
		var err error
		conn, err = newReadPolledConn(socket)
		if err != nil {
			return nil, nil, err
		}
	}
	return c.TransportCredentials.ServerHandshake(conn)
}
