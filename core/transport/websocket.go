package transport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/coder/websocket"

	"spindle/core/envelope"
	"spindle/internal/bufpool"
)

const writeBufferBytes = 64 << 10

type webSocketConn struct {
	ws    *websocket.Conn
	conn  *bufferedConn
	limit int
}

func (s *webSocketConn) Read() ([]byte, error) {
	for {
		messageType, reader, err := s.ws.Reader(context.Background())
		if err != nil {
			return nil, err
		}
		message, err := io.ReadAll(io.LimitReader(reader, int64(s.limit)+1))
		if err == nil && len(message) > s.limit {
			_, err = io.Copy(io.Discard, reader)
			if err == nil {
				return message[:min(len(message), oversizePrefixBytes)], ErrTooLarge
			}
		}
		if err != nil || messageType == websocket.MessageText {
			return message, err
		}
	}
}

func (s *webSocketConn) Write(batch []envelope.Outgoing) error {
	err := s.conn.setCorked(true)
	var message []byte
	for i := 0; i < len(batch) && err == nil; i++ {
		if size := batch[i].Size(); size > cap(message) {
			message = bufpool.Get(size)
		}
		message = batch[i].Append(message[:0])
		err = s.ws.Write(context.Background(), websocket.MessageText, message)
	}
	bufpool.Put(message)
	return errors.Join(err, s.conn.setCorked(false))
}

// Close closes the underlying socket first, which unblocks a pending write.
func (s *webSocketConn) Close() {
	_ = s.conn.Close()
	_ = s.ws.CloseNow()
}

// bufferedConn is the socket under a WebSocket. The library flushes every frame; while the connection is corked, a
// batch of frames is written in one system call.
type bufferedConn struct {
	net.Conn

	mu     sync.Mutex
	buffer *bufio.Writer
	corked bool
}

func newBufferedConn(conn net.Conn, stallTimeout time.Duration) *bufferedConn {
	return &bufferedConn{Conn: conn, buffer: bufio.NewWriterSize(&stallTimeoutWriter{conn, stallTimeout}, writeBufferBytes)}
}

func (c *bufferedConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.buffer.Write(data)
	if err == nil && !c.corked {
		err = c.buffer.Flush()
	}
	return n, err
}

func (c *bufferedConn) setCorked(corked bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corked = corked
	return c.buffer.Flush()
}

// stallTimeoutWriter fails a write that makes no progress for timeout. It does not limit the total duration.
type stallTimeoutWriter struct {
	conn    net.Conn
	timeout time.Duration
}

func (w *stallTimeoutWriter) Write(data []byte) (written int, err error) {
	for written < len(data) {
		if err := w.conn.SetWriteDeadline(time.Now().Add(w.timeout)); err != nil {
			return written, err
		}
		n, err := w.conn.Write(data[written:])
		written += n
		if n == 0 {
			return written, err
		}
	}
	return written, nil
}

type bufferedListener struct {
	net.Listener
	stallTimeout time.Duration
}

func (l bufferedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return newBufferedConn(conn, l.stallTimeout), nil
}
