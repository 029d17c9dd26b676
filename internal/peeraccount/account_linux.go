package peeraccount

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid; see sock_diag(7). Ports and addresses are in network byte order.
type socketID struct {
	SourcePort, DestinationPort [2]byte
	Source, Destination         [16]byte
	Interface                   uint32
	Cookie                      uint64
}

// diagRequest is a netlink header and inet_diag_req_v2.
type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]uint8
	States           uint32
	ID               socketID
}

// diagResponse is inet_diag_msg.
type diagResponse struct {
	Family, State uint8
	_             [2]uint8
	ID            socketID
	_             [3]uint32
	UID, Inode    uint32
}

// isOwnedBy reports whether uid owns the local TCP socket that is connected from source to destination.
func isOwnedBy(uid int, source, destination netip.AddrPort) (bool, error) {
	socket, err := querySocket(source, destination)
	if err != nil {
		return false, fmt.Errorf("sock_diag: %w", err)
	}
	// If there is no connected socket, the kernel reports a listener on source. A socket that no process holds has no
	// inode and may report uid 0.
	if socket.State == unix.BPF_TCP_LISTEN || socket.Inode == 0 {
		return false, errors.New("the client's socket is closed")
	}
	return int(socket.UID) == uid, nil
}

func newDiagRequest(source, destination netip.AddrPort) diagRequest {
	const anyState, noCookie = ^uint32(0), ^uint64(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState, ID: socketID{Cookie: noCookie}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if source.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], source.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], destination.Port())
	copy(request.ID.Source[:], source.Addr().AsSlice())
	copy(request.ID.Destination[:], destination.Addr().AsSlice())
	return request
}

// querySocket costs one hash lookup in the kernel, whereas /proc/net/tcp would list every socket.
func querySocket(source, destination netip.AddrPort) (response diagResponse, err error) {
	request, err := binary.Append(nil, binary.NativeEndian, newDiagRequest(source, destination))
	if err != nil {
		return response, err
	}
	// The kernel has queued its response by the time that the write returns.
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return response, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, request); err != nil {
		return response, err
	}
	buffer := make([]byte, 4096)
	size, err := unix.Read(fd, buffer)
	if err != nil {
		return response, err
	}
	var header unix.NlMsghdr
	headerSize, err := binary.Decode(buffer[:size], binary.NativeEndian, &header)
	if err != nil {
		return response, err
	}
	body := buffer[headerSize:size]
	if header.Type == unix.NLMSG_ERROR {
		return response, unix.Errno(-int32(binary.NativeEndian.Uint32(body)))
	}
	_, err = binary.Decode(body, binary.NativeEndian, &response)
	return response, err
}
