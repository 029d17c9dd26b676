package exec

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/segmentio/asm/base64"

	"spindle/plugins/exec/process"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	defaultTimeout   = 10 * time.Second
	defaultOutputCap = 1 << 20

	// maxBufferedBytes limits a stream that is returned in one message, regardless of the requested cap.
	maxBufferedBytes = 64 << 20
)

// clientAPI has the method names and error texts in which command/exec and process/* differ.
type clientAPI struct {
	method, writeMethod            string
	spawnNoun, subject             string
	idField, deltaMethod           string
	experimental                   bool
	duplicateFormat, missingFormat string // format strings for a process id
}

// clientRequest is a command/exec or process/spawn request.
type clientRequest struct {
	key  jobKey
	argv []string
	cwd  string
	env  map[string]*string

	tty, streamStdin, streamOutput bool
	size                           *protocol.ProcessTerminalSize

	// An absent value selects the default, and null disables the limit.
	timeoutMs, outputCap protocol.Optional[int64]
}

func (f *clientAPI) newJobKey(call *sdk.Call, id string) jobKey {
	key := jobKey{api: f, id: id}
	if call.Client != nil {
		key.connection = call.Client.Connection
	}
	return key
}

func (s *server) validateRequest(r *clientRequest) error {
	f := r.key.api
	switch {
	case len(r.argv) == 0:
		return protocol.InvalidRequest(protocol.KindInvalidParams, "command must not be empty")
	case r.size != nil && !r.tty:
		return protocol.InvalidParams(protocol.KindInvalidParams, "%s size requires tty: true", f.method)
	case protocol.Deref(r.timeoutMs.Value) < 0:
		return protocol.InvalidParams(protocol.KindInvalidParams, "%s timeoutMs must be non-negative, got %d", f.method, *r.timeoutMs.Value)
	case s.jobs.get(r.key) != nil: // the host serializes requests with the same id
		return protocol.InvalidRequest("duplicateProcess", f.duplicateFormat, r.key.id)
	}
	return nil
}

func (f *clientAPI) parseTerminalSize(size protocol.ProcessTerminalSize) (process.Size, error) {
	if size.Rows < 1 || size.Cols < 1 {
		return process.Size{}, protocol.InvalidParams(protocol.KindInvalidParams, "%s size rows and cols must be greater than 0", f.subject)
	} else if max(size.Rows, size.Cols) > math.MaxUint16 {
		return process.Size{}, protocol.InvalidParams(protocol.KindInvalidParams, "%s size rows and cols must be at most %d", f.subject,
			math.MaxUint16)
	}
	return process.Size{Rows: uint16(size.Rows), Cols: uint16(size.Cols)}, nil
}

func (s *server) startClientJob(r *clientRequest, layout *sandbox.Layout) (*job, error) {
	spec := process.Spec{Argv: r.argv, Dir: r.cwd, Env: process.ParseEnviron(os.Environ()), Layout: layout, OpenStdin: r.streamStdin}
	for name, value := range r.env {
		if value == nil {
			delete(spec.Env, name)
		} else {
			spec.Env[name] = *value
		}
	}
	if r.tty {
		spec.Terminal = &defaultTerminalSize
	}
	if r.size != nil {
		size, err := r.key.api.parseTerminalSize(*r.size)
		if err != nil {
			return nil, err
		}
		spec.Terminal = &size
	}
	running, err := process.Start(spec)
	if err != nil {
		return nil, newSpawnError(r.key.api.spawnNoun, err)
	}
	j := &job{Running: running, key: r.key, unpin: s.plugin.Pin()}
	s.jobs.add(j)
	return j, nil
}

// clientStream is the state of a client process's stdout or stderr.
type clientStream struct {
	name           string
	remainingBytes int64
	capReached     bool
	totalBytes     int64 // including those past the cap
	capBytes       int64
	buffered       bytes.Buffer
	delta          []byte // the previous delta, whose buffer is reused
}

func (c *clientStream) isTruncated() bool { return c.totalBytes > c.capBytes }

// waitForClientJob streams or buffers the output of j, and returns once j has exited and all deltas are sent.
func (s *server) waitForClientJob(j *job, r *clientRequest, to sdk.Audience) (result process.Result, stdout, stderr *clientStream) {
	if r.key.connection != 0 {
		defer context.AfterFunc(s.plugin.ConnectionContext(r.key.connection), j.stop)()
	}
	timeout, capBytes := new(defaultTimeout), int64(defaultOutputCap)
	if r.timeoutMs.Present {
		timeout = nil
		if r.timeoutMs.Value != nil {
			timeout = convertMilliseconds(*r.timeoutMs.Value)
		}
	}
	if r.outputCap.Present {
		capBytes = *cmp.Or(r.outputCap.Value, new(int64(math.MaxInt64)))
	}
	streamed := r.streamOutput || r.tty
	if !streamed {
		capBytes = min(capBytes, maxBufferedBytes)
	}
	stdout, stderr = &clientStream{
		name: "stdout", remainingBytes: capBytes, capBytes: capBytes,
	}, &clientStream{name: "stderr", remainingBytes: capBytes, capBytes: capBytes}
	f := r.key.api
	id, _ := protocol.Marshal(r.key.id) // a string always encodes
	delta := protocol.Notification[protocol.Raw]{Name: f.deltaMethod, Experimental: f.experimental}

	result, _ = s.jobs.wait(j, timeout, func(isStderr bool, data []byte) { // only a remote wait fails
		stream := stdout
		if isStderr {
			stream = stderr
		}
		stream.totalBytes += int64(len(data))
		if stream.capReached {
			return
		}
		data = data[:min(int64(len(data)), stream.remainingBytes)]
		stream.remainingBytes -= int64(len(data))
		stream.capReached = stream.remainingBytes == 0
		if streamed {
			sdk.NotifyCopy(s.plugin, to, delta, stream.encodeDelta(f.idField, id, data))
		} else {
			stream.buffered.Write(data)
		}
	})
	return result, stdout, stderr
}

// encodeDelta builds the JSON directly, since an encoder would scan the base64 data a second time.
func (c *clientStream) encodeDelta(idField string, id protocol.Raw, data []byte) protocol.Raw {
	out := append(append(append(c.delta[:0], `{"`...), idField...), `":`...)
	out = append(append(append(out, id...), `,"stream":"`...), c.name...)
	out = strconv.AppendBool(append(out, `","capReached":`...), c.capReached)
	c.delta = append(protocol.Base64(data).AppendJSON(append(out, `,"deltaBase64":`...)), '}')
	return c.delta
}

func (s *server) getClientJob(key jobKey) (*job, error) {
	if j := s.jobs.get(key); j != nil {
		return j, nil
	}
	return nil, protocol.InvalidRequest(kindUnknownProcess, key.api.missingFormat, key.id)
}

func (s *server) writeClientJob(key jobKey, deltaBase64 *string, closeStdin bool) error {
	if deltaBase64 == nil && !closeStdin {
		return protocol.InvalidParams(protocol.KindInvalidParams, "%s requires deltaBase64 or closeStdin", key.api.writeMethod)
	}
	data, err := base64.StdEncoding.DecodeString(protocol.Deref(deltaBase64))
	if err != nil {
		return protocol.InvalidParams(protocol.KindInvalidParams, "invalid deltaBase64: %v", err)
	}
	j, err := s.getClientJob(key)
	if err != nil {
		return err
	}
	if len(data) > 0 || !closeStdin {
		err = j.Write(data)
	}
	if err == nil && closeStdin {
		err = j.CloseStdin()
	}
	if errors.Is(err, process.ErrNoStdin) {
		return protocol.InvalidRequest(kindStdin, "stdin streaming is not enabled for this %s", key.api.subject)
	} else if err != nil {
		return protocol.InvalidRequest(kindStdin, "%v", err)
	}
	return nil
}

func (s *server) resizeClientJob(key jobKey, requested protocol.ProcessTerminalSize) error {
	size, err := key.api.parseTerminalSize(requested)
	if err != nil {
		return err
	}
	j, err := s.getClientJob(key)
	if err != nil {
		return err
	}
	if err := j.Running.(*process.Process).Resize(size); err != nil {
		return protocol.InvalidRequest("notATerminal", "failed to resize PTY: %v", err)
	}
	return nil
}

// killClientJob kills the process after the reply is sent, so that the reply precedes the exit notification.
func (s *server) killClientJob(call *sdk.Call, key jobKey) error {
	j, err := s.getClientJob(key)
	if err == nil {
		call.After(j.stop)
	}
	return err
}
