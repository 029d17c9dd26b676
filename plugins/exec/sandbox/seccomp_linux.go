package sandbox

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The filter is assembled here because go-seccomp-bpf allows the system calls of other architectures, and compares all 64
// bits of a 32-bit argument.

// Offsets in struct seccomp_data. An argument's offset is that of its low 32 bits.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16

	x32Bit = 0x40000000

	ioctlSetAttributes = 0x401c5820 // FS_IOC_FSSETXATTR
)

// alwaysDenied are the system calls that bypass the filter or access the user's kernel keyrings.
var alwaysDenied = []uint32{
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
}

// callsUncheckedByLandlock change file metadata or use IPC, which Landlock does not restrict.
var callsUncheckedByLandlock = []uint32{
	unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
	unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
	unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR,
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
}

type filter []unix.SockFilter

// newFilter starts a filter that rejects the calls of other architectures.
func newFilter() filter {
	return filter{
		loadWord(offsetArch), jumpIf(unix.BPF_JEQ, auditArch, 1, 0), returnErrno(unix.ENOSYS),
		loadWord(offsetNumber), jumpIf(unix.BPF_JGE, x32Bit, 0, 1), returnErrno(unix.ENOSYS),
	}
}

// newCommandFilter returns the filter that every sandboxed command has.
func newCommandFilter(mechanism enforcement, layout *Layout) filter {
	f := newFilter()
	f.deny(unix.EPERM, alwaysDenied...)
	f.denyIf(unix.SYS_IOCTL, 1, ^uint32(0), unix.TIOCSTI)

	// In a nested user namespace, a command could rename mount points. seccomp cannot read the flags of clone3; on ENOSYS,
	// callers fall back to clone.
	f.deny(unix.ENOSYS, unix.SYS_CLONE3)
	f.denyIf(unix.SYS_CLONE, 0, unix.CLONE_NEWUSER, unix.CLONE_NEWUSER)
	f.denyIf(unix.SYS_UNSHARE, 0, unix.CLONE_NEWUSER, unix.CLONE_NEWUSER)

	if layout.hasPrivateNetwork { // other families, such as AF_VSOCK, are not confined to a network namespace
		f.denyUnless(unix.SYS_SOCKET, 0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)
	} else if !layout.Network {
		f.denyUnless(unix.SYS_SOCKET, 0, unix.AF_UNIX)
	}
	if len(layout.ClosedPorts) > 0 {
		f.denyUncheckedConnections()
	}
	if mechanism == byLandlock {
		f.deny(unix.EPERM, slices.Concat(callsUncheckedByLandlock, olderMetadataCalls)...)
		f.denyIf(unix.SYS_IOCTL, 1, ^uint32(0), unix.FS_IOC_SETFLAGS)
		f.denyIf(unix.SYS_IOCTL, 1, ^uint32(0), ioctlSetAttributes)
	}
	return f
}

// install loads the filter, which allows every other call. It returns the listener's descriptor if flags requests one.
func (f *filter) install(flags uintptr) (int, error) {
	*f = append(*f, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(*f)), Filter: &(*f)[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, fmt.Errorf("cannot load the seccomp filter: %w", errno)
	}
	return int(listener), nil
}

// denyUnixDatagrams denies the unix sockets that can send to any address without a connect. RAW means DGRAM here.
func (f *filter) denyUnixDatagrams() {
	var byType filter
	for _, kind := range []uint32{unix.SOCK_DGRAM, unix.SOCK_RAW} {
		f.denyIf(unix.SYS_SOCKETPAIR, 1, 0xf, kind)
		byType.denyIf(unix.SYS_SOCKET, 1, 0xf, kind)
	}
	// The number is tested first: the kernel caches the result for a call only if no argument is loaded for it.
	*f = slices.Concat(*f, filter{
		jumpIf(unix.BPF_JEQ, unix.SYS_SOCKET, 0, uint8(3+len(byType))),
		loadWord(offsetArgs),
		jumpIf(unix.BPF_JEQ, unix.AF_UNIX, 0, uint8(1+len(byType))),
		loadWord(offsetNumber),
	}, byType, filter{loadWord(offsetNumber)})
}

// notify passes calls to the filter's listener.
func (f *filter) notify(calls ...uint32) {
	for _, call := range calls {
		*f = append(*f, jumpIf(unix.BPF_JEQ, call, 0, 1), unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
}

// denyUncheckedConnections denies the TCP connections that Landlock does not check: protocols that fall back to TCP, and TCP
// Fast Open.
func (f *filter) denyUncheckedConnections() {
	f.denyIf(unix.SYS_SOCKET, 0, ^uint32(0), unix.AF_SMC)
	f.denyIf(unix.SYS_SOCKET, 2, ^uint32(0), unix.IPPROTO_SMC)
	f.denyIf(unix.SYS_SOCKET, 2, ^uint32(0), unix.IPPROTO_MPTCP)
	f.denyIf(unix.SYS_SENDTO, 3, unix.MSG_FASTOPEN, unix.MSG_FASTOPEN)
	f.denyIf(unix.SYS_SENDMSG, 2, unix.MSG_FASTOPEN, unix.MSG_FASTOPEN)
	f.denyIf(unix.SYS_SENDMMSG, 3, unix.MSG_FASTOPEN, unix.MSG_FASTOPEN)
}

func (f *filter) deny(errno unix.Errno, calls ...uint32) {
	for _, call := range calls {
		*f = append(*f, jumpIf(unix.BPF_JEQ, call, 0, 1), returnErrno(errno))
	}
}

// denyIf denies call if the argument at the given index, ANDed with mask, equals value.
func (f *filter) denyIf(call, argument, mask, value uint32) {
	*f = append(*f,
		jumpIf(unix.BPF_JEQ, call, 0, 5),
		loadWord(offsetArgs+8*argument),
		unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask},
		jumpIf(unix.BPF_JEQ, value, 0, 1),
		returnErrno(unix.EPERM),
		loadWord(offsetNumber),
	)
}

// denyUnless denies a call whose argument is none of values.
func (f *filter) denyUnless(call, argument uint32, values ...uint32) {
	*f = append(*f, jumpIf(unix.BPF_JEQ, call, 0, uint8(3+len(values))), loadWord(offsetArgs+8*argument))
	for i, value := range values {
		*f = append(*f, jumpIf(unix.BPF_JEQ, value, uint8(len(values)-i), 0))
	}
	*f = append(*f, returnErrno(unix.EPERM), loadWord(offsetNumber))
}

func loadWord(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jumpIf(test uint16, value uint32, skipIfTrue, skipIfFalse uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: skipIfTrue, Jf: skipIfFalse}
}

func returnErrno(errno unix.Errno) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}
