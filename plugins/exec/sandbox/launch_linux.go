package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// idleHelperTimeout is how long a prestarted helper waits for a command.
const idleHelperTimeout = 30 * time.Second

// enforcement is the mechanism that enforces a layout. It is passed to the helper as its argument.
type enforcement string

const (
	byNamespaces enforcement = "namespaces"
	byLandlock   enforcement = "landlock"
)

const namespaceAdvice = "Allow user namespaces, or, if this machine is itself a sandbox, use the externalSandbox policy"

// setupError reports that a helper could not build the sandbox.
type setupError struct{ error }

func startSandboxed(layout *Layout, command Command) (Child, error) {
	if err := checkPorts(layout.ClosedPorts); err != nil {
		return Child{}, err
	}
	layout, err := layout.denyCredentialDirs()
	if err != nil {
		return Child{}, err
	}
	hasWrites := layout.hasWriteRule()
	mechanisms := []enforcement{byNamespaces, byLandlock}
	if hasWrites {
		mechanisms = mechanisms[:1]
	} else if idleHelper.hasHelper(byLandlock) {
		slices.Reverse(mechanisms)
	}
	dropGitStagingRules(layout)
	for _, pinnedDir := range layout.listPinnedDirs() {
		layout.Rules[pinnedDir] = Write
	}
	placeholderLocks, err := acquirePlaceholders(layout)
	if err != nil {
		return Child{}, err
	}
	var reasons []string
	for _, mechanism := range mechanisms {
		h, err := launchCommand(mechanism, layout, command)
		if err == nil {
			go prepareNextLaunch(h, layout)
			wait := func() int {
				defer placeholderLocks.release()
				return h.wait()
			}
			return Child{PID: h.process.Pid, Wait: wait}, nil
		}
		if _, isSetupError := errors.AsType[setupError](err); !isSetupError {
			placeholderLocks.release()
			return Child{}, err
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", mechanism, err))
	}
	placeholderLocks.release()
	if layout.Escalated {
		reasons = append(reasons, "Landlock alone cannot deny a path to an escalated command")
	} else if hasWrites {
		reasons = append(reasons, "Landlock alone cannot protect .git inside a writable root")
	}
	return Child{}, newUnavailableError("%s. %s", strings.Join(reasons, "; "), namespaceAdvice)
}

// prepareNextLaunch replaces the prestarted resources that the launch of h has used.
func prepareNextLaunch(h *helper, layout *Layout) {
	idleHelper.fill(h.mechanism)
	if h.spawner != nil && layout.networkID != "" {
		prepareIdleNamespace(h.spawner)
	}
}

// Diagnose describes which policies this machine can enforce.
func Diagnose() (string, error) {
	layout := newReadOnlyLayout()
	probe := func(mechanism enforcement) error {
		h, err := launchCommand(mechanism, layout, Command{Dir: "/"})
		if err == nil {
			h.wait()
		}
		return err
	}
	namespaceErr := probe(byNamespaces)
	if namespaceErr == nil {
		return "read-only and workspace-write, by namespaces and seccomp", nil
	}
	if err := probe(byLandlock); err != nil {
		return "", newUnavailableError("namespaces: %v; landlock: %v. %s", namespaceErr, err, namespaceAdvice)
	}
	return fmt.Sprintf("read-only, by Landlock and seccomp; workspace-write is rejected (namespaces: %v). %s", namespaceErr,
		namespaceAdvice), nil
}

// helper is a process that builds one sandbox, runs one command in it, and exits.
type helper struct {
	mechanism enforcement
	process   *os.Process
	channel   channel
	spawner   *spawner // nil without namespaces

	// waitForExit reaps the helper and returns its exit code.
	waitForExit func() int
}

// launchCommand returns once the command has started.
func launchCommand(mechanism enforcement, layout *Layout, command Command) (*helper, error) {
	h := idleHelper.take(mechanism)
	if h != nil && h.sendJob(layout, command) != nil { // the idle helper was killed
		h.close()
		h = nil
	}
	var err error
	if h == nil {
		h, err = startHelper(mechanism)
		if err != nil {
			return nil, setupError{err}
		}
		err = h.sendJob(layout, command)
	}
	var started helperReport
	if err == nil {
		err = h.channel.receive(&started)
	}
	switch {
	case errors.Is(err, io.EOF): // the helper was killed, possibly by the command, which must not run twice
		return h, nil
	case err != nil:
		err = setupError{err}
	case started.SetupError != "":
		err = setupError{errors.New(started.SetupError)}
	case started.Errno != 0:
		err = started.Errno
	default:
		return h, nil
	}
	h.close()
	return nil, err
}

// sendJob sends the command, with the layout's private network if it has one. If that network cannot be created, the command
// has no IP sockets at all.
func (h *helper) sendJob(layout *Layout, command Command) error {
	namespace := -1
	if network := findNetwork(layout.networkID); network != nil && h.spawner != nil && !layout.Network {
		if fd, err := network.namespace.open(h.spawner); err == nil {
			defer closeFD(fd)
			namespace = fd
		}
	}
	return h.channel.sendJob(layout, command, namespace)
}

func getHelperEnvironment() []string { return []string{"GOMAXPROCS=1", "GOGC=off"} }

func startHelper(mechanism enforcement) (*helper, error) {
	if mechanism == byNamespaces {
		h, err := spawnNamespacedHelper()
		if errors.Is(err, errSpawnerExited) {
			return spawnNamespacedHelper()
		}
		return h, err
	}
	cmd, pluginEnd, err := startSelf(string(mechanism), getHelperEnvironment(), &syscall.SysProcAttr{Setsid: true})
	if err != nil {
		return nil, err
	}
	return &helper{mechanism: mechanism, process: cmd.Process, channel: pluginEnd, waitForExit: func() int { return waitForExit(cmd) }}, nil
}

func spawnNamespacedHelper() (*helper, error) {
	owner, err := getSpawner()
	if err != nil {
		return nil, err
	}
	pluginEnd, helperEnd, err := newChannel()
	if err != nil {
		return nil, err
	}
	defer helperEnd.Close()
	pid, _, err := owner.call(spawnHelper, int(helperEnd.Fd()))
	var process *os.Process
	if err == nil {
		process, err = os.FindProcess(pid)
	}
	if err != nil {
		_ = pluginEnd.Close()
		return nil, fmt.Errorf("cannot start the helper: %w", err)
	}
	wait := func() int {
		state, _ := process.Wait() // fails if the plugin's orphan reaper was first
		return getStateExitCode(state)
	}
	return &helper{mechanism: byNamespaces, process: process, channel: pluginEnd, spawner: owner, waitForExit: wait}, nil
}

// buildIDMappings maps ownID to itself. For root it maps every id in mapFile, so that root can write to other users'
// directories.
func buildIDMappings(mapFile string, ownID int) []syscall.SysProcIDMap {
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var mappings []syscall.SysProcIDMap
	if effective, err := getCapabilities(); err == nil && effective&needed == needed {
		ranges, _ := os.ReadFile(mapFile)
		for line := range strings.Lines(string(ranges)) {
			var first, outside, size int
			if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
				mappings = append(mappings, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
			}
		}
	}
	if mappings == nil {
		return []syscall.SysProcIDMap{{ContainerID: ownID, HostID: ownID, Size: 1}}
	}
	return mappings
}

// wait returns the exit code once the command and its descendants have exited. It does not wait for the kernel to destroy
// the namespaces.
func (h *helper) wait() int {
	var exited helperReport
	if err := h.channel.receive(&exited); err != nil {
		_ = h.channel.Close()
		return h.waitForExit()
	}
	h.close()
	return exited.Code
}

func (h *helper) close() {
	_ = h.channel.Close()
	go h.waitForExit()
}

// idleHelper holds a prestarted helper, so that the next command does not wait for the Go runtime to start. That helper has
// not received a policy or created a mount yet.
var idleHelper helperSlot

type helperSlot struct {
	mu     sync.Mutex
	helper *helper
	expiry *time.Timer
}

func (s *helperSlot) fill(mechanism enforcement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.helper != nil {
		return
	}
	s.helper, _ = startHelper(mechanism) // the next command reports the same error
	s.expiry = time.AfterFunc(idleHelperTimeout, func() {
		h := s.take(mechanism)
		if h != nil {
			h.close()
		}
	})
}

func (s *helperSlot) hasHelper(mechanism enforcement) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.helper != nil && s.helper.mechanism == mechanism
}

func (s *helperSlot) take(mechanism enforcement) *helper {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.helper
	if h == nil || h.mechanism != mechanism {
		return nil
	}
	s.helper = nil
	s.expiry.Stop()
	return h
}
