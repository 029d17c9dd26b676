package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"spindle/internal/jsonscan"
)

// Transport carries whole messages. Write is safe for concurrent use, and may
// append to its argument.
type Transport interface {
	Read() ([]byte, error)
	Write(message []byte) error
	Close() error
}

// Spawn starts a server on stdio. The caller must call cmd.Wait.
func Spawn(cmd *exec.Cmd) (Transport, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	// Not StdoutPipe, which Wait would close with replies still unread.
	output, serverEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout = serverEnd
	if err := errors.Join(cmd.Start(), serverEnd.Close()); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return &stdioTransport{output: output, buffered: bufio.NewReaderSize(output, 256<<10), input: input}, nil
}

type stdioTransport struct {
	output   io.Closer
	buffered *bufio.Reader

	writeMu sync.Mutex
	input   io.WriteCloser
}

func (p *stdioTransport) Read() ([]byte, error) {
	line, err := jsonscan.ReadLine(p.buffered, math.MaxInt)
	if err != nil {
		return nil, errors.Join(err, p.output.Close())
	}
	return line[:len(line)-1], nil
}

func (p *stdioTransport) Write(message []byte) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	_, err := p.input.Write(append(message, '\n'))
	return err
}

func (p *stdioTransport) Close() error { return p.input.Close() }

// Dial connects to ws://IP:PORT or unix://PATH, with a bearer token unless it is "".
func Dial(ctx context.Context, address, token string) (Transport, error) {
	transport := &http.Transport{}
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}
	if token != "" {
		options.HTTPHeader = http.Header{"Authorization": {"Bearer " + token}}
	}
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		address = "ws://localhost/rpc"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return DialUnix(ctx, path)
		}
	}
	conn, _, err := websocket.Dial(ctx, address, options) //nolint:bodyclose // the library owns the body
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1)
	return websocketTransport{conn}, nil
}

// DialUnix connects to a listener's socket, resolving symbolic links first: their paths can exceed sun_path.
func DialUnix(ctx context.Context, path string) (net.Conn, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "unix", target)
}

type websocketTransport struct{ conn *websocket.Conn }

func (s websocketTransport) Read() ([]byte, error) {
	_, message, err := s.conn.Read(context.Background())
	return message, err
}

func (s websocketTransport) Write(message []byte) error {
	return s.conn.Write(context.Background(), websocket.MessageText, message)
}

func (s websocketTransport) Close() error { return s.conn.CloseNow() }
