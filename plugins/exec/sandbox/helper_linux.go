package sandbox

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
)

const (
	helperName = "spindle-sandbox" // its argv[0]
	channelFD  = 3
)

// RunIfHelper never returns if this process was started as a sandbox's helper.
func RunIfHelper() {
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	// Mounts, capabilities, Landlock and seccomp are all set for this one thread,
	// and the command inherits them from it.
	runtime.LockOSThread()
	subprocess.SetProcessName(helperName)
	var err error
	if os.Args[1] == spawnerRole {
		err = serveSpawner(openChannel(channelFD))
	} else {
		err = serveJob(enforcement(os.Args[1]), openChannel(channelFD))
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func serveJob(mechanism enforcement, plugin channel) error {
	// The command must not inherit the descriptors that the host was started with.
	if err := unix.CloseRange(channelFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return plugin.send(helperReport{SetupError: "Linux 5.12 or later is needed: close_range: " + err.Error()})
	}
	warmJSONCache()
	j, fds, err := plugin.receiveJob()
	if err != nil {
		return err
	}
	if j.HasNamespace {
		fds, err = joinNetwork(j.Layout, fds)
		if err != nil {
			return plugin.send(helperReport{SetupError: "cannot join the private network: " + err.Error()})
		}
	}
	monitor, err := applySandbox(mechanism, j)
	if err != nil {
		return plugin.send(helperReport{SetupError: err.Error()})
	}
	if j.Path == "" {
		return errors.Join(plugin.send(helperReport{}), plugin.send(helperReport{}))
	}
	pid, err := spawnCommand(j, fds)
	if errno, failed := errors.AsType[syscall.Errno](err); failed {
		return plugin.send(helperReport{Errno: errno})
	}
	go func() {
		_, _ = plugin.Read(make([]byte, 1)) // returns when the plugin has exited
		_ = unix.Kill(pid, unix.SIGKILL)
	}()
	_ = plugin.send(helperReport{}) // if the plugin has exited, the goroutine above kills the command
	monitor.start()
	code := reapUntil(pid)
	if mechanism == byLandlock {
		subprocess.KillAll()
	} else if os.Getpid() == 1 && unix.Kill(-1, unix.SIGKILL) == nil {
		if killedCount := reapKilledProcesses(); killedCount > 0 && j.Layout.ReportsKilledJobs {
			reportKilledJobs(fds[1], killedCount)
		}
	}
	if reason := monitor.getKillReason(); reason != "" {
		// best effort: the exit code also shows the kill
		_, _ = unix.Write(fds[1], []byte("\nspindle-sandbox: the command was killed: "+reason+"\n"))
	}
	closeFD(fds[1])
	return plugin.send(helperReport{Code: code})
}

// joinNetwork moves the calling thread to the network namespace that is the last of fds, and returns the others.
func joinNetwork(layout *Layout, fds []int) ([]int, error) {
	last := len(fds) - 1
	defer closeFD(fds[last])
	layout.hasPrivateNetwork = true
	return fds[:last], unix.Setns(fds[last], unix.CLONE_NEWNET)
}

// warmJSONCache fills the JSON library's per-type caches while the helper waits for its job.
func warmJSONCache() {
	sample, _ := json.Marshal(helperJob{Layout: &Layout{Rules: map[string]Access{"/": Read}}})
	_ = json.Unmarshal(sample, &helperJob{})
	_, _ = json.Marshal(helperReport{Code: 1})
}

// applySandbox restricts the calling thread. It returns a nil monitor if there are no mounts to maintain.
func applySandbox(mechanism enforcement, j helperJob) (monitor *mountMonitor, err error) {
	abi := getLandlockABI()
	rules := newRuleset(mechanism, j.Layout)
	if mechanism == byNamespaces {
		monitor, err = buildMounts(j.Layout, j.Terminal)
	} else {
		err = subprocess.BecomeSubreaper()
	}
	if err != nil {
		return nil, err
	}
	if err := dropPrivileges(); err != nil {
		return nil, fmt.Errorf("cannot drop privileges: %w", err)
	}
	if err := rules.apply(abi, j.Terminal); err != nil {
		return nil, err
	}
	if abi < abiSockets && !j.Layout.Escalated {
		if err := restrictUnixSockets(mechanism, j.Layout, abi); err != nil {
			return nil, err
		}
	}
	f := newCommandFilter(mechanism, j.Layout)
	// Landlock counts a socket of the thread's other commands as created outside. Without a supervisor, those stay closed.
	if abi >= abiSockets && j.Layout.hasPrivateNetwork && startSupervisor(slices.Clone(f), j.Layout, abi) == nil {
		return monitor, nil
	}
	_, err = f.install(0)
	return monitor, err
}

// getCapabilities returns capabilities 0 to 31 of this thread's effective set.
func getCapabilities() (uint32, error) {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return sets[0].Effective, err
}

// dropPrivileges retains only root's capabilities over other users' files, which override neither a read-only mount nor
// Landlock. no_new_privs prevents any program from regaining the others. The helper's other threads are not sandboxed, so it
// becomes non-dumpable, which prevents the command from tracing it.
func dropPrivileges() error {
	effective, err := getCapabilities()
	effective &= 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN
	sets := [2]unix.CapUserData{{Effective: effective, Permitted: effective}}
	return errors.Join(err,
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
}

// spawnCommand closes fds except for stderr, to which the helper may write the reason for a kill.
func spawnCommand(j helperJob, fds []int) (int, error) {
	if len(fds) == 2 {
		null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		fds = append(fds, null)
	}
	defer closeFD(fds[0])
	defer closeFD(fds[2])
	return syscall.ForkExec(j.Path, splitAtNUL(j.Argv), &syscall.ProcAttr{
		Dir: j.Dir, Env: splitAtNUL(j.Env), Sys: newSessionAttributes(j.Terminal),
		Files: []uintptr{uintptr(fds[2]), uintptr(fds[0]), uintptr(fds[1])},
	})
}

// reapUntil reaps children until pid has exited or no child is left, and returns the last exit code.
func reapUntil(pid int) (code int) {
	for {
		var status syscall.WaitStatus
		exited, err := syscall.Wait4(-1, &status, unix.WALL, nil)
		if exited == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return getExitCode(status)
		}
	}
}
