package exec

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"spindle/internal/fileio"
	"spindle/plugins/exec/process"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const timeoutExitCode = 124

var defaultTerminalSize = process.Size{Rows: 24, Cols: 80}

// jobKey identifies a process. Ids are scoped to a connection and an API.
type jobKey struct {
	api        *clientAPI // nil for a command of the agent
	connection uint64
	id         string
}

// job is a running process.
type job struct {
	process.Running
	key       jobKey
	startedAt time.Time
	unpin     func()
	done      chan struct{}

	terminal *services.Terminal
	cwd      string

	killed, timedOut atomic.Bool
}

// stop kills the process and marks it as killed by request, as opposed to a timeout.
func (j *job) stop() {
	j.killed.Store(true)
	j.Kill()
}

type jobTable struct {
	mu      sync.Mutex
	running map[jobKey]*job
}

// add registers j. [jobTable.wait] removes it.
func (table *jobTable) add(j *job) {
	j.startedAt, j.done = time.Now(), make(chan struct{})
	table.mu.Lock()
	defer table.mu.Unlock()
	if table.running == nil {
		table.running = map[jobKey]*job{}
	}
	table.running[j.key] = j
}

// wait returns once j has exited and sink has received all of its output. A nil timeout means no limit.
func (table *jobTable) wait(j *job, timeout *time.Duration, sink process.Sink) (process.Result, error) {
	exited := func() {}
	if timeout != nil {
		timer := time.AfterFunc(*timeout, func() {
			j.timedOut.Store(true)
			j.Kill()
		})
		exited = func() { timer.Stop() }
	}
	result, err := j.Wait(sink, exited)
	if j.timedOut.Load() && !j.killed.Load() {
		result.Code = timeoutExitCode
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	delete(table.running, j.key)
	close(j.done)
	return result, err
}

func (table *jobTable) get(key jobKey) *job {
	table.mu.Lock()
	defer table.mu.Unlock()
	return table.running[key]
}

func (table *jobTable) filter(matches func(*job) bool) (found []*job) {
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, j := range table.running {
		if matches(j) {
			found = append(found, j)
		}
	}
	return found
}

// stopAll kills every job and waits for it, so that each sandbox removes its placeholders.
func (table *jobTable) stopAll() {
	all := table.filter(func(*job) bool { return true })
	for _, j := range all {
		j.stop()
	}
	for _, j := range all {
		<-j.done
	}
}

// convertMilliseconds clamps ms to 100 years, so that the duration cannot overflow.
func convertMilliseconds(ms int64) *time.Duration {
	return new(time.Duration(min(ms, 100*365*24*3600*1000)) * time.Millisecond)
}

// newSpawnError formats err as Codex does, because clients match that text.
func newSpawnError(noun string, err error) error {
	if _, hasKind := errors.AsType[*protocol.Error](err); hasKind {
		return err
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errors.New(fileio.FormatOSError(errno))
	}
	return protocol.Internal("spawnFailed", "failed to spawn %s: %v", noun, err)
}
