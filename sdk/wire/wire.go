// Package wire is the gRPC service between the host and a plugin. Plugins in Go
// use package sdk instead; those in other languages start from plugin.proto.
package wire

//go:generate go run ./gen

// The go-plugin handshake.
const (
	Version     = 1
	CookieKey   = "SPINDLE_PLUGIN"
	CookieValue = "spindle"
)
