package sandbox

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// From linux/unix_diag.h.
const (
	diagShowName = 1
	diagShowVFS  = 2

	diagAttributeName = 0
	diagAttributeVFS  = 1

	diagMessageSize = 16   // struct unix_diag_msg
	diagReplySize   = 8192 // NLMSG_GOODSIZE: the kernel sends no larger part to a reader with this buffer
)

// socketID identifies a socket without holding it open. The kernel never reuses a cookie.
type socketID struct {
	inode  uint32
	cookie uint64
}

// socketAddress is either the file or the abstract name that a unix socket is bound to.
type socketAddress struct {
	device       uint64
	inode        uint32 // the kernel reports the low half only
	abstractName string // with its leading NUL
}

// diagRequest is a netlink header and struct unix_diag_req.
type diagRequest struct {
	Header unix.NlMsghdr
	Family uint8
	_      [3]byte
	States uint32
	Inode  uint32
	Show   uint32
	Cookie [2]uint32
}

func getSocketID(socket int) (socketID, error) {
	var stat unix.Stat_t
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_COOKIE)
	err = errors.Join(err, unix.Fstat(socket, &stat))
	return socketID{inode: uint32(stat.Ino), cookie: cookie}, err
}

// querySocketAddress returns ENOENT or ESTALE if the unix socket has been closed.
func querySocketAddress(netlink int, id socketID) (socketAddress, error) {
	request := diagRequest{Inode: id.inode, Cookie: [2]uint32{uint32(id.cookie), uint32(id.cookie >> 32)}}
	addresses, err := queryAddresses(netlink, request, 0)
	if len(addresses) == 0 {
		return socketAddress{}, cmp.Or(err, error(unix.EBADMSG))
	}
	return addresses[0], err
}

// listBoundAddresses returns the addresses of the unix sockets in netlink's network namespace that can accept a connect.
func listBoundAddresses(netlink int) ([]socketAddress, error) {
	// A datagram socket has the state CLOSE until its first peer connects, and then ESTABLISHED.
	const states = 1<<unix.BPF_TCP_LISTEN | 1<<unix.BPF_TCP_CLOSE | 1<<unix.BPF_TCP_ESTABLISHED
	addresses, err := queryAddresses(netlink, diagRequest{States: states}, unix.NLM_F_DUMP)
	return slices.DeleteFunc(addresses, func(address socketAddress) bool { return address == socketAddress{} }), err
}

// queryAddresses sends request and reads its whole response.
func queryAddresses(netlink int, request diagRequest, flags uint16) (addresses []socketAddress, _ error) {
	request.Family, request.Show = unix.AF_UNIX, diagShowName|diagShowVFS
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | flags}
	encoded, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	if _, err := unix.Write(netlink, encoded); err != nil {
		return nil, err
	}
	var reply [diagReplySize]byte
	for {
		size, err := unix.Read(netlink, reply[:])
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(reply[:size])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			switch {
			case message.Header.Type == unix.NLMSG_DONE:
				return addresses, nil
			case len(message.Data) < diagMessageSize:
				return nil, unix.EBADMSG
			case message.Header.Type == unix.NLMSG_ERROR:
				return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(message.Data)))
			}
			addresses = append(addresses, parseDiagAttributes(message.Data[diagMessageSize:]))
		}
		if flags&unix.NLM_F_DUMP == 0 {
			return addresses, nil
		}
	}
}

func parseDiagAttributes(attributes []byte) (address socketAddress) {
	const minorBits = 20 // of a device number inside the kernel
	for len(attributes) >= unix.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(attributes))
		if size < unix.SizeofNlAttr || size > len(attributes) {
			break
		}
		value := attributes[unix.SizeofNlAttr:size]
		switch kind := binary.NativeEndian.Uint16(attributes[2:]); {
		case kind == diagAttributeName && len(value) > 0 && value[0] == 0:
			address.abstractName = string(value)
		case kind == diagAttributeVFS && len(value) == 8:
			device := binary.NativeEndian.Uint32(value[4:])
			address.inode = binary.NativeEndian.Uint32(value)
			address.device = unix.Mkdev(device>>minorBits, device&(1<<minorBits-1))
		}
		attributes = attributes[min((size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1), len(attributes)):]
	}
	return address
}
