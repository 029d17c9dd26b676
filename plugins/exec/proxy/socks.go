package proxy

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// From RFC 1928.
const (
	socksVersion = 5

	methodNoAuthentication = 0
	methodNoneAcceptable   = 0xff

	commandConnect = 1

	addressIPv4 = 1
	addressName = 3
	addressIPv6 = 4

	replySucceeded          = 0
	replyFailure            = 1
	replyNotAllowed         = 2
	replyHostUnreachable    = 4
	replyCommandUnsupported = 7
	replyAddressUnsupported = 8
)

// ServeSOCKS serves SOCKS5 on listener until ctx ends, and then closes it and every connection.
func (p *Proxy) ServeSOCKS(ctx context.Context, listener net.Listener) {
	ServeConnections(ctx, listener, func(client net.Conn) {
		_ = client.SetDeadline(time.Now().Add(handshakeTimeout)) // fails only if client is closed, as do the writes below
		if !negotiateMethod(client) {
			return
		}
		destination, reply := readRequest(client)
		_ = client.SetDeadline(time.Time{})
		if reply != replySucceeded {
			writeReply(client, reply)
			return
		}
		upstream, err := p.openTunnel(ctx, destination)
		switch {
		case p.reportBlocked(err) != nil:
			writeReply(client, replyNotAllowed)
		case err != nil:
			writeReply(client, replyHostUnreachable)
		default:
			writeReply(client, replySucceeded)
			Relay(ctx, client, upstream)
		}
	})
}

// fieldReader reads a message's fields. After an error they are zero.
type fieldReader struct {
	source io.Reader
	err    error
}

func (r *fieldReader) readBytes(size byte) []byte {
	field := make([]byte, size)
	if r.err == nil {
		_, r.err = io.ReadFull(r.source, field)
	}
	return field
}

func (r *fieldReader) readByte() byte { return r.readBytes(1)[0] }

func negotiateMethod(client net.Conn) bool {
	reader := fieldReader{source: client}
	if reader.readByte() != socksVersion {
		return false
	}
	method := byte(methodNoneAcceptable)
	if slices.Contains(reader.readBytes(reader.readByte()), methodNoAuthentication) && reader.err == nil {
		method = methodNoAuthentication
	}
	_, err := client.Write([]byte{socksVersion, method})
	return err == nil && method == methodNoAuthentication
}

func readRequest(client io.Reader) (destination services.Destination, reply byte) {
	reader := fieldReader{source: client}
	header := reader.readBytes(4)
	version, command, addressType := header[0], header[1], header[3]
	var host string
	switch addressType {
	case addressIPv4:
		host = netip.AddrFrom4([4]byte(reader.readBytes(4))).String()
	case addressIPv6:
		host = netip.AddrFrom16([16]byte(reader.readBytes(16))).String()
	case addressName:
		host = string(reader.readBytes(reader.readByte()))
	default:
		return destination, replyAddressUnsupported
	}
	port := binary.BigEndian.Uint16(reader.readBytes(2))
	host, err := services.NormalizeHost(host)
	switch {
	case err != nil || reader.err != nil || version != socksVersion:
		return destination, replyFailure
	case command != commandConnect:
		return destination, replyCommandUnsupported
	}
	return services.Destination{Host: host, Port: port, Protocol: protocol.NetworkApprovalProtocolSocks5Tcp}, replySucceeded
}

// writeReply reports 0.0.0.0:0 as the bound address, which no client of CONNECT needs.
func writeReply(client io.Writer, reply byte) {
	_, _ = client.Write([]byte{socksVersion, reply, 0, addressIPv4, 0, 0, 0, 0, 0, 0})
}
