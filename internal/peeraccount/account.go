// Package peeraccount identifies the OS account at the other end of a loopback TCP connection.
package peeraccount

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
)

// Check returns an error unless the other end of a loopback TCP
// connection belongs to this process's OS account. policy states that rule in the error.
func Check(conn net.Conn, policy string) error {
	owned, err := isOwnedBy(os.Geteuid(), toAddrPort(conn.RemoteAddr()), toAddrPort(conn.LocalAddr()))
	if err != nil {
		return fmt.Errorf("cannot identify the OS account of the client (%w); %s", err, policy)
	}
	if !owned {
		return errors.New(policy)
	}
	return nil
}

// toAddrPort returns an IPv4-mapped address as IPv4, which is how the kernel indexes its socket.
func toAddrPort(address net.Addr) netip.AddrPort {
	addrPort := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(addrPort.Addr().Unmap(), addrPort.Port())
}
