package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

var errNoPrivateLoopback = errors.New("a private loopback needs Linux")

type networkNamespace struct{}

func (networkNamespace) prepare() {}
func (networkNamespace) close()   {}

// Listen fails, since macOS has no network namespaces.
func (*Network) Listen() (net.Listener, error) { return nil, errNoPrivateLoopback }

// Dial fails, since macOS has no network namespaces.
func (*Network) Dial(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errNoPrivateLoopback
}
