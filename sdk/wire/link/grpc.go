package link

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"spindle/sdk/wire"
)

const (
	// maxMessageBytes is high because an oversized message would end the stream and fail every open call.
	maxMessageBytes = 1 << 30

	// A static flow-control window avoids the pings that gRPC sends to estimate the bandwidth-delay product.
	windowBytes = 4 << 20

	ioBufferBytes = 64 << 10
)

// Name is the only key of the go-plugin plugin set.
const Name = "spindle"

// Handshake is the same on both sides.
var Handshake = plugin.HandshakeConfig{MagicCookieKey: wire.CookieKey, MagicCookieValue: wire.CookieValue}

// Plugins returns the plugin set of each protocol version. The host passes a nil server.
func Plugins(server wire.PluginServer) map[int]plugin.PluginSet {
	return map[int]plugin.PluginSet{wire.Version: {Name: &grpcPlugin{server: server}}}
}

// NewServer returns a plugin's gRPC server.
func NewServer(options []grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.Creds(newSocketCredentials()),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
		grpc.ReadBufferSize(ioBufferBytes),
		grpc.WriteBufferSize(ioBufferBytes),
	)...)
}

// DialOptions are the host's counterpart of [NewServer].
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithTransportCredentials(newSocketCredentials()),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithReadBufferSize(ioBufferBytes),
		grpc.WithWriteBufferSize(ioBufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(newCodec())),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
	}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	server wire.PluginServer
}

func (b *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	wire.RegisterPluginServer(server, b.server)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return wire.NewPluginClient(conn), nil
}
