package link

import (
	"fmt"
	"net"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"

	"spindle/internal/assert"
	"spindle/internal/tuning"
	"spindle/sdk/wire"
)

type echoServer struct{ wire.UnimplementedPluginServer }

func (echoServer) Link(stream wire.Plugin_LinkServer) error {
	link := New()
	return link.Run(stream, func(frame *wire.Frame) { link.Send(&wire.Frame{Kind: wire.Kind_KIND_REPLY, Payload: frame.Payload}) })
}

// BenchmarkLink_RoundTrip measures the codec and the socket, configured as in the host and the bundled plugins.
func BenchmarkLink_RoundTrip(b *testing.B) {
	tuning.LimitProcs()
	path := filepath.Join(b.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	assert.NoError(b, err)
	server := NewServer(nil)
	wire.RegisterPluginServer(server, echoServer{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient("unix://"+path, DialOptions()...)
	assert.NoError(b, err)
	defer conn.Close()
	stream, err := wire.NewPluginClient(conn).Link(b.Context())
	assert.NoError(b, err)
	link, replies := New(), make(chan *wire.Frame, 1)
	go func() { _ = link.Run(stream, func(frame *wire.Frame) { replies <- frame }) }()

	for _, size := range []int{100, 1 << 20} {
		payload := make([]byte, size)
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				link.SendWait(&wire.Frame{Kind: wire.Kind_KIND_CALL, Method: "echo", Payload: payload})
				actual := len((<-replies).Payload)
				if actual != size {
					b.Fatalf("the reply has %d bytes, expected %d", actual, size)
				}
			}
		})
	}
}
