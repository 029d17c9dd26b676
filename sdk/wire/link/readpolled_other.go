//go:build !linux

package link

import "net"

func newReadPolledConn(conn *net.UnixConn) (net.Conn, error) { return conn, nil }
