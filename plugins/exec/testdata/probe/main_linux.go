// Command probe makes the system calls that the sandbox's tests cannot make from a shell. It also starts the server in
// SPINDLE_BINARY under the account that PROBE_AS describes.
package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const nobody = 65534

func main() {
	runtime.LockOSThread()
	switch os.Args[1] {
	case "app-server":
		execServer(os.Getenv("PROBE_AS"), os.Getenv("SPINDLE_BINARY"))
	case "dial":
		_, err := net.Dial(os.Args[2], os.Args[3])
		exitOnError(err)
	case "dial-multipath":
		var dialer net.Dialer
		dialer.SetMultipathTCP(true) // falls back to plain TCP
		_, err := dialer.Dial("tcp", os.Args[2])
		exitOnError(err)
	case "send-to-connect":
		to := netip.MustParseAddrPort(os.Args[2])
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		exitOnError(err)
		exitOnError(unix.Sendto(fd, []byte("\r\n"), unix.MSG_FASTOPEN, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}))
	case "send-from-pair":
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		exitOnError(err)
		exitOnError(unix.Sendto(pair[0], []byte("hello"), 0, &unix.SockaddrUnix{Name: os.Args[2]}))
	case "serve-and-dial":
		serveAndDial(os.Args[2], os.Args[3])
	case "stream-pair":
		_, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		exitOnError(err)
	case "truncate":
		exitOnError(os.Truncate(os.Args[2], 0))
	case "user-namespace":
		cmd := exec.Command("true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		exitOnError(cmd.Run())
	default:
		exitOnError(fmt.Errorf("unknown probe %s", os.Args[1]))
	}
}

func execServer(account, binary string) {
	program, err := os.Open(binary) // opened before setuid, since the new user may lack access to its directory
	exitOnError(err)
	isRoot := os.Geteuid() == 0
	switch {
	case strings.HasPrefix(account, "user") && isRoot:
		exitOnError(syscall.Setgroups(nil))
		exitOnError(syscall.Setgid(nobody))
		exitOnError(syscall.Setuid(nobody))
	case strings.HasPrefix(account, "root") && !isRoot:
		cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER, Pdeathsig: syscall.SIGTERM,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		exitOnError(cmd.Run())
		return
	}
	if strings.Contains(account, "no namespaces") { // as under a container's default filter
		rejectCall(unix.SYS_CLONE, 0, unix.CLONE_NEWUSER, unix.EPERM)
	}
	if strings.Contains(account, "no landlock") {
		rejectCall(unix.SYS_LANDLOCK_CREATE_RULESET, 2, unix.LANDLOCK_CREATE_RULESET_VERSION, unix.ENOSYS)
	}
	if strings.Contains(account, "no notification") {
		rejectCall(unix.SYS_SECCOMP, 1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, unix.EINVAL)
	}
	exitOnError(syscall.Exec(fmt.Sprint("/proc/self/fd/", program.Fd()), append([]string{binary}, os.Args[1:]...), os.Environ()))
	runtime.KeepAlive(program)
}

// serveAndDial sends a byte to a listener of its own.
func serveAndDial(network, address string) {
	listener, err := net.Listen(network, address)
	exitOnError(err)
	defer listener.Close()
	client, err := net.Dial(network, listener.Addr().String())
	exitOnError(err)
	_, err = client.Write([]byte{1})
	exitOnError(err)
	server, err := listener.Accept()
	exitOnError(err)
	_, err = server.Read(make([]byte, 1))
	exitOnError(err)
}

// rejectCall makes call fail with errno if its argument has flag set.
func rejectCall(call, argument, flag uint32, errno unix.Errno) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 16 + 8*argument},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: flag, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	exitOnError(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		exitOnError(errno)
	}
}

func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
