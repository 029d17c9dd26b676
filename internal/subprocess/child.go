package subprocess

import (
	"bytes"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

var (
	// startMu is read-locked from the fork until the child is in startedPIDs. A scan for orphans takes the write lock,
	// so it never mistakes a new child for an orphan.
	startMu     sync.RWMutex
	startedPIDs sync.Map // pid to struct{}
)

// Start starts cmd in a new process group. The caller must call [Wait]. If cmd has a context, cancelling it kills the
// whole process tree.
//
// The host and the bundled plugins start every child through Start, so that none outlives them. A process that has
// called Start must not start a child in any other way, because unknown children are reaped as orphans.
func Start(cmd *exec.Cmd) error {
	startOrphanReaper()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid
	if cmd.Cancel != nil {
		cmd.Cancel = func() error {
			KillTree(cmd.Process.Pid)
			return nil
		}
	}
	startMu.RLock()
	defer startMu.RUnlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	startedPIDs.Store(cmd.Process.Pid, struct{}{})
	return nil
}

// Wait is [exec.Cmd.Wait] for a command given to [Start].
func Wait(cmd *exec.Cmd) error {
	defer startedPIDs.Delete(cmd.Process.Pid)
	return cmd.Wait()
}

// Run is like [exec.Cmd.Run], but uses [Start].
func Run(cmd *exec.Cmd) error {
	if err := Start(cmd); err != nil {
		return err
	}
	return Wait(cmd)
}

// Output is like [exec.Cmd.Output], but uses [Start] and does not capture stderr.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	err := Run(cmd)
	return stdout.Bytes(), err
}

// KillTree kills a child's process group, and its descendants in other groups.
func KillTree(pid int) {
	_ = syscall.Kill(-pid, syscall.SIGSTOP) // so that the group cannot fork while the tree is listed
	for _, descendant := range findDescendants(listProcesses(), pid) {
		killProcess(descendant)
	}
	killProcess(-pid)
}

// KillOrphans kills and reaps the processes that were reparented to this process as a subreaper.
func KillOrphans() { killChildren(wasStarted) }

// KillAll kills every descendant. It is for a process that is about to exit.
func KillAll() {
	startedPIDs.Range(func(pid, _ any) bool {
		killProcess(-pid.(int))
		return true
	})
	killChildren(func(int) bool { return false })
}

// killChildren kills and reaps each child for which skip is false. It repeats, because the children of a killed process
// are reparented to this one.
func killChildren(skip func(pid int) bool) {
	startMu.Lock()
	defer startMu.Unlock()
	deadline := time.Now().Add(time.Second)
	for foundChild := true; foundChild && hasChildren() && time.Now().Before(deadline); {
		foundChild = false
		for _, p := range listProcesses() {
			if p.parentPID == os.Getpid() && !skip(p.pid) {
				foundChild = true
				killProcess(p.pid)
				reapProcess(p.pid)
			}
		}
	}
}

// startOrphanReaper starts a goroutine that reaps reparented processes when they exit.
var startOrphanReaper = sync.OnceFunc(func() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			time.Sleep(time.Second) // one scan handles many exits
			if hasZombies() {
				reapOrphans()
			}
		}
	}()
})

func reapOrphans() {
	startMu.Lock()
	defer startMu.Unlock()
	for _, p := range listProcesses() {
		if p.parentPID == os.Getpid() && !wasStarted(p.pid) {
			reapProcess(p.pid)
		}
	}
}

func wasStarted(pid int) bool {
	_, ok := startedPIDs.Load(pid)
	return ok
}

// killProcess and reapProcess ignore errors, which only mean that the process no longer exists.
func killProcess(pid int) { _ = syscall.Kill(pid, syscall.SIGKILL) }
func reapProcess(pid int) { _, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) }

type processInfo struct{ pid, parentPID int }

// ListDescendants lists the descendants of pid. It returns nil on systems other than Linux.
func ListDescendants(pid int) []int { return findDescendants(listProcesses(), pid) }

func findDescendants(processes []processInfo, rootPID int) []int {
	children := map[int][]int{}
	for _, p := range processes {
		children[p.parentPID] = append(children[p.parentPID], p.pid)
	}
	descendants := children[rootPID]
	for i := 0; i < len(descendants) && len(descendants) <= len(processes); i++ {
		descendants = append(descendants, children[descendants[i]]...)
	}
	return descendants
}
